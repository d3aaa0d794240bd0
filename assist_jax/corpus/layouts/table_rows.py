"""Finds a table's header and separator, and reads its rows, however a spreadsheet has saved it."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from assist_jax.corpus.fields import names_for, plain
from assist_jax.corpus.options import TableOptions
from assist_jax.corpus.sources import MAX_LINE_CHARACTERS, Source
from assist_jax.errors import UserError, some

MOST_LINES_ABOVE = 200
_SEPARATORS = "\t,;|"
_ROLES = ("id", "turn", "last", "system", "user")
_TURN_NUMBER = re.compile(r"(\d{1,9})([.,]0+)?(E\+0+)?")

Rows = Iterator[tuple[int, list[str]]]
"""The cells of each row, with the number of the line that it starts on."""

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))


class Header(NamedTuple):
    """A table's row of titles.

    Attributes:
        line: Its number in the file.
        separator: What stands between cells. It is empty if the table is not a text file.
        titles: The title of each column.
        roles: The column of `id`, of `user`, and of whichever other roles the table has.
    """

    line: int
    separator: str
    titles: list[str]
    roles: dict[str, int]


class ListCell(str):
    """A cell that holds a list, as one of a DataFrame can. Its text is the list's, and `items` is the list itself."""

    def __init__(self, items: list[Any]) -> None:
        self.items = items


def header_of(titles: list[str], options: TableOptions) -> Header | None:
    """Returns the header that these titles make, if they name a column of ids and one of user text."""
    named = {"user" if role == "text" else role: plain(title) for role, title in options.titles.items()}
    keys = list(map(plain, titles))
    taken = {role: keys.index(key) for role, key in named.items() if key in keys}
    no_texts = set(map(plain, (*options.ignored, *options.slots)))
    for role in _ROLES:
        free = [
            column
            for column in map(titles.index, names_for(role, tuple(titles), options))
            if column not in taken.values() and not (role in ("system", "user") and keys[column] in no_texts)
        ]
        if free and role not in taken:
            taken[role] = free[0]
    roles = {role: taken[role] for role in _ROLES if role in taken}
    return Header(1, "", titles, roles) if "id" in roles and "user" in roles else None


def find_header(
    lines: Iterable[tuple[int, str]],
    options: TableOptions,
    accept: Callable[[list[str], TableOptions], Header | None] = header_of,
) -> Header | None:
    """Returns the first of the numbered lines that `accept` takes for a header."""
    for number, line in islice(lines, MOST_LINES_ABOVE):
        for separator, titles in splits_of(line).items():
            if header := accept(titles, options):
                return header._replace(line=number, separator=separator)
    return None


def splits_of(line: str) -> dict[str, list[str]]:
    """Returns the cells of a line under each separator that it holds."""
    try:
        return {
            separator: [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
            for separator in _SEPARATORS
            if separator in line
        }
    except csv.Error:
        return {}


def missing_header(titles: list[str]) -> str:
    """Returns the advice for a table whose `titles` name no column of ids or none of user text."""
    has = f"its columns are {some((title[:40] for title in titles), 12)}; " if titles else ""
    return (
        f"{has}name those of the dialogue ids and the texts with --columns=id=NAME,user=NAME,system=NAME, "
        "or for a row for each speaker with --columns=id=NAME,speaker=NAME,text=NAME"
    )


def turn_number(cell: str) -> int | None:
    """Returns the whole number in a cell, however a spreadsheet has formatted it, or None if it holds none."""
    return int(number[1]) if (number := _TURN_NUMBER.fullmatch(cell)) else None


def read_rows(source: Source, header: Header) -> Rows:
    """Yields the rows under the header, each with the line that it starts on. Cells are trimmed, blank rows skipped."""

    def lines() -> Iterator[str]:
        with source.open() as file:
            yield from (line.lstrip("\ufeff").rstrip("\x1a") for line in islice(file, header.line, None))

    def parsed() -> Rows:
        reader, line = csv.reader(lines(), delimiter=header.separator, skipinitialspace=True), header.line + 1
        try:
            for cells in reader:
                if (last := header.line + reader.line_num) > line:
                    _check_lines_in_cells(cells, header, source, f"line {line}", f"line {last}", bool(problem))
                yield line, cells
                line = last + 1
        except csv.Error as error:
            raise UserError(f"{source.name}, line {line}: {error}; check the quotes there") from None

    # STAR writes quotes as plain characters, and spreadsheets use them to wrap cells. Only the second parses strictly.
    quoted = any(['"' in line for _, line in source.lines()])  # noqa: C419 - every line's length is checked this way
    if problem := quoted and _strict_problem(lines(), header):
        if header.separator == "\t":
            quoted = False
        elif problem[1] == "unexpected end of data":
            raise UserError(f"{source.name}, line {problem[0]}: a quote is never closed; close it or remove it")
    split = ((number, line.split(header.separator)) for number, line in enumerate(lines(), start=header.line + 1))
    for number, cells in parsed() if quoted else split:
        if any(row := list(map(str.strip, cells))):
            yield number, row


def _check_lines_in_cells(cells: list[str], header: Header, source: Source, start: str, end: str, is_lax: bool) -> None:
    """Looks for a cell with several lines that is really the end of one row and the start of a later one.

    It is refused if the file's quotes are not a spreadsheet's (`is_lax`), or if the cell's second line begins like
    this row. Otherwise it is noted.
    """
    separator = header.separator
    for column, cell in enumerate(cells):
        first, _, rest = cell.partition("\n")
        # Prose has a space after a comma, and the cells of a row rarely do.
        starts_row = len(re.findall(rf"{re.escape(separator)}(?! )", rest.partition("\n")[0])) >= max(1, column)
        if starts_row and first.count(separator) >= len(header.titles) - column - 1 and not cell.startswith(("{", "[")):
            if is_lax or rest.startswith(cells[0] + separator):
                raise UserError(
                    f"{source.name}, {start}: a quote opens a cell that swallows the rows down to {end}; "
                    'remove it, or put the whole cell in quotes and write each quote inside it as ""'
                )
            source.notes.add("cell(s) hold lines that look like rows, so a stray quote may have swallowed them", start)


def _strict_problem(lines: Iterator[str], header: Header) -> tuple[int, str] | None:
    """Returns the line of the first row whose quotes are not a spreadsheet's, and the reason."""
    reader, line = csv.reader(lines, delimiter=header.separator, strict=True), header.line + 1
    try:
        for cells in reader:
            # Two plain quotes in different rows would wrap all that lies between them.
            if header.line + reader.line_num > line and any(
                cell.count("\t") >= len(header.titles) - 2 > 0 for cell in cells
            ):
                return line, "a quote spans rows"
            line = header.line + 1 + reader.line_num
    except csv.Error as error:
        return line, str(error)
    return None
