"""Dropout whose random bits cost a few integer operations each."""

import math

import jax
import jax.numpy as jnp
import numpy as np


def _mix(x: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser: a permutation of uint32 in which every input bit affects every output bit."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def is_dropped(index: jax.Array, salts: jax.Array, rate: float) -> jax.Array:
    """Whether the mask that has these two `salts` drops the element at each flat `index`."""
    return _mix((index + salts[0]) * np.uint32(0x9E3779B1) ^ salts[1]) < np.uint32(rate * 2**32)


class Dropout:
    """The randomness of one forward pass. Without a key it changes nothing.

    A mask is a keyed hash of each element's index, which fuses into the operation that uses it. It does not
    depend on how the array is sharded, nor on empty rows added at its end.
    """

    def __init__(self, key: jax.Array | None = None, hidden: float = 0.0, attention: float = 0.0) -> None:
        self._key, self._hidden, self._attention = key, hidden, attention
        self._masks = 0
        self._salts = None if key is None else jax.random.bits(key, (2,), jnp.uint32)

    @property
    def attention_rate(self) -> float:
        """The share of attention weights that is dropped."""
        return 0.0 if self._key is None else self._attention

    def next_salts(self, rate: float) -> jax.Array:
        """What tells a fresh mask from the others, for a kernel that computes its own part of it."""
        if self._salts is None or rate == 0:
            return jnp.zeros(2, jnp.uint32)
        self._masks += 1
        return _mix(self._salts + np.uint32(self._masks * 0x9E3779B9 % 2**32))

    def hidden(self, x: jax.Array) -> jax.Array:
        """Drops hidden units."""
        return self._apply(x, self._hidden)

    def attention(self, x: jax.Array) -> jax.Array:
        """Drops attention weights."""
        return self._apply(x, self._attention)

    def dropped(self, shape: tuple[int, ...], rate: float) -> jax.Array:
        """A fresh mask that is true with probability `rate`."""
        if self._key is None or rate == 0:
            return jnp.zeros(shape, bool)
        return is_dropped(jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape), self.next_salts(rate), rate)

    def _apply(self, x: jax.Array, rate: float) -> jax.Array:
        if self._key is None or rate == 0:
            return x
        return jnp.where(self.dropped(x.shape, rate), 0, x / (1 - rate))


NO_DROPOUT = Dropout()
