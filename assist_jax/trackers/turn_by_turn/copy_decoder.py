"""A GRU that writes values, each token either generated from the word table or copied from the input."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from assist_jax.nn.products import SPREAD


class Source(NamedTuple):
    """What the values are written from. The first five have an entry for each value."""

    first_input: jax.Array
    first_hidden: jax.Array
    outputs: jax.Array
    """[values, tokens, hidden]: the encoder's outputs over the value's row."""
    tokens: jax.Array
    bias: jax.Array
    """[values, tokens], added to the attention's logits. It is hugely negative for the tokens of other turns."""
    words: jax.Array
    """The encoder's word table."""
    writable: jax.Array
    """The rows of `words` that can be generated."""
    end: jax.Array


class CopyDecoder(nnx.Module):
    """The GRU, with PyTorch's order of gates, and the gate between generating and copying."""

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        linear = partial(nnx.Linear, kernel_init=SPREAD, rngs=rngs)
        self.from_input, self.from_hidden = linear(width, 3 * width), linear(width, 3 * width)
        self.gate = linear(3 * width, 1)

    def losses(self, source: Source, fed: jax.Array, wanted: jax.Array) -> jax.Array:
        """Minus the log-probability of each `wanted` token, after the tokens `fed` before it. All: [values, steps]."""
        inputs = jnp.concatenate([source.first_input[:, None], source.words[fed[:, :-1]]], axis=1)

        def step(hidden: jax.Array, projected: jax.Array) -> tuple[jax.Array, jax.Array]:
            hidden = self._advance(hidden, projected)
            return hidden, hidden

        hidden = jax.lax.scan(step, source.first_hidden, self.from_input(inputs).swapaxes(0, 1))[1].swapaxes(0, 1)
        gate, logits, attention = self._choices(source, inputs, hidden)
        generated = jnp.exp((hidden * source.words[wanted]).sum(-1) - jax.nn.logsumexp(logits, -1))
        copied = (attention * (source.tokens[:, None] == wanted[..., None])).sum(-1)
        return -jnp.log(gate * generated + (1 - gate) * copied + 1e-12)

    def write(
        self, source: Source, active: jax.Array, steps: int, is_done: Callable[[jax.Array, jax.Array], jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        """Greedy tokens [values, steps], padded with the end token, and each value's log-probability.

        The loop stops once `is_done(step, token)` has held for each `active` value. No gradient flows through it.
        """
        graph, weights = nnx.split(self)
        weights, source = jax.lax.stop_gradient((weights, source))
        decoder, each = nnx.merge(graph, weights), jnp.arange(len(active))[:, None]

        def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            number, active, inputs, hidden, written, score = carry
            hidden = decoder._advance(hidden, decoder.from_input(inputs))
            gate, logits, attention = (x[:, 0] for x in decoder._choices(source, inputs[:, None], hidden[:, None]))
            mixture = jnp.zeros((len(active), len(source.words)))
            mixture = mixture.at[:, source.writable].set(gate[:, None] * jax.nn.softmax(logits), unique_indices=True)
            mixture = mixture.at[each, source.tokens].add((1 - gate[:, None]) * attention)
            token = jnp.where(active, mixture.argmax(-1), source.end)
            score += jnp.where(active, jnp.log(mixture.max(-1)), 0)
            written = written.at[:, number].set(token)
            return number + 1, active & ~is_done(number, token), source.words[token], hidden, written, score

        empty = jnp.full((len(active), steps), source.end), jnp.zeros(len(active))
        start = (0, active, source.first_input, source.first_hidden, *empty)
        *_, written, score = jax.lax.while_loop(lambda carry: (carry[0] < steps) & carry[1].any(), step, start)
        return written, score

    def _advance(self, hidden: jax.Array, projected: jax.Array) -> jax.Array:
        (reset, keep, new), own = jnp.split(projected, 3, -1), jnp.split(self.from_hidden(hidden), 3, -1)
        reset, keep = jax.nn.sigmoid(reset + own[0]), jax.nn.sigmoid(keep + own[1])
        return keep * hidden + (1 - keep) * jnp.tanh(new + reset * own[2])

    def _choices(self, source: Source, inputs: jax.Array, hidden: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """For each value and step: the chance of generating, the writable words' logits, and the attention."""
        scores = jnp.einsum("vsh,vkh->vsk", hidden, source.outputs)
        attention = jax.nn.softmax(scores + source.bias[:, None])
        context = jnp.einsum("vsk,vkh->vsh", attention, source.outputs)
        gate = jax.nn.sigmoid(self.gate(jnp.concatenate([inputs, hidden, context], axis=-1))[..., 0])
        return gate, hidden @ source.words[source.writable].T, attention
