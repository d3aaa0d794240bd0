"""`--open_values`: the head that copies a value out of the dialogue."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from assist_jax.batching.examples import Arrays, is_spoken
from assist_jax.nn.products import SPREAD

LONGEST = 12
"""The most tokens in a copied value."""
_BOUND = 20.0
_RARE = -6.0


class Copier(nnx.Module):
    """Gives each spoken token three scores a slot: that it belongs to a new value, starts the value, and ends it."""

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        linear = partial(nnx.Linear, width, kernel_init=SPREAD, rngs=rngs)
        self.pointers, self.gates = linear(3 * width), linear(2)

    def scores(self, hidden: jax.Array, slots: jax.Array, batch: Arrays) -> tuple[jax.Array, jax.Array]:
        """The scores, [rows, tokens, slots, 3], and their log-sum-exp over each turn, [rows, turns, slots, 3]."""
        queries = self.pointers(slots).reshape(3 * len(slots), -1) * slots.shape[-1] ** -0.5
        scores = _BOUND * jnp.tanh(hidden @ queries.T / _BOUND)  # Bounded, so that exp needs no maximum.
        totals = jnp.log(_own(batch).astype(jnp.float32) @ jnp.exp(scores) + 1e-12)
        return scores.reshape(*scores.shape[:2], -1, 3), totals.reshape(*totals.shape[:2], -1, 3)

    def logits(
        self, features: jax.Array, totals: jax.Array, none: jax.Array, batch: Arrays, constants: Arrays
    ) -> jax.Array:
        """Of copying and of keeping, measured from the logit of `none`: [rows, turns, slots, 2]."""
        copy, keep = jnp.unstack(self.gates(features) + none[..., None], axis=-1)
        copy = jnp.where(constants["is_open"], copy + totals[..., 0] + _RARE, -1e9)
        return jnp.stack([copy, jnp.where(batch["previous"] < 0, keep - _RARE, -1e9)], axis=-1)


def span_losses(scores: jax.Array, totals: jax.Array, batch: Arrays) -> jax.Array:
    """Half the cross-entropy of each new value's first token and of its last: [rows, turns, labels, slots]."""
    spans = batch["spans"].astype(jnp.int32)
    tokens = _turn_starts(batch)[:, :, None, None, None] + jnp.maximum(spans, 0)
    chosen = _at(scores, tokens, np.array([1, 2]))
    return jnp.where(spans >= 0, totals[:, :, None, :, 1:] - chosen, 0).mean(-1)


def best_spans(scores: jax.Array, batch: Arrays) -> jax.Array:
    """Positions of the best start, and of the best end among that speaker's next tokens: [rows, turns, slots, 2]."""
    first = jnp.where(_own(batch)[..., None], scores[:, None, :, :, 1], -jnp.inf).argmax(2)
    following = jnp.minimum(first[..., None] + jnp.arange(LONGEST), scores.shape[1] - 1)
    roles = jax.vmap(jnp.take)(batch["role"], following)
    unbroken = jnp.cumsum(roles != roles[..., :1], axis=-1) == 0
    last = first + jnp.where(unbroken, _at(scores, following, 2), -jnp.inf).argmax(-1)
    return jnp.maximum(0, jnp.stack([first, last], axis=-1) - _turn_starts(batch)[:, :, None, None])


def _at(scores: jax.Array, tokens: jax.Array, kind: np.ndarray | int) -> jax.Array:
    """Each slot's scores at `tokens`, [rows, ..., slots, n]. An index of rows would move them between devices."""
    slots = jnp.arange(scores.shape[2])[:, None]
    return jax.vmap(lambda row, places: row[places, slots, kind])(scores, tokens)


def _own(batch: Arrays) -> jax.Array:
    """Which tokens were spoken in each turn: [rows, turns, tokens]."""
    own: jax.Array = batch["segment_ids"][:, None] == jnp.arange(batch["real"].shape[1])[:, None]
    return own & is_spoken(batch["role"])[:, None]


def _turn_starts(batch: Arrays) -> jax.Array:
    return jnp.argmax(batch["segment_ids"][:, None] == jnp.arange(batch["real"].shape[1])[:, None], axis=-1)
