"""Reads predictions that have a row for each turn, as JSON, JSON Lines or a table, and gathers them into dialogues."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from assist_jax.corpus.files.fields import Fields, holds_text, names_for, plain
from assist_jax.corpus.files.notes import Notes
from assist_jax.corpus.files.records import Malformed, container_of, is_json, json_items, read_records
from assist_jax.corpus.files.sources import Source
from assist_jax.corpus.files.splits import split_named
from assist_jax.corpus.files.state_forms import flat_state
from assist_jax.corpus.layouts.base import first_turns, turns_of
from assist_jax.corpus.layouts.rows import table_rows
from assist_jax.corpus.layouts.table_header import Header, turn_number
from assist_jax.errors import UserError
from assist_jax.options import TableOptions

_COLUMN = re.compile(
    r"(?:slot_)?(?P<before>pred|predicted|prediction|gold|gt|true|groundtruth|label)[_:. ](?P<slot>.+)"
    r"|(?P<stem>.+)[_:. ](?P<after>pred|predicted|prediction|gold|gt|true|label)",
    re.IGNORECASE,
)
"""A column for one side of one slot, such as TripPy's `slot_prediction_hotel-area`, or `area_gold`."""
_COPIED = "§§"
"""TripPy puts this before a value that it took from the system's words."""

Sides = tuple[Any, Any]
"""The predicted and the gold state of a turn. Either is None if the turn lacks it."""


def sides_of(turn: Mapping[str, Any], fields: Fields) -> Sides | None:
    """Returns a turn's states, or None if nothing in it is marked as a prediction."""
    if key := fields.key(turn, "predicted"):
        has_gold = fields.key(turn, "gold") not in (None, key)
        gold = state_in(fields.get(turn, "gold") or {}, fields) if has_gold else None
        try:
            return state_in(fields.get(turn, "predicted"), fields), gold
        except Malformed as error:  # A language model's answer may be anything.
            fields.notes.add("prediction(s) that are no state count as missing", str(error).partition(";")[0])
            return None, gold
    if turn and all(fields.key(cell, "predicted", str | None) for cell in turn.values()):  # ASSIST's and STAR's files.
        predicted = {slot: fields.get(cell, "predicted") for slot, cell in turn.items()}
        gold = {slot: fields.get(cell, "gold") for slot, cell in turn.items() if fields.key(cell, "gold")}
        return predicted, gold or None
    if columns := slot_columns(tuple(turn)):
        fields.notes.fields.setdefault("predicted and gold", f"{' and '.join(next(iter(columns.values())))}, ...")
        predicted, gold = ({slot: _bare_key(turn[keys[side]]) for slot, keys in columns.items()} for side in (0, 1))
        return predicted, gold
    return None


def state_in(value: Any, fields: Fields) -> Any:
    """Returns a field's value in a form that `States.add` takes. ConvLab-3 wraps it as `{"state": {...}}`."""
    if isinstance(value, dict) and (inner := names_for("state", tuple(value), fields.options)):
        value = value[inner[0]] if isinstance(value[inner[0]], dict | list) else value
    return None if value is None else flat_state(value)


def note_other_states(turn: Mapping[str, Any], read: str | None, notes: Notes) -> None:
    """Notes the objects beside a turn's only known state, `read`, since one of them may be the real prediction."""
    for key, value in turn.items():
        if key not in (read, "confidence", "value_confidence") and value and isinstance(value, dict):
            notes.add(
                f"turn(s) hold an object beside {read!r} (if it is the prediction, pass --columns=predicted=NAME)", key
            )


@lru_cache(maxsize=64)
def slot_columns(keys: tuple[str, ...]) -> dict[str, tuple[str, str]]:
    """Returns the predicted and the gold column of each slot that has both among `keys`."""
    predicted, gold = dict[str, str](), dict[str, str]()
    for key in keys:
        if column := _COLUMN.fullmatch(key):
            side = predicted if (column["before"] or column["after"]).lower().startswith("pred") else gold
            side[column["slot"] or column["stem"]] = key
    return {slot: (key, gold[slot]) for slot, key in predicted.items() if slot in gold}


def _bare_key(value: Any) -> Any:
    return value.removeprefix(_COPIED).strip() if isinstance(value, str) else value


ADVICE = "name a row's fields with --columns=id=NAME,turn=NAME,predicted=NAME,gold=NAME"
_ID_AND_TURN = re.compile(r"(.+?)[-_#:/](?:turn[-_]?)?(\d{1,4})")
_SAMPLE = 20
_NO_TURN = re.compile(r"totals?|sum|mean|average|\W+", re.IGNORECASE)
"""The first cell of a row in a table that holds no turn."""


class Row(NamedTuple):
    """One turn. Its `id` is empty and its `turn` None where the file does not give them.

    If both were made of an id like `d1_3`, that is its `whole_id`.
    """

    where: str
    id: str
    turn: int | None
    sides: Sides
    texts: tuple[str, str] | None
    whole_id: str = ""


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


def has_a_row_for_each_id(source: Source) -> bool:
    """Tells whether the rows are flat and their ids all differ, as in a table of final states."""
    fields, items = Fields(source.options), [item for _, _, item in _items(replace(source, notes=Notes()))]
    is_flat = all(isinstance(item, dict) and dict not in map(type, item.values()) for item in items)
    return is_flat and len({_id(item, fields) for item in items}) == len(items)


def read_dialogues(source: Source, keep_text: bool = False) -> dict[str, dict[int, Row]]:
    """Returns each dialogue's rows under their turn numbers, in order. They hold texts with `keep_text` or a list."""
    fields, dialogues = Fields(source.options, source.notes), dict[str, dict[int, Row]]()
    rows, one_side = [], _gold_only if marks_predictions(source) else _unmarked
    for where, name, item in _items(source):
        try:
            if not isinstance(item, dict):
                raise Malformed("the row is not an object; write every row like the first")
            sides = sides_of(item, fields) or one_side(item, fields)
            has_list = any(list in map(type, side.values()) for side in sides if side)
            texts = _texts(item, fields) if keep_text or has_list else None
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


def _texts(item: dict[str, Any], fields: Fields) -> tuple[str, str]:
    return fields.get(item, "system", str) or "", fields.get(item, "user", str) or ""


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
    named, ignored = (set(map(plain, titles)) for titles in (fields.options.slots, fields.options.ignored))
    roles = {role: key for role in ("id", "turn", "system", "user") if (key := fields.key(item, role))}
    roles = {role: key for role, key in roles.items() if plain(key) not in named}
    fields.notes.fields |= roles | {"slots": "the other columns"}
    others = [title for title in item if title and title not in roles.values()]
    slots = [title for title in others if plain(title) not in ignored and (not named or plain(title) in named)]
    fields.notes.left_out_slots |= {*others} - {*slots}
    return {slot: None if item[slot] == "" else item[slot] for slot in slots}, None


def _with_ids(rows: list[Row], source: Source) -> list[Row]:
    """Gives rows the id of their dialogue where the file has an id for each row, or none."""
    names = {row.id for row in rows}
    if "" not in names and len(names) < len(rows):
        return rows
    parts = [_ID_AND_TURN.fullmatch(row.id) for row in rows]
    pairs = zip(rows, parts, strict=True)
    split = [row._replace(id=part[1], turn=int(part[2]), whole_id=row.id) for row, part in pairs if part]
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
    elif is_keyed_by_row(source):
        fields = Fields(source.options)
        for key, item in json_items(source):
            yield f"{source.name}, {key!r}", key.strip(), item if _is_row(item, fields) else {"state": item}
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
    return is_object and container_of(source) == "keyed" and not is_keyed_by_row(source)


def is_keyed_by_row(source: Source) -> bool:
    """Tells whether a file is one object of rows or states, under keys like `MUL0001.json_3` or dialogues' ids."""
    if source.is_workbook or not is_json(source.text(2**16)) or (wrap := container_of(source)) in ("array", "wrapped"):
        return False
    fields = Fields(source.options)
    if wrap != "keyed":
        first, *others = islice(read_records(source), 2)
        if others or any(fields.key(first.content, role) for role in ("id", "turn", "turns", "predicted", "gold")):
            return False
    items = [item for _, item in islice(json_items(source), _SAMPLE)]
    return any(item or item == {} for item in items) and not any(_holds_turns(item, fields) for item in items)


def bare_states(source: Source) -> list[dict[str, Any]] | None:
    """Returns the states of a file that has nothing else, as DSTC10's has, or None if it is not such a file."""
    if source.is_workbook or not is_json(source.text(2**16)) or container_of(source) == "keyed":
        return None
    states = []
    for record in read_records(source):
        kinds = {isinstance(value, dict) for value in record.content.values()} if type(record.content) is dict else {}
        if len(kinds) > 1 or record.content is None:  # A row has a state beside other fields.
            return None
        try:
            states.append(flat_state(record.content))
        except Malformed:
            return None
    return states


def _is_row(item: Any, fields: Fields) -> bool:
    """Tells a row from a bare state, which may have a slot called `state` or `label`."""
    if not isinstance(item, dict):
        return False
    if any(fields.key(item, role) for role in ("predicted", "turn")) or slot_columns(tuple(item)):
        return True
    if item and all(fields.key(cell, "predicted", str | None) for cell in item.values()):
        return True
    if not fields.key(item, "gold"):
        return "user" in item and holds_text(item["user"])
    gold = fields.get(item, "gold")
    return isinstance(gold, dict | list) or (_is_state(gold) if gold else len(item) == 1)


def _is_state(item: Any) -> bool:
    try:
        flat_state(item)
    except Malformed:
        return False
    return True


def _holds_turns(item: Any, fields: Fields) -> bool:
    """Tells whether an entry of a file is a dialogue's turns, or anything else that is no row and no state."""
    if isinstance(item, dict):
        if "turns" in item or any(key.strip().isdigit() for key in item):
            return True
        inner = (_is_row(v, fields) or (isinstance(v, list) and dict in map(type, v)) for v in item.values())
        return not _is_row(item, fields) and any(inner)
    has_two_states = isinstance(item, list) and list in map(type, item)  # As in SOM-DST's files.
    return has_two_states or not (item is None or _is_state(item))


def _table_items(source: Source) -> Iterator[tuple[int, dict[str, str]]]:
    # Only a table with no better header may have one with ids alone, which a title above the header can resemble.
    has_usual_header = next(table_rows(source, _header), None) is not None
    for line, item in table_rows(source, _header if has_usual_header else _header_of_ids):
        if _NO_TURN.fullmatch(next(filter(None, item.values()), "-")):
            source.notes.add("row(s) left out that look like totals or units", f"line {line}")
        else:
            yield line, item


def _header(titles: list[str], options: TableOptions) -> Header | None:
    roles = ("id", "turn", "predicted", "gold")
    found = {role: titles.index(names[0]) for role in roles if (names := names_for(role, tuple(titles), options))}
    return Header(1, "", titles, found) if len(found) + bool(slot_columns(tuple(titles))) > 1 else None


def _header_of_ids(titles: list[str], options: TableOptions) -> Header | None:
    names = names_for("id", tuple(titles), options)
    return Header(1, "", titles, {"id": titles.index(names[0])}) if names and sum(map(bool, titles)) > 1 else None
