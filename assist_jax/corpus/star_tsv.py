"""STAR's table: a row a turn, a column a slot."""

import csv
import re
from collections.abc import Iterator
from functools import cache
from itertools import islice

from assist_jax.console import log
from assist_jax.corpus.dialogue import NONE, Dialogue, Turn, canonical_value
from assist_jax.corpus.multiwoz import BOOLEANS, are_its_ids, standard_slot
from assist_jax.corpus.sources import Source
from assist_jax.errors import UserError

# The title of the id column, with a separator after it or before it.
_ID_TITLE = r'[ "]*#? *dialogue[ _]id[ "]*'
_HEADER = re.compile(rf"(?:^|[\t,;|]){_ID_TITLE}([\t,;|])|([\t,;|]){_ID_TITLE}$", re.IGNORECASE | re.MULTILINE)
_TURN_INDEX = re.compile(r"(\d{1,9})([.,]0+)?(E\+0+)?")
_ID, _INDEX, _LAST, _SYSTEM, _USER = "dialogue id", "turn index", "last turn", "system response", "user utterance"


def recognises(head: str) -> bool:
    """Whether STAR's header is in `head`, the start of a file."""
    return _HEADER.search(head) is not None


def read(source: Source) -> Iterator[Dialogue]:
    """The dialogues of a file."""
    name, rows = source.name, _rows(source)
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
        if not any(row[columns[key]] for key in (_SYSTEM, _USER)) and not any(row[c] for c in slots.values()):
            log.warning(f"{where}: the row has neither text nor labels, like a row of totals, and is left out")
            continue
        if not dialogue_id:
            raise UserError(f"{name}, line {line}: the dialogue id is empty; fill it in on every row")
        if not (number := _TURN_INDEX.fullmatch(row[columns[_INDEX]])):
            raise UserError(f"{where}: the turn index is {row[columns[_INDEX]]!r}; number turns 0, 1, 2, ...")
        index = int(number[1])
        if not runs and are_its_ids([dialogue_id]):
            slots = _under_multiwoz_names(slots)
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
    return BOOLEANS.get(slot, {}).get(cell.lower()) or canonical_value(cell)


def _under_multiwoz_names(slots: dict[str, int]) -> dict[str, int]:
    renamed = {standard_slot(title) or title: column for title, column in slots.items()}
    return renamed if len(renamed) == len(slots) else slots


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


def _rows(source: Source) -> Iterator[tuple[int, list[str]]]:
    """The header and the rows under it, with their line numbers. Cells are trimmed and blank rows skipped."""
    first, separator = next(
        (number, found[1] or found[2]) for number, line in source.lines() if (found := _HEADER.search(line))
    )

    def lines() -> Iterator[str]:
        with source.open() as file:
            yield from (line.lstrip("\ufeff").rstrip("\x1a") for line in islice(file, first - 1, None))

    # STAR writes quotes as plain characters, and spreadsheets use them to wrap cells. Only the second parses strictly.
    quoted = any('"' in line for line in lines())
    if quoted and separator == "\t":
        try:
            quoted = all(True for _ in csv.reader(lines(), delimiter=separator, strict=True))
        except csv.Error:
            quoted = False
    if not quoted:
        for number, line in enumerate(lines(), start=first):
            if any(row := list(map(str.strip, line.split(separator)))):
                yield number, row
        return
    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(row := list(map(str.strip, cells))):
                yield first - 1 + reader.line_num, row
    except csv.Error as error:
        raise UserError(f"{source.name}, line {first - 1 + reader.line_num}: {error}; check the quotes there") from None
