"""Slots and their candidate values."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from assist_jax.corpus.declared import declared_values
from assist_jax.corpus.dialogue import Dialogue, count_turns, labelled_pairs
from assist_jax.errors import UserError
from assist_jax.storage import digest, read_json, reading, write_json

Values = Mapping[str, tuple[str, ...]]


class About(NamedTuple):
    """What a user's schema says about a slot."""

    description: str = ""
    service: str = ""
    """The description of its service."""
    is_open: bool | None = None
    """Whether it takes values that no list holds. None leaves that to be judged from the labels."""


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
        return 1 + max(map(len, self.values.values()))

    @property
    def fingerprint(self) -> str:
        """A digest that changes when a slot, a value, their order or a description does."""
        return digest(list(self.values.items()), *([sorted(self.about.items())] if self.about else []))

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
        optional |= {"about": {slot: about._asdict() for slot, about in self.about.items()}}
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
            return cls(dict(sorted(slots.items())), record["candidates"], declared, noise, about, opened, seen, counts)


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
