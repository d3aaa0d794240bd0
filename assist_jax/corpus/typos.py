"""Mends a slip of typing in a listed value, such as `chinse`. Exported trackers carry a copy of this file."""

from collections.abc import Iterable, Sequence

from rapidfuzz import process
from rapidfuzz.distance import OSA

from assist_jax.corpus.words import SHORTEST_TYPO, ValueIndex, words_of

_TWO_SLIPS = 9
"""A listed word of this many letters may have two slips, and a shorter one may have one."""
_MOST_WORDS = 8
"""The most words of one text that are looked up."""


def mended(text: str, unknown: Iterable[tuple[int, int]], lists: Sequence[ValueIndex]) -> str:
    """Returns a text with its slips mended. A word is changed only if that completes a listed value.

    Args:
        text: What was typed.
        unknown: The start and end of each word that the encoder's vocabulary lacks. No other word is a slip.
        lists: The candidates and any catalogues.
    """
    spans = [(start, end) for start, end in unknown if end - start >= SHORTEST_TYPO and text[start:end].isalpha()]
    for start, end in reversed(spans[:_MOST_WORDS]):
        for word in _near(text[start:end].lower(), lists):
            tried = text[:start] + (word.title() if text[start].isupper() else word) + text[end:]
            around = max(0, start - 200)
            words = words_of(tried[around : end + 200])
            if any(first <= start - around < last for own in lists for first, last, *_ in own.find(words)):
                text = tried
                break
    return text


def _near(typed: str, lists: Sequence[ValueIndex]) -> list[str]:
    """Returns the listed words that could have been meant, the nearest first."""
    slips = 1 + (len(typed) >= _TWO_SLIPS - 1)
    sizes = range(len(typed) - slips, len(typed) + slips + 1)
    listed = [word for own in lists for size in sizes for word in own.words.get((typed[0], size), ())]
    found = process.extract(typed, listed, scorer=OSA.distance, score_cutoff=slips, limit=4)
    if found and found[0][1] == 0:
        return []
    return [
        word
        for word, distance, _ in found
        if distance <= 1 + (len(word) >= _TWO_SLIPS)
        and (len(word) > SHORTEST_TYPO or sorted(word) == sorted(typed))
        # A longer word is another word, unless its last key was struck twice. So is one with another accent.
        and (not typed.startswith(word) or typed == word + word[-1])
        and all(map(str.isascii, set(word) ^ set(typed)))
    ]
