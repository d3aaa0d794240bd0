"""How slots and values are put into words for the encoder."""

import re

from assist_jax.corpus.dialogue import DONTCARE

_TWO_WORDS = {"pricerange": "price range", "arriveby": "arrive by", "leaveat": "leave at"}
_GLUED = re.compile("|".join(_TWO_WORDS), re.IGNORECASE)


def slot_title(slot: str) -> str:
    """`hotel-pricerange` as `hotel-price range`: the text of the slot's frozen vector."""
    return _GLUED.sub(lambda match: _TWO_WORDS[match.group().lower()], slot).replace("_", " ")


def value_words(value: str) -> str:
    """A value as the encoder reads it."""
    return "do not care" if value == DONTCARE else value


def letters_of(text: str) -> str:
    """Only the letters and digits, without case: what two spellings of a name have in common."""
    return "".join(filter(str.isalnum, text.casefold()))


def pair_words(slot: str, value: str) -> str:
    """A filled slot as it stands in the input: `hotel price range cheap`."""
    return f"{slot_title(slot).replace('-', ' ')} {value_words(value)}"
