"""The letters by which a value is found in a text, whatever its case, spaces and punctuation."""

import re
import unicodedata

from assist_jax.corpus.dialogue import DONTCARE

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
