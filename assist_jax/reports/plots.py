"""The report's plots, as SVG."""

import io
import warnings
from collections.abc import Mapping
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from assist_jax.reports.score_tables import title

KIND_COLOURS = {"wrong": "#d55e00", "missed": "#0072b2", "overshot": "#cc79a7"}
MOST_SLOTS = 40
_MOST_TURNS = 60
_MOST_POINTS = 1500
# A slot's name is drawn as text by the browser, whatever its script, and a $ in it is not a formula.
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "assist-jax",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@mpl.rc_context(STYLE)
def errors_by_slot(by_slot: Mapping[str, Mapping[str, Any]]) -> str:
    """The mistaken changes of the worst slots, by kind."""
    slots = sorted(by_slot, key=lambda slot: -sum(by_slot[slot][kind] for kind in KIND_COLOURS))[:MOST_SLOTS][::-1]
    figure = Figure(figsize=(5.5, 1.1 + 0.17 * len(slots)), layout="constrained")
    axes, left = figure.subplots(), np.zeros(len(slots))
    for kind, colour in KIND_COLOURS.items():
        counts = [by_slot[slot][kind] for slot in slots]
        axes.barh(range(len(slots)), counts, left=left, color=colour, label=kind.title())
        left = left + counts
    axes.set_yticks(range(len(slots)), ["".join(filter(str.isprintable, slot))[:36] for slot in slots])
    axes.set(xlabel="mistaken changes", xlim=(0, 1.03 * left.max(initial=1)))
    axes.margins(y=0.01)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    return to_svg(figure)


@mpl.rc_context(STYLE)
def errors_by_turn(by_turn: Mapping[str, Mapping[str, Any]]) -> str:
    """100 minus each of four metrics at each turn, above the number of dialogues that last that long."""
    turns = list(by_turn.values())[:_MOST_TURNS]
    figure = Figure(figsize=(5.5, 4.2), layout="constrained")
    axes, counts = figure.subplots(2, sharex=True, height_ratios=(4, 1))
    for metric, marker in zip(("jga", "fga", "jta", "gca"), "os^D", strict=True):
        errors = 100 - np.array([turn[metric] for turn in turns], float)
        axes.plot(errors, marker=marker, markersize=3.5, label=f"100 - {title(metric)}", clip_on=False)
    axes.set(ylabel="error (%)", ylim=(0, 100))
    counts.bar(range(len(turns)), [turn["turns"] for turn in turns], color="#999999")
    counts.set(xlabel="turn", ylabel="dialogues")
    counts.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside upper right", ncols=4, frameon=False)
    return to_svg(figure)


@mpl.rc_context(STYLE)
def correlations(values: Mapping[str, np.ndarray], found: Mapping[str, Mapping[str, Any]], metrics: list[str]) -> str:
    """Each of two metrics against each trait, a point a dialogue. Of many dialogues, an even sample is drawn."""
    figure = Figure(figsize=(11, 2.8), layout="constrained")
    panels = [(trait, metric) for trait in found for metric in metrics]
    for axes, (trait, metric) in zip(figure.subplots(1, 4, sharey=True), panels, strict=True):
        defined = np.flatnonzero(np.isfinite(values[trait]) & np.isfinite(values[metric]))
        shown = defined[:: 1 + len(defined) // _MOST_POINTS]
        axes.plot(values[trait][shown], values[metric][shown], ".", markersize=4, alpha=0.35, markeredgewidth=0)
        r = found[trait][metric]
        axes.set(
            xlabel=title(trait),
            title=f"{title(metric)}: r {'is undefined' if r is None else f'= {r:.2f}'}",
            ylim=(-3, 103),
        )
    return to_svg(figure)


def to_svg(figure: Figure) -> str:
    """The figure as a file's text, the same on every run."""
    out = io.StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(out, format="svg", metadata={"Date": None})
    return out.getvalue()
