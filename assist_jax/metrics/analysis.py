"""The GCA paper's analysis: where in a dialogue mistakes fall, and how much each metric is swayed by that."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from assist_jax.metrics.reductions import Sums, ratios
from assist_jax.metrics.scores import Scores, rounded

TRAITS = ("tail_orientedness", "non_uniformity")
_Z_95 = 1.959964


def per_dialogue(scores: Scores) -> Sums:
    """Returns every metric and both traits for each dialogue. The traits are NaN where there is no mistake."""
    sums = scores.by_dialogue
    turns, mistakes = sums["turns"], sums["wrong"] + sums["missed"] + sums["overshot"]
    with np.errstate(divide="ignore", invalid="ignore"):
        traits = ((sums["mistake_turns"] / mistakes - (turns - 1) / 2) / turns, sums["unevenness"] / (mistakes / turns))
    return ratios(sums, scores.num_slots) | dict(zip(TRAITS, traits, strict=True))


def correlations(values: Sums, first: str, second: str) -> dict[str, dict[str, Any]]:
    """Returns each trait's Pearson's r with the metrics `first` and `second`, and an interval for the difference."""
    found = {}
    for trait in TRAITS:
        table = np.stack([values[name] for name in (trait, first, second)])
        table = table[:, np.isfinite(table).all(axis=0)]
        count = table.shape[1]
        with np.errstate(divide="ignore", invalid="ignore"):
            r = np.corrcoef(table) if count > 2 else np.full((3, 3), np.nan)
        low, high = zou_interval(r[0, 1], r[0, 2], r[1, 2], count)
        named = {first: r[0, 1], second: r[0, 2], "difference": r[0, 1] - r[0, 2], "low": low, "high": high}
        found[trait] = {name: rounded(value) for name, value in named.items()} | {"dialogues": count}
    return found


def zou_interval(r1: float, r2: float, between: float, count: int) -> tuple[float, float]:
    """Returns the 95% interval for r1 - r2, two correlations that share a variable and a sample (Zou, 2007).

    `between` is the correlation of the two variables that are not shared.
    """
    if count < 4 or not (abs(r1) < 1 and abs(r2) < 1):
        return math.nan, math.nan
    margin = _Z_95 / math.sqrt(count - 3)
    (down1, up1), (down2, up2) = (
        (r - math.tanh(math.atanh(r) - margin), math.tanh(math.atanh(r) + margin) - r) for r in (r1, r2)
    )
    # The correlation between the two estimates.
    c = ((between - r1 * r2 / 2) * (1 - r1**2 - r2**2 - between**2) + between**3) / ((1 - r1**2) * (1 - r2**2))
    below, above = (math.sqrt(max(0, a**2 + b**2 - 2 * c * a * b)) for a, b in ((down1, up2), (up1, down2)))
    return r1 - r2 - below, r1 - r2 + above


def disagreements(values: Sums, ids: Sequence[str], first: str, second: str, count: int = 20) -> list[dict[str, Any]]:
    """Returns the `count` dialogues on which the metrics `first` and `second` lie furthest apart."""
    gaps = np.nan_to_num(np.abs(values[first] - values[second]))
    widest = [d for d in np.argsort(-gaps, kind="stable")[:count] if gaps[d] > 1e-4]
    return [{"id": ids[d], **{name: rounded(values[name][d]) for name in (first, second, *TRAITS)}} for d in widest]
