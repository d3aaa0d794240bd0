"""Our own format: JSON Lines, a dialogue a line."""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from assist_jax.corpus.dialogue import NONE, Dialogue, State, Turn, canonical_value
from assist_jax.corpus.sources import Source
from assist_jax.errors import UserError
from assist_jax.storage import replacing

_SHAPE = '{"id": "d1", "turns": [{"system": "", "user": "...", "state": {}}]}'

# Numbers stay as written, so that 2 equals "2" and 12.50 does not become 12.5.
DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)


def recognises(head: str) -> bool:
    """Whether a file that starts with `head` is JSON Lines."""
    return head.lstrip().startswith("{")


def read(source: Source) -> Iterator[Dialogue]:
    """The dialogues of a file."""
    for where, name, turns in records(source):
        yield Dialogue(name, tuple(_turn(turn, f"{where}, turn {index}") for index, turn in enumerate(turns)))


def records(source: Source) -> Iterator[tuple[str, str, list[Any]]]:
    """For each line: its place, for messages; the dialogue's id; and its turns, unchecked."""
    for number, line in source.lines():
        where = f"{source.name}, line {number}"
        try:
            record = DECODER.decode(line)
            if "\\ud" in line or "\\uD" in line:
                json.dumps(record, ensure_ascii=False).encode()
        except json.JSONDecodeError as error:
            raise UserError(
                f"{where}: not valid JSON ({error.msg}, column {error.colno}); write one whole dialogue a line"
            ) from None
        except RecursionError:
            raise UserError(f"{where}: nested too deeply; a line looks like {_SHAPE}") from None
        except UnicodeEncodeError:
            raise UserError(f"{where}: holds half of a \\u surrogate pair; mend or remove that character") from None
        if not isinstance(record, dict) or not isinstance(record.get("id"), str) or not record["id"].strip():
            raise UserError(f'{where}: the dialogue has no "id"; a line looks like {_SHAPE}')
        name = record["id"].strip()
        if not isinstance(record.get("turns"), list):
            raise UserError(f'{where}, dialogue {name}: "turns" is missing or not a list; a line looks like {_SHAPE}')
        yield f"{where}, dialogue {name}", name, record["turns"]


def write(path: Path, dialogues: Iterable[Dialogue]) -> None:
    """Stores dialogues, all or nothing."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="\n") as file:
        for dialogue in dialogues:
            record = {"id": dialogue.id, "turns": [_record(turn) for turn in dialogue.turns]}
            file.write(json.dumps(record, ensure_ascii=False) + "\n")


def _record(turn: Turn) -> dict[str, Any]:
    record: dict[str, Any] = {"system": turn.system, "user": turn.user}
    if turn.state is not None:
        record["state"] = dict(sorted({**turn.state, **(turn.alternatives or {})}.items()))
    if turn.confidence is not None:
        record["confidence"] = {slot: round(p, 4) for slot, p in turn.confidence.items()}
    return record


def _turn(record: Any, where: str) -> Turn:
    if not isinstance(record, dict) or not record.keys() & {"system", "user", "state"}:
        raise UserError(f'{where}: a turn must be an object with "system", "user" and "state"; see {_SHAPE}')
    texts = []
    for speaker in ("system", "user"):
        if not isinstance(record.get(speaker), str | None):
            raise UserError(f'{where}: "{speaker}" is not text; give a string')
        texts.append(record.get(speaker) or "")
    if record.get("state") is None:
        return Turn(texts[0], texts[1])
    if not isinstance(record["state"], dict):
        raise UserError(f'{where}: "state" is not an object; write it as {{"hotel-area": "east"}}')
    state: State = {}
    alternatives = {}
    for slot, value in record["state"].items():
        slot = sys.intern(slot.strip())
        if not slot:
            raise UserError(f"{where}: a slot has an empty name; name it")
        if isinstance(value, list):
            spellings = tuple(dict.fromkeys(v for v in (_value(v, slot, where) for v in value) if v != NONE))
            if len(spellings) > 1:
                alternatives[slot] = spellings
            value = spellings[0] if spellings else NONE
        value = _value(value, slot, where)
        if value != NONE:
            state[slot] = value
    return Turn(texts[0], texts[1], state, alternatives or None)


def _value(value: Any, slot: str, where: str) -> str:
    if isinstance(value, str):
        return sys.intern(canonical_value(value))
    if value is None:
        return NONE
    if isinstance(value, bool):
        return str(value).lower()
    raise UserError(f"{where}: the value of {slot} is nested; give text, a number, or a list of spellings")
