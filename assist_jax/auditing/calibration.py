"""Estimates the probability that a disagreement is the label's fault, without any label that is known to be wrong.

On the held-out fold the labels are right, so every disagreement there is a false alarm. The audited dialogues raise
false alarms at the same rate per turn, and true ones on top. If a disagreement with evidence x is true with probability
s(x), it comes from the audited side with probability `audited / (audited + clean * (1 - s(x)))`, in turns. s is a
logistic function, fitted to that by maximum likelihood.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from assist_jax.auditing.disagreements import Disagreement, Evidence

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
