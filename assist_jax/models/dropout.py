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


class Dropout:
    """The randomness of one forward pass. Without a key it changes nothing.

    A mask is a keyed hash of each element's index, which fuses into the operation that uses it. It does not
    depend on how the array is sharded, nor on empty rows added at its end.
    """

    def __init__(self, key: jax.Array | None = None, hidden: float = 0.0, attention: float = 0.0) -> None:
        self._key, self._hidden, self._attention = key, hidden, attention
        self._masks = 0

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
        if not self._masks:
            self._salts = jax.random.bits(self._key, (2,), jnp.uint32)
        self._masks += 1
        first, second = _mix(self._salts + np.uint32(self._masks * 0x9E3779B9 % 2**32))
        index = jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
        return _mix((index + first) * np.uint32(0x9E3779B1) ^ second) < np.uint32(rate * 2**32)

    def _apply(self, x: jax.Array, rate: float) -> jax.Array:
        if self._key is None or rate == 0:
            return x
        return jnp.where(self.dropped(x.shape, rate), 0, x / (1 - rate))


NO_DROPOUT = Dropout()
