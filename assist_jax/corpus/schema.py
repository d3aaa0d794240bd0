"""Slots and their candidate values."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from assist_jax.corpus.dialogue import NONE, Dialogue, canonical_value, count_turns, labelled_pairs
from assist_jax.corpus.sources import Source
from assist_jax.errors import UserError
from assist_jax.storage import digest, read_json, reading, write_json

Values = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class Schema:
    """Each slot's candidates. None is every slot's candidate 0, and is not listed."""

    values: Values
    """Slots in sorted order; in each, the values most used in training come first."""
    candidates: str = "train_dev"
    """The splits that the values came from."""
    declared: Values = field(default_factory=dict)
    """What the user's own schema lists. These stay candidates whether or not a label uses them."""

    @cached_property
    def slots(self) -> tuple[str, ...]:
        """The slot names, in the order of every array's slot axis."""
        return tuple(self.values)

    @cached_property
    def index(self) -> dict[tuple[str, str], tuple[int, int]]:
        """(slot, value) to (slot number, candidate number)."""
        return {
            (slot, value): (s, v)
            for s, slot in enumerate(self.slots)
            for v, value in enumerate(self.values[slot], start=1)
        }

    @property
    def width(self) -> int:
        """The most candidates that a slot has, none included."""
        return 1 + max(map(len, self.values.values()))

    @property
    def fingerprint(self) -> str:
        """Changes when a slot, a value or their order does."""
        return digest(list(self.values.items()))

    def unreachable_share(self, dialogues: Sequence[Dialogue]) -> float:
        """The percentage of turns that cannot be got right, because a gold value is no candidate."""
        unreachable = sum(
            any(
                all((slot, v) not in self.index for v in (turn.alternatives or {}).get(slot, (value,)))
                for slot, value in (turn.state or {}).items()
            )
            for dialogue in dialogues
            for turn in dialogue.turns
        )
        return 100 * unreachable / max(1, count_turns(dialogues))

    def save(self, path: Path) -> None:
        """Writes schema.json."""
        write_json(path, "schema", {"candidates": self.candidates, "slots": self.values, "declared": self.declared})

    @classmethod
    def load(cls, path: Path, cure: str) -> "Schema":
        """Reads schema.json."""
        record = read_json(path, "schema", cure)
        with reading(path, cure):
            slots, declared = (_values(record[key], str(path)) for key in ("slots", "declared"))
            return cls(dict(sorted(slots.items())), record["candidates"], declared)


def build_schema(
    train: Sequence[Dialogue], pairs: Iterable[tuple[str, str]], candidates: str, declared: Values
) -> Schema:
    """The schema that holds `train`'s labels, the further (slot, value) `pairs`, and all that is `declared`."""
    uses = Counter(labelled_pairs(train))
    found = {*uses, *pairs, *((slot, value) for slot in declared for value in declared[slot])}
    values: dict[str, list[str]] = {slot: [] for slot in sorted({*declared, *(slot for slot, _ in found)})}
    for slot, value in sorted(found, key=lambda pair: (-uses[pair], pair)):
        values[slot].append(value)
    if not found:
        raise UserError('no training or clean label fills a slot; add labels, as in "state": {"hotel-area": "east"}')
    return Schema({slot: tuple(listed) for slot, listed in values.items()}, candidates, declared)


def read_declared(source: Source) -> Values:
    """A user's schema: `{slot: [values]}`, a list of slot names, or a schema.json of ours."""
    try:
        record = json.loads(source.text(), parse_int=str, parse_float=str)
    except (json.JSONDecodeError, RecursionError) as error:
        raise UserError(f'{source.name} is not valid JSON ({error}); write {{"slot": ["value", ...]}}') from None
    if isinstance(record, dict) and isinstance(record.get("slots"), dict):
        record = record["slots"]
    if isinstance(record, list) and all(isinstance(slot, str) for slot in record):
        record = dict.fromkeys(record)
    return _values(record, source.name)


def _values(record: Any, name: str) -> Values:
    if not isinstance(record, dict):
        raise UserError(f'{name} does not list slots; write {{"slot": ["value", ...]}}')
    values = {}
    for slot, listed in record.items():
        if not isinstance(listed, list | None) or not all(isinstance(v, str | bool | None) for v in listed or ()):
            raise UserError(f"{name}: the values of {slot} are not a list of texts; give one, or [] to infer them")
        texts = (canonical_value(str(v).lower() if isinstance(v, bool) else v or "") for v in listed or ())
        values[slot.strip()] = tuple(dict.fromkeys(text for text in texts if text != NONE))
    return values
