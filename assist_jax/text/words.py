"""Finds values in a text as whole words, whatever their case, spaces and punctuation, and mends slips in them.

A value has two reduced spellings. Its *key* holds its words only, and is what a text is searched for, so `co-op` finds
`Co op`. Its *form* keeps the punctuation too, and says which value it is, so `Yahoo` and `Yahoo!` are two values. A
sign is part of a word, or is a word itself, so `C++`, `C#`, `-5`, `A-`, `1/12` and `$$` each have a key of their own.
"""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from rapidfuzz import process
from rapidfuzz.distance import OSA

_APOSTROPHES = "'\u2019`"
_UNSPACED = ("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN", "HALFWIDTH KATAKANA")
"""Beside the wide characters of Chinese, Japanese and Korean, the scripts in which a word may end at any letter."""
_KINDS = {**dict.fromkeys("+#", "+"), **dict.fromkeys("-\u2212", "-"), **dict.fromkeys(".,:/", ".")}
_KINDS |= dict.fromkeys("%&*@", "$") | dict.fromkeys(_APOSTROPHES, " ")
_WORD = re.compile(
    r"""a{1,2}-(?![a0w-])                                 # A grade, such as A-.
      | (?:(?<![^ ])-(?=0))? [a0] (?:[a0m]|(?<=0)\.(?=0))* (?:\++(?![a0+]))?  # Such as hotel, -5, 17:15 and C++.
      | wm* | \$+ | \++""",
    re.VERBOSE,
)
"""A word, in a text whose characters have been replaced by their kinds."""
_CLITIC = re.compile(rf"(?<=\w)[{_APOSTROPHES}](s|t|m|d|ll|re|ve)\b")
_IDLE = re.compile(rf"[{_APOSTROPHES}]|(?<!\d)\s|\s(?!\s*\d)")
"""The characters that a form leaves out. One space between two numbers stays, or else `2 3` would be `23`."""
_PREFIX = 3
SHORTEST_TYPO = 4
"""No word with fewer letters is taken for a slip of typing."""
FEW_VALUES = 50
"""A slot with so few candidates also has them found in their `other_forms`."""
_LONG_WORD = re.compile(rf"[^\W\d_]{{{SHORTEST_TYPO},}}")


class _Table(dict[int, str]):
    """A table for `str.translate` that works each character out when it first meets it."""

    def __init__(self, rule: Callable[[str], str]) -> None:
        self._rule = rule

    def __missing__(self, code: int) -> str:
        self[code] = found = self._rule(chr(code))
        return found


def _kind(character: str) -> str:
    """Returns `a` for a letter, `w` for one of an unspaced script, `0` for a digit, `m` for a mark, `$` for a sign."""
    category = unicodedata.category(character)[0]
    if category == "L":
        is_wide = unicodedata.east_asian_width(character) == "W"
        return "w" if is_wide or unicodedata.name(character, "").startswith(_UNSPACED) else "a"
    return _KINDS.get(character) or {"N": "0", "M": "m", "S": "$"}.get(category, " ")


def _small(character: str) -> str:
    """Returns the one character that stands for this one in any letter case and width."""
    if character.isspace():
        return " "
    narrow = unicodedata.normalize("NFKC", character) if unicodedata.east_asian_width(character) == "F" else character
    return "-" if character in "\u2212\u2010\u2011\u2013" else narrow[0].lower()[0].replace("\u03c2", "\u03c3")


_KIND_OF, _SMALL = _Table(_kind), _Table(_small)


class Words(NamedTuple):
    """The words of a text. Each list has an item for each word."""

    folded: str
    """The text in small letters, with every character where it was."""
    starts: list[int]
    ends: list[int]
    key: str
    """The words end to end."""
    key_starts: list[int]
    key_ends: list[int]


def words_of(text: str) -> Words:
    """Splits a text, whose accents must be composed, into words.

    The ending of `don't` belongs to its word. That of `Anna's` is a word that a value may stop before, but that no
    value begins with, so its start is -1.
    """
    folded = text.translate(_SMALL)
    clitics = {match.start(1): match[1] for match in _CLITIC.finditer(folded)}
    found, pieces, size = Words(folded, [], [], "", [], []), [""], 0
    for match in _WORD.finditer(folded.translate(_KIND_OF)):
        start, end = match.span()
        word = folded[start:end]
        if word[0].isdigit() and pieces[-1][-1:].isdigit():
            pieces.append(" ")
            size += 1
        if clitics.get(start, "s") == "s" or not found.ends:
            found.starts.append(-1 if start in clitics else start)
            found.key_starts.append(size)
        else:
            del found.ends[-1], found.key_ends[-1]
        pieces.append(word)
        size += len(word)
        found.ends.append(end)
        found.key_ends.append(size)
    return found._replace(key="".join(pieces))


def key_of(value: str) -> str:
    """Returns what a text is searched for, such as `guesthouse` for `Guest-House`."""
    return words_of(unicodedata.normalize("NFC", value)).key


@lru_cache(maxsize=2**16)
def form_of(value: str) -> str:
    """Returns what all spellings of one value have in common, such as `st.johns` for `St. John's`."""
    form = blanked_form(unicodedata.normalize("NFC", value)).replace("\0", "")
    # A span ends with a word, so a bracket that closes after the last one cannot count.
    return form.rstrip(".,)" if "(" in form else ".,") or form


def blanked_form(text: str) -> str:
    """Returns a text in small letters, with NUL in the place of each character that a form leaves out."""
    return _IDLE.sub("\0", text.translate(_SMALL))


def other_forms(value: str) -> list[str]:
    """Returns what a value may become in an English sentence, such as `cheaper`, `moderately` or `theater`."""
    if len(value) < SHORTEST_TYPO or not value[-1].isalpha():
        return []
    return [value + ending for ending in ("s", "ly", "er", "ern")] + [f"{value[:-2]}er"] * value.endswith("re")


class ValueIndex:
    """The values of some slots, by their keys. Of two spellings of one value, the first that was added is used."""

    def __init__(self) -> None:
        self._owners: dict[str, dict[str, tuple[str, ...]]] = {}
        self._longest: dict[str, int] = {}
        self.words: dict[tuple[str, int], dict[str, None]] = {}
        """The values' longer words, by their first letter and their length."""

    def add(self, slot: str, value: str, said: str = "") -> None:
        """Lists a value for a slot, to be found where a text spells it out, or where it has `said` if that is given."""
        if key := key_of(said or value):
            twins = (owners := self._owners.setdefault(key, {})).get(slot, ())
            if not twins or form_of(value) not in map(form_of, twins):
                owners[slot] = (*twins, value)
            self._longest[key[:_PREFIX]] = max(len(key), self._longest.get(key[:_PREFIX], 0))
            for word in _LONG_WORD.findall(value.lower()):
                self.words.setdefault((word[0], len(word)), {})[word] = None

    def spelling(self, slot: str, value: str) -> str | None:
        """Returns a value as the slot lists it, if it does."""
        twins = self._owners.get(key_of(value), {}).get(slot, ())
        return next((twin for twin in twins if form_of(twin) == form_of(value)), None)

    def find(self, words: Words) -> Iterator[tuple[int, int, str, str]]:
        """Yields the start and the end in the text, the slot and the value of each listed value that is spelled out."""
        key, ends = words.key, words.key_ends
        for first, (start, at) in enumerate(zip(words.starts, words.key_starts, strict=True)):
            reach = at + self._longest.get(key[at : at + _PREFIX], _PREFIX - 1)
            for last in range(first, bisect_left(ends, reach + 1, first) if start >= 0 else first):
                for slot, twins in self._owners.get(key[at : ends[last]], {}).items():
                    end = words.ends[last]
                    yield start, end, slot, _as_written(twins, words.folded, start, end) if twins[1:] else twins[0]


def _as_written(twins: tuple[str, ...], text: str, start: int, end: int) -> str:
    """Of values with one key, returns that whose punctuation the text has here, or else the first."""
    spare = max(map(len, twins))
    before, said, after = (_IDLE.sub("", x) for x in (text[max(0, start - spare) : start], text[start:end], text[end:]))

    def fits(form: str) -> bool:
        lead, found, trail = form.partition(said)
        return bool(found) and before.endswith(lead) and after.startswith(trail)

    return max(twins, key=lambda twin: len(form_of(twin)) * fits(form_of(twin)))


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
