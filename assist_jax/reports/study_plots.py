"""A study's plot, as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from assist_jax.reports.plots import MOST_SLOTS, STYLE, to_svg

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
