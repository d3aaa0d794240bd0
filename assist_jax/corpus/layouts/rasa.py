"""Rasa's event logs: a tracker with its `events` for each conversation, or single events that name their sender."""

from collections.abc import Iterator
from typing import Any

from assist_jax.corpus.dialogue import Dialogue
from assist_jax.corpus.layouts.base import Message, first_item, paired
from assist_jax.corpus.notes import Notes
from assist_jax.corpus.records import Malformed, Record, each, part, read_records, text, value_text
from assist_jax.corpus.sources import Source
from assist_jax.errors import UserError

_RASAS_OWN_SLOTS = ("requested_slot", "session_started_metadata", "flow_hashes", "knowledge_base_", "silence_timeout")


def fits(record: Record) -> bool:
    """Tells whether a record is one of Rasa's trackers or events."""
    return "event" in first_item(record, "events") or (
        "sender_id" in record.content and bool(record.content.keys() & {"event", "events"})
    )


def read(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a file. A turn's state is what the slots hold when the user next speaks."""
    senders: dict[str, list[Any]] = {}
    where = source.name
    try:
        for number, record in enumerate(read_records(source), start=1):
            name, where = record.id or f"{source.stem}-{number}", f"{source.name}, line {record.line}"
            if part(record.content, "event", str, ""):
                senders.setdefault(part(record.content, "sender_id", str), []).append(record.content)
            else:
                yield _dialogue(name, part(record.content, "events", list), source.notes)
        for name, events in senders.items():
            where = f"{source.name}, dialogue {name}"
            yield _dialogue(name, events, source.notes)
    except Malformed as error:
        raise UserError(f"{where}: {error}; export the conversations from Rasa again") from None


def _dialogue(name: str, events: list[Any], notes: Notes) -> Dialogue:
    messages: list[Message] = []
    slots: dict[str, str] = {}  # The latest user message shares this dict, so later events still change its state.
    before: dict[str, str] = {}

    def apply(event: Any) -> None:
        nonlocal slots, before
        match part(event, "event", str):
            case "user":
                before, slots = slots, dict(slots)
                messages.append(Message(True, part(event, "text", str, ""), slots))
            case "bot":
                messages.append(Message(False, part(event, "text", str, "")))
            case "slot":
                slot, value = part(event, "name", str), event.get("value")
                values = value if isinstance(value, list) else [value]
                if slot.startswith(_RASAS_OWN_SLOTS) or any(isinstance(item, dict | list) for item in values):
                    notes.add("event(s) left out, of Rasa's own slots or with an object as value", slot, routine=True)
                else:
                    slots[slot] = "|".join(value_text(item, slot) for item in values)
            case "restart" | "reset_slots":
                slots.clear()
            case "rewind":
                slots.clear()
                slots.update(before)
            case "session_started":
                slots = {}

    each("event", events, apply)
    return paired(text(name), messages, notes)
