"""Our own format: JSON Lines, a dialogue a line."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from assist_jax.corpus.dialogue import Dialogue, Turn
from assist_jax.corpus.json_stream import DECODER as DECODER
from assist_jax.corpus.layouts.base import first_item, read_dialogues
from assist_jax.corpus.records import Malformed, Record, each, labelled_turn, part, read_records, text
from assist_jax.corpus.sources import Source
from assist_jax.errors import UserError
from assist_jax.storage import replacing

_SHAPE = 'a dialogue looks like {"id": "d1", "turns": [{"system": "", "user": "...", "state": {}}]}'


def recognises(head: str) -> bool:
    """Whether a file that starts with `head` is JSON Lines."""
    return head.lstrip().startswith("{")


def fits(record: Record) -> bool:
    """Whether a record is in our format, whatever further keys it has."""
    return "user" in first_item(record, "turns")


def may_fit(record: Record) -> bool:
    """Whether a record that no layout fits is meant to be ours: a prediction without texts, or a broken dialogue."""
    return not record.key and bool(record.content.keys() & {"id", "turns"})


def read(source: Source) -> Iterator[Dialogue]:
    """The dialogues of a file."""
    return read_dialogues(
        source, lambda record: Dialogue(record.id, tuple(each("turn", _turns(record), read_turn))), _SHAPE
    )


def records(source: Source) -> Iterator[tuple[str, str, list[Any]]]:
    """For each line: its place, for messages; the dialogue's id; and its turns, unchecked."""
    for record in read_records(source):
        name = record.id
        where = f"{source.name}, line {record.line}" + (f", dialogue {name}" if name else "")
        try:
            yield where, text(name), _turns(record)
        except Malformed as error:
            raise UserError(f"{where}: {error}; {_SHAPE}") from None


def write(path: Path, dialogues: Iterable[Dialogue]) -> None:
    """Stores dialogues, all or nothing."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(lines(dialogues))


def lines(dialogues: Iterable[Dialogue]) -> Iterator[str]:
    """Yields each dialogue as the line that is stored for it."""
    for dialogue in dialogues:
        record = {"id": dialogue.id, "turns": [turn_record(turn) for turn in dialogue.turns]}
        yield json.dumps(record, ensure_ascii=False) + "\n"


def turn_record(turn: Turn) -> dict[str, Any]:
    """A turn as it is stored."""
    record: dict[str, Any] = {"system": turn.system, "user": turn.user}
    if turn.state is not None:
        record["state"] = dict(sorted({**turn.state, **(turn.alternatives or {})}.items()))
    if turn.confidence is not None:
        record["confidence"] = {slot: round(p, 4) for slot, p in turn.confidence.items()}
    return record


def _turns(record: Record) -> list[Any]:
    if not record.id:
        raise Malformed('the dialogue has no "id"')
    return part(record.content, "turns", list)


def read_turn(turn: Any) -> Turn:
    """A stored turn, checked."""
    if not isinstance(turn, dict) or not turn.keys() & {"system", "user", "state"}:
        raise Malformed('a turn must be an object with "system", "user" and "state"')
    state = None if turn.get("state") is None else part(turn, "state", dict)
    return labelled_turn(part(turn, "system", str, ""), part(turn, "user", str, ""), state)
