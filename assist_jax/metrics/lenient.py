"""What `--lenient` forgives. It removes only what is listed here, so a sign, a symbol or a vowel mark always counts."""

import re
from collections.abc import Callable

from assist_jax.corpus.dialogue import NONE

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
