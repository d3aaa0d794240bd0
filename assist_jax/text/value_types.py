"""The type of a slot's values, and the way in which its labels write them. Exported trackers carry this file too."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from assist_jax.dialogue import DONTCARE
from assist_jax.text.phrases import DATE, MONTHS, NUMBER, TIME, Clock, Day, Phrase, phrases_of
from assist_jax.text.words import form_of, words_of

YES_NO = "yes_no"
KINDS = (NUMBER, TIME, DATE, YES_NO)
_PATTERNS = {
    NUMBER: ("{digits}",),
    TIME: (
        *("{hour:02}:{minute:02}", "{hour}:{minute:02}", "{hour:02}:{minute:02}:00", "{hour:02}.{minute:02}"),
        *(
            f"{{hour12}}{minutes}{space}{{{side}}}"
            for minutes in (":{minute:02}", "{past}")
            for space in (" ", "")
            for side in ("pm", "PM")
        ),
    ),
    DATE: (
        *("{weekday}", "{year}-{month:02}-{day:02}", "{name} {day}", "{day} {name}", "{name} {day}, {year}"),
        *("{day:02}/{month:02}/{year}", "{month:02}/{day:02}/{year}", "{day:02}.{month:02}.{year}"),
    ),
}
"""The ways of writing that are recognised. Of several that fit the labels equally, the first is taken."""
_IN_FIGURES = dict(zip(_PATTERNS[DATE][-3:], ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"), strict=True))
_NAMED = {TIME: r"\btime$", DATE: r"\b(date|day)$", NUMBER: r"\b(number of|(count|quantity|length|duration)$)"}
_TYPED_SHARE, _PATTERN_SHARE = 0.85, 0.85
"""A slot has a type if the first share of its labels are of that type, and a pattern if the second share follow it."""
_RATHER_PM = 5
"""An hour is taken for the afternoon's if the labels have that one this many times as often as the morning's."""


class ValueType(NamedTuple):
    """A slot's type, with all that is needed to write a phrase as the slot's labels would."""

    kind: str
    pattern: str = ""
    """How the labels write a value, for `str.format`. Without one, they keep it as it was said."""
    pm_hours: Sequence[int] = ()
    """The hours that mean the afternoon or the evening when the speaker does not say which, as 7 does for a dinner."""
    year: int | None = None
    """The year of a date that is said without one, which is the one that most labels have."""

    @property
    def takes_spans(self) -> bool:
        """Whether other words than its type's phrases can be copied into the slot."""
        return self.kind == DATE or not (self.pattern or self.kind == YES_NO)

    def written(self, phrase: Phrase, text: str) -> str:
        """Returns a phrase of `text` as a value. A date that says too little for the pattern stays as it was said."""
        with suppress(KeyError):
            if self.pattern:
                return self.pattern.format_map(self._parts(phrase.meaning))
        return " ".join(text[phrase.start : phrase.end].split())

    def _parts(self, meaning: str | Clock | Day) -> dict[str, object]:
        if isinstance(meaning, str):
            return {"digits": meaning}
        if isinstance(meaning, Day):
            fields = meaning._replace(year=meaning.year or self.year)._asdict()
            fields["name"] = MONTHS[meaning.month - 1].title() if 0 < (meaning.month or 0) <= 12 else None  # type: ignore[operator]
            return {name: value for name, value in fields.items() if value}
        hour, minute = meaning.hour + 12 * (meaning.may_be_pm and meaning.hour in self.pm_hours), meaning.minute
        side, past = "pm" if 12 <= hour < 24 else "am", f":{minute:02}" * bool(minute)
        return {"hour": hour, "minute": minute, "hour12": hour % 12 or 12, "past": past, "pm": side, "PM": side.upper()}


def phrase_in(value: str, kind: str) -> Phrase | None:
    """Returns the one phrase of this kind that a value holds, if it holds just one."""
    found = [phrase for phrase in phrases_of(words_of(value)) if phrase.kind == kind]
    return found[0] if len(found) == 1 else None


def type_of(title: str, uses: Mapping[str, int], declared: str = "") -> ValueType | None:
    """Returns a slot's type, if it has one.

    Args:
        title: The slot's name in words, which decides only if there are no values to go by.
        uses: How often the labels have each value.
        declared: The type that a schema gives it.
    """
    uses = {value: count for value, count in uses.items() if value != DONTCARE}
    if declared == YES_NO or (uses and {value.lower() for value in uses} <= {"yes", "no", "true", "false"}):
        return ValueType(YES_NO)
    if not uses and declared:
        return ValueType(declared, "" if declared == DATE else _PATTERNS[declared][0], tuple(range(8)))
    if not uses:
        return next((ValueType(kind) for kind, name in _NAMED.items() if re.search(name, title.lower())), None)
    commonest = dict(Counter(uses).most_common(300))
    total = sum(commonest.values())
    for kind in [declared] if declared else (TIME, DATE, NUMBER):
        phrases = {value: own for value in commonest if (own := phrase_in(value, kind)) and _is_most_of(own, value)}
        if declared or sum(uses[value] for value in phrases) >= _TYPED_SHARE * total:
            return _with_pattern(kind, phrases, uses)
    return None


def _is_most_of(phrase: Phrase, value: str) -> bool:
    """Tells whether a value is a phrase and little else, as a time is and an address is not."""
    return phrase.end - phrase.start >= (len(value) if phrase.kind == NUMBER else len(value) / 2)


def _with_pattern(kind: str, phrases: Mapping[str, Phrase], uses: Mapping[str, int]) -> ValueType:
    """Returns a type with the pattern that the labels follow, if they follow one."""

    def fitted(pattern: str) -> tuple[int, int, ValueType]:
        meanings = {value: _in_figures(value, pattern) or phrase.meaning for value, phrase in phrases.items()}
        hours, years = Counter[int](), Counter[int | None]()
        for value, meaning in meanings.items():
            hours.update({meaning.hour: uses[value]} if isinstance(meaning, Clock) else {})
            years.update({meaning.year: uses[value]} if isinstance(meaning, Day) and meaning.year else {})
        own = ValueType(kind, pattern, (), max(years, key=years.__getitem__, default=None))
        written = {value: own.written(Phrase(0, 0, kind, meaning), "") for value, meaning in meanings.items()}
        near = [sum(hours[hour + step] for step in (-1, 0, 1)) for hour in range(24)]
        pm_hours = tuple(h for h in range(12) if kind == TIME and near[h + 12] + (h < 8) > _RATHER_PM * near[h])
        return (
            sum(uses[value] for value in written if form_of(value) == form_of(written[value])),
            sum(uses[value] for value in written if value == written[value]),
            own._replace(pm_hours=pm_hours),
        )

    fits, _, best = max(map(fitted, _PATTERNS[kind]), key=lambda found: found[:2])
    return best if fits >= _PATTERN_SHARE * sum(uses[value] for value in phrases) else ValueType(kind)


def _in_figures(value: str, pattern: str) -> Day | None:
    """Reads a date such as 05/03/2024, whose order of day and month only a pattern can tell."""
    with suppress(KeyError, ValueError):
        return Day(*datetime.strptime(value, _IN_FIGURES[pattern]).timetuple()[:3])
    return None
