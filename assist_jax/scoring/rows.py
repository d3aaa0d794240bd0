"""Reads predictions that have a row for each turn, as JSON, JSON Lines or a table, and gathers them into dialogues."""

import re
from collections.abc import Iterator
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

from assist_jax.corpus.discovery import split_named
from assist_jax.corpus.fields import Fields, names_for
from assist_jax.corpus.json_stream import json_items
from assist_jax.corpus.layouts import workbook
from assist_jax.corpus.layouts.base import first_turns, turns_of
from assist_jax.corpus.layouts.table_rows import MOST_LINES_ABOVE, Header, find_header, read_rows, turn_number
from assist_jax.corpus.options import TableOptions
from assist_jax.corpus.records import Malformed, container_of, is_json, read_records
from assist_jax.corpus.sources import Source
from assist_jax.errors import UserError
from assist_jax.scoring.sides import Sides, note_other_states, sides_of, slot_columns, state_in

ADVICE = "name a row's fields with --columns=id=NAME,turn=NAME,predicted=NAME,gold=NAME"
_ID_AND_TURN = re.compile(r"(.+?)[-_#:/](?:turn[-_]?)?(\d{1,4})")
_NO_TURN = re.compile(r"totals?|sum|mean|average|\W+", re.IGNORECASE)
"""The first cell of a row in a table that holds no turn."""


class Row(NamedTuple):
    """One turn. Its `id` is empty and its `turn` None where the file does not give them."""

    where: str
    id: str
    turn: int | None
    sides: Sides
    texts: tuple[str, str] | None


def marks_predictions(source: Source) -> bool:
    """Tells whether one of a file's first rows has a field that is named as a prediction."""
    fields = Fields(source.options)
    try:
        return any(isinstance(item, dict) and sides_of(item, fields) for _, _, item in islice(_items(source), 2))
    except Malformed:  # It has such a field, and reading the file will say what is wrong with it.
        return True


def first_keys(source: Source) -> list[str]:
    """Returns the fields of a file's first row, if it has rows."""
    return next((list(item) for _, _, item in islice(_items(source), 1) if isinstance(item, dict)), [])


def read_dialogues(source: Source, keep_text: bool = False) -> dict[str, dict[int, Row]]:
    """Returns each dialogue's rows under their turn numbers, in order. They hold texts only with `keep_text`."""
    fields, dialogues = Fields(source.options, source.notes), dict[str, dict[int, Row]]()
    rows, one_side = [], _gold_only if marks_predictions(source) else _unmarked
    for where, name, item in _items(source):
        try:
            if not isinstance(item, dict):
                raise Malformed("the row is not an object; write every row like the first")
            sides = sides_of(item, fields) or one_side(item, fields)
            texts = (fields.get(item, "system", str) or "", fields.get(item, "user", str) or "") if keep_text else None
            rows.append(Row(where, name or _id(item, fields), _turn(item, fields), sides, texts))
        except Malformed as error:
            raise UserError(f"{where}: {error}") from None
    for row in _with_ids(rows, source):
        turns = dialogues.setdefault(row.id, {})
        if turns.setdefault(len(turns) if row.turn is None else row.turn, row) is not row:
            raise UserError(
                f"{row.where}: turn {row.turn} of dialogue {row.id} comes twice; keep one row for each turn"
            )
    return {name: dict(sorted(turns.items())) for name, turns in dialogues.items()}


def _id(item: dict[str, Any], fields: Fields) -> str:
    name = fields.get(item, "id", str | list) or ""
    if isinstance(name, list):  # TripPy's `guid` is the split, the dialogue and the turn.
        return "-".join(map(str, name[len(name) > 2 :])).strip()
    split, _, rest = name.strip().partition("-")
    return rest if fields.key(item, "id") == "guid" and split_named(split) else name.strip()


def _turn(item: dict[str, Any], fields: Fields) -> int | None:
    written = (fields.get(item, "turn", str) or "").strip()
    if written and turn_number(written) is None:
        raise Malformed(f"the turn is {written!r}; number turns 0, 1, 2, ..., or {ADVICE}")
    return turn_number(written)


def _gold_only(item: dict[str, Any], fields: Fields) -> Sides:
    return None, state_in(fields.get(item, "gold"), fields)


def _unmarked(item: dict[str, Any], fields: Fields) -> Sides:
    """Reads a row of a file that marks nothing as a prediction. It has one state, or a column for each slot."""
    for role, kinds in (("state", object), ("gold", dict | list)):
        if key := fields.key(item, role, kinds):
            note_other_states(item, key, fields.notes)
            return state_in(fields.get(item, role, kinds), fields), None
    left_out = {fields.key(item, role) for role in ("id", "turn", "system", "user")} | {"", *fields.options.ignored}
    fields.notes.fields.setdefault("slots", "the other columns")
    slots = (slot for slot in fields.options.slots or item if slot in item and slot not in left_out)
    return {slot: item[slot] or None for slot in slots}, None


def _with_ids(rows: list[Row], source: Source) -> list[Row]:
    """Gives rows the id of their dialogue where the file has an id for each row, or none."""
    names = {row.id for row in rows}
    if "" not in names and len(names) < len(rows):
        return rows
    parts = [_ID_AND_TURN.fullmatch(row.id) for row in rows]
    split = [row._replace(id=part[1], turn=int(part[2])) for row, part in zip(rows, parts, strict=True) if part]
    if len(split) == len(rows) and all(old.turn in (None, new.turn) for old, new in zip(rows, split, strict=True)):
        source.notes.fields.setdefault("turn", "the number at the end of the id")
        return split
    if "" not in names and len({row.turn for row in rows}) == 1:  # Every dialogue has one turn.
        return rows
    if unplaced := [row for row in rows if row.turn is None or (not row.id and len(names) > 1)]:
        raise UserError(f"{unplaced[0].where}: the row has no dialogue id; {ADVICE}")
    source.notes.fields["id"] = "a count of the times that the turn number starts again"
    numbered, count = list[Row](), 0
    for row in rows:
        count += not numbered or (row.turn or 0) <= (numbered[-1].turn or 0)
        numbered.append(row._replace(id=str(count)))
    return numbered


def _items(source: Source) -> Iterator[tuple[str, str, Any]]:
    """Yields each row with its position for messages, and with its id if that stands outside the row."""
    if source.is_workbook or not is_json(source.text(2**16)):
        yield from ((f"{source.name}, line {line}", "", item) for line, item in _table_items(source))
    elif is_keyed_by_turn(source):
        yield from ((f"{source.name}, {key!r}", key, item) for key, item in json_items(source))
    else:
        for number, record in enumerate(read_records(source), start=1):
            where, fields = f"{source.name}, line {record.line}", Fields(source.options)
            if isinstance(record.content, dict) and first_turns(record) and not fields.key(record.content, "turn"):
                try:
                    yield from ((where, record.id or str(number), turn) for turn in turns_of(record, fields))
                except Malformed as error:
                    raise UserError(f"{where}: {error}") from None
            else:
                yield where, "", record.content


def is_keyed_by_dialogue(source: Source) -> bool:
    """Tells whether a file is one JSON object with an entry for each dialogue."""
    is_object = not source.is_workbook and is_json(source.text(2**16))
    return is_object and container_of(source) == "keyed" and not is_keyed_by_turn(source)


def is_keyed_by_turn(source: Source) -> bool:
    """Tells whether a file is one object of rows under keys like `MUL0001.json_3`."""
    if container_of(source) in ("array", "wrapped"):
        return False
    for key, item in islice(json_items(source), 1):
        holds_turns = not isinstance(item, dict) or "turns" in item or any(map(str.isdigit, item))
        return not holds_turns and _ID_AND_TURN.fullmatch(key) is not None
    return False


def _table_items(source: Source) -> Iterator[tuple[int, dict[str, str]]]:
    header, rows = (
        _sheet(source) if source.is_workbook else (find_header(source.lines(), source.options, _header), None)
    )
    if header is None:
        return
    for line, cells in rows or read_rows(source, header):
        if any(cells[len(header.titles) :]):
            raise UserError(f"{source.name}, line {line}: more cells than titles; put text with separators in quotes")
        if _NO_TURN.fullmatch(next(filter(None, cells))):
            source.notes.add("row(s) left out that look like totals or units", f"line {line}")
        elif cells != header.titles:
            yield line, dict(zip(header.titles, chain(cells, repeat("")), strict=False))


def _sheet(source: Source) -> tuple[Header | None, workbook.Rows | None]:
    """Returns the header of the first sheet that has one, and the rows under it."""
    for _, rows in workbook.sheets(source):
        for _, cells in islice(rows, MOST_LINES_ABOVE):
            if header := _header(cells, source.options):
                return header, rows
    return None, None


def _header(titles: list[str], options: TableOptions) -> Header | None:
    found = {role for role in ("id", "turn", "predicted", "gold") if names_for(role, tuple(titles), options)}
    return Header(1, "", titles, {}) if len(found) + bool(slot_columns(tuple(titles))) > 1 else None
