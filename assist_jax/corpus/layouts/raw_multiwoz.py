"""MultiWOZ 2.0, 2.1 and 2.4 as they are published: a `log` in which the system's `metadata` holds the state."""

from collections.abc import Iterator
from typing import Any

from assist_jax.corpus.dialogue import Dialogue
from assist_jax.corpus.layouts.base import Message, paired, read_dialogues
from assist_jax.corpus.multiwoz_rules import cleaned
from assist_jax.corpus.records import Record, each, part
from assist_jax.corpus.sources import Source


def fits(record: Record) -> bool:
    """Whether a record is a raw MultiWOZ dialogue."""
    return isinstance(record.content.get("log"), list)


def read(source: Source) -> Iterator[Dialogue]:
    """The dialogues of a file."""

    def dialogue(record: Record) -> Dialogue:
        log = each("message", part(record.content, "log", list), _entry)
        if len(log) % 2:
            source.notes.add("closing user message(s) left out, as no state follows", record.id)
        messages: list[Message] = []
        for (user, _), (system, state) in zip(log[::2], log[1::2], strict=False):
            messages += (Message(True, user, state), Message(False, system))
        return cleaned(paired(record.id, messages, source.notes), source.notes)

    return read_dialogues(source, dialogue, "get the file again")


def _entry(entry: Any) -> tuple[str, dict[str, Any]]:
    state, metadata = dict[str, Any](), part(entry, "metadata", dict, {})
    for domain in metadata:
        for section, prefix in (("semi", ""), ("book", "book ")):
            values = part(metadata[domain], section, dict, {})
            state |= {f"{domain}-{prefix}{slot}": value for slot, value in values.items() if value and slot != "booked"}
    return part(entry, "text", str).strip(), state
