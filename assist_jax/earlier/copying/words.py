"""An utterance's tokens with their letters and word edges, and the search for values among them."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from assist_jax.earlier.copying.letters import blanked, is_word_edge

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
