"""When two spellings are one value."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

from assist_jax.corpus.dialogue import NONE, canonical_value
from assist_jax.corpus.multiwoz import BOOLEANS

_SPACED_MARK = re.compile(r" ?([^\w\s]) ?")
_TIME = re.compile(r"(\d\d?)(?:[:.]?(\d\d))? ?([ap])?(?(3)\.?m\.?)")
_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
_LENIENT_WORDS = {
    **{word: str(number) for number, word in enumerate(_NUMBERS.split())},
    **{"the": "", "and": "", "center": "centre", "theater": "theatre", "st": "saint", "moderately": "moderate"},
}
_LENIENT_TAILS = re.compile(r"(?<=.)( (of town|part of town|side|priced|stars?|nights?|people))+$")


def _spacing(slot: str, value: str) -> str:
    value = unicodedata.normalize("NFC", " ".join(value.split())).replace("\u2019", "'")
    return _SPACED_MARK.sub(r"\1", value)


def _lenient(slot: str, value: str) -> str:
    """Forgives what a person would call the same answer. It never matches a part of a name to the whole."""
    if value == NONE:
        return value
    if "|" in value:
        return "|".join(sorted(_lenient(slot, part) for part in value.split("|")))
    if re.search("time|leave|arriv", slot.lower()) and (time := _TIME.fullmatch(value)) and (time[2] or time[3]):
        hour = int(time[1]) % 12 + 12 * (time[3] == "p") if time[3] else int(time[1])
        return f"{hour:02d}:{time[2] or '00'}"
    words = re.findall(r"\d[\d.:]*\d|\w+", _LENIENT_TAILS.sub("", value).replace("'", ""))
    joined = "".join(_LENIENT_WORDS.get(word, word) for word in words)
    return (joined.removesuffix("s") if len(joined) > 3 else joined) or value


_RULES: dict[str, Callable[[str, str], str]] = {
    "spacing": _spacing,
    "letter case": lambda slot, value: value.casefold(),
    "none and dontcare": lambda slot, value: canonical_value(value),
    "order within a|b": lambda slot, value: "|".join(sorted(value.split("|"))),
    "MultiWOZ's true and false": lambda slot, value: BOOLEANS.get(slot, {}).get(value, value),
    "lenient": _lenient,
}


@dataclass(frozen=True)
class Spelling:
    """The rules by which values are compared. The fields are `score`'s flags, and whether the gold is MultiWOZ."""

    as_typed: bool = False
    lenient: bool = False
    multiwoz: bool = False

    def normalise(self, slot: str, value: str) -> tuple[str, list[str]]:
        """Returns the form in which a slot's `value` is compared, and the names of the rules that changed it."""
        if value in ("", "not mentioned"):
            return NONE, []
        applied = []
        switches = {"MultiWOZ's true and false": self.multiwoz, "lenient": self.lenient}
        for name, rule in () if self.as_typed else _RULES.items():
            if switches.get(name, True) and (changed := rule(slot, value)) != value:
                value = changed
                applied.append(name)
        return value, applied
