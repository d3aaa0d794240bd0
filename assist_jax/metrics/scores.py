"""A tracker's scores: overall, and by domain, slot and turn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from assist_jax.config import METRICS
from assist_jax.corpus import multiwoz
from assist_jax.corpus.dialogue import Dialogue
from assist_jax.metrics.comparison import Comparison
from assist_jax.metrics.reductions import KINDS, Reduced, Sums, ratios, reduce_states
from assist_jax.metrics.states import States
from assist_jax.metrics.values import Spelling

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
