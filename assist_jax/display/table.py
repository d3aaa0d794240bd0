"""A table, and its forms: terminal text, CSV, Markdown and LaTeX. In each of them, a user's text stays text."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from assist_jax.errors import UserError
from assist_jax.storage import replacing

Cell = str | int | float | None

_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*"},  # After a row's \\, these would be read as its options.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
}


def latex_text(text: str) -> str:
    """Returns a text that LaTeX prints as it is, on one line."""
    return _one_line(text).translate(str.maketrans(_LATEX))


def markdown_text(text: str) -> str:
    """Returns a text that Markdown shows as it is, on one line."""
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", _one_line(text))


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


@dataclass(frozen=True)
class Table:
    """A header and rows. A float is shown with `decimals` places, and None as a dash."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    decimals: int = 2

    def shown(self, escape: Callable[[str], str] = str, undefined: str = "-") -> list[list[str]]:
        """Returns the header and the rows as text, each cell on one line and without control characters.

        Args:
            escape: Makes a cell's text safe for the output format.
            undefined: What stands for a cell that is None.
        """

        def show(cell: Cell) -> str:
            if isinstance(cell, str):
                return escape(_one_line(cell))
            return undefined if cell is None else f"{cell:.{self.decimals}f}" if isinstance(cell, float) else str(cell)

        return [list(map(show, row)) for row in (self.header, *self.rows)]

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds no text."""
        return [not any(isinstance(row[c], str) for row in self.rows) for c in range(len(self.header))]

    def text(self) -> str:
        """Returns the table aligned for a terminal."""
        rows = self.shown()
        columns = list(zip([max(map(len, column)) for column in zip(*rows, strict=True)], self.numeric, strict=True))
        return "\n".join(
            "  ".join(
                cell.rjust(width) if right else cell.ljust(width)
                for cell, (width, right) in zip(row, columns, strict=True)
            ).rstrip()
            for row in rows
        )

    def csv(self) -> str:
        """Returns the table as CSV. A text that starts like a formula gets an apostrophe, so no spreadsheet runs it."""
        out = io.StringIO()
        rows = self.shown(lambda text: f"'{text}" if text.lstrip().startswith(tuple("=+-@")) else text, undefined="")
        csv.writer(out, lineterminator="\n").writerows(rows)
        return out.getvalue()

    def markdown(self) -> str:
        """Returns the table as GitHub's Markdown."""
        header, *rows = self.shown(markdown_text)
        rule = ["---:" if right else "---" for right in self.numeric]
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))

    def latex(self) -> str:
        """Returns the table as a LaTeX tabular that needs no package."""
        header, *rows = (" & ".join(row) + r" \\" for row in self.shown(latex_text, "--"))
        columns = "".join("r" if right else "l" for right in self.numeric)
        return "\n".join(
            [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", ""]
        )

    def export(self, path: Path) -> None:
        """Writes the form that the file's ending names."""
        text = exporter(path)(self)
        with replacing(path) as draft:
            # Without the mark, Excel reads a CSV that is not ASCII in the local code page.
            draft.write_text(text, "utf-8-sig" if path.suffix.lower() == ".csv" and not text.isascii() else "utf-8")


def exporter(path: Path) -> Callable[[Table], str]:
    """Returns the method of `Table` that suits a file's ending, and refuses an unknown ending."""
    forms = {".csv": Table.csv, ".md": Table.markdown, ".tex": Table.latex}
    if path.suffix.lower() not in forms:
        raise UserError(f"--export={path} has no known ending; use {', '.join(forms)}")
    return forms[path.suffix.lower()]
