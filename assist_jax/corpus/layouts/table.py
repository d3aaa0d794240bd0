"""Tables with a row a turn and a column a slot: a user's spreadsheet, and STAR's and SUMBT's TSV."""

import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache

from assist_jax.corpus.dialogue import NONE, Dialogue, State, Turn, canonical_value
from assist_jax.corpus.layouts.table_rows import Header, find_header, plain, read_rows
from assist_jax.corpus.multiwoz import BOOLEANS, are_its_ids, standard_slot
from assist_jax.corpus.multiwoz_rules import cleaned
from assist_jax.corpus.sources import Source
from assist_jax.errors import UserError

_TURN_INDEX = re.compile(r"(\d{1,9})([.,]0+)?(E\+0+)?")
_ROW_NUMBERS = re.compile(r"Unnamed: \d+")


def kind_of(header: Header | None) -> str | None:
    """The layout's name: SUMBT's has MultiWOZ's bus and hospital slots, and STAR's has these very titles."""
    if header is None:
        return None
    titles = set(map(plain, header.titles))
    if {"busday", "hospitaldepartment"} <= titles:
        return "SUMBT TSV"
    return "STAR TSV" if {"dialogueid", "turnindex", "systemresponse", "userutterance"} <= titles else "spreadsheet"


def read(source: Source) -> Iterator[Dialogue]:
    """The dialogues of a file."""
    header = find_header(source.lines(), source.options)
    if header is None:
        raise UserError(f"{source.name} has no header with a column of dialogue ids and one of user text; add one")
    return read_table(source, header, read_rows(source, header))


def read_table(source: Source, header: Header, numbered: Iterable[tuple[int, list[str]]]) -> Iterator[Dialogue]:
    """Yields the dialogues that the rows under a header make, given each row with its line number."""
    table = _Table(source, header)
    for line, row in numbered:
        table.add(line, row)
    for name, rows in table.runs:
        turns = [rows[index] for index in sorted(rows)]
        dialogue = Dialogue(name, tuple(_carried(turns) if source.options.only_changes else turns))
        yield cleaned(dialogue, source.notes) if table.has_multiwoz_slots and not table.is_star else dialogue


class _Table:
    """Gathers rows into dialogues."""

    def __init__(self, source: Source, header: Header) -> None:
        self._source, self._header, self._roles = source, header, header.roles
        self.is_star, self._slots = kind_of(header) == "STAR TSV", _slot_columns(source, header)
        self.has_multiwoz_slots = 2 * sum(standard_slot(title) is not None for title in self._slots) > len(self._slots)
        self._width = 1 + max([*self._roles.values(), *self._slots.values()])
        self._untitled = [column for column, title in enumerate(header.titles[: self._width]) if not title]
        self._value = cache(self._read_value)
        self.runs: list[tuple[str, dict[int, Turn]]] = []
        self._latest: dict[str, dict[int, Turn]] = {}
        self._first_rows: dict[bool, tuple[str, int]] = {}
        self._name = ""

    def add(self, line: int, row: list[str]) -> None:
        roles, notes, width = self._roles, self._source.notes, self._width
        if row[:width] == self._header.titles[:width]:
            return
        cells, row = len(row), row + [""] * (width - len(row))
        name, user, system = row[roles["id"]], row[roles["user"]], row[roles["system"]] if "system" in roles else ""
        number = _TURN_INDEX.fullmatch(row[roles["turn"]]) if "turn" in roles else None
        if cells == 1 and sum(map(row[0].count, "\t,;|")) >= width - 1:
            raise UserError(f"{self._source.name}, line {line}: its separator is not the header's; use one throughout")
        if not (user + system).strip("-") and self._is_no_turn(row, name, number is not None):
            notes.add("row(s) without text left out, like a row of totals", f"line {line}")
            return
        where = f"{self._source.name}, line {line}, dialogue {name or self._name}"
        if any(row[len(self._header.titles) :]) or (cells < width and (self.is_star or cells <= roles["user"])):
            raise UserError(f"{where}: {cells} cells, but the header has {width}; give each column one, and quote text")
        # An unquoted comma in a text shifts a row's cells, which shows even where that pushes out only an empty one.
        self._first_rows.setdefault(cells > len(self._header.titles), (where, cells))
        if len(self._first_rows) == 2 and self._header.separator != "\t":
            where, cells = self._first_rows[True]
            raise UserError(f"{where}: {cells} cells, but the header has {width}; put text with separators in quotes")
        if cells < width:
            notes.add("row(s) that end early, whose last cells are read as empty", f"line {line}")
        if any(row[column] for column in (*self._untitled, *range(width, min(cells, len(self._header.titles))))):
            notes.add("row(s) with cells in a column that is untitled or ignored", f"line {line}", routine=True)
        if "turn" in roles and not number:
            raise UserError(f"{where}: the turn index is {row[roles['turn']]!r}; number turns 0, 1, 2, ...")
        if not name:  # As under merged cells.
            if not self._name or (number and int(number[1]) <= max(self._latest[self._name])):
                raise UserError(f"{self._source.name}, line {line}: the dialogue id is empty; fill it in")
            name = self._name
            notes.add("row(s) without an id given that of the row above", f"line {line}", routine=True)
        if not self.runs and self.is_star and are_its_ids([name]):
            renamed = {standard_slot(title) or title: column for title, column in self._slots.items()}
            self._slots = renamed if len(renamed) == len(self._slots) else self._slots
        # A turn number that comes again starts a second dialogue under this id, for the caller to compare.
        if name not in self._latest or (number and int(number[1]) in self._latest[name]):
            self._latest[name] = {}
            self.runs.append((name, self._latest[name]))
        elif not number and name != self._name:
            notes.add("row(s) added to a dialogue that other rows had interrupted", name)
        turns, self._name = self._latest[name], name
        turns[int(number[1]) if number else len(turns)] = Turn(system, user, self._state(row))

    def _is_no_turn(self, row: list[str], name: str, numbered: bool) -> bool:
        """A row without text is a silent turn only if it has labels and a place in a dialogue."""
        labelled = any(row[column] for column in self._slots.values())
        return not labelled or ("turn" in self._roles and not numbered) or plain(name) in ("total", "totals", "sum")

    def _state(self, row: list[str]) -> State:
        """With `only_changes`, a slot that the row clears is kept as none."""
        if self._source.options.only_changes:
            return {slot: self._value(slot, row[column]) for slot, column in self._slots.items() if row[column]}
        values = ((slot, self._value(slot, row[column])) for slot, column in self._slots.items() if row[column] != NONE)
        return {slot: value for slot, value in values if value != NONE}

    def _read_value(self, slot: str, cell: str) -> str:
        if cell.lower() in ("true", "false"):  # Spreadsheets write them in capitals.
            return BOOLEANS.get(slot if self.is_star else "", {}).get(cell.lower(), cell.lower())
        return sys.intern(canonical_value(cell))


def _slot_columns(source: Source, header: Header) -> dict[str, int]:
    where, keys = f"{source.name}, line {header.line}", list(map(plain, header.titles))
    for flag, titles in (("columns", source.options.titles.values()), ("ignore_columns", source.options.ignored)):
        for title in titles:
            if plain(title) not in keys:
                source.notes.add(f"title(s) of --{flag} not in the header", title)
    ignored, slots = set(map(plain, source.options.ignored)), dict[str, int]()
    fixed = {keys[column] for column in header.roles.values()}
    for column, title in enumerate(header.titles):
        if column in header.roles.values() or keys[column] in ignored or not title or _ROW_NUMBERS.fullmatch(title):
            continue
        if title in slots or keys[column] in fixed:
            raise UserError(f"{where}: the column {title!r} comes twice; remove or rename one")
        slots[title] = column
    return slots


def _carried(turns: list[Turn]) -> Iterator[Turn]:
    state: State = {}
    for turn in turns:
        state = {slot: value for slot, value in (state | (turn.state or {})).items() if value != NONE}
        yield Turn(turn.system, turn.user, state)
