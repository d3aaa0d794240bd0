"""Dropout whose masks come from a cheap integer hash instead of a random number generator."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np


def _mix(x: jax.Array) -> jax.Array:
    """Applies MurmurHash3's finaliser, a permutation of uint32 in which every input bit affects every output bit."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def is_dropped(index: jax.Array, salts: jax.Array, rate: float) -> jax.Array:
    """Tells which elements a mask drops.

    Args:
        index: The flat uint32 index of each element, in any shape.
        salts: The mask's key, [2], from `Dropout.next_salts`.
        rate: The probability that an element is dropped.
    """
    return _mix((index + salts[0]) * np.uint32(0x9E3779B1) ^ salts[1]) < np.uint32(rate * 2**32)


def _salts_of(salts: jax.Array, number: int) -> jax.Array:
    """Returns the key of one of a step's masks, given the step's own."""
    return _mix(salts + np.uint32(number * 0x9E3779B9 % 2**32))


def _indices(shape: tuple[int, ...]) -> jax.Array:
    return jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _rehashed(x: jax.Array, salts: jax.Array, number: int, rate: float) -> jax.Array:
    return jnp.where(is_dropped(_indices(x.shape), _salts_of(salts, number), rate), 0, x / (1 - rate))


# Behind the barrier, XLA cannot see that the mask is the same as before.
_rehashed.defvjp(
    lambda x, salts, *rest: (_rehashed(x, salts, *rest), salts),
    lambda number, rate, salts, gradient: (
        _rehashed(gradient, jax.lax.optimization_barrier(salts), number, rate),
        None,
    ),
)


class Dropout:
    """The source of all dropout masks in one forward pass. Each call draws a fresh mask.

    A mask is a keyed hash of each element's index, which XLA fuses into the operation that uses it. It does not depend
    on how the array is sharded, nor on empty rows added at its end.

    Args:
        key: The step's random key. Without one nothing is dropped, as in evaluation.
        hidden: The rate for hidden units.
        attention: The rate for attention weights.
        slots: The rate for the numbers in slots' vectors.
    """

    def __init__(
        self, key: jax.Array | None = None, hidden: float = 0.0, attention: float = 0.0, slots: float = 0.0
    ) -> None:
        self._key, self._hidden, self._attention, self._slots = key, hidden, attention, slots
        self._masks = 0
        self._salts = None if key is None else jax.random.bits(key, (2,), jnp.uint32)

    @property
    def attention_rate(self) -> float:
        """The share of attention weights that is dropped."""
        return 0.0 if self._key is None else self._attention

    def next_salts(self, rate: float) -> jax.Array:
        """Returns the key of a fresh mask, two uint32, for a kernel that calls `is_dropped` itself."""
        if self._salts is None or rate == 0:
            return jnp.zeros(2, jnp.uint32)
        self._masks += 1
        return _salts_of(self._salts, self._masks)

    def hidden(self, x: jax.Array) -> jax.Array:
        """Zeroes a share of the hidden units in `x`, and scales up the others."""
        return self._apply(x, self._hidden)

    def unstored(self, x: jax.Array) -> jax.Array:
        """Does what `hidden` does, but the gradient hashes the mask again, which is quicker than reading it back."""
        if self._salts is None or self._hidden == 0:
            return x
        self._masks += 1
        return _rehashed(x, self._salts, self._masks, self._hidden)

    def attention(self, x: jax.Array) -> jax.Array:
        """Zeroes a share of the attention weights in `x`, and scales up the others."""
        return self._apply(x, self._attention)

    def slots(self, vectors: jax.Array) -> jax.Array:
        """Zeroes a share of the numbers in slots' vectors. These keep their length, as a new slot's vector has it."""
        return self._apply(vectors, self._slots) * math.sqrt(1 - self._slots)

    def dropped(self, shape: tuple[int, ...], rate: float) -> jax.Array:
        """Returns a fresh boolean mask of this `shape`, each element of which is true with probability `rate`."""
        if self._key is None or rate == 0:
            return jnp.zeros(shape, bool)
        return is_dropped(_indices(shape), self.next_salts(rate), rate)

    def _apply(self, x: jax.Array, rate: float) -> jax.Array:
        if self._key is None or rate == 0:
            return x
        return jnp.where(self.dropped(x.shape, rate), 0, x / (1 - rate))


NO_DROPOUT = Dropout()
