"""Finds labels that differ only in how they were typed or exported, such as `Cheap` and `cheap`, or `2.0` and `2`."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

from assist_jax.corpus.dialogue import NONE, Dialogue, Turn, labelled_pairs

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
    slots, usual = _usual_slots(pairs, uses, [*learned_from, *others]), dict[Pair, str]()
    changes = {
        (slot, value): (
            slots[slot],
            NONE if _MISSING.fullmatch(value) else usual.setdefault((slots[slot], _key(value)), value),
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


def _key(value: str) -> str:
    """Returns what the spellings of one value have in common."""
    value = unicodedata.normalize("NFKC", value).replace("\u2019", "'").removesuffix(".")
    if number := _NUMBER.fullmatch(value):
        return f"{number[1]}.{number[2] or ''}"
    return time[1] if (time := _TIME.fullmatch(value)) else value.casefold()


def _usual_slots(pairs: Sequence[Pair], uses: Counter[Pair], dialogues: Sequence[Dialogue]) -> dict[str, str]:
    """Maps each slot to the commonest one of like name. Two slots that one turn fills together are different ones."""
    totals = Counter[str]()
    for pair in pairs:
        totals[pair[0]] += uses[pair]
    alike: dict[str, list[str]] = {}
    for slot, _ in totals.most_common():
        alike.setdefault(re.sub(r"[\s_-]", "", slot.casefold()), []).append(slot)
    usual: dict[str, str] = {}
    for group in alike.values():
        states = chain.from_iterable(dialogue.states for dialogue in dialogues)
        are_one = len(group) > 1 and not any(len(state.keys() & group) > 1 for state in states)
        usual |= {slot: group[0] if are_one else slot for slot in group}
    return usual
