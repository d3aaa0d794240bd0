"""95% intervals and paired tests, from bootstrap samples of the dialogues."""

import copy
from collections.abc import Sequence

import numpy as np

from assist_jax.metrics.reductions import ratios
from assist_jax.metrics.scores import Scores, rounded

RESAMPLES = 2000
_MOST_UNITS = 10_000


class Bootstrap:
    """A tracker's metrics on each sample. The samples depend only on the number of dialogues, so they pair up."""

    def __init__(self, scores: Scores) -> None:
        names, table = list(scores.by_dialogue), np.stack(list(scores.by_dialogue.values()), axis=1)
        rng = np.random.default_rng(0)
        if len(table) > _MOST_UNITS:
            # Random groups of independent dialogues are independent too, and resampling them gives the same spread.
            table = np.add.reduceat(rng.permutation(table), np.arange(_MOST_UNITS) * len(table) // _MOST_UNITS)
        count = len(table)
        totals = np.stack(
            [np.bincount(rng.integers(count, size=count), minlength=count) @ table for _ in range(RESAMPLES)]
        )
        self._whole = ratios(dict(zip(names, table.sum(axis=0), strict=True)), scores.num_slots)
        self._samples = ratios(dict(zip(names, totals.T, strict=True)), scores.num_slots)
        self._enough = count > 1

    @staticmethod
    def mean(seeds: Sequence["Bootstrap"]) -> "Bootstrap":
        """Returns the bootstrap of the mean score of several trackers on the same dialogues."""
        mean = copy.copy(seeds[0])
        mean._whole = {metric: np.mean([seed._whole[metric] for seed in seeds], axis=0) for metric in mean._whole}
        mean._samples = {metric: np.mean([seed._samples[metric] for seed in seeds], axis=0) for metric in mean._whole}
        return mean

    def intervals(self) -> dict[str, list[float | None]]:
        """Returns each metric's 95% interval, which is undefined for a single dialogue."""
        return {metric: self._interval(samples) for metric, samples in self._samples.items()}

    def gain_over(self, other: "Bootstrap", metric: str = "jga") -> dict[str, float | None]:
        """Returns how far this tracker is ahead of `other`, with an interval and a two-sided p-value."""
        gains = self._samples[metric] - other._samples[metric]
        gains = gains[np.isfinite(gains)]
        low, high = self._interval(gains)
        rarer_side = min(np.sum(gains <= 1e-9), np.sum(gains >= -1e-9))
        p_value = None if low is None else rounded(min(1, 2 * (rarer_side + 1) / (len(gains) + 1)))
        return {"gain": rounded(self._whole[metric] - other._whole[metric]), "low": low, "high": high, "p": p_value}

    def _interval(self, samples: np.ndarray) -> list[float | None]:
        samples = samples[np.isfinite(samples)]
        return (
            list(map(rounded, np.percentile(samples, [2.5, 97.5]))) if self._enough and len(samples) else [None, None]
        )
