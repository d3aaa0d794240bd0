"""Tables with a column for each slot, and a row for each turn or for each speaker. STAR's and SUMBT's TSV are such."""

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, islice
from typing import Any

from assist_jax.corpus.files.fields import is_user, plain
from assist_jax.corpus.files.notes import Tidying
from assist_jax.corpus.files.records import Malformed, labelled_turn
from assist_jax.corpus.files.sources import Source
from assist_jax.corpus.files.state_forms import flat_state
from assist_jax.corpus.layouts.base import Message, in_speaking_order, labelled_by_replies, paired
from assist_jax.corpus.layouts.table_header import (
    Header,
    ListCell,
    find_header,
    is_unspoken,
    read_rows,
    turn_number,
    with_roles_from_cells,
)
from assist_jax.corpus.multiwoz import BOOLEANS, are_its_ids, cleaned, standard_slot
from assist_jax.dialogue import NONE, Dialogue, Turn, canonical_value
from assist_jax.errors import UserError
from assist_jax.options import TableOptions

_ROW_NUMBERS = re.compile(r"Unnamed: \d+")
_ROUNDED_ID = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)
_ROUNDED = "a spreadsheet has rounded the id, and may have given it to several dialogues; export the ids as text"


def recognises(head: str) -> bool:
    """Tells whether `head`, the start of a file, holds a table's header."""
    return find_header(enumerate(head.splitlines(), start=1), TableOptions()) is not None


def kind_of(header: Header | None) -> str | None:
    """Returns the layout's name. SUMBT's table has MultiWOZ's bus and hospital slots, and STAR's has fixed titles."""
    if header is None:
        return None
    titles = set(map(plain, header.titles))
    if {"busday", "hospitaldepartment"} <= titles:
        return "SUMBT TSV"
    return "STAR TSV" if {"dialogueid", "turnindex", "systemresponse", "userutterance"} <= titles else "spreadsheet"


def read(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a CSV or TSV file."""
    header = find_header(source.lines(), source.options)
    if header is None:
        raise UserError(f"{source.name} has no header with a column of dialogue ids and one of user text; add one")
    return read_table(source, header, read_rows(source, header))


def read_table(source: Source, header: Header, numbered: Iterable[tuple[int, list[str]]]) -> Iterator[Dialogue]:
    """Yields the dialogues that the rows under a header make, given each row with its line number."""
    rows = iter(numbered)
    first = list(islice(rows, 1000))
    table = _Table(source, with_roles_from_cells(source, header, [row for _, row in first]))
    for line, row in chain(first, rows):
        table.add(line, row)
    return map(table.dialogue, table.runs)


@dataclass
class _Run:
    """The rows of one dialogue, under their turn numbers."""

    name: str
    split: str
    rows: dict[int, list[Any]] = field(default_factory=dict)
    """A `Turn` for each row, or a `Message` if each row has one speaker. Only messages can share a number."""


class _Table:
    """Checks rows, and gathers them into dialogues."""

    def __init__(self, source: Source, header: Header) -> None:
        self._source, self._header, self._roles = source, header, header.roles
        self._is_star, self._slots = kind_of(header) == "STAR TSV", _slot_columns(source, header)
        self._is_multiwoz = 2 * sum(standard_slot(title) is not None for title in self._slots) > len(self._slots)
        self._width = 1 + max([*self._roles.values(), *self._slots.values()])
        self._untitled = [column for column, title in enumerate(header.titles[: self._width]) if not title]
        self._value = cache(self._read_value)
        self.runs: list[_Run] = []
        self._latest: dict[tuple[str, str], _Run] = {}
        self._first_rows: dict[bool, tuple[str, int]] = {}
        self._run = _Run("", "")
        for role, column in self._roles.items():
            source.notes.fields["text" if role == "user" and "speaker" in self._roles else role] = header.titles[column]
        source.notes.fields |= {"slots": "the other columns"} if self._slots else {}
        source.notes.has_slot_columns = kind_of(header) == "spreadsheet"
        source.notes.tidied |= {Tidying.BOOLEANS, *[Tidying.MULTIWOZ_BOOLEANS] * self._is_star}
        unread = {*header.titles} - self._slots.keys() - {header.titles[column] for column in self._roles.values()}
        source.notes.left_out_slots |= unread - {""}

    def add(self, line: int, row: list[str]) -> None:
        """Adds a row to its dialogue, unless it is a repeated header or holds no turn."""
        if row[: self._width] == self._header.titles[: self._width]:
            return
        length, row = len(row), row + [""] * (self._width - len(row))
        cells = {role: row[column] for role, column in self._roles.items()}
        number = turn_number(cells.get("turn", ""))
        if length == 1 and sum(map(row[0].count, "\t,;|")) >= self._width - 1:
            raise UserError(f"{self._source.name}, line {line}: its separator is not the header's; use one throughout")
        if not (cells["user"] + cells.get("system", "")).strip("-") and self._is_no_turn(row, cells, number):
            self._source.notes.add("row(s) without text left out, like a row of totals", f"line {line}")
            return
        where = f"{self._source.name}, line {line}, dialogue {cells['id'] or self._run.name}"
        self._check_cells(line, row, length, where)
        if "turn" in cells and number is None:
            raise UserError(f"{where}: the turn index is {cells['turn']!r}; number turns 0, 1, 2, ...")
        if not self.runs and self._is_star and are_its_ids([cells["id"]]):
            renamed = {standard_slot(title) or title: column for title, column in self._slots.items()}
            self._slots = renamed if len(renamed) == len(self._slots) else self._slots
        try:
            self._run = self._run_of(line, cells, number)
            self._run.rows.setdefault(len(self._run.rows) if number is None else number, []).extend(
                self._content(row, cells)
            )
        except Malformed as error:
            raise UserError(f"{where}: {error}") from None

    def dialogue(self, run: _Run) -> Dialogue:
        """Returns the dialogue that a run of rows makes."""
        source, rows = self._source, [row for number in sorted(run.rows) for row in run.rows[number]]
        if "speaker" in self._roles:
            dialogue = _from_messages(run.name, rows, source)
        else:
            stands_last = self._roles.get("system", 0) > self._roles["user"] and kind_of(self._header) == "spreadsheet"
            turns = _carried(rows) if source.options.only_changes else rows
            dialogue = in_speaking_order(Dialogue(run.name, tuple(turns)), source, stands_last)
        dialogue = cleaned(dialogue, source.notes) if self._is_multiwoz and not self._is_star else dialogue
        return replace(dialogue, split=run.split)

    def _is_no_turn(self, row: list[str], cells: dict[str, str], number: int | None) -> bool:
        """Tells whether to skip a row without text. It is a silent turn if it has labels and a turn number."""
        labelled = cells.get("state") or any(row[column] for column in self._slots.values())
        return not labelled or ("turn" in cells and number is None) or plain(cells["id"]) in ("total", "totals", "sum")

    def _check_cells(self, line: int, row: list[str], length: int, where: str) -> None:
        """Refuses a row whose cells have shifted. `length` is the number of cells that the file gave it."""
        notes, width, titled = self._source.notes, self._width, len(self._header.titles)
        if any(row[titled:]) or (length < width and (self._is_star or length <= self._roles["user"])):
            raise UserError(
                f"{where}: {length} cells, but the header has {width}; give each column one, and quote text"
            )
        # An unquoted comma in a text shifts a row's cells, which shows even where that pushes out only an empty one.
        self._first_rows.setdefault(length > titled, (where, length))
        if len(self._first_rows) == 2 and self._header.separator not in ("\t", ""):
            where, length = self._first_rows[True]
            raise UserError(f"{where}: {length} cells, but the header has {width}; put text with separators in quotes")
        if length < width:
            notes.add("row(s) that end early, whose last cells are read as empty", f"line {line}")
        if any(row[column] for column in (*self._untitled, *range(width, min(length, titled)))):
            notes.add("row(s) with cells in a column that is untitled or ignored", f"line {line}", routine=True)

    def _run_of(self, line: int, cells: dict[str, str], number: int | None) -> _Run:
        notes, by_speaker, name, split = self._source.notes, "speaker" in cells, cells["id"], cells.get("split", "")
        if not name:  # As under merged cells.
            if not self._run.name or (number is not None and number < max(self._run.rows) + (not by_speaker)):
                raise UserError(f"{self._source.name}, line {line}: the dialogue id is empty; fill it in")
            name, split = self._run.name, self._run.split
            notes.add("row(s) without an id given that of the row above", f"line {line}", routine=True)
        run = self._latest.get((split, name))
        # A turn number that comes again starts a second dialogue under this id, for the caller to compare.
        if run and not (number in run.rows and not (by_speaker and number == next(reversed(run.rows)))):
            if number is None and run is not self._run:
                notes.add("row(s) added to a dialogue that other rows had interrupted", name)
            return run
        if _ROUNDED_ID.fullmatch(name):
            if run or number is None:
                raise Malformed(_ROUNDED)
            notes.add("id(s) that a spreadsheet has rounded (export the ids as text)", name)
        self._latest[split, name] = _Run(name, split)
        self.runs.append(self._latest[split, name])
        return self.runs[-1]

    def _content(self, row: list[str], cells: dict[str, str]) -> list[Turn | Message]:
        """Returns what a row says. With `only_changes`, a slot that the row clears is kept in its state as none."""
        keeps_none, alternatives = self._source.options.only_changes, None
        passed_over = ("",) if keeps_none else ("", NONE)  # Most cells are these, so this saves much time.
        filled = [(slot, row[column]) for slot, column in self._slots.items() if row[column] not in passed_over]
        state = {slot: value for slot, cell in filled if (value := self._value(slot, cell)) != NONE or keeps_none}
        written: dict[str, Any] = {slot: cell.items for slot, cell in filled if isinstance(cell, ListCell)}
        if written or "state" in cells:
            state = {slot: value for slot, value in state.items() if slot not in written}
            written |= flat_state(cells.get("state", ""))
            turn = labelled_turn("", "", written)
            state |= dict.fromkeys(written if keeps_none else (), NONE) | (turn.state or {})
            alternatives = turn.alternatives
        if not state and (cells.get("state") or any(row[column] for column in self._slots.values())):
            self._source.notes.marked_empty.add(self._run.name)
        if "speaker" not in cells:
            return [Turn(cells.get("system", ""), cells["user"], state, alternatives)]
        if is_unspoken(cells["speaker"]):
            self._source.notes.add("instruction(s) and tool message(s) left out", self._run.name, routine=True)
            return []
        if (by_user := is_user(cells["speaker"], self._source.options)) is None:
            raise Malformed(f"the speaker {cells['speaker']!r} is not known; name the user with --user_speaker=NAME")
        return [Message(by_user, cells["user"], state | {s: list(own) for s, own in (alternatives or {}).items()})]

    def _read_value(self, slot: str, cell: str) -> str:
        if cell.lower() in ("true", "false"):  # Spreadsheets write them in capitals.
            return BOOLEANS.get(slot if self._is_star else "", {}).get(cell.lower(), cell.lower())
        return sys.intern(canonical_value(cell))


def _slot_columns(source: Source, header: Header) -> dict[str, int]:
    where, keys, options = f"{source.name}, line {header.line}", list(map(plain, header.titles)), source.options
    for flag, titles in (
        ("columns", options.titles.values()),
        ("ignore_columns", options.ignored),
        ("slot_columns", options.slots),
    ):
        for title in titles:
            if plain(title) not in keys:
                source.notes.add(f"title(s) of --{flag} not in the header", title)
    wanted = set(map(plain, options.slots or header.titles)) - set(map(plain, options.ignored))
    fixed, slots = {keys[column] for column in header.roles.values()}, dict[str, int]()
    for column, title in enumerate(header.titles):
        if column in header.roles.values() or keys[column] not in wanted or not title or _ROW_NUMBERS.fullmatch(title):
            continue
        if title in slots or keys[column] in fixed:
            raise UserError(f"{where}: the column {title!r} comes twice; remove or rename one")
        slots[title] = column
    return slots


def _from_messages(name: str, messages: list[Message], source: Source) -> Dialogue:
    """Makes a dialogue of a row for each speaker. The labels may stand on the user's rows or on the system's."""

    def filled(message: Message) -> set[tuple[str, Any]]:
        return {(slot, str(value)) for slot, value in (message.state or {}).items() if value != NONE}

    labels = {side: set().union(*(filled(m) for m in messages if m.by_user == side)) for side in (True, False)}
    if labels[False] and not labels[True]:
        source.notes.add("dialogue(s) whose states are taken from the system's replies", name)
        messages = labelled_by_replies(name, messages, source.notes)
    elif labels[False] - labels[True]:
        source.notes.add("dialogue(s) with other labels on the system's rows, which are left out", name)
    if source.options.only_changes:
        held: dict[str, Any] = {}
        messages = [
            m._replace(state=(held := held | m.state)) if m.by_user and m.state is not None else m for m in messages
        ]
    return paired(name, messages, source.notes)


def _carried(turns: list[Turn]) -> Iterator[Turn]:
    held: dict[str, Any] = {}
    for turn in turns:
        held |= (turn.state or {}) | {slot: list(own) for slot, own in (turn.alternatives or {}).items()}
        yield labelled_turn(turn.system, turn.user, held)
