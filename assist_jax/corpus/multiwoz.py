"""MultiWOZ's names, and the clean-up that turns its published labels into those that the papers train on."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from assist_jax.corpus.files.notes import Notes, Tidying
from assist_jax.dialogue import DONTCARE, NONE, Dialogue, Turn, canonical_value

_DOMAINS = {
    "attraction": "area, name, type",
    "hotel": "area, book day, book people, book stay, internet, name, parking, pricerange, stars, type",
    "restaurant": "area, book day, book people, book time, food, name, pricerange",
    "taxi": "arriveby, departure, destination, leaveat",
    "train": "arriveby, book people, day, departure, destination, leaveat",
}
SLOTS = tuple(f"{domain}-{name}" for domain, names in _DOMAINS.items() for name in names.split(", "))
OTHER_DOMAINS = ("bus", "hospital", "police")
"""The corpus has these too, but the papers leave them out."""
DOMAINS = {*_DOMAINS, *OTHER_DOMAINS}

# STAR's and TripPy's files store these values as booleans.
BOOLEANS = {
    "hotel-internet": {"true": "yes", "false": "no"},
    "hotel-parking": {"true": "yes", "false": "no"},
    "hotel-type": {"true": "hotel", "false": "guest house"},
}

_ID = re.compile(r"(p?mul|s?sng|woz)\d+(\.json)?", re.IGNORECASE)
_SHORT_NAMES = {"leave": "leaveat", "arrive": "arriveby", "price": "pricerange"}
_SLOT_PARTS = re.compile(f"({'|'.join(_DOMAINS)})(?:book|semi)?(.+)")
_BY_PARTS = {(slot.split("-")[0], slot.split("-")[1].removeprefix("book ")): slot for slot in SLOTS}


def are_its_ids(ids: Iterable[str]) -> bool:
    """Tells whether every id is named like a MultiWOZ dialogue."""
    return all(map(_ID.fullmatch, ids))


def is_its_corpus(ids: Iterable[str], slots: Iterable[str]) -> bool:
    """Tells whether dialogues are MultiWOZ's. Its translations have the same ids, but slots of their own."""
    names = set(slots)
    return are_its_ids(ids) and (not names or any(map(standard_slot, names)))


def standard_slot(name: str) -> str | None:
    """Returns our name for a slot such as `hotel-book_day` or `taxi-leave at`, or None if it is none of the 30."""
    parts = _SLOT_PARTS.fullmatch("".join(filter(str.isalnum, name.lower())))
    return _BY_PARTS.get((parts[1], _SHORT_NAMES.get(parts[2], parts[2]))) if parts else None


UNFILLED_IN_CHINESE = "未提及"
"""What the Chinese translation writes for "not mentioned"."""

# In order, on each lower-case part of a value. They were found by comparing published files with processed ones.
_WORDS = {
    r"[':]$|'": "",
    r"-": " ",
    r"guesthouse": "guest house",
    r"\bb (and|&) b\b": "bed and breakfast",
    r"night club": "nightclub",
    r"concerthall": "concert hall",
    r"swimmingpool": "swimming pool",
    r"mutliple": "multiple",
    r"portugese": "portuguese",
    r"theater": "theatre",
    r"archaelogy": "archaeology",
    r"anthropogy": "anthropology",
    r"fen ditton": "fenditton",
    r"\bone seven\b": "17",
    r"\btwo two\b": "2 two",
    r"\btwelve\b": "12",
}
_TIME = re.compile(r"(after )?(\d\d?)(?:[:;.](\d\d))? ?([ap]m)?")
_TIME_SLOTS = ("leaveat", "arriveby", "book time")
_YES = ("free", "y")

# Labels that 2.4 added to first turns, by which its dev and test labels are told from earlier ones.
_CORRECTIONS = (
    ("MUL0046.json", "restaurant-area", "west"),
    ("PMUL0025.json", "restaurant-area", "west"),
    ("PMUL0564.json", "restaurant-area", "centre"),
    ("MUL1926.json", "train-day", "tuesday"),
    ("MUL2193.json", "hotel-book day", "monday"),
    ("PMUL0768.json", "restaurant-area", "centre"),
)


def cleaned(dialogue: Dialogue, notes: Notes) -> Dialogue:
    """Returns a MultiWOZ dialogue under its usual id, with the 30 usual slots and tidy values, and any other as it is.

    Labels of a domain that MultiWOZ lacks are kept as they are, since its translations and SpokenWOZ share its ids.
    """
    if not are_its_ids([dialogue.id]):
        return dialogue
    turns, labels = [], dict[tuple[str, tuple[str, ...]], tuple[str, tuple[str, ...]]]()
    for turn in dialogue.turns:
        state, alternatives = {}, dict[str, tuple[str, ...]]()
        for name, first in (turn.state or {}).items():
            if (label := (name, (turn.alternatives or {}).get(name, (first,)))) not in labels:
                labels[label] = _cleaned_label(*label, notes)
            slot, spellings = labels[label]
            if spellings:
                state[slot] = spellings[0]
                alternatives |= {slot: spellings} if len(spellings) > 1 else {}
        turns.append(Turn(turn.system, turn.user, None if turn.state is None else state, alternatives or None))
    return Dialogue(usual_id(dialogue.id), tuple(turns))


def _cleaned_label(name: str, typed: tuple[str, ...], notes: Notes) -> tuple[str, tuple[str, ...]]:
    """Returns a label's slot and spellings after the clean-up. It has no spellings if it is left out."""
    if slot := _slot(name):
        notes.tidied.add(Tidying.MULTIWOZ)
        tidy = tuple(dict.fromkeys(tidy_value(slot, value) for value in typed))
        if tidy == (NONE,):
            notes.add("label(s) lost, as MultiWOZ's rules leave nothing of the value", f"{name}={typed[0]}")
        elif tidy != typed:
            notes.add("value(s) respelled by MultiWOZ's rules", f"{typed[0]} as {tidy[0]}", routine=True)
        return slot, tuple(value for value in tidy if value != NONE)
    domain, hyphen, _ = name.lower().partition("-")
    if hyphen and domain not in DOMAINS:
        return name, tuple(value for value in typed if value != UNFILLED_IN_CHINESE)
    notes.left_out_slots.add(name)
    if domain in OTHER_DOMAINS:
        notes.add("label(s) left out, of slots beyond MultiWOZ's usual 30", name, routine=True)
    else:
        notes.add("label(s) lost, as the id is like MultiWOZ's but the slot is none of its usual 30", name)
    return name, ()


def usual_id(name: str) -> str:
    """Spells an id such as `mul0001` as `MUL0001.json`. An id of another corpus is returned as it is."""
    return name.upper().removesuffix(".JSON") + ".json" if are_its_ids([name]) else name


@lru_cache(maxsize=2**16)
def tidy_value(slot: str, value: str) -> str:
    """Returns a published value of one of the 30 slots as the papers spell it."""
    if value == DONTCARE:
        return value
    parts = (_tidy_part(slot, part.strip()) for part in re.split("[|<>]", value.lower()))
    return canonical_value("|".join(filter(None, parts)))


def fully_tidied(name: str, value: str) -> str:
    """Tidies a value until it stays the same, so that it does not matter whether a reader has tidied it already."""
    while (slot := _slot(name)) and (tidy := tidy_value(slot, canonical_value(value))) != value:
        value = tidy
    return value


def has_corrections(dialogues: Sequence[Dialogue]) -> bool | None:
    """Tells whether MultiWOZ's dev or test dialogues have 2.4's labels, or gives None if they do not show it."""
    first = {usual_id(dialogue.id): dialogue.turns[0].state or {} for dialogue in dialogues if dialogue.turns}
    found = [first[name].get(slot) == value for name, slot, value in _CORRECTIONS if name in first]
    return 2 * sum(found) > len(found) if found else None


_slot = lru_cache(maxsize=1024)(standard_slot)


def _tidy_part(slot: str, value: str) -> str:
    if slot.endswith(_TIME_SLOTS) and (time := _TIME.fullmatch(value)) and (time[3] or time[4]):
        hour = int(time[2]) % 12 + 12 if time[4] == "pm" else int(time[2]) % 24
        return f"{time[1] or ''}{hour:02d}:{time[3] or '00'}"
    if slot in ("hotel-internet", "hotel-parking") and value in _YES:
        return "yes"
    for pattern, replacement in _WORDS.items():
        value = re.sub(pattern, replacement, value)
    return BOOLEANS.get(slot, {}).get(value, value)
