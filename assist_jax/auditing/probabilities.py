"""Estimates the probability that a disagreement is the label's fault, with a held-out fold or without one."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from assist_jax.auditing.evidence import Circumstances, Disagreement, Evidence, Predictions, compared
from assist_jax.dialogue import Dialogue

# Estimates the probability that a disagreement is the label's fault, without any label that is known to be wrong.
#
# On the held-out fold the labels are right, so every disagreement there is a false alarm. The audited dialogues raise
# false alarms at the same rate per turn, and true ones on top. If a disagreement with evidence x is true with
# probability s(x), it comes from the audited side with probability `audited / (audited + clean * (1 - s(x)))`, in
# turns. s is a logistic function, fitted to that by maximum likelihood.

PRIOR = Evidence(
    constant=-2.5,
    free_margin=0.5,
    guided_margin=1.0,
    first_confidence=2.0,
    label_empty=1.0,
    suggestion_empty=0.0,
    label_follows=0.5,
    tracker_follows=-1.0,
    label_unsaid=0.5,
    suggestion_unsaid=-1.0,
    already_apart=0.5,
    crowd=0.0,
)
"""The weights before fitting, rounded from fits on MultiWOZ's two dev sets. With few dialogues the fit stays near."""
_SPREAD = 1.0


def fit_weights(
    audited: Sequence[Disagreement], turns: int, clean: Sequence[Disagreement], clean_turns: int
) -> np.ndarray:
    """Returns the fitted weight of each field of `Evidence`, or the prior if there is nothing to fit on.

    Args:
        audited: The disagreements in the audited dialogues.
        turns: The number of turns in those dialogues.
        clean: The disagreements in dialogues whose labels are right, and that no tracker has trained on.
        clean_turns: The number of turns in those dialogues.
    """
    prior = np.array(PRIOR)
    if not (audited and clean_turns):
        return prior
    evidence, ratio = _matrix([*audited, *clean]), clean_turns / turns
    is_clean = np.arange(len(evidence)) >= len(audited)

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, distance = evidence @ weights, (weights - prior) / _SPREAD
        true, odds = expit(logits), ratio * expit(-logits)
        value = np.log1p(odds).sum() + np.logaddexp(0, logits[is_clean]).sum() + distance @ distance / 2
        return value, evidence.T @ (true * (is_clean - odds / (1 + odds))) + distance / _SPREAD

    return np.asarray(minimize(cost, prior, jac=True, method="L-BFGS-B").x)


def scores(disagreements: Sequence[Disagreement], weights: np.ndarray) -> list[float]:
    """Returns for each of the `disagreements` the probability that the label is wrong, under the fitted `weights`."""
    return list(map(float, expit(_matrix(disagreements) @ weights)))


def _matrix(disagreements: Sequence[Disagreement]) -> np.ndarray:
    return np.array([disagreement.evidence for disagreement in disagreements], float).reshape(-1, len(PRIOR))


# Estimates the probability that a disagreement is the label's fault, when no label is known to be right.
#
# Fixed weights score the disagreements. Where a tracker is surest of a new value it is nearly always right, so the
# labels that differ there show how noisy the corpus is. If that noise is small beside the rate of all disagreements,
# most of them are the trackers' own mistakes, and the odds of each are lowered in proportion. They are never raised,
# since in a noisier corpus the evidence on each error is plainer already.

_WEIGHTS = (
    *Evidence(
        constant=-4.2,
        free_margin=0.2,
        guided_margin=0.8,
        first_confidence=0.1,
        label_empty=1.7,
        suggestion_empty=0.8,
        label_follows=1.3,
        tracker_follows=-0.2,
        label_unsaid=1.3,
        suggestion_unsaid=0.3,
        already_apart=0.2,
        crowd=0.2,
    ),
    *Circumstances(
        sureness=2.4,
        user_says=1.2,
        system_says=0.7,
        label_said_now=0.0,
        taken_elsewhere=-1.9,
        domain_unused=-0.9,
        domain_moves=0.3,
        kept_to_end=0.9,
    ),
)
"""A logistic regression on MultiWOZ 2.1's dev labels against 2.4's, and on two small corpora with generated noise."""
_FITTED_NOISE = 0.12
"""The noise for each disagreement in MultiWOZ's labels, which had the least of the three."""
_FEWEST_CHANGES, _LEAST_SHARED = 200, 0.7


class Change(NamedTuple):
    """A value that the rollout gives a slot anew, with its probability and whether the label has it too."""

    confidence: float
    is_shared: bool


def changes_in(dialogue: Dialogue, predictions: Predictions) -> Iterator[Change]:
    """Yields the rollout's changes in one dialogue."""
    before: dict[str, str | None] = {}
    for turn, state, free in zip(dialogue.turns, dialogue.states, predictions.free, strict=True):
        now = {slot: max(beliefs, key=beliefs.__getitem__) for slot, beliefs in free.items()}
        for slot, value in now.items():
            if value not in (None, before.get(slot)):
                accepted = (state.get(slot), *(turn.alternatives or {}).get(slot, ()))
                yield Change(free[slot][value], compared(slot, value) in {compared(slot, v) for v in accepted})
        before = now


def can_calibrate(changes: Sequence[Change]) -> bool:
    """Tells whether the trackers have learned enough, and have read enough, for their scores to be probabilities."""
    return len(changes) >= _FEWEST_CHANGES and sum(c.is_shared for c in changes) >= _LEAST_SHARED * len(changes)


def noise_scores(
    disagreements: Sequence[Disagreement], circumstances: Sequence[Circumstances], changes: Sequence[Change]
) -> list[float]:
    """Returns for each of the `disagreements` the probability that the label is wrong.

    Args:
        disagreements: All that were found in the audited dialogues.
        circumstances: Those of each disagreement.
        changes: All changes of the rollout in the same dialogues.
    """
    rows = [(*found.evidence, *around) for found, around in zip(disagreements, circumstances, strict=True)]
    logits = np.array(rows, float).reshape(-1, len(_WEIGHTS)) @ _WEIGHTS
    if rows and can_calibrate(changes):
        surest = sorted(changes, key=lambda change: -change.confidence)[: len(changes) // 2]
        noise = (sum(not change.is_shared for change in surest) + 0.5) / (len(surest) + 1)
        logits += min(0, math.log(noise * len(changes) / len(rows) / _FITTED_NOISE))
    return list(map(float, expit(logits)))
