"""When two spellings are one value. Every rule is applied to the gold and to the predictions alike."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from assist_jax.corpus.dialogue import NONE, canonical_value
from assist_jax.corpus.multiwoz import BOOLEANS, standard_slot
from assist_jax.corpus.multiwoz_rules import UNFILLED_IN_CHINESE, fully_tidied
from assist_jax.corpus.near_values import usual_form
from assist_jax.corpus.notes import Tidying
from assist_jax.metrics.lenient import lenient_form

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
