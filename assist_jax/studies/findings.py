"""What a study found, and its files: table.json, table.md and plot.svg."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from assist_jax.reports.study_plots import Chart, draw
from assist_jax.reports.table import Cell, Table
from assist_jax.storage import replacing, write_json
from assist_jax.studies.trials import Measured

Row = dict[str, Any]
"""Cells by column. A cell may be a dict with a `low` and a `high`; the column `runs` is for JSON only."""


@dataclass
class Findings:
    """A study's tables by title, the panels of its plot, and the notes that a reader needs with them."""

    tables: dict[str, list[Row]]
    charts: list[Chart]
    notes: list[str] = field(default_factory=list)

    def text(self) -> str:
        """Returns the tables and the notes for a terminal."""
        return "\n\n".join([*(f"{title}\n{_table(rows).text()}" for title, rows in self.tables.items()), *self.notes])

    def write(self, folder: Path, name: str, record: Mapping[str, Any]) -> dict[str, Any]:
        """Stores the three files, and returns the JSON's content. `record` tells how the study was run."""
        content = {"study": name, "tables": self.tables, "notes": self.notes, **record}
        write_json(folder / "table.json", "study", content)
        tables = (f"## {title}\n\n{_table(rows).markdown()}" for title, rows in self.tables.items())
        page = "\n".join([f"# {name}\n", *tables, *(f"{note}\n" for note in self.notes), "![plot](plot.svg)\n"])
        for file, text in (("table.md", page), ("plot.svg", draw(self.charts))):
            with replacing(folder / file) as draft:
                draft.write_text(text, encoding="utf-8")
        return content


def scored(
    measured: Measured, against: Mapping[str, Measured] | None = None, metrics: Sequence[str] = ("jta", "sa", "gca")
) -> Row:
    """Returns the usual columns for one setting.

    Args:
        measured: The setting's outcomes.
        against: Other settings by name. Each gets a column with the paired gain in JGA over it.
        metrics: The metrics that get a column beside JGA.
    """
    low, high = measured.bootstrap.intervals()["jga"]
    row: Row = {"JGA": {"value": measured.score("jga"), "low": low, "high": high}}
    if len(measured.reports) > 1:
        row["SD of seeds"] = round(float(np.std([report["jga"] for report in measured.reports], ddof=1)), 4)
    row |= {metric.upper(): measured.score(metric) for metric in metrics if metric != "jga"}
    for name, other in (against or {}).items():
        gain = None if other is measured else measured.bootstrap.gain_over(other.bootstrap)
        row[f"vs {name}"] = gain
    runs = [
        {"seed": report["trained_with"]["seed"], **{key: report[key] for key in ("model", "jga", "alphas", "training")}}
        for report in measured.reports
    ]
    return row | {"epoch chosen on": measured.chooser, "score there": round(measured.validation_score, 4), "runs": runs}


def series(rows: Sequence[Row], label: str, column: str = "JGA", by: str | None = None) -> dict[str, dict[str, Any]]:
    """Returns a chart's series from a table.

    Args:
        rows: The table.
        label: The column that names each point.
        column: The column that holds each point's value.
        by: The column whose values tell the series apart, if there are several.
    """
    found: dict[str, dict[str, Any]] = {}
    for row in rows:
        found.setdefault(str(row[by]) if by else column, {})[str(row[label])] = row.get(column)
    return found


def slot_series(rows: Sequence[Row], columns: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Returns a chart's series from a table that has a row for each slot. Each of `columns` becomes one."""
    return {column: {row["slot"]: row[column] for row in rows} for column in columns}


def _table(rows: Sequence[Row]) -> Table:
    header = [name for name in dict.fromkeys(name for row in rows for name in row) if name != "runs"]
    header = [name for name in header if any(row.get(name) is not None for row in rows)]
    return Table(header, [[_cell(row.get(name)) for name in header] for row in rows])


def _cell(value: Any) -> Cell:
    if not isinstance(value, dict):
        cell: Cell = value
        return cell
    key, form = ("gain", "+.2f") if "gain" in value else ("value", ".2f")
    if value[key] is None or value["low"] is None:
        return None if value[key] is None else format(value[key], form)
    return f"{value[key]:{form}} ({value['low']:{form}} to {value['high']:{form}})"
