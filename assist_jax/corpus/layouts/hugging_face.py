"""SGD and MultiWOZ 2.2 as Hugging Face's `datasets` saves them: lists of objects become objects of lists."""

from collections.abc import Iterator
from typing import Any

from assist_jax.corpus.dialogue import Dialogue
from assist_jax.corpus.fields import Fields
from assist_jax.corpus.layouts import sgd
from assist_jax.corpus.layouts.base import PUBLISHED, as_rows, first_turns, read_dialogues, turns_of
from assist_jax.corpus.records import Malformed, Record, each, part
from assist_jax.corpus.sources import Source

_SPEAKERS = {"0": "user", "1": "system"}


def fits(record: Record) -> bool:
    """Tells whether a record has SGD's frames, stored by column or with numbered speakers."""
    turns = first_turns(record)
    is_stored_so = isinstance(record.content.get("turns"), dict) or any(turn.get("speaker") == "0" for turn in turns)
    return is_stored_so and any("frames" in turn for turn in turns)


def read(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a file, as the corpus's own files give them."""

    def dialogue(record: Record) -> Dialogue:
        turns = each("message", turns_of(record, Fields(source.options)), _turn)
        return sgd.from_frames(record.id, turns, source.notes)

    return read_dialogues(source, dialogue, PUBLISHED)


def _turn(turn: Any) -> dict[str, Any]:
    speaker = part(turn, "speaker", str)
    frames = list(map(_frame, as_rows(turn.get("frames")) or ()))
    return turn | {"speaker": _SPEAKERS.get(speaker, speaker), "frames": frames}


def _frame(frame: Any) -> dict[str, Any]:
    state = part(frame, "state", dict, {})
    values = {}
    for row in as_rows(state.get("slots_values") or state.get("slot_values")) or ():
        match row:
            case {"slots_values_name": str(slot), "slots_values_list": listed} | {
                "slot_name": str(slot),
                "slot_value_list": listed,
            }:
                values[slot] = listed
            case _:
                raise Malformed("a frame's state does not list the names and the values of its slots")
    return frame | {"state": {"slot_values": values}}
