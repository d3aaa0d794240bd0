"""Our own format: JSON Lines, a dialogue a line."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from assist_jax.corpus.files.fields import Fields, holds_text, names_for
from assist_jax.corpus.files.records import Malformed, Record, each, labelled_turn, part, read_records, text
from assist_jax.corpus.files.sources import Source
from assist_jax.corpus.layouts.base import first_item, in_speaking_order, read_dialogues
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.errors import UserError, some
from assist_jax.options import TableOptions
from assist_jax.storage import replacing

_KEYS = {"system", "user", "state", "confidence", "value_confidence", "services"}
_SHAPE = (
    'a dialogue looks like {"id": "d1", "turns": [{"system": "", "user": "...", "state": {}}]}, '
    "and --columns=id=KEY,turns=KEY,user=KEY,system=KEY,state=KEY names other keys"
)


def recognises(head: str) -> bool:
    """Tells whether a file that starts with `head` may be JSON Lines."""
    return head.lstrip().startswith("{")


def fits(record: Record) -> bool:
    """Tells whether a record is in our format, whatever further keys it has."""
    return "user" in first_item(record, "turns")


def may_fit(record: Record) -> bool:
    """Tells whether a record that no layout fits is meant to be ours, such as a prediction without texts."""
    return not record.key and "turns" in record.content


def read(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a file, and notes any text under a key that is not ours."""
    fields = Fields(source.options, source.notes)

    def turn(stored: Any) -> Turn:
        if isinstance(stored, dict) and not stored.keys() <= _KEYS:
            fields.note_unread(stored, _KEYS, any_word="user" not in stored)
        return _turn(stored)

    def dialogue(record: Record) -> Dialogue:
        stored = _turns(record)
        made = Dialogue(record.id, tuple(with_services(each("turn", stored, turn), record.content)))
        texts = [key for first in stored[:1] for key in first if key in ("user", "system")]
        return in_speaking_order(made, source, system_stands_last=texts == ["user", "system"])

    return read_dialogues(source, dialogue, _SHAPE)


def records(source: Source) -> Iterator[tuple[str, str, list[Any]]]:
    """Yields each dialogue's position in words, its id and its turns, which are not checked."""
    for record in read_records(source):
        name = record.id
        where = f"{source.name}, line {record.line}" + (f", dialogue {name}" if name else "")
        try:
            yield where, text(name), _turns(record)
        except Malformed as error:
            raise UserError(f"{where}: {error}; {_SHAPE}") from None


def write(path: Path, dialogues: Iterable[Dialogue]) -> None:
    """Writes dialogues to `path`. If that fails, the file is left as it was."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(lines(dialogues))


def lines(dialogues: Iterable[Dialogue]) -> Iterator[str]:
    """Yields each dialogue as the line that is stored for it."""
    for dialogue in dialogues:
        yield json.dumps(dialogue_record(dialogue), ensure_ascii=False) + "\n"


def dialogue_record(dialogue: Dialogue) -> dict[str, Any]:
    """Returns a dialogue as it is stored."""
    return {"id": dialogue.id, "turns": list(map(turn_record, dialogue.turns))}


def turn_record(turn: Turn) -> dict[str, Any]:
    """Returns a turn as it is stored."""
    record: dict[str, Any] = {"system": turn.system, "user": turn.user}
    if turn.services is not None:
        record["services"] = list(turn.services)
    if turn.state is not None:
        record["state"] = dict(sorted({**turn.state, **(turn.alternatives or {})}.items()))
    if turn.confidence is not None:
        record["confidence"] = {slot: round(p, 4) for slot, p in turn.confidence.items()}
    if turn.value_confidence is not None:
        record["value_confidence"] = {slot: round(p, 4) for slot, p in turn.value_confidence.items()}
    return record


def _turns(record: Record) -> list[Any]:
    if not record.id:
        raise Malformed('the dialogue has no "id"')
    return part(record.content, "turns", list)


def read_turn(turn: Any) -> Turn:
    """Reads a turn that a caller hands over, as in a request. Text that a wrong key would hide is refused.

    Further keys are allowed beside the user's text, unless one is another name for a missing `system`.
    """
    if isinstance(turn, dict):
        others = tuple(key for key in turn if key not in _KEYS and holds_text(turn[key], any_word=True))
        misnamed = () if "system" in turn else names_for("system", tuple(map(str, others)), TableOptions())
        if missed := misnamed if "user" in turn else others:
            raise Malformed(f'the text under {missed[0]!r} would not be read; put it under "user" or "system"')
    return _turn(turn)


def _turn(turn: Any) -> Turn:
    if not isinstance(turn, dict) or not turn.keys() & {"system", "user", "state"}:
        named = f" (it has {some(map(repr, turn))})" if isinstance(turn, dict) and turn else ""
        raise Malformed(f'a turn must be an object with "system", "user" and "state"{named}')
    state = None if turn.get("state") is None else part(turn, "state", dict)
    made = labelled_turn(part(turn, "system", str, ""), part(turn, "user", str, ""), state)
    return made if (services := services_of(turn)) is None else replace(made, services=services)


def with_services(turns: list[Turn], dialogue: Any) -> list[Turn]:
    """Gives the `services` of a dialogue's record, if it has any, to the turns that name none of their own."""
    if not (services := services_of(dialogue)):
        return turns
    return [replace(turn, services=services) if turn.services is None else turn for turn in turns]


def services_of(record: Any) -> tuple[str, ...] | None:
    """Returns a record's `services`. Anything but a list of names is another key of that name, and is passed over."""
    names = record.get("services")
    return tuple(map(text, names)) if isinstance(names, list) and all(isinstance(n, str) for n in names) else None
