"""Recognises a well-known value in a copy that is cut short, padded or misspelled, such as `kings cross`.

That is safe only for a slot whose labels hardly ever have a new value. The share of its labels whose value occurred
just once is Good and Turing's estimate of how often one does.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache

from rapidfuzz import fuzz, process

from assist_jax.text.words import words_of

_MOST_NEW, _FEWEST_USES = 0.05, 3
"""A slot may have this share of new values. A value is well known once this many dialogues have it."""
_FEWEST_ENDINGS = 3
"""A word that ends this many of a slot's values, as `hotel` may, is no part of what tells them apart."""
_ARTICLE = "the"
_LEAST_ALIKE = 91
"""A misspelling has this percentage of its letters in common with the value."""
_TELLING = re.compile(r".*[\d+#$].*|[^s]|no[nt]?|without")
"""A word that makes another value of one that is otherwise the same, as in `Terminal B` or `non smoking`."""


class KnownNames:
    """The well-known values of one slot.

    Args:
        uses: The number of training dialogues that have each of the slot's values.
    """

    def __init__(self, uses: Mapping[str, int]) -> None:
        is_settled = 1 + sum(count == 1 for count in uses.values()) <= _MOST_NEW * sum(uses.values())
        self._known = {value: _words(value) for value, count in uses.items() if is_settled and count >= _FEWEST_USES}
        endings = Counter(words[-1] for words in self._known.values() if words[1:])
        self._endings = {word for word, count in endings.items() if count >= _FEWEST_ENDINGS}
        self._with_word: dict[str, list[str]] = {}
        for value, words in self._known.items():
            for word in set(words):
                self._with_word.setdefault(word, []).append(value)
        # Single words that are very alike are often two words, as `Austrian` and `Australian` are.
        self._long = [value for value, words in self._known.items() if words[1:]]
        self._letters = ["".join(self._known[value]) for value in self._long]

    def meant(self, copy: str) -> str:
        """Returns the one well-known value that a copy stands for, or else the copy."""
        if not self._known or not (said := _words(copy)):
            return copy
        for values in self._matches(said):
            if found := [value for value in values if _telling(self._known[value]) == _telling(said)]:
                return found[0] if len(found) == 1 else copy
        return copy

    def _matches(self, said: tuple[str, ...]) -> Iterator[list[str]]:
        """Yields the values that these words cut short, then those that they pad, then those that they misspell."""
        near = self._with_word.get(said[0], ())
        yield [value for value in near if set(said) <= set(self._known[value])]
        if said[-1] in self._endings:
            yield [value for value in near if self._known[value] == said[:-1]]
        alike = process.extract("".join(said), self._letters, scorer=fuzz.ratio, score_cutoff=_LEAST_ALIKE, limit=None)
        yield [self._long[index] for _, _, index in alike]


@lru_cache
def _words(value: str) -> tuple[str, ...]:
    words = words_of(value)
    pieces = (words.key[start:end] for start, end in zip(words.key_starts, words.key_ends, strict=True))
    return tuple(word for word in pieces if word != _ARTICLE)


def _telling(words: tuple[str, ...]) -> list[str]:
    return list(filter(_TELLING.fullmatch, words))
