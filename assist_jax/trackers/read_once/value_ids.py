"""A value's id is a hash of its form, so the devices can tell that two spans, or a span and a label, are one value.

The hash is a polynomial modulo 2**32. The id of any span then follows from running sums, which each token carries.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from assist_jax.text.words import blanked_form, form_of

EMPTY = 0
"""The id of an empty slot."""
_BASE = 0x9E3779B1
_INVERSE = pow(_BASE, -1, 2**32)


@lru_cache(maxsize=2**16)
def value_id(value: str) -> int:
    """Returns a value's id, which is a signed 32-bit number."""
    total = 0
    for character in reversed(form_of(value) or value):
        total = (total * _BASE + ord(character)) % 2**32
    return (total + 2**31) % 2**32 - 2**31


def running_hashes(text: str, starts: np.ndarray, ends: np.ndarray) -> dict[str, np.ndarray]:
    """Returns what `span_ids` needs for tokens at which a span of `text` may have these `starts` and `ends`."""
    codes = np.frombuffer(blanked_form(text).encode("utf-32-le", "surrogatepass"), np.uint32)
    up, down = (
        np.cumprod(np.r_[np.uint32(1), np.where(codes > 0, np.uint32(base), np.uint32(1))], dtype=np.uint32)
        for base in (_BASE, _INVERSE)
    )
    sums = np.cumsum(np.r_[np.uint32(0), codes * up[:-1]], dtype=np.uint32)
    found = {"hash_before": sums[starts], "hash_after": sums[ends], "hash_scale": down[starts]}
    return {name: values.view(np.int32) for name, values in found.items()}


def rename_span(hashes: dict[str, np.ndarray], first: int, last: int, number: int) -> None:
    """Gives the span of these tokens another id. Any other span that ends at `last` then gets one of no value."""
    after = int(hashes["hash_before"][first]) + number * pow(int(hashes["hash_scale"][first]), -1, 2**32)
    hashes["hash_after"].view(np.uint32)[last] = after % 2**32


def span_ids(before: Any, after: Any, scale: Any) -> Any:
    """Returns the ids of spans. `before` and `scale` are of their first tokens, and `after` is of their last."""
    return (after - before) * scale
