"""A tracker's scores: overall and by domain, slot and turn, with their intervals and the GCA paper's analysis."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from assist_jax.config import METRICS
from assist_jax.corpus import multiwoz
from assist_jax.dialogue import Dialogue
from assist_jax.scoring.comparison import Comparison
from assist_jax.scoring.metrics import KINDS, Reduced, Sums, ratios, reduce_states
from assist_jax.scoring.states import States
from assist_jax.scoring.values import Spelling

Summary = dict[str, Any]
"""Metrics in percent (None where undefined), and counts."""


@dataclass(frozen=True)
class Scores:
    """Sums from which any score follows."""

    by_dialogue: Sums
    by_turn: Sums
    by_slot: Sums
    slots: tuple[str, ...]
    num_slots: int
    """What `sa` divides by."""

    def summary(self) -> Summary:
        """Returns the scores over all turns."""
        totals = {name: values.sum() for name, values in self.by_dialogue.items()}
        return summarise(totals, self.num_slots) | {"dialogues": len(self.by_dialogue["turns"])}

    def turn_summaries(self) -> dict[str, Summary]:
        """Returns the scores over all first turns, all second turns, and so on."""
        count = len(self.by_turn["turns"])
        return {
            str(t): summarise({name: x[t] for name, x in self.by_turn.items()}, self.num_slots) for t in range(count)
        }

    def slot_summaries(self) -> dict[str, Summary]:
        """Returns, for each slot, those scores that make sense for a single slot."""
        turns = {"turns": self.by_turn["turns"].sum()}
        return {
            slot: summarise({name: x[column] for name, x in self.by_slot.items()} | turns, 1)
            for column, slot in enumerate(self.slots)
        }


def measure(comparison: Comparison, num_slots: int, fga_lambda: float = 0.5) -> Scores:
    """Sums a comparison block by block. `num_slots` is what slot accuracy divides by."""
    parts = [reduce_states(b.gold, b.predicted, b.lengths, fga_lambda) for b in comparison.blocks()]
    return Scores(*_merged(parts), comparison.slots, num_slots)


def domain_summaries(comparison: Comparison, fga_lambda: float = 0.5) -> dict[str, Summary]:
    """Returns each domain's scores in the dialogues whose gold has it. A domain is a slot's name up to a hyphen."""
    columns: dict[str, list[int]] = {}
    for column, slot in enumerate(comparison.slots):
        if "-" in slot:
            columns.setdefault(slot.split("-")[0], []).append(column)
    parts: dict[str, list[Reduced]] = {domain: [] for domain in sorted(columns)}
    for block in comparison.blocks() if columns else ():
        filled = np.logical_or.reduceat(block.gold != 0, np.cumsum(block.lengths) - block.lengths)
        for domain, own in columns.items():
            if (active := filled[:, own].any(axis=1)).any():
                cells = np.ix_(np.flatnonzero(np.repeat(active, block.lengths)), np.array(own))
                parts[domain].append(
                    reduce_states(block.gold[cells], block.predicted[cells], block.lengths[active], fga_lambda)
                )
    in_schema = {domain: sum(column < len(comparison.schema) for column in own) for domain, own in columns.items()}
    return {domain: Scores(*_merged(part), (), in_schema[domain]).summary() for domain, part in parts.items() if part}


def breakdowns(comparison: Comparison, scores: Scores, fga_lambda: float = 0.5) -> dict[str, dict[str, Summary]]:
    """Returns the scores by domain, by slot and by turn."""
    return {
        "by_domain": domain_summaries(comparison, fga_lambda),
        "by_slot": scores.slot_summaries(),
        "by_turn": scores.turn_summaries(),
    }


def compare(gold: Sequence[Dialogue], predicted: Sequence[Dialogue], slots: Sequence[str]) -> Comparison:
    """Compares two lists of the same dialogues under the default rules. A slot outside `slots` is an error."""
    spelling = Spelling(multiwoz=multiwoz.are_its_ids(dialogue.id for dialogue in gold))
    return Comparison(States.of(gold), States.of(predicted), slots, spelling)


def score(
    gold: Sequence[Dialogue], predicted: Sequence[Dialogue], slots: Sequence[str], fga_lambda: float = 0.5
) -> Scores:
    """Scores aligned dialogues over the schema `slots`."""
    return measure(compare(gold, predicted, slots), len(slots), fga_lambda)


def summarise(totals: Sums, num_slots: int) -> Summary:
    """Turns scalar sums into scores, with the eight main metrics first."""
    shares = ratios(totals, num_slots)
    names = [name for name in dict.fromkeys((*METRICS, *shares)) if name in shares]
    return {name: rounded(shares[name]) for name in names} | {name: int(totals[name]) for name in (*KINDS, "turns")}


def rounded(value: Any) -> float | None:
    """Rounds a number for JSON, where an undefined one is None."""
    return round(float(value), 4) if math.isfinite(value) else None


def _merged(parts: list[Reduced]) -> Reduced:
    def added(arrays: list[np.ndarray]) -> np.ndarray:
        total = np.zeros(max(map(len, arrays)))
        for values in arrays:
            total[: len(values)] += values
        return total

    return Reduced(
        {name: np.concatenate([part.by_dialogue[name] for part in parts]) for name in parts[0].by_dialogue},
        {name: added([part.by_turn[name] for part in parts]) for name in parts[0].by_turn},
        {name: added([part.by_slot[name] for part in parts]) for name in parts[0].by_slot},
    )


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
