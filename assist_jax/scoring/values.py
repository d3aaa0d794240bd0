"""When two spellings are one value. Every rule is applied to the gold and to the predictions alike."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from assist_jax.corpus.files.notes import Tidying
from assist_jax.corpus.multiwoz import BOOLEANS, UNFILLED_IN_CHINESE, fully_tidied, standard_slot
from assist_jax.corpus.near_values import usual_form
from assist_jax.dialogue import NONE, canonical_value

_LETTER = r"[^\W\d]"
_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
_WORDS = {
    **{word: str(number) for number, word in enumerate(_NUMBERS.split())},
    **{"the": "", "center": "centre", "theater": "theatre", "st": "saint", "moderately": "moderate"},
}
_PUNCTUATION: dict[str, str | Callable[[re.Match[str]], str]] = {
    rf"(?<={_LETTER})'|'(?={_LETTER})": "",
    r"(?<![\d.,])[1-9]\d{0,2}(,\d{3})+(?![\d,])": lambda thousands: thousands[0].replace(",", ""),
    r"(?<![\d.,:])(\d+)[.,]00?(?![\d,]|\.\d)": r"\1",
    # After a letter that can be a grade or a blood group, a hyphen may be a minus.
    rf"(?<=\w)(?<!\b[a-dfo])[-\u2010-\u2014](?={_LETTER})|(?<={_LETTER})/(?={_LETTER})": " ",
    rf"(?<={_LETTER})[.,;:!?\"\u201d)]+(?![=<>]|(?<=\.)\d)|[\"\u201c(](?={_LETTER})": " ",
    rf"(?<=\d)[.,;:](?={_LETTER}|$)": " ",
    rf"(?<={_LETTER}{{2}})(&| and )(?={_LETTER}{{2}})": " ",
    r"&": " and ",
}
_TAILS = re.compile(
    r"(?:(?<=north)|(?<=south)|(?<=east)|(?<=west)|(?<=centre))( (of town|part of town|side))+$|(?<=.) priced$"
)
_UNITS = {
    "stars?": "star|rating",
    "nights?": "night|stay|duration|length",
    "people": "people|person|party|guest|seat|passenger|travel+er|adult|ticket",
}
"""A unit after a number says nothing new if the slot's name has one of these words."""
_TIME = re.compile(r"(?P<hour>\d\d?)(?:(?P<mark>[:.]?)(?P<minute>[0-5]\d)(?::00)?)? ?(?:(?P<half>[ap])\.?m\.?)?")


def lenient_form(slot: str, value: str) -> str:
    """Returns what the ways of writing one answer have in common, given a value in lower case."""
    if value == NONE:
        return value
    if "|" in value:
        return "|".join(sorted(lenient_form(slot, part) for part in value.split("|")))
    slot, text = slot.lower(), value
    if time := _time(slot, value):
        return time
    for pattern, replacement in _PUNCTUATION.items():
        text = re.sub(pattern, replacement, text)
    text = _TAILS.sub("", " ".join(filter(None, (_WORDS.get(word, word) for word in text.split()))))
    for unit, names in _UNITS.items():
        text = re.sub(rf"(?<=\d) {unit}$", "", text) if re.search(names, slot) else text
    if "name" not in slot:  # Andreas is not Andrea.
        text = re.sub(r"(?<=[a-z]{3})(?<!s)s$", "", text)
    return re.sub(r"(?<!\d) | (?!\d)", "", text) or value


def _time(slot: str, value: str) -> str | None:
    """Returns a time of day as `19:30`. Only in a slot for times can `19.30` and `1930` be one."""
    if not (time := _TIME.fullmatch(value)) or (hour := int(time["hour"])) > (12 if time["half"] else 24):
        return None
    if time["half"]:
        return f"{hour % 12 + 12 * (time['half'] == 'p'):02d}:{time['minute'] or '00'}"
    is_likely = bool(re.search("time|leave|arriv", slot)) and len(value) > 3
    return f"{hour:02d}:{time['minute']}" if time["mark"] == ":" or is_likely else None


ORDER = "order within a|b"
_SPACED_MARK = re.compile(r" ?([^\w\s]) ?")


def _spacing(slot: str, value: str) -> str:
    value = unicodedata.normalize("NFC", " ".join(value.split())).replace("\u2019", "'")
    # A vowel sign is no word character to Python, but it is no punctuation either.
    return _SPACED_MARK.sub(lambda mark: mark[0] if unicodedata.category(mark[1])[0] == "M" else mark[1], value)


def _multiwoz(slot: str, value: str) -> str:
    """Applies MultiWOZ's clean-up, also to a value that a tokeniser has spaced out, such as `king 's` or `9 : 15`."""
    if not standard_slot(slot):
        return value
    return fully_tidied(slot, re.sub(r" s\b", "s", _spacing(slot, fully_tidied(slot, value))))


_RULES: dict[str, Callable[[str, str], str]] = {
    Tidying.MULTIWOZ: _multiwoz,
    Tidying.BARRED_SPELLINGS: lambda slot, value: value.partition("|")[0],
    "spacing": _spacing,
    Tidying.NEAR_VALUES: lambda slot, value: usual_form(value),
    "letter case": lambda slot, value: value.casefold(),
    Tidying.NONE_AND_DONTCARE: lambda slot, value: NONE if value == UNFILLED_IN_CHINESE else canonical_value(value),
    Tidying.BOOLEANS: lambda slot, value: value.lower() if value.lower() in ("true", "false") else value,
    ORDER: lambda slot, value: "|".join(sorted(set(value.split("|")))),
    Tidying.MULTIWOZ_BOOLEANS: lambda slot, value: BOOLEANS.get(slot, {}).get(value, value),
    "lenient": lenient_form,
}
_USUAL = ("spacing", "letter case", Tidying.NONE_AND_DONTCARE, ORDER)


@dataclass(frozen=True)
class Spelling:
    """The rules by which values are compared.

    Attributes:
        as_typed: The flag of `score`.
        lenient: The flag of `score`.
        multiwoz: Whether the gold is MultiWOZ.
        is_published: Whether the gold comes from a tracker's own output, and so is spared MultiWOZ's clean-up.
        required: The rules that apply in any case, since a reader has applied them to one side.
    """

    as_typed: bool = False
    lenient: bool = False
    multiwoz: bool = False
    is_published: bool = False
    required: frozenset[str] = frozenset()

    @cached_property
    def rules(self) -> list[str]:
        """The names of the rules that apply, in their order."""
        switches = {
            Tidying.MULTIWOZ_BOOLEANS: self.multiwoz,
            Tidying.MULTIWOZ: self.multiwoz and not self.is_published,
            "lenient": self.lenient,
        }
        chosen = () if self.as_typed else (*_USUAL, *filter(switches.get, switches))
        return [str(name) for name in _RULES if name in self.required or name in chosen]

    def normalise(self, slot: str, value: str) -> tuple[str, list[str]]:
        """Returns the form in which a slot's `value` is compared, and the names of the rules that changed it."""
        if value in ("", "not mentioned"):
            return NONE, []
        applied = []
        for name in self.rules:
            if (changed := _RULES[name](slot, value)) != value:
                value = changed
                applied.append(name)
        return value, applied
