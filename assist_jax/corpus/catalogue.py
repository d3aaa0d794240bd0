"""A catalogue: values that join a trained tracker's candidates."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from assist_jax.console import pause
from assist_jax.corpus.files.records import DECODER, Malformed
from assist_jax.corpus.files.sources import Source
from assist_jax.corpus.readers import only_source
from assist_jax.corpus.schema_files import declared_values
from assist_jax.errors import UserError, some
from assist_jax.text.words import ValueIndex

MOST_VALUES = 1_000_000
MOST_BYTES = 2**26
_SHAPE = 'write {"slot": ["value", ...]}'


class Catalogue(ValueIndex):
    """Values for some slots, indexed by their words. One object serves any number of dialogues and trackers.

    >>> Catalogue({"hotel-name": ["Zephyr Lodge"]}).spelling("hotel-name", "zephyr lodge")
    'Zephyr Lodge'

    Args:
        values: The values of each slot, `MOST_VALUES` at most in all. Of two spellings of one, the first is used.
        name: What an error's message calls it.

    Attributes:
        slots: The slots that it names.
        values: The values of each.
    """

    def __init__(self, values: Mapping[str, Sequence[str]], name: str = "the catalogue") -> None:
        if not isinstance(values, Mapping):
            raise UserError(f"{name} does not list slots; {_SHAPE}")
        if sum(len(own) for own in values.values() if isinstance(own, Collection)) > MOST_VALUES:
            raise UserError(f"{name} has more than the limit of {MOST_VALUES} values; give a part of it")
        try:
            checked = declared_values({str(slot): _as_list(own) for slot, own in values.items()}, name)
        except Malformed as error:
            raise UserError(f"{name}: {error}; {_SHAPE}") from None
        super().__init__()
        self.slots, self.values, self._name = tuple(checked), checked, name
        for slot, own in checked.items():
            for number, value in enumerate(own):
                if not number % 256:
                    pause()
                self.add(slot, value)

    @classmethod
    def of(cls, given: "CatalogueLike") -> "Catalogue":
        """Returns `given` as a catalogue. A path names a JSON file."""
        if isinstance(given, str | os.PathLike):
            given = only_source(Path(given))
        if not isinstance(given, Source):
            return given if isinstance(given, Catalogue) else cls(given)
        if given.size > MOST_BYTES:
            raise UserError(f"{given.name} is larger than the limit of {MOST_BYTES // 2**20} MiB; give a part of it")
        try:
            return cls(DECODER.decode(given.text().strip()), given.name)
        except (json.JSONDecodeError, RecursionError) as error:
            raise UserError(f"{given.name} is not valid JSON ({error}); {_SHAPE}") from None

    def check(self, slots: Collection[str]) -> None:
        """Refuses a catalogue that names a slot which is not among a tracker's `slots`."""
        if unknown := [slot[:80] for slot in self.slots if slot not in slots]:
            raise UserError(f"{self._name} names {some(unknown)}, and this tracker has no such slot")


CatalogueLike = Catalogue | Mapping[str, Sequence[str]] | Source | str | os.PathLike[str]


def _as_list(values: Any) -> Any:
    return list(values) if isinstance(values, Collection) and not isinstance(values, str | Mapping) else values
