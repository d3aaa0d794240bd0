"""Excel workbooks. Each sheet with a header is read as a table, with its cells as the sheet shows them."""

import decimal
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import islice, zip_longest
from typing import Any, NamedTuple
from xml.etree import ElementTree

from assist_jax.corpus.files.cells import json_value
from assist_jax.corpus.files.fields import plain
from assist_jax.corpus.files.sources import Source, check_size
from assist_jax.corpus.files.splits import split_named
from assist_jax.corpus.layouts import table
from assist_jax.corpus.layouts.table_header import MOST_LINES_ABOVE, Header, Rows, header_of, missing_header
from assist_jax.dialogue import Dialogue
from assist_jax.errors import UserError, in_brief, some
from assist_jax.options import TableOptions

_PLAIN_FORMAT = re.compile(r"(0+)(?:\.(0+))?(%?)")
"""Number formats such as `000`, `0.00` and `0%`."""
_EXCEL = decimal.Context(rounding=decimal.ROUND_HALF_UP)
_TOTAL = re.compile(r"=?(SUM|SUBTOTAL|COUNT|AVERAGE)\w*\(", re.IGNORECASE)


def read(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of every sheet that holds some. A sheet with the name of a split is that split."""
    headers, slots = {sheet: sheet.header(header_of) for sheet in sheets(source)}, set(map(plain, source.options.slots))
    if not any(headers.values()):
        tops = (cells for sheet in headers for _, cells in islice(sheet.top_rows(), 9))
        raise UserError(f"{source.name} has no sheet of dialogues; {missing_header(max(tops, key=len, default=[]))}")
    for sheet, header in headers.items():
        if header is None:
            source.notes.add("sheet(s) without a header of ids and user text left out", sheet.title)
            continue
        rows = sheet.rows_under(header, [title for title in header.titles if not slots or plain(title) in slots])
        for dialogue in table.read_table(replace(source, name=f"{source.name}, sheet {sheet.title}"), header, rows):
            yield replace(dialogue, split=dialogue.split or split_named(sheet.title))


class _Merged(NamedTuple):
    """Cells that show one value. Columns are counted from 0, and lines from 1."""

    columns: range
    lines: range


class _Markup(NamedTuple):
    """What openpyxl does not tell of a sheet when it streams the values, under the line on which each starts."""

    merged: dict[int, list[_Merged]]
    uncomputed: dict[int, list[tuple[int, str, str]]]
    """The column, the name and the text of each formula whose result the file lacks."""


class Sheet:
    """One sheet of a workbook. `is_computed` is False if the program that wrote it asks Excel to compute it anew."""

    def __init__(self, sheet: Any, source: Source, is_computed: bool) -> None:
        self.title: str = sheet.title
        self._sheet, self._source, self._is_computed = sheet, source, is_computed
        sheet.reset_dimensions()  # Some programs record a wrong size, which would cut the sheet short.

    def top_rows(self) -> Rows:
        """Yields the rows among which the header must be."""
        return islice((row for row in self._rows() if row[1]), MOST_LINES_ABOVE)

    def header(self, accept: Callable[[list[str], TableOptions], Header | None]) -> Header | None:
        """Returns the first row that `accept` takes for a header.

        Where the title of a role is merged over two rows, the others may have two levels, which join as `hotel-area`.
        """
        for line, titles in self.top_rows():
            if header := accept(titles, self._source.options):
                merged = self._markup.merged.get(line, ())
                if any(len(cells.lines) == 2 and cells.columns[0] in header.roles.values() for cells in merged):
                    joined = accept(self._titles_of_two_rows(line, titles), self._source.options)
                    return (joined or header)._replace(line=line + 1)
                return header._replace(line=line)
        return None

    def _titles_of_two_rows(self, line: int, upper: list[str]) -> list[str]:
        pairs = list(zip_longest(upper, dict(self.top_rows()).get(line + 1, []), fillvalue=""))
        merged = self._markup.merged[line]
        firsts = (next((m.columns[0] for m in merged if column in m.columns), column) for column in range(len(pairs)))
        return ["-".join(filter(None, (pairs[first][0], own))) for first, (_, own) in zip(firsts, pairs, strict=True)]

    def rows_under(self, header: Header, used: Collection[str]) -> Rows:
        """Yields the rows of the table, in which merged cells all have the value that they show.

        A text is said once however many rows it spans, and only a label spans columns. A formula without a result is
        refused if its column has a role, or a title among those `used`.
        """
        roles, spanning = set(header.roles.values()), list[tuple[_Merged, str]]()
        texts = {header.roles.get("user"), header.roles.get("system")}
        ignored = set(map(plain, self._source.options.ignored))
        labels = {c for c, title in enumerate(header.titles) if title and title in used and plain(title) not in ignored}
        for line, cells in self._rows():
            if line <= header.line:
                continue
            cells += [""] * (len(header.titles) - len(cells))
            self._require_results(line, labels | roles, is_spoken=any(cells[c] for c in texts if c is not None))
            starting = (m for m in self._markup.merged.get(line, ()) if m.columns[0] < len(header.titles))
            spanning = [(m, value) for m, value in spanning if line in m.lines]
            spanning += [(m, cells[m.columns[0]]) for m in starting if m.columns[0] not in texts]
            if any(cells):
                for merged, value in spanning:
                    first = merged.columns[0]
                    across = () if first in roles else (c for c in labels - roles if c in merged.columns)
                    for column in (first, *across):
                        cells[column] = value
                yield line, cells

    def _require_results(self, line: int, columns: set[int], is_spoken: bool) -> None:
        for column, name, formula in self._markup.uncomputed.get(line, ()):
            if column in columns and (is_spoken or not _TOTAL.match(formula)):
                raise UserError(
                    f"{self._source.name}, sheet {self.title}, cell {name}: the file holds a formula but not its "
                    "result; open the workbook in Excel or LibreOffice and save it, or pass --ignore_columns"
                )

    def _rows(self) -> Rows:
        """Yields every row, without the empty cells at its end."""
        with _refusing_damage(self._source):
            for line, row in enumerate(self._sheet.iter_rows(), start=1):
                cells = list(map(_shown, row))
                while cells and not cells[-1]:
                    cells.pop()
                yield line, cells

    @cached_property
    def _markup(self) -> _Markup:
        from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

        markup, formulas = _Markup({}, {}), list[tuple[str, str, str | None]]()
        # Only openpyxl's full mode has merged cells, and that holds every cell in memory as an object.
        with _refusing_damage(self._source), self._sheet._get_source() as file:
            for _, element in ElementTree.iterparse(file):
                if element.tag.endswith("}mergeCell"):
                    left, top, right, bottom = range_boundaries(element.attrib["ref"])
                    markup.merged.setdefault(top, []).append(_Merged(range(left - 1, right), range(top, bottom + 1)))
                elif element.tag.endswith("}row"):
                    for cell in element.iterfind("{*}c[@r]/{*}f/.."):
                        result = cell.findtext("{*}v") or ("" if cell.get("t") in ("str", "inlineStr") else None)
                        formulas.append((cell.attrib["r"], cell.findtext("{*}f", ""), result))
                    element.clear()
            # XlsxWriter, which pandas uses, stores 0 for the result of every formula.
            are_stand_ins = not self._is_computed and all(result == "0" for _, _, result in formulas)
            for name, formula, result in formulas:
                if result is None or are_stand_ins:
                    line, column = coordinate_to_tuple(name)
                    markup.uncomputed.setdefault(line, []).append((column - 1, name, formula))
        return markup


def sheets(source: Source) -> list[Sheet]:
    """Returns the visible sheets of a workbook, or the one that `--sheet` names."""
    import openpyxl  # It takes a third of a second, which other files should not pay.

    content, wanted = io.BytesIO(source.content()), source.options.sheet
    with _refusing_damage(source), zipfile.ZipFile(content) as archive, warnings.catch_warnings(action="ignore"):
        check_size(source.name, sum(member.file_size for member in archive.infolist()))
        book = openpyxl.load_workbook(content, read_only=True, data_only=True)
        # openpyxl gives this attribute as true where the file does not have it.
        settings = b"".join(archive.read(name) for name in archive.namelist() if name.endswith("workbook.xml"))
    is_computed = not re.search(rb'fullCalcOnLoad="(1|true)"', settings)
    chosen = [s for s in book.worksheets if (s.title == wanted if wanted else s.sheet_state == "visible")]
    if not chosen:
        raise UserError(f"{source.name} has no sheet {wanted!r}; --sheet may name {some(book.sheetnames, 20)}")
    return [Sheet(sheet, source, is_computed) for sheet in chosen]


def _shown(cell: Any) -> str:
    value = float(f"{cell.value:.15g}") if isinstance(cell.value, float) else cell.value  # Excel keeps 15 digits.
    if type(value) in (int, float) and (form := _PLAIN_FORMAT.fullmatch(cell.number_format or "")):
        digits, decimals, percent = len(form[1]), len(form[2] or ""), form[3]
        with decimal.localcontext(_EXCEL):  # Excel rounds the decimal digits, and a half away from zero.
            number = abs(decimal.Decimal(str(value))) * (100 if percent else 1)
            shown = f"{number:0{digits + decimals + bool(decimals)}.{decimals}f}"
        return "-" * (value < 0 < float(shown)) + shown + percent
    return "" if value is None else str(json_value(value)).strip()


@contextmanager
def _refusing_damage(source: Source) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # A damaged workbook makes openpyxl raise errors of many types.
        raise UserError(
            f"{source.name} is not a whole workbook ({in_brief(error)}); save its sheet as CSV UTF-8, and give that"
        ) from None
