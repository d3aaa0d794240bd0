"""Finds the numbers, times and dates of a text, however they are written: `4` and `four`, `7pm` and `half past nine`.

Digits are read in any language, and words in English. Exported trackers carry a copy of this file.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from text_to_num import Token, find_numbers

from assist_jax.text.words import Words

NUMBER, TIME, DATE = "number", "time", "date"
MONTHS = tuple("january february march april may june july august september october november december".split())  # noqa: SIM905
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTH = "|".join((*MONTHS, "sept", *(name[:3] for name in MONTHS)))
_WEEKDAY = "|".join((*WEEKDAYS, "tues", "weds", "thurs?", *(name[:3] for name in WEEKDAYS)))
_PART_OF_DAY = "morning|afternoon|evening|night"
_MAY_HAVE_PHRASE = re.compile(
    rf"\d|\b(?:zero|one|two|three|four|five|six|seven|eight|nin|ten|eleven|twe|thir|fi[fr]|for\B|second|hundred|thou"
    rf"|noon|mid[dn]|to[dmn]|{_MONTH}|{_WEEKDAY})"
)
_NUMBER = re.compile(r"(?<!\S)-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?(?!\S)")
_TIME = re.compile(
    rf"""(?<!\S) (?P<cue>(?:at|by|after|before|around|about|until|till)\ )? (?P<time>
        (?:(?P<before>{_PART_OF_DAY})\ )?
        (?:(?<!from\ )(?P<part>half|quarter|5|10|20|25)(?:\ minutes)?\ (?P<way>past|to|till)\ | (?P<half>half)\ )?
        (?: (?P<named>noon|midday|midnight)
          | (?P<hour>\d\d?) (?: (?P<mark>[:.]|\ |) (?P<minute>[0-5]\d)(?::00)? | \ oh\ (?P<few>\d) )?
            (?P<clock>\ ?o\ ?clock)? (?:\ ?(?P<side>[ap])(?:\ ,)?\ ?m)? )
        (?:\ (?:in\ the|at)\ (?P<after>{_PART_OF_DAY}))?
    ) (?!\S)""",
    re.VERBOSE,
)
_DATE = re.compile(
    rf"""(?<!\S) (?:
        (?P<iso>\d{{4}}\ -\ \d\d\ -\ \d\d) | \d\d?[/.]\d\d?[/.](?:\d\d)?\d\d
      | (?: (?P<day>\d\d?)(?:st|nd|rd|th)?\ (?:of\ )?(?P<month>{_MONTH})
          | (?P<month_first>{_MONTH})\ (?:the\ )?(?P<day_last>\d\d?)(?:st|nd|rd|th)? ) (?:(?:\ ,)?\ (?P<year>20\d\d))?
      | \d\d?(?:st|nd|rd|th)\ of\ (?:this|next)\ month | the\ \d\d?(?:st|nd|rd|th)(?!\ of\ |\ (?:{_MONTH})\b)
      | (?:(?:next|this)\ )?(?P<weekday>{_WEEKDAY})(?:\ (?:next|this)\ week)?
      | day\ after\ tomorrow | (?:later\ )?today | tomorrow | tonight
    ) (?!\S)""",
    re.VERBOSE,
)


class Clock(NamedTuple):
    """A time of day. If it `may_be_pm`, nothing says which half of the day is meant, and the earlier one is given."""

    hour: int
    minute: int
    may_be_pm: bool = False


class Day(NamedTuple):
    """What a date says of itself. A part that it does not say is None, as all are for `tomorrow`."""

    year: int | None = None
    month: int | None = None
    day: int | None = None
    weekday: str | None = None


class Phrase(NamedTuple):
    """A number, a time or a date, and where in the text it starts and ends. A number's meaning is its digits."""

    start: int
    end: int
    kind: str
    meaning: str | Clock | Day
    is_sure: bool = True
    """Whether it can be nothing else. `at 7` may be a time, or the start of `at 7 High Street`."""


class _Word(Token):
    def __init__(self, text: str) -> None:
        self._text = text

    def text(self) -> str:
        return self._text


def phrases_of(words: Words) -> list[Phrase]:
    """Returns a text's phrases. A number that is surely part of a time or a date is not one itself."""
    if not _MAY_HAVE_PHRASE.search(words.folded):
        return []
    parts = _with_digits(words)
    plain, places = " ".join(text for text, _, _ in parts), [0]
    for text, _, _ in parts:
        places.append(places[-1] + len(text) + 1)

    def placed(start: int, end: int) -> tuple[int, int]:
        return parts[bisect_right(places, start) - 1][1], parts[bisect_right(places, end - 1) - 1][2]

    found = [
        Phrase(*placed(own.start, own.end), own.kind, own.meaning, own.is_sure)
        for own in (*_times(plain), *_dates(plain))
    ]
    for match in _NUMBER.finditer(plain):
        start, end = placed(*match.span())
        if not any(own.is_sure and own.kind != NUMBER and own.start <= start < own.end for own in found):
            found.append(Phrase(start, end, NUMBER, match[0].replace(",", "")))
    return found


def _with_digits(words: Words) -> list[tuple[str, int, int]]:
    """Returns each word with its start and end, after writing numbers in digits. A comma stands for any pause."""
    parts, text, before = list[tuple[str, int, int]](), words.folded, 0
    for start, end in zip(words.starts, words.ends, strict=True):
        if start < 0:  # The s of `Anna's` makes its word another.
            parts[-1:] = [(text[first:end], first, end) for _, first, _ in parts[-1:]]
        else:
            gap = text[before:start].strip()
            if gap == "-" and text[before - 1 : before].isdigit() and text[start].isdigit():
                parts.append(("-", before, start))
            elif gap.strip("-'\"\u2019"):
                parts.append((",", before, start))
            parts.append((text[start:end], start, end))
        before = end
    for number in reversed(find_numbers([_Word(word) for word, _, _ in parts], "en", 0)):
        own = parts[number.start : number.end]
        if own[0][0] != "o":
            parts[number.start : number.end] = [(number.text, own[0][1], own[-1][2])]
    return parts


def _times(plain: str) -> Iterator[Phrase]:
    for match in _TIME.finditer(plain):
        named, mark, part = match["named"], match["mark"], match["part"] or match["half"]
        hour = int(match["hour"]) if not named else 0 if named == "midnight" else 12
        minute, daytime = int(match["minute"] or match["few"] or 0), match["after"] or match["before"]
        is_sure = bool(named or mark == ":" or match["clock"] or match["side"] or match["after"])
        is_sure |= part in ("half", "quarter") or match["way"] == "past"
        if hour > 24 or not (is_sure or mark or match["few"] or part or daytime or match["cue"]):
            continue
        side = match["side"] or {None: "", "morning": "a"}.get(daytime, "p")
        may_be_pm = not (named or side or match["hour"].startswith("0")) and hour < 12
        if side and hour <= 12 and not named:
            hour = hour % 12 + 12 * (side == "p" and (hour, daytime) != (12, "night"))
        offset = {"half": 30, "quarter": 15}.get(part) or int(part or 0)
        total = 60 * hour + minute + (-offset if match["way"] in ("to", "till") else offset)
        yield Phrase(*match.span("time"), TIME, Clock(*divmod(total + 1440 * (total < 0), 60), may_be_pm), is_sure)


def _dates(plain: str) -> Iterator[Phrase]:
    for match in _DATE.finditer(plain):
        month, number = match["month"] or match["month_first"], match["day"] or match["day_last"]
        if match["iso"]:
            day = Day(*map(int, match["iso"].split(" - ")))  # type: ignore[arg-type]
        elif month:
            day = Day(match["year"] and int(match["year"]), _named(MONTHS, month) + 1, int(number))  # type: ignore[arg-type]
        else:
            day = Day(weekday=match["weekday"] and WEEKDAYS[_named(WEEKDAYS, match["weekday"])])
        if (day.day or 1) <= 31:
            yield Phrase(*match.span(), DATE, day, month != "may")


def _named(names: tuple[str, ...], said: str) -> int:
    return [name[:3] for name in names].index(said[:3])
