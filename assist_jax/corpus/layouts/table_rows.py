"""Finds a table's header and separator, and reads its rows, however a spreadsheet has saved it."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from assist_jax.corpus.options import TableOptions
from assist_jax.corpus.sources import MAX_LINE_CHARACTERS, Source
from assist_jax.errors import UserError

MOST_LINES_ABOVE = 200
_SEPARATORS = "\t,;|"
# For each role, the titles that can stand for it. Of several in one header the earliest here does; the rest are slots.
_TITLES = {
    "id": "dialogue id, dialog id, conversation id, dialogue idx, conv id, session id, chat id, "
    "dialogue, dialog, conversation, id",
    "turn": "turn index, turn, turn id, turn idx, turn number, turn no, turn nr",
    "last": "last turn",
    "system": "system response, system, system utterance, system text, system message, system transcript, "
    "assistant, assistant message, bot, agent",
    "user": "user utterance, user, user text, user message, user transcript, customer, utterance, transcript, text",
}

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))


class Header(NamedTuple):
    """A table's row of titles."""

    line: int
    separator: str
    titles: list[str]
    roles: dict[str, int]
    """The column of `id`, `user`, and those of `turn`, `system` and `last` that the table has."""


def plain(title: str) -> str:
    """A title without what varies from typist to typist: `# Dialogue_ID` and `dialogueId` as `dialogueid`."""
    return re.sub(r"[\W_]+", "", title.casefold()) or title


def find_header(lines: Iterable[tuple[int, str]], options: TableOptions) -> Header | None:
    """The first of the numbered lines that names a column of ids and one of user text."""
    for number, line in islice(lines, MOST_LINES_ABOVE):
        for separator in (separator for separator in _SEPARATORS if separator in line):
            try:
                titles = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
            except csv.Error:
                continue
            if header := header_of(titles, options):
                return header._replace(line=number, separator=separator)
    return None


def header_of(titles: list[str], options: TableOptions) -> Header | None:
    """Returns the header that these titles make, if they name a column of ids and one of user text."""
    own = {role: [title] for role, title in options.titles.items()}
    wanted = {role: titles.split(", ") for role, titles in _TITLES.items()}
    keys, roles = list(map(plain, titles)), dict[str, int]()
    for role, names in (*own.items(), *wanted.items()):
        columns = (keys.index(key) for key in map(plain, names) if key in keys)
        if role not in roles and (free := [column for column in columns if column not in roles.values()]):
            roles[role] = free[0]
    return Header(1, "", titles, roles) if "id" in roles and "user" in roles else None


def read_rows(source: Source, header: Header) -> Iterator[tuple[int, list[str]]]:
    """The rows under the header, each with the line that it starts on. Cells are trimmed and blank rows skipped."""

    def lines() -> Iterator[str]:
        with source.open() as file:
            yield from (line.lstrip("\ufeff").rstrip("\x1a") for line in islice(file, header.line, None))

    def parsed() -> Iterator[tuple[int, list[str]]]:
        reader, line = csv.reader(lines(), delimiter=header.separator, skipinitialspace=True), header.line + 1
        try:
            for cells in reader:
                yield line, cells
                line = header.line + 1 + reader.line_num
        except csv.Error as error:
            raise UserError(f"{source.name}, line {line}: {error}; check the quotes there") from None

    # STAR writes quotes as plain characters, and spreadsheets use them to wrap cells. Only the second parses strictly.
    quoted = any(['"' in line for _, line in source.lines()])  # noqa: C419 - every line's length is checked this way
    if quoted and (problem := _strict_problem(lines(), header)):
        if header.separator == "\t":
            quoted = False
        elif problem[1] == "unexpected end of data":
            raise UserError(f"{source.name}, line {problem[0]}: a quote is never closed; close it or remove it")
    split = ((number, line.split(header.separator)) for number, line in enumerate(lines(), start=header.line + 1))
    for number, cells in parsed() if quoted else split:
        if any(row := list(map(str.strip, cells))):
            yield number, row


def _strict_problem(lines: Iterator[str], header: Header) -> tuple[int, str] | None:
    """The line of the first row whose quotes are not a spreadsheet's, and why."""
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
