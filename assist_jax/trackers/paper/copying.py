"""The head that `--open_values` adds, which copies a value that is no candidate out of the dialogue."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from assist_jax.batching import Arrays, is_spoken
from assist_jax.nn.precision import SPREAD

LONGEST = 12
"""The most tokens in a copied value."""
_BOUND = 20.0
_RARE = -6.0


class Copier(nnx.Module):
    """Scores the spoken tokens as parts of a slot's new value.

    A token gets three scores for each slot: that it belongs to a new value, that it starts one, and that it ends one.

    Args:
        width: The encoder's hidden size.
        rngs: The source of initial weights.
    """

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        linear = partial(nnx.Linear, width, kernel_init=SPREAD, rngs=rngs)
        self.pointers, self.gates = linear(3 * width), linear(2)

    def scores(self, hidden: jax.Array, slots: jax.Array, batch: Arrays) -> tuple[jax.Array, jax.Array]:
        """Scores every token for every slot.

        Args:
            hidden: The encoder's output, [rows, tokens, hidden].
            slots: The slots' frozen vectors, [slots, hidden].
            batch: The batch that was encoded.

        Returns:
            The scores, [rows, tokens, slots, 3], and their log-sum-exp over each turn's spoken tokens, [rows, turns,
            slots, 3].
        """
        queries = self.pointers(slots).reshape(3 * len(slots), -1) * slots.shape[-1] ** -0.5
        scores = _BOUND * jnp.tanh(hidden @ queries.T / _BOUND)  # Bounded, so that exp needs no maximum.
        sums = jnp.matmul(_own(batch).astype(jnp.float32), jnp.exp(scores), precision=jax.lax.Precision.HIGHEST)
        totals = jnp.log(sums + 1e-12)
        return scores.reshape(*scores.shape[:2], -1, 3), totals.reshape(*totals.shape[:2], -1, 3)

    def logits(
        self, features: jax.Array, totals: jax.Array, none: jax.Array, batch: Arrays, constants: Arrays
    ) -> jax.Array:
        """Computes the logits of two further outputs: copying a new value, and keeping one that was copied earlier.

        Args:
            features: What each slot gathered, [rows, turns, slots, hidden].
            totals: The second result of `scores`.
            none: The logit of the value `none`, [rows, turns, slots], to which the new logits are relative.
            batch: Packed turns, as `build_batch` returns them.
            constants: The arrays of `Model.constants`, such as the slots' and the candidates' vectors.

        Returns:
            The logits, [rows, turns, slots, 2].
        """
        copy, keep = jnp.unstack(self.gates(features) + none[..., None], axis=-1)
        copy = jnp.where(constants["is_open"], copy + totals[..., 0] + _RARE, -1e9)
        return jnp.stack([copy, jnp.where(batch["previous"] < 0, keep - _RARE, -1e9)], axis=-1)


def span_losses(scores: jax.Array, totals: jax.Array, batch: Arrays) -> jax.Array:
    """Computes the mean cross-entropy of each copied value's first token and its last.

    Args:
        scores: The first result of `Copier.scores`.
        totals: Its second result.
        batch: A batch with `spans`, [rows, turns, labels, slots, 2], which are negative where nothing is copied.

    Returns:
        The losses, [rows, turns, labels, slots].
    """
    spans = batch["spans"].astype(jnp.int32)
    tokens = _turn_starts(batch)[:, :, None, None, None] + jnp.maximum(spans, 0)
    chosen = _at(scores, tokens, np.array([1, 2]))
    return jnp.where(spans >= 0, totals[:, :, None, :, 1:] - chosen, 0).mean(-1)


def best_spans(scores: jax.Array, batch: Arrays) -> jax.Array:
    """Finds each slot's best start, and then the best end among the same speaker's next `LONGEST` tokens.

    Args:
        scores: The first result of `Copier.scores`.
        batch: The batch that was scored.

    Returns:
        The positions of the first and the last token within the turn's input, [rows, turns, slots, 2].
    """
    first = jnp.where(_own(batch)[..., None], scores[:, None, :, :, 1], -jnp.inf).argmax(2)
    following = jnp.minimum(first[..., None] + jnp.arange(LONGEST), scores.shape[1] - 1)
    roles = jax.vmap(jnp.take)(batch["role"], following)
    unbroken = jnp.cumsum(roles != roles[..., :1], axis=-1) == 0
    last = first + jnp.where(unbroken, _at(scores, following, 2), -jnp.inf).argmax(-1)
    return jnp.maximum(0, jnp.stack([first, last], axis=-1) - _turn_starts(batch)[:, :, None, None])


def _at(scores: jax.Array, tokens: jax.Array, kind: np.ndarray | int) -> jax.Array:
    """Returns each slot's scores at `tokens`, which is [rows, ..., slots, n].

    It maps over the rows, because indexing them would move rows between devices.
    """
    slots = jnp.arange(scores.shape[2])[:, None]
    return jax.vmap(lambda row, places: row[places, slots, kind])(scores, tokens)


def _own(batch: Arrays) -> jax.Array:
    """Marks the spoken tokens of each turn's input, [rows, turns, tokens]."""
    own: jax.Array = batch["segment_ids"][:, None] == jnp.arange(batch["real"].shape[1])[:, None]
    return own & is_spoken(batch["role"])[:, None]


def _turn_starts(batch: Arrays) -> jax.Array:
    """Returns the index of each turn's first token in its row, [rows, turns]."""
    return jnp.argmax(batch["segment_ids"][:, None] == jnp.arange(batch["real"].shape[1])[:, None], axis=-1)
