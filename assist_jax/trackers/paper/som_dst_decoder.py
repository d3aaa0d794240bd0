"""SOM-DST's decoder: a GRU that generates each token of a value from the word table, or copies it from the input."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from assist_jax.nn.precision import SPREAD


def where_needed(function: Callable[[jax.Array, jax.Array], Any], needed: jax.Array, size: int) -> Any:
    """Computes `function` for the items that `needed` marks. The result can be differentiated.

    The marked items are gathered into groups of a fixed size. The first group always runs, and a condition skips the
    further ones when they are empty, so the result is exact for any number of items.

    Args:
        function: Takes flat indices into `needed`, [size], and which of them are marked, [size]. It returns a tree of
            arrays of shape [size, ...].
        needed: Booleans of any shape.
        size: How many items are computed at once. One group should usually be enough.

    Returns:
        The same tree, with arrays of shape [*needed.shape, ...] that are zero for the unmarked items.
    """
    flat, size = needed.ravel(), min(size, needed.size)
    count, groups = flat.sum(), -(-flat.size // size)
    indices = jnp.nonzero(flat, size=groups * size)[0].reshape(groups, size)
    marked = (jnp.arange(groups * size) < count).reshape(groups, size)

    def spread(results: Any, group: slice) -> Any:
        cells = jnp.where(marked[group], indices[group], flat.size)
        return jax.tree.map(
            lambda x: jnp.zeros((flat.size, *x.shape[2:]), x.dtype).at[cells].add(x, mode="drop"), results
        )

    first = function(indices[0], marked[0])
    results = spread(jax.tree.map(lambda x: x[None], first), slice(1))

    # Checkpoints keep the groups that are seldom run from setting memory aside for their backward pass.
    @jax.checkpoint
    def one_more(group: tuple[jax.Array, jax.Array]) -> Any:
        return jax.lax.cond(group[1][0], jax.checkpoint(function), lambda *_: _zeros(first), *group)

    @jax.checkpoint
    def the_rest() -> Any:
        return spread(jax.lax.map(one_more, (indices[1:], marked[1:])), slice(1, None))

    if groups > 1:
        results = jax.tree.map(jnp.add, results, jax.lax.cond(count > size, the_rest, lambda: _zeros(results)))
    return jax.tree.map(lambda x: x.reshape(*needed.shape, *x.shape[1:]), results)


def _zeros(tree: Any) -> Any:
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), tree)


class Source(NamedTuple):
    """Everything that the decoder reads in order to write a batch of values."""

    first_input: jax.Array
    """The GRU's first input, [values, hidden]."""
    first_hidden: jax.Array
    """The GRU's initial state, [values, hidden]."""
    outputs: jax.Array
    """The encoder's outputs over each value's row, [values, tokens, hidden]."""
    tokens: jax.Array
    """The token ids of each value's row, [values, tokens]."""
    bias: jax.Array
    """What is added to the attention's logits, [values, tokens]. It is hugely negative for other turns' tokens."""
    words: jax.Array
    """The encoder's word table, [vocabulary, hidden]."""
    writable: jax.Array
    """The rows of `words` that can be generated."""
    end: jax.Array
    """The id of the token that ends a value."""


class CopyDecoder(nnx.Module):
    """A GRU with PyTorch's order of gates, and a learned gate that mixes generating with copying.

    Args:
        width: The encoder's hidden size.
        rngs: The source of initial weights.
    """

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        linear = partial(nnx.Linear, kernel_init=SPREAD, rngs=rngs)
        self.from_input, self.from_hidden = linear(width, 3 * width), linear(width, 3 * width)
        self.gate = linear(3 * width, 1)

    def losses(self, source: Source, fed: jax.Array, wanted: jax.Array) -> jax.Array:
        """Returns minus the log-probability of each wanted token, [values, steps].

        Args:
            source: What the values are written from.
            fed: The tokens that the GRU reads, each one step after its own, [values, steps].
            wanted: The target tokens, [values, steps].
        """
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
        """Writes values greedily. No gradient flows through it.

        Args:
            source: What the values are written from.
            active: Marks the values to write, [values]. The loop stops when all of these are done.
            steps: The most tokens in a value.
            is_done: Takes the step's number and its tokens, [values], and marks the values that end there.

        Returns:
            The tokens, [values, steps], padded with the end token, and each value's log-probability, [values].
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
        """Takes one GRU step from the state, [values, hidden], and the projected input, [values, 3 * hidden]."""
        (reset, keep, new), own = jnp.split(projected, 3, -1), jnp.split(self.from_hidden(hidden), 3, -1)
        reset, keep = jax.nn.sigmoid(reset + own[0]), jax.nn.sigmoid(keep + own[1])
        return keep * hidden + (1 - keep) * jnp.tanh(new + reset * own[2])

    def _choices(self, source: Source, inputs: jax.Array, hidden: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Returns, for each value and step, the chance of generating, the words' logits, and the attention weights."""
        scores = jnp.einsum("vsh,vkh->vsk", hidden, source.outputs)
        attention = jax.nn.softmax(scores + source.bias[:, None])
        context = jnp.einsum("vsk,vkh->vsh", attention, source.outputs)
        gate = jax.nn.sigmoid(self.gate(jnp.concatenate([inputs, hidden, context], axis=-1))[..., 0])
        return gate, hidden @ source.words[source.writable].T, attention
