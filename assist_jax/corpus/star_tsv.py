"""STAR's table: a row a turn, a column a slot."""

import csv
import io
import re
from collections.abc import Iterator
from functools import cache

from assist_jax.corpus.dialogue import NONE, Dialogue, Turn, canonical_value
from assist_jax.errors import UserError

_HEADER = re.compile(r'^[ \t,;|]*"?#? *dialogue[ _]id *"? *([\t,;|])', re.IGNORECASE | re.MULTILINE)
_ID, _INDEX, _LAST, _SYSTEM, _USER = "dialogue id", "turn index", "last turn", "system response", "user utterance"

# STAR stores these MultiWOZ values as booleans.
_BOOLEANS = {
    "hotel-internet": {"true": "yes", "false": "no"},
    "hotel-parking": {"true": "yes", "false": "no"},
    "hotel-type": {"true": "hotel", "false": "guest house"},
}


def recognises(text: str) -> bool:
    """Whether STAR's header is near the top of `text`."""
    return _HEADER.search(text, 0, 4096) is not None


def read(text: str, name: str) -> Iterator[Dialogue]:
    """Parses the dialogues of a file called `name`."""
    rows = _rows(text, name)
    header_line, header = next(rows)
    columns, slots = _columns(header, f"{name}, line {header_line}")
    width = 1 + max([*columns.values(), *slots.values()])
    value_of = cache(_value)
    runs: list[tuple[str, dict[int, Turn]]] = []
    latest: dict[str, dict[int, Turn]] = {}
    for line, row in rows:
        if row[:width] == header[:width]:
            continue
        dialogue_id = row[columns[_ID]] if len(row) > columns[_ID] else ""
        where = f"{name}, line {line}, dialogue {dialogue_id}"
        if len(row) < width or any(row[width:]):
            raise UserError(f"{where}: {len(row)} cells, but the header has {width}; give each slot one, or none")
        if not dialogue_id:
            raise UserError(f"{name}, line {line}: the dialogue id is empty; fill it in on every row")
        if not re.fullmatch(r"[0-9]{1,9}([.,]0+)?", row[columns[_INDEX]]):
            raise UserError(f"{where}: the turn index is {row[columns[_INDEX]]!r}; number turns 0, 1, 2, ...")
        index = int(re.split("[.,]", row[columns[_INDEX]])[0])
        # A turn number that comes again starts a second dialogue under this id, for the caller to compare.
        if dialogue_id not in latest or index in latest[dialogue_id]:
            latest[dialogue_id] = {}
            runs.append((dialogue_id, latest[dialogue_id]))
        values = ((slot, value_of(slot, row[column])) for slot, column in slots.items() if row[column] != NONE)
        state = {slot: value for slot, value in values if value != NONE}
        latest[dialogue_id][index] = Turn(row[columns[_SYSTEM]], row[columns[_USER]], state)
    for dialogue_id, turns in runs:
        yield Dialogue(dialogue_id, tuple(turns[index] for index in sorted(turns)))


def _value(slot: str, cell: str) -> str:
    return _BOOLEANS.get(slot, {}).get(cell.lower()) or canonical_value(cell)


def _columns(header: list[str], where: str) -> tuple[dict[str, int], dict[str, int]]:
    """The positions of the fixed columns and of the slots."""
    columns: dict[str, int] = {}
    slots: dict[str, int] = {}
    for position, title in enumerate(header):
        key = title.lstrip("# ").lower().replace("_", " ")
        if key in columns or title in slots:
            raise UserError(f"{where}: the column {title!r} comes twice; remove or rename one")
        if key in (_ID, _INDEX, _LAST, _SYSTEM, _USER):
            columns[key] = position
        elif title:
            slots[title] = position
    for key in (_ID, _INDEX, _SYSTEM, _USER):
        if key not in columns:
            raise UserError(f"{where}: the header has no {key.title()!r} column; add it")
    return columns, slots


def _rows(text: str, name: str) -> Iterator[tuple[int, list[str]]]:
    """The header and the rows under it, with their line numbers. Cells are trimmed and blank rows skipped."""
    header = _HEADER.search(text)
    assert header is not None
    skipped, body, separator = text.count("\n", 0, header.start()), text[header.start() :], header.group(1)
    # STAR writes quotes as plain characters, and spreadsheets use them to wrap cells. Only the second parses strictly.
    quoted = '"' in body
    if quoted and separator == "\t":
        try:
            quoted = all(True for _ in csv.reader(io.StringIO(body), delimiter=separator, strict=True))
        except csv.Error:
            quoted = False
    if not quoted:
        for number, line in enumerate(io.StringIO(body), start=skipped + 1):
            if any(row := [cell.strip() for cell in line.rstrip("\n\x1a").split(separator)]):
                yield number, row
        return
    reader = csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(row := [cell.strip() for cell in cells]):
                yield skipped + reader.line_num, row
    except csv.Error as error:
        raise UserError(f"{name}, line {skipped + reader.line_num}: {error}; check the quotes there") from None
