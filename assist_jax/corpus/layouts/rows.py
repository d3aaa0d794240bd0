"""A table whose rows are JSON objects, as in a DataFrame, a Parquet file or flat JSON Lines."""

from collections.abc import Iterator
from typing import Any

from assist_jax.corpus.dialogue import Dialogue
from assist_jax.corpus.layouts import table
from assist_jax.corpus.layouts.table_rows import header_of
from assist_jax.corpus.records import Malformed, Record, read_records, text, value_text
from assist_jax.corpus.sources import Source
from assist_jax.errors import UserError


def fits(record: Record) -> bool:
    """Tells whether a record is one row of a table, with a dialogue's id and a text."""
    return header_of(list(record.content), record.options) is not None and "turns" not in record.content


def read(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a file. A row may leave out the keys of its empty cells."""
    titles = list(dict.fromkeys(title for record in read_records(source) for title in _cells(source, record)))
    if (header := header_of(titles, source.options)) is None:
        raise UserError(f"{source.name} has no field of dialogue ids and one of user text; name them with --columns")
    rows = ((record.line, _cells(source, record)) for record in read_records(source))
    return table.read_table(source, header, ((line, [row.get(t, "") for t in titles]) for line, row in rows))


def _cells(source: Source, record: Record) -> dict[str, str]:
    try:
        if not isinstance(record.content, dict):
            raise Malformed("the row is not an object; write every row like the first")
        row = dict(record.content)
        row |= row.pop("state") if isinstance(row.get("state"), dict) else {}
        return {text(title): _cell(value, title) for title, value in row.items()}
    except Malformed as error:
        raise UserError(f"{source.name}, line {record.line}: {error}") from None


def _cell(value: Any, title: str) -> str:
    return "" if value is None else text(value).strip() if isinstance(value, str) else value_text(value, title)
