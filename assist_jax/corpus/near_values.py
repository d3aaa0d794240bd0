"""Finds labels that differ only in how they were typed or exported, such as `Cheap` and `cheap`, or `2.0` and `2`."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from assist_jax.dialogue import NONE, Dialogue, Turn, labelled_pairs

Pair = tuple[str, str]

_MISSING = re.compile(r"#(N/A|NV|VALUE!|REF!|NAME\?|DIV/0!|NULL!|NUM!)|N/A|n/a|NULL|null|NaN|nan|NaT|<NA>|\\N")
"""What spreadsheets, databases and pandas write for a missing value. Names such as `Nan` and `Null` do not match."""
MAY_BE_MISSING = ("NA", "na", "-", "--", "\u2013", "\u2014", "?")
"""These often stand for a missing value too, but can be real ones."""
# Three digits after the mark may be thousands, so `2.000` is not taken for `2`.
_NUMBER = re.compile(r"(-?\d+)(?:[.,]0{1,2}|[.,](\d{1,2}))?")
_TIME = re.compile(r"0?(\d{1,2}:\d\d)(?::00)?")


def usual_spellings(learned_from: Sequence[Dialogue], others: Sequence[Dialogue] = ()) -> dict[Pair, Pair]:
    """Maps each (slot, value) that has a more usual spelling to that one, and a missing value's marker to none.

    Args:
        learned_from: The dialogues whose spellings are counted. The commonest wins, or the shortest number or time.
        others: Dialogues whose spellings never win over those, so that test labels cannot affect training.
    """
    uses = Counter(labelled_pairs(learned_from))
    pairs = sorted({*uses, *labelled_pairs(others)}, key=lambda pair: _rank(pair, uses))
    totals, usual = Counter[str](), dict[Pair, str]()
    for pair in pairs:
        totals[pair[0]] += uses[pair]
    states = (state for dialogue in chain(learned_from, others) for state in dialogue.states)
    slots = usual_slots([slot for slot, _ in totals.most_common()], states)
    changes = {
        (slot, value): (
            slots[slot],
            NONE if _MISSING.fullmatch(value) else usual.setdefault((slots[slot], usual_form(value)), value),
        )
        for slot, value in pairs
    }
    return {pair: changed for pair, changed in changes.items() if pair != changed}


def respelled(dialogue: Dialogue, changes: Mapping[Pair, Pair]) -> Dialogue:
    """Returns the dialogue with its labels changed. A label that is changed to none is removed."""

    def turn(old: Turn) -> Turn:
        if not old.state or changes.keys().isdisjoint(old.state.items()):
            return old
        pairs = {pair[0]: changes.get(pair, pair) for pair in old.state.items()}
        alternatives = {
            slot: tuple(dict.fromkeys((value, *spellings[1:])))
            for name, spellings in (old.alternatives or {}).items()
            for slot, value in [pairs[name]]
            if value != NONE
        }
        return replace(old, state={s: v for s, v in pairs.values() if v != NONE}, alternatives=alternatives or None)

    return replace(dialogue, turns=tuple(map(turn, dialogue.turns)))


def _rank(pair: Pair, uses: Counter[Pair]) -> tuple[object, ...]:
    value = pair[1]
    return (
        not uses[pair],
        len(value) if _NUMBER.fullmatch(value) or _TIME.fullmatch(value) else 0,
        -uses[pair],
        value.swapcase(),
        pair[0],
    )


def usual_form(value: str) -> str:
    """Returns what the spellings of one value have in common, and none for the marker of a missing value."""
    if _MISSING.fullmatch(value):
        return NONE
    value = unicodedata.normalize("NFKC", value).replace("\u2019", "'").removesuffix(".") or value
    if number := _NUMBER.fullmatch(value):
        return ".".join(filter(None, number.groups()))
    return time[1] if (time := _TIME.fullmatch(value)) else value.casefold()


def usual_slots(slots: Iterable[str], turns: Iterable[Collection[str]]) -> dict[str, str]:
    """Maps each slot to the first one of like name. Two slots that one of the `turns` fills are different ones."""
    alike: dict[str, list[str]] = {}
    for slot in slots:
        alike.setdefault(re.sub(r"[\s_-]", "", slot.casefold()), []).append(slot)
    groups = [group for group in alike.values() if len(group) > 1]
    for filled in turns if groups else ():
        groups = [group for group in groups if sum(slot in filled for slot in group) < 2]
    return {slot: group[0] if group in groups else slot for group in alike.values() for slot in group}
