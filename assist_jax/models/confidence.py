"""The probability that a value is right, which remembers how doubtful the value was when it was set.

A tracker's `confidence` is for one turn, given the state before it, so it is near 1 for whatever is carried over. With
that confidence p, the log-odds of a value are

    bias + slot's bias + when_set * logit(p)      at the turn that sets or changes it
    the last turn's + when_kept * log(p)          at a turn that keeps it

So a turn needs only the last turn's state and probabilities, which is what lets the server keep nothing.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from assist_jax.dialogue import Dialogue, State, Turn

_LEAST = 1e-4
"""Probabilities are kept this far from 0 and 1, which is also the precision of our files."""


@dataclass(frozen=True)
class Calibration:
    """The weights of the formula. The defaults serve a model that was never calibrated."""

    bias: float = 0.0
    when_set: float = 1.0
    when_kept: float = 1.0
    slot_biases: Mapping[str, float] = field(default_factory=dict)
    usual: float = 1.0
    """The share of right values, which stands in for a value that is handed over without its probability."""
    error: float | None = None
    """The expected calibration error in percent, cross-validated on the dialogues that gave the weights."""

    def after(self, before: Turn, state: State, confidence: Mapping[str, float]) -> dict[str, float]:
        """Returns the probability of each value in `state`, given the turn before and the tracker's `confidence`."""
        held, known, found = before.state or {}, before.value_confidence or {}, {}
        for slot, value in state.items():
            now = confidence.get(slot, 1.0)
            if held.get(slot) == value:
                odds = logit(known.get(slot, self.usual)) + self.when_kept * math.log(bounded(now))
            else:
                odds = self.bias + self.slot_biases.get(slot, 0.0) + self.when_set * logit(now)
            found[slot] = bounded((1 + math.tanh(odds / 2)) / 2)
        return found

    def annotate(self, dialogue: Dialogue) -> Dialogue:
        """Returns a tracked dialogue with a `value_confidence` at every turn."""
        turns = [Turn()]
        for turn in dialogue.turns:
            turns.append(replace(turn, value_confidence=self.after(turns[-1], turn.state or {}, turn.confidence or {})))
        return replace(dialogue, turns=tuple(turns[1:]))


def calibrated_runners_up(
    runners_up: Mapping[str, Sequence[tuple[str | None, float]]],
    confidence: Mapping[str, float],
    value_confidence: Mapping[str, float],
) -> dict[str, list[tuple[str | None, float]]]:
    """Returns the runners-up of the filled slots on the scale of `value_confidence`.

    They share the chance that the value is wrong, in the proportions in which they shared what its `confidence` left.
    """
    calibrated = {}
    for slot, right in value_confidence.items():
        if others := runners_up.get(slot):
            left = max(1 - confidence.get(slot, 1.0), sum(share for _, share in others), _LEAST)
            calibrated[slot] = [(value, (1 - right) * share / left) for value, share in others]
    return calibrated


def bounded(probability: float) -> float:
    """Returns the nearest probability whose log-odds are finite."""
    return min(max(probability, _LEAST), 1 - _LEAST)


def logit(probability: float) -> float:
    """Returns the log-odds of a probability, after bounding it."""
    return math.log(bounded(probability) / (1 - bounded(probability)))
