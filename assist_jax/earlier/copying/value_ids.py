"""A value's id is a hash of its letters, so the devices can tell that two spans, or a span and a label, are one value.

The hash is a polynomial modulo 2**32. The id of any span then follows from two running sums, which each token carries.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from assist_jax.earlier.copying.letters import letters

EMPTY = 0
"""The id of an empty slot."""
_BASE = 0x9E3779B1
_INVERSE = pow(_BASE, -1, 2**32)


@lru_cache(maxsize=2**16)
def value_id(value: str) -> int:
    """Returns a value's id. One that has no letters, such as `$$`, is hashed as it is written."""
    return hashed(letters(value) or value)


def hashed(text: str) -> int:
    """Returns the hash of exactly these characters, as a signed 32-bit number."""
    total = 0
    for character in reversed(text):
        total = (total * _BASE + ord(character)) % 2**32
    return (total + 2**31) % 2**32 - 2**31


def running_hashes(text: str, starts: np.ndarray, ends: np.ndarray) -> dict[str, np.ndarray]:
    """Returns what `span_ids` needs for tokens that hold the letters of `text` from `starts` up to `ends`."""
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    up, down = (np.cumprod(np.r_[1, np.full(len(codes), base)], dtype=np.uint32) for base in (_BASE, _INVERSE))
    sums = np.cumsum(np.r_[np.uint32(0), codes * up[:-1]], dtype=np.uint32)
    found = {"hash_before": sums[starts], "hash_after": sums[ends], "hash_scale": down[starts]}
    return {name: values.view(np.int32) for name, values in found.items()}


def span_ids(before: Any, after: Any, scale: Any) -> Any:
    """Returns the ids of spans. `before` and `scale` are of their first tokens, and `after` is of their last."""
    return (after - before) * scale


def is_hidden(ids: Any, salt: Any, share: Any) -> Any:
    """Picks a `share` of all values, and other ones for another odd `salt`."""
    return ((ids * salt) >> 16) + 2**15 < share * 2**16
