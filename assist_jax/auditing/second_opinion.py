"""Weighs another model's labels as evidence on the trackers' suspects, and takes further suspects from them.

At each suspect the other model sides with the label, with the suggestion, or with neither. How often it does each when
the label is wrong, and when it is right, is estimated from the suspects' scores by expectation-maximisation. Bayes'
rule then gives the new scores, so a model whose side says nothing about the labels changes nothing.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from assist_jax.auditing.evidence import Disagreement, Predictions, compared, margin
from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import Dialogue
from assist_jax.scoring.outside_labels import OutsideStates

_MISSED = 0.3
"""The errors that trackers miss, for each that they find."""
_DOUBT_WEIGHT = 3.0
_MOST_TRUE = 0.8
"""The greatest mean score of the suspects that the other model alone raises."""
_ROUNDS, _SMOOTHING = 50, 10.0


class Side(IntEnum):
    """What the other model says about a suspect."""

    LABEL = 0
    SUGGESTION = 1
    NEITHER = 2
    SILENT = 3


class Objection(NamedTuple):
    """A turn at which the other model begins to differ from a label that the trackers agree with."""

    id: str
    turn: int
    slot: str
    label: str | None
    suggestion: str | None
    margin: float
    """The trackers' log-odds of the suggestion against the label."""


class SecondOpinion:
    """Another model's labels. It is silent on a turn or slot that its file lacks, and where it gives no candidate.

    Args:
        dialogues: The audited dialogues.
        states: The other model's states for each of them.
        schema: The slots and their candidates.
    """

    def __init__(self, dialogues: Sequence[Dialogue], states: Sequence[OutsideStates], schema: Schema) -> None:
        self._states, self._schema = {d.id: own for d, own in zip(dialogues, states, strict=True)}, schema
        self._slots = {slot for own in states for state in own for slot in state or ()}

    def side(self, disagreement: Disagreement) -> Side:
        """Returns the side that the other model takes."""
        name, turn, slot, label, suggestion, _ = disagreement
        if not (said := self._said(name, turn, slot)):
            return Side.SILENT
        sides = {compared(slot, label): Side.LABEL, compared(slot, suggestion): Side.SUGGESTION}
        return sides.get(compared(slot, said[0]), Side.NEITHER)

    def objections(self, dialogue: Dialogue, predictions: Predictions, slots: Sequence[str]) -> Iterator[Objection]:
        """Yields the suspects that the other model alone raises in one dialogue, among the trackers' `slots`."""
        touched = set[str]().union(*dialogue.states, *filter(None, self._states[dialogue.id]))
        for slot in filter(touched.__contains__, slots):
            before = None
            for number, (turn, state) in enumerate(zip(dialogue.turns, dialogue.states, strict=True)):
                if not (said := self._said(dialogue.id, number, slot)):
                    continue
                beliefs = predictions.about(number, slot)[0]
                values = (state.get(slot), said[0], max(beliefs, key=beliefs.__getitem__))
                label, theirs, ours = (compared(slot, value) for value in values)
                accepted = {label, *(compared(slot, value) for value in (turn.alternatives or {}).get(slot, ()))}
                if theirs not in accepted and ours in accepted and (label, theirs) != before:
                    yield Objection(dialogue.id, number, slot, *values[:2], margin(beliefs, slot, theirs, label))
                before = label, theirs

    def _said(self, name: str, turn: int, slot: str) -> tuple[str | None] | None:
        """Returns the other model's value in a tuple, or None if it is silent."""
        if (state := self._states[name][turn]) is None or slot not in self._slots:
            return None
        return (state.get(slot),) if slot not in state or (slot, state[slot]) in self._schema.index else None


def rescored(
    scores: Sequence[float], sides: Sequence[Side], objections: Sequence[Objection]
) -> tuple[list[float], list[float]]:
    """Returns the new scores of the trackers' suspects, and those of the other model's `objections`.

    Args:
        scores: The chance that each of the trackers' suspects is an error, without the other model.
        sides: The other model's side on each.
        objections: The suspects that it alone raises.
    """
    taken = np.array(sides, int)[:, None] == np.arange(Side.SILENT)
    prior, usual = np.array(scores, float), (taken.sum(0) + 1e-3) / (taken.sum() + 3e-3)
    chance = prior
    for _ in range(_ROUNDS):
        if_wrong, if_right = (_shares(weights @ taken + _SMOOTHING * usual) for weights in (chance, 1 - chance))
        chance = expit(logit(prior) + taken @ np.log(if_wrong / if_right))
    # It finds the errors that the trackers miss as often as the others, apart from what it says of right labels too.
    found = _MISSED * (chance @ taken).sum() * max(0.0, if_right[Side.LABEL] - if_wrong[Side.LABEL])
    return chance.tolist(), _shared_out(found, _DOUBT_WEIGHT * np.array([o.margin for o in objections])).tolist()


def _shares(counts: np.ndarray) -> np.ndarray:
    return np.asarray(counts / counts.sum())


def _shared_out(errors: float, logits: np.ndarray) -> np.ndarray:
    """Returns the probabilities that add up to `errors`, and whose log-odds differ as the `logits` do."""
    if not len(logits):
        return logits
    mean = np.clip(errors / len(logits), 1e-4, _MOST_TRUE)
    return np.asarray(expit(logits + brentq(lambda shift: expit(logits + shift).mean() - mean, -30, 30)))
