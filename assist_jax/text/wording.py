"""How slots and values are put into words for the encoder."""

import re

from assist_jax.dialogue import DONTCARE

_TWO_WORDS = {"pricerange": "price range", "arriveby": "arrive by", "leaveat": "leave at"}
_GLUED = re.compile("|".join(_TWO_WORDS), re.IGNORECASE)


def slot_title(slot: str) -> str:
    """Returns the text that is encoded for a slot, such as `hotel-price range` for `hotel-pricerange`."""
    return _GLUED.sub(lambda match: _TWO_WORDS[match.group().lower()], slot).replace("_", " ")


def described_slot(slot: str, description: str, service: str) -> tuple[str, str]:
    """Returns the two texts that are encoded for a slot which has a description: its own, and its service's."""
    domain, _, name = slot_title(slot).partition("-")
    domain = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", domain).rstrip(" 0123456789")
    return f"{name or domain}: {description}", f"{domain}: {service}"


def value_words(value: str) -> str:
    """Returns a value as the encoder reads it, which differs only for `dontcare`."""
    return "do not care" if value == DONTCARE else value


def letters_of(text: str) -> str:
    """Returns only a text's letters and digits, in lower case. Two spellings of a name usually agree in those."""
    return "".join(filter(str.isalnum, text.casefold()))


def pair_words(slot: str, value: str) -> str:
    """Returns a filled slot as it stands in an input, such as `hotel price range cheap`."""
    return f"{slot_title(slot).replace('-', ' ')} {value_words(value)}"
