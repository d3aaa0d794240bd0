"""Fits a model's `Calibration` by logistic regression on its own rollout, and measures how well it holds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from assist_jax.corpus import multiwoz
from assist_jax.corpus.dialogue import NONE, Dialogue, State
from assist_jax.metrics.values import Spelling
from assist_jax.trackers.value_confidence import Calibration, bounded, logit

_FOLDS, _BINS = 5, 10
_PULL, _SLOT_PULL = 1.0, 20.0
"""The precisions of the prior, which is centred on the weights of a model that was never calibrated."""


class _Values(NamedTuple):
    """Each field has a row for each filled slot of each predicted turn."""

    dialogue: np.ndarray
    right: np.ndarray
    evidence: np.ndarray
    """What `bias`, `when_set`, `when_kept` and then each slot's bias are multiplied by."""


def calibrate(gold: Sequence[Dialogue], predicted: Sequence[Dialogue], slots: Sequence[str]) -> Calibration:
    """Returns the weights that suit a rollout of clean dialogues on which the model did not train."""
    values = _values(gold, predicted, slots)
    if not len(values.right):
        return Calibration()
    unseen = np.zeros(len(values.right))
    for fold in range(_FOLDS):
        own = values.dialogue % _FOLDS == fold
        unseen[own] = _sigmoid(values.evidence[own] @ _fit(values.evidence[~own], values.right[~own]))
    bias, when_set, when_kept, *biases = _fit(values.evidence, values.right).round(4).tolist()
    usual, error = round(float(values.right.mean()), 4), _error(unseen, values.right)
    return Calibration(bias, when_set, when_kept, dict(zip(slots, biases, strict=True)), usual, error)


def calibration_errors(
    calibration: Calibration, gold: Sequence[Dialogue], predicted: Sequence[Dialogue]
) -> dict[str, float | None]:
    """Returns the expected calibration error of a rollout's `value_confidence` and of its `confidence`, in percent."""
    right, turns = _right(gold, predicted), [turn for d in predicted for turn in calibration.annotate(d).turns]
    return {
        name: _error(
            np.array([getattr(turn, name).get(slot, 1.0) for turn in turns for slot in turn.state or {}]), right
        )
        for name in ("value_confidence", "confidence")
    }


def _error(probabilities: np.ndarray, right: np.ndarray) -> float | None:
    """Returns the mean gap between probability and accuracy over bins of equal width, weighted by their sizes."""
    if not len(right):
        return None
    gaps = np.bincount(np.minimum(_BINS - 1, (_BINS * probabilities).astype(int)), probabilities - right)
    return round(100 * float(np.abs(gaps).sum()) / len(right), 4)


def _right(gold: Sequence[Dialogue], predicted: Sequence[Dialogue]) -> np.ndarray:
    """Tells for each predicted value whether the scores count it as right."""
    spelling, right = Spelling(multiwoz=multiwoz.are_its_ids(dialogue.id for dialogue in gold)), []
    for labelled, tracked in zip(gold, predicted, strict=True):
        for turn, state in zip(labelled.turns, tracked.states, strict=True):
            for slot, value in state.items():
                accepted = (turn.alternatives or {}).get(slot, ((turn.state or {}).get(slot, NONE),))
                right.append(
                    value in accepted
                    or spelling.normalise(slot, value)[0] in [spelling.normalise(slot, other)[0] for other in accepted]
                )
    return np.array(right, float)


def _values(gold: Sequence[Dialogue], predicted: Sequence[Dialogue], slots: Sequence[str]) -> _Values:
    numbers, rows = {slot: number for number, slot in enumerate(slots)}, []
    for number, dialogue in enumerate(predicted):
        held: State = {}
        when_set, when_kept = dict[str, float](), dict[str, float]()
        for turn, state in zip(dialogue.turns, dialogue.states, strict=True):
            for slot, value in state.items():
                confidence = (turn.confidence or {}).get(slot, 1.0)
                if held.get(slot) == value:
                    when_kept[slot] += math.log(bounded(confidence))
                else:
                    when_set[slot], when_kept[slot] = logit(confidence), 0.0
                rows.append((number, numbers[slot], 1.0, when_set[slot], when_kept[slot]))
            held = state
    table = np.array(rows).reshape(-1, 5)
    evidence = np.hstack([table[:, 2:], np.eye(len(slots))[table[:, 1].astype(int)]])
    return _Values(table[:, 0], _right(gold, predicted), evidence)


def _fit(evidence: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Returns the likeliest weights under which more doubt never makes a value likelier."""
    from scipy.optimize import minimize  # It takes a second to import, and most commands never fit.

    slots = evidence.shape[1] - 3
    prior, pull = np.array([0.0, 1.0, 1.0] + [0.0] * slots), np.array([_PULL] * 3 + [_SLOT_PULL] * slots)

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds, away = evidence @ weights, weights - prior
        value = np.logaddexp(0, odds).sum() - right @ odds + pull @ away**2 / 2
        return value, evidence.T @ (_sigmoid(odds) - right) + pull * away

    bounds = [(0 if centre else None, None) for centre in prior]
    return np.asarray(minimize(cost, prior, jac=True, method="L-BFGS-B", bounds=bounds).x)


def _sigmoid(odds: np.ndarray) -> np.ndarray:
    return np.asarray((1 + np.tanh(odds / 2)) / 2)
