"""Slots and their candidate values."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from assist_jax.corpus.schema_files import About, declared_values
from assist_jax.dialogue import DONTCARE, Dialogue, count_turns, labelled_pairs
from assist_jax.errors import UserError
from assist_jax.storage import digest, read_json, reading, write_json
from assist_jax.text.value_types import ValueType

Values = Mapping[str, tuple[str, ...]]


def service_of(slot: str) -> str:
    """Returns the service or domain that a slot belongs to, which is its name up to the first hyphen."""
    return slot.partition("-")[0]


@dataclass(frozen=True)
class Schema:
    """Each slot's candidates. None is every slot's candidate 0, and is not listed."""

    values: Values
    """Slots in sorted order; in each, the values most used in training come first."""
    candidates: str = "train_dev"
    """The splits that the values came from."""
    declared: Values = field(default_factory=dict)
    """What the user's own schema lists. These stay candidates whether or not a label uses them."""
    label_noise: float = 0.0
    """Of a prepared folder: the `--label_noise` that its training labels were given."""
    about: Mapping[str, About] = field(default_factory=dict)
    open_slots: tuple[str, ...] = ()
    """Of a copying tracker: the slots that may take any words of the dialogue."""
    seen_services: tuple[str, ...] = ()
    """Of a prepared folder: the services that the turns of its training split name."""
    counts: Mapping[str, Mapping[str, Sequence[int]]] = field(default_factory=dict)
    """For the read-once tracker: how many training dialogues say and label each candidate, and how many say it."""
    types: Mapping[str, ValueType] = field(default_factory=dict)
    """Of a run or a model: the slots that hold numbers, times, dates, or yes and no."""
    slips: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """Of a run or a model: each slot's labels that are slips, with the values that they stand for."""

    def takes_spans(self, slot: str) -> bool:
        """Tells whether any words of the dialogue can be copied into a slot."""
        return not self.is_closed(slot) and (slot not in self.types or self.types[slot].takes_spans)

    def without_slips(self, slot: str) -> tuple[str, ...]:
        """Returns the candidates that the read-once tracker may give."""
        return tuple(value for value in self.values[slot] if value not in self.slips.get(slot, ()))

    def is_closed(self, slot: str) -> bool:
        """Tells whether the user's schema says that a slot takes its listed values only."""
        return self.about.get(slot, About()).is_open is False

    def declares_open(self, slot: str) -> bool:
        """Tells whether the user's schema says that a slot is open."""
        return bool(self.about.get(slot, About()).is_open)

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
        return 1 + max(map(len, self.values.values()), default=0)

    @property
    def fingerprint(self) -> str:
        """A digest that changes when a slot, a value, their order or a description does."""
        about = sorted((slot, list(own.stored().values())) for slot, own in self.about.items())
        return digest(list(self.values.items()), *([about] if about else []))

    def with_dontcare(self) -> "Schema":
        """Returns the schema in which every slot that is not closed lists `dontcare`, if any slot does."""
        lacking = [slot for slot, own in self.values.items() if DONTCARE not in own]
        if len(lacking) == len(self.values):
            return self
        added = {slot: (*self.values[slot], DONTCARE) for slot in lacking if not self.is_closed(slot)}
        return replace(self, values={**self.values, **added})

    def unreachable_share(self, dialogues: Sequence[Dialogue]) -> float:
        """Returns the percentage of turns that cannot be got right, because a gold value is no candidate."""
        known = {(slot, value.casefold()) for slot, value in self.index}  # Scoring does not mind letter case.
        unreachable = sum(
            any(
                all((slot, v.casefold()) not in known for v in (turn.alternatives or {}).get(slot, (value,)))
                for slot, value in (turn.state or {}).items()
            )
            for dialogue in dialogues
            for turn in dialogue.turns
        )
        return 100 * unreachable / max(1, count_turns(dialogues))

    def save(self, path: Path, files: Mapping[str, str] | None = None) -> None:
        """Writes schema.json. In a prepared folder it also lists the digests of the other `files`."""
        record = {"candidates": self.candidates, "slots": self.values, "declared": self.declared}
        optional: dict[str, object] = {"label_noise": self.label_noise, "files": files, "open_slots": self.open_slots}
        optional |= {"seen_services": self.seen_services, "counts": self.counts}
        optional |= {"about": {slot: about.stored() for slot, about in self.about.items()}, "slips": self.slips}
        optional |= {"types": {slot: own._asdict() for slot, own in self.types.items()}}
        write_json(path, "schema", record | {key: value for key, value in optional.items() if value})

    @classmethod
    def load(cls, path: Path, advice: str) -> "Schema":
        """Reads schema.json. If it is damaged, the message ends with `advice`."""
        record = read_json(path, "schema", advice)
        with reading(path, advice):
            slots, declared = (declared_values(record[key], str(path)) for key in ("slots", "declared"))
            about = {slot: About(**own) for slot, own in record.get("about", {}).items()}
            opened, seen = (tuple(record.get(key, ())) for key in ("open_slots", "seen_services"))
            noise, counts = record.get("label_noise", 0.0), record.get("counts", {})
            types = {
                slot: ValueType(**own | {"pm_hours": tuple(own["pm_hours"])})
                for slot, own in record.get("types", {}).items()
            }
            values, slips = dict(sorted(slots.items())), record.get("slips", {})
            return cls(values, record["candidates"], declared, noise, about, opened, seen, counts, types, slips)


def build_schema(
    train: Sequence[Dialogue], pairs: Iterable[tuple[str, str]], candidates: str, declared: Values
) -> Schema:
    """Makes the schema that holds `train`'s labels, the further (slot, value) `pairs`, and all that is `declared`."""
    uses = Counter(labelled_pairs(train))
    found = {*uses, *pairs, *((slot, value) for slot in declared for value in declared[slot])}
    values: dict[str, list[str]] = {slot: [] for slot in sorted({*declared, *(slot for slot, _ in found)})}
    for slot, value in sorted(found, key=lambda pair: (-uses[pair], pair)):
        values[slot].append(value)
    if not found:
        raise UserError('no training or clean label fills a slot; add labels, as in "state": {"hotel-area": "east"}')
    return Schema({slot: tuple(listed) for slot, listed in values.items()}, candidates, declared)
