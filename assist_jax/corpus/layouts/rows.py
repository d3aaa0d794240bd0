"""A table whose rows are JSON objects, as in a DataFrame, a Parquet file or flat JSON Lines."""

import json
from collections.abc import Iterator

from assist_jax.corpus.dialogue import Dialogue
from assist_jax.corpus.fields import Fields
from assist_jax.corpus.layouts import table
from assist_jax.corpus.layouts.base import first_turns, spoken_text
from assist_jax.corpus.layouts.table_rows import header_of, missing_header
from assist_jax.corpus.records import Malformed, Record, read_records, text
from assist_jax.corpus.sources import Source
from assist_jax.errors import UserError


def fits(record: Record) -> bool:
    """Tells whether a record is one row of a table, with a dialogue's id and a text."""
    header = header_of(list(record.content), record.options)
    return header is not None and not first_turns(record) and "turns" not in record.content


def read(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a file. A row may leave out the keys of its empty cells."""
    titles = list(dict.fromkeys(title for record in read_records(source) for title in _cells(source, record)))
    if (header := header_of(titles, source.options)) is None:
        raise UserError(f"{source.name} has no dialogue ids or no user text; {missing_header(titles)}")
    rows = ((record.line, _cells(source, record, noting=True)) for record in read_records(source))
    return table.read_table(source, header, ((line, [row.get(t, "") for t in titles]) for line, row in rows))


def _cells(source: Source, record: Record, noting: bool = False) -> dict[str, str]:
    """Returns a row as a spreadsheet would hold it, with a state as JSON text."""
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
            elif noting and value and title not in source.options.ignored:
                source.notes.add("cell(s) with a list or an object left out (--columns=state=KEY reads one)", title)
        return cells
    except Malformed as error:
        raise UserError(f"{source.name}, line {record.line}: {error}") from None
