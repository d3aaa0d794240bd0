"""How the earlier copying tracker finds words in tokens, and gives each value an id."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from assist_jax.dialogue import DONTCARE

_DECIMAL_POINT = re.compile(r"(?<=\d)\.(?=\d)")


class _Blanks(dict[int, int]):
    """A table for `str.translate` that keeps letters, their marks and digits, and makes all else a space."""

    def __missing__(self, code: int) -> int:
        self[code] = kept = code if unicodedata.category(chr(code))[0] in "LMN" else ord(" ")
        return kept


_BLANKS = _Blanks()


def blanked(text: str) -> str:
    """Returns a text of the same length, with a space for all but letters, digits and decimal points."""
    return ".".join(part.translate(_BLANKS) for part in _DECIMAL_POINT.split(text))


def letters(text: str) -> str:
    """Returns what two spellings of a value have in common, such as `guesthouse` for `Guest House`."""
    return "donotcare" if text == DONTCARE else blanked(text).replace(" ", "").casefold()


def is_word_edge(blank: str, place: int) -> bool:
    """Tells whether a word begins or ends at `place` of a `blanked` text. A wide character, as in Chinese, is one."""
    pair = blank[place - 1 : place + 1] if place else ""
    return len(pair) < 2 or " " in pair or (not pair.isascii() and "W" in map(unicodedata.east_asian_width, pair))


# A value's id is a hash of its letters, so the devices can tell that two spans, or a span and a label, are one value.
#
# The hash is a polynomial modulo 2**32. The id of any span then follows from two running sums, which each token
# carries.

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


LONGEST_SPAN = 16
"""The most tokens that can be copied as one value."""
BEGINS, ENDS = 1, 2
"""The bits which say that a token begins a word, and that it ends one."""


class Utterance(NamedTuple):
    """What one speaker said in a turn. A span runs from a token that begins a word to one that ends a word."""

    text: str
    letters: str
    """The letters of all its tokens, end to end."""
    rows: np.ndarray
    """[tokens, 5]: each token's id; its `BEGINS` and `ENDS`; how many letters it has; their start and end in `text`."""

    def spans(self) -> list[tuple[int, int, str]]:
        """Returns the first token, the last token and the letters of every span that may be copied."""
        edges, counts = self.rows[:, 1:3].T.tolist()
        places, letters = [0, *accumulate(counts)], self.letters
        lasts = [token for token, edge in enumerate(edges) if edge & ENDS]
        return [
            (first, last, letters[places[first] : places[last + 1]])
            for first, edge in enumerate(edges)
            if edge & BEGINS
            for last in lasts[bisect_left(lasts, first) : bisect_left(lasts, first + LONGEST_SPAN)]
        ]

    def places(self, wanted: str) -> Iterator[tuple[int, int]]:
        """Yields the first and the last token of each span that has these letters."""
        start = self.letters.find(wanted) if wanted else -1
        ends = self.rows[:, 2].cumsum().tolist() if start >= 0 else []
        while start >= 0:
            first, last = bisect_right(ends, start), bisect_left(ends, start + len(wanted))
            is_whole = ends[first] - self.rows[first, 2] == start and ends[last] == start + len(wanted)
            if is_whole and self.rows[first, 1] & BEGINS and self.rows[last, 1] & ENDS and last - first < LONGEST_SPAN:
                yield first, last
            start = self.letters.find(wanted, start + 1)

    def without_first(self, tokens: int) -> "Utterance":
        """Returns what is left when so many tokens are cut from its start."""
        return Utterance(self.text, self.letters[self.rows[:tokens, 2].sum() :], self.rows[tokens:]) if tokens else self

    def passage(self, first: int, last: int) -> str:
        """Returns a span as it was written, with a currency sign before it, and any bracket that it leaves open."""
        start, end = int(self.rows[first, 3]), int(self.rows[last, 4])
        start -= self.text[start - 1 : start] in tuple("$£€¥₹")
        end += self.text[end : end + 1] == ")" and "(" in self.text[start:end]
        return " ".join(self.text[start:end].split())


def utterance(text: str, ids: Sequence[int], offsets: Sequence[tuple[int, int]]) -> Utterance:
    """Returns a tokenised text as an `Utterance`. A character that lies in several tokens goes to the first."""
    blank, pieces, rows, read = blanked(text), [], list[int](), 0
    for token, (start, end) in zip(ids, offsets, strict=True):
        own, read = blank[max(start, read) : end], max(read, end)
        start, end = end - len(own.lstrip()), end - len(own) + len(own.rstrip())
        pieces.append(piece := own.replace(" ", "").casefold())
        edges = BEGINS * is_word_edge(blank, start) + ENDS * is_word_edge(blank, end) if piece else 0
        rows += (token, edges, len(piece), start, end)
    return Utterance(text, "".join(pieces), np.array(rows, np.int32).reshape(-1, 5))
