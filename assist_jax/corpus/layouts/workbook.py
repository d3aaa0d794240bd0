"""Excel workbooks. Each sheet with a header is read as a table, with its cells as the sheet shows them."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from assist_jax.corpus.cells import json_value
from assist_jax.corpus.dialogue import Dialogue
from assist_jax.corpus.discovery import split_named
from assist_jax.corpus.layouts import table
from assist_jax.corpus.layouts.table_rows import MOST_LINES_ABOVE, header_of, missing_header
from assist_jax.corpus.sources import Source, check_size
from assist_jax.errors import UserError, in_brief, some

_PLAIN_FORMAT = re.compile(r"(0+)(?:\.(0+))?(%?)")
"""Number formats such as `000`, `0.00` and `0%`."""

Rows = Iterator[tuple[int, list[str]]]


def read(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of every sheet that holds some. A sheet with the name of a split is that split."""
    left_out, first_row, found = list[str](), list[str](), False
    for title, rows in sheets(source):
        for line, cells in islice(rows, MOST_LINES_ABOVE):
            first_row = max(first_row, cells, key=len) if line < 10 else first_row
            if header := header_of(cells, source.options):
                sheet, found = replace(source, name=f"{source.name}, sheet {title}"), True
                for dialogue in table.read_table(sheet, header._replace(line=line), rows):
                    yield replace(dialogue, split=dialogue.split or split_named(title))
                break
        else:
            left_out.append(title)
    if not found:
        raise UserError(f"{source.name} has no sheet of dialogues; {missing_header(first_row)}")
    for title in left_out:
        source.notes.add("sheet(s) without a header of ids and user text left out", title)


def sheets(source: Source) -> Iterator[tuple[str, Rows]]:
    """Yields the title and the numbered rows of each visible sheet, or of the one that `--sheet` names."""
    import openpyxl  # It takes a third of a second, which other files should not pay.

    content, wanted = io.BytesIO(source.content()), source.options.sheet
    try:
        with zipfile.ZipFile(content) as archive, warnings.catch_warnings(action="ignore"):
            check_size(source.name, sum(member.file_size for member in archive.infolist()))
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
    except UserError:
        raise
    except Exception as error:  # A damaged workbook makes openpyxl raise errors of many types.
        raise _damaged(source, error) from None
    chosen = [s for s in book.worksheets if (s.title == wanted if wanted else s.sheet_state == "visible")]
    if not chosen:
        raise UserError(f"{source.name} has no sheet {wanted!r}; --sheet may name {some(book.sheetnames, 20)}")
    return ((sheet.title, _rows(sheet, source)) for sheet in chosen)


def _rows(sheet: Any, source: Source) -> Rows:
    sheet.reset_dimensions()  # Some programs record a wrong size, which would cut the sheet short.
    width = 0
    try:
        for number, row in enumerate(sheet.iter_rows(), start=1):
            if any(cells := list(map(_shown, row))):
                while not cells[-1]:
                    cells.pop()
                width = max(width, len(cells))
                yield number, cells + [""] * (width - len(cells))
    except Exception as error:
        raise _damaged(source, error) from None


def _shown(cell: Any) -> str:
    value = cell.value
    if type(value) in (int, float) and (form := _PLAIN_FORMAT.fullmatch(cell.number_format or "")):
        digits, decimals, percent = len(form[1]), len(form[2] or ""), form[3]
        return f"{value * (100 if percent else 1):0{digits + decimals + bool(decimals)}.{decimals}f}{percent}"
    value = float(f"{value:.15g}") if isinstance(value, float) else value  # Excel shows 15 digits at most.
    return "" if value is None else str(json_value(value)).strip()


def _damaged(source: Source, error: Exception) -> UserError:
    return UserError(
        f"{source.name} is not a whole workbook ({in_brief(error)}); save its sheet as CSV UTF-8, and give that"
    )
