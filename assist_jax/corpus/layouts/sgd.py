"""Schema-Guided Dialogue and MultiWOZ 2.2: a user turn has a frame, with a state, for each active service."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from assist_jax.corpus import multiwoz
from assist_jax.corpus.dialogue import Dialogue
from assist_jax.corpus.layouts.base import PUBLISHED, Message, by_user, first_item, paired, read_dialogues
from assist_jax.corpus.lists import SPELLINGS
from assist_jax.corpus.multiwoz_rules import cleaned
from assist_jax.corpus.notes import Notes
from assist_jax.corpus.records import Record, each, part
from assist_jax.corpus.sources import Source


def fits(record: Record) -> bool:
    """Tells whether a record is a dialogue of either corpus."""
    return "frames" in first_item(record, "turns")


def fits_multiwoz(record: Record) -> bool:
    """Tells whether a record is a dialogue of MultiWOZ 2.2."""
    return fits(record) and multiwoz.are_its_ids([record.id])


def read(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a file."""
    return read_dialogues(
        source, lambda record: from_frames(record.id, part(record.content, "turns", list), source.notes), PUBLISHED
    )


def from_frames(name: str, turns: list[Any], notes: Notes) -> Dialogue:
    """Makes a dialogue of SGD's turns. A slot is named `SERVICE-SLOT`, and an inactive service keeps its state."""
    services: dict[str, dict[str, Any]] = {}
    framed: list[tuple[str, ...]] = []
    notes.lists = SPELLINGS

    def message(turn: Any) -> Message:
        if not by_user(part(turn, "speaker", str)):
            return Message(False, part(turn, "utterance", str))
        for frame in part(turn, "frames", list):
            service = part(frame, "service", str).strip()
            values = part(part(frame, "state", dict, {}), "slot_values", dict, {})
            named = {f"{service}-{slot.removeprefix(f'{service}-')}": value for slot, value in values.items()}
            before = services.get(service, {})
            services[service] = {slot: steady(value, before.get(slot)) for slot, value in named.items()}
        framed.append(tuple(frame["service"].strip() for frame in turn["frames"]))
        state = {slot: value for own in services.values() for slot, value in own.items()}
        return Message(True, part(turn, "utterance", str), state)

    dialogue = paired(name, each("message", turns, message), notes)
    with_frames = (replace(turn, services=own) for turn, own in zip(dialogue.turns, framed, strict=True))
    return cleaned(Dialogue(name, tuple(with_frames)), notes)


def steady(spellings: Any, before: Any) -> Any:
    """Keeps a value's first spelling in front while its list grows, or training would take that for a change."""
    if isinstance(spellings, list) and isinstance(before, list) and before and before[0] in spellings:
        return [before[0], *(spelling for spelling in spellings if spelling != before[0])]
    return spellings
