"""Tables whose rows are objects, as in a DataFrame, a Parquet file or flat JSON Lines, and any table read as such."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, repeat
from typing import Any

from assist_jax.corpus.files.fields import Fields, plain, word_count
from assist_jax.corpus.files.records import Malformed, Record, read_records, text
from assist_jax.corpus.files.sources import Source
from assist_jax.corpus.layouts import table, workbook
from assist_jax.corpus.layouts.base import first_turns, spoken_text
from assist_jax.corpus.layouts.table_header import Header, ListCell, find_header, header_of, missing_header, read_rows
from assist_jax.dialogue import Dialogue
from assist_jax.errors import UserError
from assist_jax.options import TableOptions


def fits(record: Record) -> bool:
    """Tells whether a record is one row of a table, with a dialogue's id and a text."""
    header = header_of(list(record.content), record.options)
    return header is not None and not first_turns(record) and "turns" not in record.content


def read(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a file. A row may leave out the keys of its empty cells."""
    lists = _lists_of_labels(source)
    titles = list(dict.fromkeys(title for record in read_records(source) for title in _cells(source, record, lists)))
    if (header := header_of(titles, source.options)) is None:
        raise UserError(f"{source.name} has no dialogue ids or no user text; {missing_header(titles)}")
    rows = ((record.line, _cells(source, record, lists, noting=True)) for record in read_records(source))
    return table.read_table(source, header, ((line, [row.get(t, "") for t in titles]) for line, row in rows))


def table_rows(
    source: Source, accept: Callable[[list[str], TableOptions], Header | None]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields the rows of a CSV file or a workbook as objects, each with its line. `accept` tells the header.

    Of a workbook, the first sheet that has such a header is read. There are no rows if there is no header.
    """
    if source.is_workbook:
        found = ((sheet, header) for sheet in workbook.sheets(source) if (header := sheet.header(accept)))
        sheet, header = next(found, (None, None))
    else:
        sheet, header = None, find_header(source.lines(), source.options, accept)
    if header is None:
        return
    # Once the header gives columns the role of states, no further column is taken for a slot.
    slots = () if header.roles.keys() & {"predicted", "gold"} else header.titles
    for line, cells in sheet.rows_under(header, slots) if sheet else read_rows(source, header):
        if any(cells[len(header.titles) :]):
            raise UserError(f"{source.name}, line {line}: more cells than titles; put text with separators in quotes")
        if cells != header.titles:
            yield line, dict(zip(header.titles, chain(cells, repeat("")), strict=False))


def _lists_of_labels(source: Source) -> set[str]:
    """Returns the columns whose lists are labels. A list of tokens or of tags has an item for each word of the text."""
    fields, votes = Fields(source.options), Counter[str]()
    for record in read_records(source):
        for title, value in record.content.items() if isinstance(record.content, dict) else ():
            if isinstance(value, list) and value and title != "services":
                words = word_count(str(fields.get(record.content, "user")))
                votes[title] += 1 if len(value) < words and _is_flat(value) else -1
    named = set(map(plain, source.options.slots))
    return {title for title, count in votes.items() if count >= 0 or plain(title) in named}


def _is_flat(value: Any) -> bool:
    return isinstance(value, list) and not any(isinstance(item, dict | list) for item in value)


def _cells(source: Source, record: Record, lists: set[str], noting: bool = False) -> dict[str, str]:
    """Returns a row as a spreadsheet would hold it, with a state as JSON text. `lists` are slots that hold lists."""
    try:
        if not isinstance(record.content, dict):
            raise Malformed("the row is not an object; write every row like the first")
        fields, cells = Fields(source.options), dict[str, str]()
        for title, value in record.content.items():
            if not isinstance(value, dict | list):
                cells[text(title)] = "" if value is None else text(str(value)).strip()
            elif title == fields.key(record.content, "state", dict | list):
                cells[title] = json.dumps(value)
            elif title in (fields.key(record.content, "user"), fields.key(record.content, "system")):
                cells[title] = text(spoken_text(value))
            elif title in lists and isinstance(value, list) and _is_flat(value):
                cells[text(title)] = ListCell(value) if value else ""
            elif noting and value and title not in source.options.ignored:
                source.notes.add("cell(s) with a list or an object left out (--columns=state=KEY reads one)", title)
        return cells
    except Malformed as error:
        raise UserError(f"{source.name}, line {record.line}: {error}") from None
