"""Draws the plots of `score`'s report as SVG."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from assist_jax.scoring.tables import title

Breakdown = Mapping[str, Mapping[str, Any]]
"""A system's scores for each slot, or for each turn."""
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
def errors_by_slot(by_slot: Breakdown, beside: Sequence[Breakdown] = ()) -> str:
    """Draws the mistaken changes of the worst slots as bars, divided by the kind of mistake.

    Args:
        by_slot: One system's scores for each slot.
        beside: The same for all the systems that are compared. Their plots then have the same slots, in the same order
            and on the same scale.
    """
    worst: dict[str, int] = {}
    for system in (*beside, by_slot):
        for slot, scores in system.items():
            worst[slot] = max(worst.get(slot, 0), sum(scores[kind] for kind in KIND_COLOURS))
    slots = sorted(worst, key=lambda slot: -worst[slot])[:MOST_SLOTS][::-1]
    figure = Figure(figsize=(5.5, 1.1 + 0.17 * len(slots)), layout="constrained")
    axes, left = figure.subplots(), np.zeros(len(slots))
    for kind, colour in KIND_COLOURS.items():
        counts = [by_slot[slot][kind] if slot in by_slot else 0 for slot in slots]
        axes.barh(range(len(slots)), counts, left=left, color=colour, label=kind.title())
        left = left + counts
    axes.set_yticks(range(len(slots)), ["".join(filter(str.isprintable, slot))[:36] for slot in slots])
    axes.set(xlabel="mistaken changes", xlim=(0, 1.03 * max([1, *worst.values()])))
    axes.margins(y=0.01)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    return to_svg(figure)


@mpl.rc_context(STYLE)
def errors_by_turn(by_turn: Breakdown) -> str:
    """Draws the error of four metrics at each turn of `by_turn`, above the number of dialogues that last so long."""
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
    """Draws two metrics against each trait of a dialogue's mistakes. Of many dialogues, an even sample is drawn.

    Args:
        values: Each metric's and each trait's value for every dialogue.
        found: For each trait, its correlation with each metric.
        metrics: The names of the two metrics.
    """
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
    """Returns `figure` as the text of an SVG file, which is the same on every run."""
    out = io.StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(out, format="svg", metadata={"Date": None})
    return out.getvalue()
