"""MultiWOZ's names, and the ways in which its users spell them."""

import re
from collections.abc import Iterable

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
