"""What a study found, and its files: its tables as JSON, Markdown, CSV and LaTeX, and plot.svg."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from assist_jax.display.table import Cell, Table, latex_text
from assist_jax.scoring.plots import MOST_SLOTS, STYLE, to_svg
from assist_jax.storage import remove, replacing, write_json
from assist_jax.storage.ownership import study_exports
from assist_jax.studies.trials import Measured

_MARKS = list(zip(("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#666666"), "os^Dv", strict=True))


@dataclass(frozen=True)
class Chart:
    """One panel. A point is a number, None, or a dict of `value`, `low` and `high`."""

    measure: str
    series: Mapping[str, Mapping[str, Any]]
    """For each series, its point under each label."""
    across: str = ""
    """If set, the labels run along the bottom under this title; else down the side, which suits long ones."""
    lines: bool = False
    """Whether the labels are numbers, between which lines mean something."""

    @property
    def labels(self) -> list[str]:
        """The labels that are drawn."""
        return list(dict.fromkeys(label for points in self.series.values() for label in points))[:MOST_SLOTS]


@mpl.rc_context(STYLE)
def draw(charts: Sequence[Chart]) -> str:
    """The panels, up to four in a row."""
    columns = min(4, len(charts))
    rows = math.ceil(len(charts) / columns)
    height = max(3.0 if chart.across else 1.6 + 0.2 * len(chart.labels) for chart in charts)
    figure = Figure(figsize=(max(6.0, min(5.0 * columns, 12.0)), max(3.0, height) * rows), layout="constrained")
    for number, chart in enumerate(charts, start=1):
        _panel(figure.add_subplot(rows, columns, number), chart)
    named = [axes for axes, chart in zip(figure.axes, charts, strict=True) if len(chart.series) > 1]
    if named:
        figure.legend(*named[0].get_legend_handles_labels(), loc="outside upper right", ncols=5, frameon=False)
    return to_svg(figure)


def _panel(axes: Axes, chart: Chart) -> None:
    labels = chart.labels
    places = np.array(labels, float) if chart.lines else np.arange(len(labels))
    for number, ((name, points), (colour, marker)) in enumerate(zip(chart.series.items(), cycle(_MARKS))):
        value, low, high = np.array([_numbers(points.get(label)) for label in labels], float).reshape(-1, 3).T
        spread = np.nan_to_num([value - low, high - value]).clip(0)
        at = places if chart.lines else places + 0.18 * (number - (len(chart.series) - 1) / 2)
        style: dict[str, Any] = {"color": colour, "marker": marker, "markersize": 4, "linewidth": 1, "label": name}
        if chart.across:
            axes.errorbar(at, value, yerr=spread, linestyle="-" if chart.lines else "", **style)
        else:
            axes.errorbar(value, at, xerr=spread, linestyle="", **style)
    shown = ["".join(filter(str.isprintable, label))[:36] for label in labels]
    if chart.across:
        axes.set(xlabel=chart.across, ylabel=chart.measure)
        axes.set_xticks(places, shown, rotation=45 if max(map(len, shown)) > 5 else 0)
    else:
        axes.set(xlabel=chart.measure, ylim=(len(labels) - 0.5, -0.5))
        axes.set_yticks(places, shown)
    axes.grid(axis="y" if chart.across else "x", color="#e5e5e5")


def _numbers(point: Any) -> list[float | None]:
    return [point[key] for key in ("value", "low", "high")] if isinstance(point, dict) else [point] * 3


Row = dict[str, Any]
"""Cells by column. A cell may be a dict with a `low` and a `high`; the column `runs` is for JSON only."""


@dataclass
class Findings:
    """A study's tables by title, the panels of its plot, and the notes that a reader needs with them."""

    tables: dict[str, list[Row]]
    charts: list[Chart]
    notes: list[str] = field(default_factory=list)
    published: list[str] = field(default_factory=list)
    """The notes that are about the papers' figures."""

    def for_corpus(self, is_multiwoz: bool) -> "Findings":
        """Returns the findings with the papers' columns and notes if the corpus is theirs, and else without them."""
        if is_multiwoz:
            return Findings(self.tables, self.charts, self.notes + self.published)
        tables = {
            title: [{name: cell for name, cell in row.items() if not name.startswith("published ")} for row in rows]
            for title, rows in self.tables.items()
        }
        return Findings(tables, self.charts, self.notes)

    def text(self) -> str:
        """Returns the tables and the notes for a terminal."""
        return "\n\n".join([*(f"{title}\n{_table(rows).text()}" for title, rows in self.tables.items()), *self.notes])

    def write(self, folder: Path, name: str, record: Mapping[str, Any]) -> dict[str, Any]:
        """Stores the files, and returns the JSON's content. `record` tells how the study was run."""
        content = {"study": name, "tables": self.tables, "notes": self.notes, **record}
        sheets = {
            f"table-{number}.csv" if number > 1 else "table.csv": _table([_spread(row) for row in rows], decimals=4)
            for number, rows in enumerate(self.tables.values(), start=1)
        }
        content["files"] = [*sheets, "table.tex"]
        for earlier in study_exports(folder):
            remove(earlier)
        write_json(folder / "table.json", "study", content)
        tables = (f"## {title}\n\n{_table(rows).markdown()}" for title, rows in self.tables.items())
        page = "\n".join([f"# {name}\n", *tables, *(f"{note}\n" for note in self.notes), "![plot](plot.svg)\n"])
        for file, text in (("table.md", page), ("table.tex", self._latex()), ("plot.svg", draw(self.charts))):
            with replacing(folder / file) as draft:
                draft.write_text(text, encoding="utf-8")
        for file, sheet in sheets.items():
            sheet.export(folder / file)
        return content

    def _latex(self) -> str:
        tables = (f"{latex_text(title)}\n\n{_table(rows).latex()}" for title, rows in self.tables.items())
        return "\n".join([*tables, *(f"{latex_text(note)}\n" for note in self.notes)])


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


def _spread(row: Row) -> Row:
    """Returns a row in which a score and the two ends of its interval are numbers in columns of their own."""
    spread: Row = {}
    for name, cell in row.items():
        if isinstance(cell, dict):
            spread |= {
                name: cell.get("gain", cell.get("value")),
                f"{name} low": cell["low"],
                f"{name} high": cell["high"],
            }
        else:
            spread[name] = cell
    return spread


def _table(rows: Sequence[Row], decimals: int = 2) -> Table:
    header = [name for name in dict.fromkeys(name for row in rows for name in row) if name != "runs"]
    header = [name for name in header if any(row.get(name) is not None for row in rows)]
    return Table(header, [[_cell(row.get(name)) for name in header] for row in rows], decimals)


def _cell(value: Any) -> Cell:
    if not isinstance(value, dict):
        cell: Cell = value
        return cell
    key, form = ("gain", "+.2f") if "gain" in value else ("value", ".2f")
    if value[key] is None or value["low"] is None:
        return None if value[key] is None else format(value[key], form)
    return f"{value[key]:{form}} ({value['low']:{form}} to {value['high']:{form}})"
