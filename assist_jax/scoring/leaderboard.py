"""Several trackers side by side: paired tests, and the metrics that rank them differently."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from assist_jax.config import METRICS
from assist_jax.runtime.console import log
from assist_jax.scoring.systems import System


def leaderboard(systems: Sequence[System]) -> dict[str, Any]:
    """Returns every system's report, with the best JGA first, and a paired test of each two systems."""
    systems = sorted(systems, key=lambda system: -system.report["jga"])
    paired, disputed = [], []
    for first, second in combinations(systems, 2):
        if not _same_gold(first, second):
            log.warning(
                f"{first.name} and {second.name} hold different gold, so they are not compared; give one --gold"
            )
            continue
        gains = {metric: first.bootstrap.gain_over(second.bootstrap, metric) for metric in METRICS}
        paired.append({"first": first.name, "second": second.name, **gains})
        ahead, behind = ([m for m in METRICS if sign * (gains[m]["gain"] or 0) > 0] for sign in (1, -1))
        if ahead and behind:
            disputed.append({"first": first.name, "second": second.name, "first_ahead": ahead, "second_ahead": behind})
    ranks = {}
    for metric in METRICS:
        values = {system.name: system.report[metric] for system in systems if system.report[metric] is not None}
        ranks[metric] = {name: 1 + sum(other > value for other in values.values()) for name, value in values.items()}
    reports = {system.name: system.report for system in systems}
    return {"systems": reports, "ranks": ranks, "paired": paired, "rank_disagreements": disputed}


def _same_gold(first: System, second: System) -> bool:
    a, b = first.gold.states, second.gold.states
    if a is b:
        return True
    if (a.ids, a.lengths, a.sizes) != (b.ids, b.lengths, b.sizes):
        return False
    numbers = {pair: number for number, pair in enumerate({*a.pairs, *b.pairs})}
    turn = np.repeat(np.arange(len(a.sizes)), a.sizes) * len(numbers)
    ours, theirs = (np.sort(turn + np.array([numbers[pair] for pair in s.pairs])[np.asarray(s.cells)]) for s in (a, b))
    return np.array_equal(ours, theirs)
