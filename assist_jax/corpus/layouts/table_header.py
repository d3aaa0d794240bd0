"""Finds a table's header, its separator and the role of each column, however a spreadsheet has saved it."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice, pairwise
from typing import Any, NamedTuple

from assist_jax.corpus.files.fields import is_user, names_for, plain, word_count
from assist_jax.corpus.files.sources import MAX_LINE_CHARACTERS, Source
from assist_jax.corpus.files.splits import split_named
from assist_jax.errors import UserError, some
from assist_jax.options import TableOptions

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


_NOT_SPOKEN = re.compile(r"tool|function|developer", re.IGNORECASE)
_SENTENCE_END = re.compile(r"[.?!\u3002\uff01\uff1f]$")
_STATE_CELL = re.compile(r"[{\[]|[^=]+=")


def with_roles_from_cells(source: Source, header: Header, sample: Sequence[list[str]]) -> Header:
    """Returns the header with the further roles that its first rows, `sample`, show."""
    header = _with_text_column(source, header, sample, "user")
    options, titles, roles = source.options, header.titles, dict(header.roles)
    kept_as_slots = set(map(plain, (*options.ignored, *options.slots)))
    rows = [row for row in sample if row[: len(titles)] != titles and any(row[roles["user"] :][:1])]
    cells = {
        title: {row[column] if column < len(row) else "" for row in rows}
        for column, title in enumerate(titles)
        if column not in roles.values() and plain(title) not in kept_as_slots
    }
    if speaker := _speaker_column(source, header, cells):
        roles.pop("system", None)
        roles["speaker"] = titles.index(speaker)
    elif "system" in roles:
        roles = _with_text_column(source, header, sample, "system").roles
    for title in names_for("state", tuple(cells), options)[:1]:
        if _is_named(source, "state", title) or any(map(_STATE_CELL.match, cells[title])):
            roles["state"] = titles.index(title)
    for title in cells:
        if plain(title) in ("split", "datasplit") and all(map(split_named, cells[title])):
            roles["split"] = titles.index(title)
    return header._replace(roles=roles)


def is_unspoken(speaker: str) -> bool:
    """Tells whether a row with this speaker is a tool's or an instruction, which neither side said."""
    return _NOT_SPOKEN.match(speaker) is not None


def text_among(columns: Mapping[str, Sequence[str]], said: Sequence[str], ids: Sequence[str]) -> str | None:
    """Returns which of several columns with the usual name of a text holds it, or None if their cells do not tell.

    The others hold labels. A label lasts from turn to turn, or is a part of what was said, or is much shorter.

    Args:
        columns: The cells under each name.
        said: For each row, any other text that it is known to hold.
        ids: For each row, its dialogue.
    """
    words = {title: _mean_words(cells) for title, cells in columns.items()}
    texts = []
    for title, cells in columns.items():
        others = [" ".join(row) for row in zip(said, *(c for c in columns.values() if c != cells), strict=True)]
        is_short = words[title] <= min(3, max(words.values()) / 2)
        if words[title] and not is_short and not _holds_labels(cells, others, ids):
            texts.append(title)
    likeliest = texts or [title for title in columns if not words[title]]
    return likeliest[0] if len({tuple(columns[title]) for title in likeliest}) == 1 else None


def _with_text_column(source: Source, header: Header, sample: Sequence[list[str]], role: str) -> Header:
    """Chooses the column of the user's or the system's text, since a slot may be called `customer` or `system` too."""
    options, titles, title = source.options, header.titles, header.titles[header.roles[role]]
    if _is_named(source, role, title) or _is_named(source, "text", title):
        return header
    rows = [row + [""] * len(titles) for row in sample if row[: len(titles)] != titles]
    taken = [*options.ignored, *options.slots, *options.titles.values()]
    taken += (titles[column] for other, column in header.roles.items() if other != role)
    names = [name for name in names_for(role, tuple(titles), options) if plain(name) not in map(plain, taken)]
    columns = {name: [row[titles.index(name)] for row in rows] for name in names}
    ids: list[str] = []
    for row in rows:  # An empty id continues the dialogue above.
        ids += [row[header.roles["id"]]] if row[header.roles["id"]] or not ids else ids[-1:]
    said = [row[header.roles["user"]] if role == "system" else "" for row in rows]
    where = f"{source.name}, line {header.line}"
    if len(names) > 1 and not (title := text_among(columns, said, ids) or ""):
        raise UserError(
            f"{where}: the columns {' and '.join(map(repr, names))} could each hold the {role}'s text; "
            f"name the right one with --columns={role}=NAME"
        )
    cells = columns.get(title, [])
    are_words = (
        _mean_words(cells) < 1.5 < _mean_words(said) and all(cells) and not any(map(_SENTENCE_END.search, cells))
    )
    if role == "system" and len(set(cells) - {""}) > 1 and (are_words or _holds_labels(cells, said, ids)):
        raise UserError(
            f"{where}: the column {title!r} has the name of the system's text, but its cells look like labels; "
            f"pass --columns=system={title} if it is the text, or else --slot_columns or --ignore_columns"
        )
    return header._replace(roles=header.roles | {role: titles.index(title)})


def _holds_labels(cells: Sequence[str], said: Sequence[str], ids: Sequence[str]) -> bool:
    """Tells whether most cells are no sentence, and either stand in a row's other text or last into the next row."""
    lasting = {pair[0] for pair in pairwise(zip(ids, cells, strict=True)) if pair[0] == pair[1]}
    votes = [
        not _SENTENCE_END.search(cell) and ((name, cell) in lasting or _is_part(cell, text))
        for name, cell, text in zip(ids, cells, said, strict=True)
        if cell
    ]
    return 2 * sum(votes) > len(votes)


def _is_part(cell: str, text: str) -> bool:
    start = text.casefold().find(cell.casefold())
    is_short = word_count(cell) < min(5, word_count(text))  # A whole utterance may stand in a column of history.
    return start >= 0 and is_short and not re.match("[a-z]", text[start - 1 : start])


def _mean_words(cells: Sequence[str]) -> float:
    """Returns the mean number of words in the cells that hold any."""
    counts = [count for cell in cells if (count := word_count(cell))]
    return sum(counts) / max(1, len(counts))


def _speaker_column(source: Source, header: Header, cells: dict[str, set[str]]) -> str | None:
    options, text = source.options, header.titles[header.roles["user"]]
    usual = names_for("speaker", tuple(cells), options)
    if usual and (_is_named(source, "speaker", usual[0]) or options.users):
        return usual[0]
    has_one_text = "system" not in header.roles
    may_be_anyones = bool(names_for("text", (text,), options)) or (has_one_text and _is_named(source, "user", text))
    for title in (*usual, *cells):
        sides = {is_user(name, options) for name in cells[title] if not is_unspoken(name)}
        if (may_be_anyones and title in usual and {True, False} <= sides) or (has_one_text and sides == {True, False}):
            return title
        if has_one_text and may_be_anyones and plain(title) in ("speaker", "role", "authorrole"):
            if sides == {True}:
                return title
            if plain(title) != "role" and len(speakers := sorted(cells[title] - {""})) > 1:
                raise UserError(
                    f"{source.name}: the column {title!r} names the speakers {some(speakers)}; say which is the user "
                    "with --user_speaker=NAME, or if it is a slot, list the slots with --slot_columns"
                )
    return None


def _is_named(source: Source, role: str, title: str) -> bool:
    return plain(source.options.titles.get(role, "")) == plain(title)
