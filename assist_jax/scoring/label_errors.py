"""Theorem 1 of ASSIST: the mix of two kinds of label is nearest the truth at alpha = noisy / (noisy + pseudo) error."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from assist_jax.dialogue import Dialogue, count_turns
from assist_jax.scoring.scores import compare

# A slot's own errors count as much as those of all slots once the clean dialogues should show this many disagreements.
_PRIOR_CELLS = 20


class Estimate(NamedTuple):
    """Each [slots]. The errors are shares of turns, and leave out those that both kinds of label make alike."""

    alpha: np.ndarray
    noisy_error: np.ndarray
    pseudo_error: np.ndarray


def differences(first: Sequence[Dialogue], second: Sequence[Dialogue], slots: Sequence[str]) -> np.ndarray:
    """Returns masks of shape [3, turns, slots]: only `second` fills the cell, only `first`, or both differently."""
    blocks = list(compare(first, second, slots).blocks())
    a, b = (np.concatenate([block[side][:, : len(slots)] for block in blocks]) for side in (0, 1))
    return np.stack([(a == 0) & (b != 0), (a != 0) & (b == 0), (a != 0) & (b != 0) & (a != b)])


def estimate_alpha(
    clean: Sequence[Dialogue],
    predicted: Sequence[Dialogue],
    noisy: Sequence[Dialogue],
    pseudo: Sequence[Dialogue],
    slots: Sequence[str],
) -> Estimate:
    """Estimates alpha for each slot, without any true label for the noisy set.

    `predicted` against `clean`, which the auxiliary model did not train on, tells how often pseudo labels add, miss
    or mistake a value. That explains as much of their disagreement with `noisy` of the same three kinds; the rest
    is put down to the noisy labels. An error that both make is no disagreement, and yet is charged to the pseudo
    labels, so the estimate leans to the noisy ones.
    """
    errors = differences(clean, predicted, slots).sum(axis=1)
    disagreement = differences(noisy, pseudo, slots).mean(axis=1)
    expected = disagreement * count_turns(clean)
    pooled = errors.sum(axis=1, keepdims=True) / expected.sum(axis=1, keepdims=True).clip(1e-9)
    explained = ((errors + _PRIOR_CELLS * pooled) / (expected + _PRIOR_CELLS)).clip(max=1)
    noisy_error, pseudo_error = ((share * disagreement).sum(axis=0) for share in (1 - explained, explained))
    return Estimate(noisy_error / (noisy_error + pseudo_error).clip(1e-12), noisy_error, pseudo_error)
