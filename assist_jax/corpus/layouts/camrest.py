"""CamRest676, the forerunner of WOZ 2.0: a turn holds the user's text and acts, and the system's reply."""

from collections.abc import Iterator
from typing import Any

from assist_jax.corpus.dialogue import Dialogue, Turn
from assist_jax.corpus.layouts.base import PUBLISHED, first_item, read_dialogues, with_replies_moved
from assist_jax.corpus.records import Record, each, labelled_turn, part
from assist_jax.corpus.sources import Source
from assist_jax.corpus.state_forms import flat_state


def fits(record: Record) -> bool:
    """Tells whether a record is a dialogue of CamRest676."""
    return isinstance(first_item(record, "dial").get("usr"), dict)


def read(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a file. The state is all that the user has informed the system of so far."""

    def dialogue(record: Record) -> Dialogue:
        state: dict[str, Any] = {}

        def turn(entry: Any) -> Turn:
            user, reply = part(entry, "usr", dict), part(entry, "sys", dict, {})
            state.update(flat_state(part(user, "slu", list), last_wins=True))
            return labelled_turn(part(reply, "sent", str, ""), part(user, "transcript", str), state)

        return with_replies_moved(Dialogue(record.id, tuple(each("turn", part(record.content, "dial", list), turn))))

    return read_dialogues(source, dialogue, PUBLISHED)
