"""Scores for dialogues, and the paired bootstrap that tells a gain from a tie."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np

from assist_jax.corpus.dialogue import Dialogue
from assist_jax.metrics.reductions import Sums, dialogue_sums, ratios
from assist_jax.metrics.states import encode_states

_RESAMPLES = 2000


@dataclass(frozen=True)
class Scores:
    """One tracker's sums for each dialogue."""

    sums: Sums
    num_slots: int

    def summary(self) -> dict[str, float | None]:
        """Every metric in percent (None where undefined), and the numbers of turns and dialogues."""
        metrics = ratios({name: values.sum() for name, values in self.sums.items()}, self.num_slots)
        counts = {"turns": int(self.sums["turns"].sum()), "dialogues": len(self.sums["turns"])}
        return {name: None if math.isnan(value) else round(float(value), 4) for name, value in metrics.items()} | counts

    def resampled(self) -> Sums:
        """Every metric on bootstrap samples of the dialogues. The samples depend only on how many there are."""
        table = np.stack(list(self.sums.values()), axis=1)
        rng, count = np.random.default_rng(0), len(table)
        totals = np.stack(
            [np.bincount(rng.integers(count, size=count), minlength=count) @ table for _ in range(_RESAMPLES)]
        )
        return ratios(dict(zip(self.sums, totals.T, strict=True)), self.num_slots)


def score(
    gold: Sequence[Dialogue], predicted: Sequence[Dialogue], slots: Sequence[str], fga_lambda: float = 0.5
) -> Scores:
    """Scores aligned dialogues. `slots` is the schema: a slot outside it is an error, and does not widen `sa`."""
    pairs = encode_states(gold, predicted, slots)
    sums = jax.device_get(dialogue_sums(pairs.gold, pairs.predicted, pairs.dialogue, len(gold), fga_lambda))
    return Scores({name: values.astype(np.float64) for name, values in sums.items()}, len(slots))


def paired_gain(ours: Scores, baseline: Scores, metric: str = "jga") -> dict[str, float]:
    """How far `ours` is ahead on the same dialogues, with a 95% interval."""
    whole = [ratios({k: v.sum() for k, v in side.sums.items()}, side.num_slots)[metric] for side in (ours, baseline)]
    low, high = np.percentile(ours.resampled()[metric] - baseline.resampled()[metric], [2.5, 97.5])
    return {name: round(float(x), 4) for name, x in (("gain", whole[0] - whole[1]), ("low", low), ("high", high))}
