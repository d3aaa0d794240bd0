"""CrossWOZ: each of the system's messages holds the query that it first made, which is the state after the user's."""

from collections.abc import Iterator
from typing import Any

from assist_jax.corpus.dialogue import Dialogue
from assist_jax.corpus.layouts.base import PUBLISHED, Message, first_item, labelled_by_replies, paired, read_dialogues
from assist_jax.corpus.records import Record, each, part
from assist_jax.corpus.sources import Source
from assist_jax.corpus.state_forms import flat_state


def fits(record: Record) -> bool:
    """Tells whether a record is a dialogue of CrossWOZ."""
    first = first_item(record, "messages")
    return first.get("role") == "usr" and ("user_state" in first or "sys-usr" in record.content)


def read(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a file."""

    def dialogue(record: Record) -> Dialogue:
        messages = each("message", part(record.content, "messages", list), _message)
        return paired(record.id, labelled_by_replies(record.id, messages, source.notes), source.notes)

    return read_dialogues(source, dialogue, PUBLISHED)


def _message(entry: Any) -> Message:
    if part(entry, "role", str) == "usr":
        return Message(True, part(entry, "content", str))
    query = flat_state(part(entry, "sys_state_init", dict))
    state = {slot: value for slot, value in query.items() if not slot.endswith("-selectedResults")}
    return Message(False, part(entry, "content", str), state)
