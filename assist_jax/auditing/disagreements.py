"""Finds the turns at which a label and the trackers begin to differ, and gathers evidence on which is right."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from assist_jax.auditing.predictions import Beliefs, Predictions, compared
from assist_jax.batching.wording import letters_of, value_words
from assist_jax.corpus.dialogue import DONTCARE, Dialogue

_FLOOR = 2e-3


class Evidence(NamedTuple):
    """The features from which a disagreement is scored. Each lies between about -1 and 1, or is 0 or 1."""

    constant: float
    free_margin: float
    """The log-odds of the suggestion against the label, in the rollout."""
    guided_margin: float
    """The same log-odds when the trackers are given the previous turn's label."""
    first_confidence: float
    """The lowest probability that the rollout has given the suggestion since it first held it."""
    label_empty: float
    suggestion_empty: float
    label_follows: float
    """The label itself takes the suggested value at a later turn."""
    tracker_follows: float
    """The rollout takes the label's value at a later turn."""
    label_unsaid: float
    """Nobody has said the label's value so far."""
    suggestion_unsaid: float
    already_apart: float
    """The two differed at the turn before too."""
    crowd: float
    """How many other disagreements begin at this turn: a tracker that mistakes the domain starts several."""


class Disagreement(NamedTuple):
    """A turn at which a slot's label and the rollout differ, in a way that they did not at the turn before."""

    id: str
    turn: int
    slot: str
    label: str | None
    suggestion: str | None
    evidence: Evidence


def disagreements_in(dialogue: Dialogue, predictions: Predictions, slots: Sequence[str]) -> list[Disagreement]:
    """Returns the disagreements in one dialogue.

    Args:
        dialogue: The dialogue with its labels.
        predictions: What the trackers predict for it.
        slots: The slots that the trackers know. Any others are passed over.
    """
    said, heard = "", []
    for turn in dialogue.turns:
        said += letters_of(f"{turn.system} {turn.user}")
        heard.append(said)
    touched = set[str]().union(*dialogue.states, *predictions.free)
    found = [
        disagreement
        for slot in slots
        if slot in touched
        for disagreement in _of_slot(dialogue, predictions, slot, heard)
    ]
    crowds = [sum(other.turn == disagreement.turn for other in found) for disagreement in found]
    return [d._replace(evidence=d.evidence._replace(crowd=math.log(n))) for d, n in zip(found, crowds, strict=True)]


def _of_slot(dialogue: Dialogue, predictions: Predictions, slot: str, heard: list[str]) -> Iterator[Disagreement]:
    written = [state.get(slot) for state in dialogue.states]
    beliefs = [predictions.about(turn, slot) for turn in range(len(written))]
    best = [max(free, key=free.__getitem__) for free, _ in beliefs]
    labels, guesses = ([compared(slot, value) for value in values] for values in (written, best))
    listed, lowest = set[str | None](), 1.0
    for turn, (label, guess, (free, guided)) in enumerate(zip(labels, guesses, beliefs, strict=True)):
        lowest = min(lowest if turn and guess == guesses[turn - 1] else 1.0, free[best[turn]])
        if turn and label != labels[turn - 1]:
            listed.clear()
        accepted = {label, *(compared(slot, v) for v in (dialogue.turns[turn].alternatives or {}).get(slot, ()))}
        if guess in accepted or guess in listed:
            continue
        listed.add(guess)
        evidence = Evidence(
            constant=1.0,
            free_margin=margin(free, slot, guess, label),
            guided_margin=margin(guided, slot, guess, label),
            first_confidence=2 * lowest - 1,
            label_empty=label is None,
            suggestion_empty=guess is None,
            label_follows=guess is not None and guess in labels[turn + 1 :],
            tracker_follows=label is not None and label in guesses[turn + 1 :],
            label_unsaid=_unsaid(label, heard[turn]),
            suggestion_unsaid=_unsaid(guess, heard[turn]),
            already_apart=turn > 0 and labels[turn - 1] != guesses[turn - 1],
            crowd=0.0,
        )
        yield Disagreement(dialogue.id, turn, slot, written[turn], best[turn], evidence)


def margin(beliefs: Beliefs, slot: str, guess: str | None, label: str | None) -> float:
    """Returns the log-odds of `guess` against `label`, scaled to lie between -1 and 1."""
    ours, theirs = (sum(p for v, p in beliefs.items() if compared(slot, v) == value) for value in (guess, label))
    return math.log((ours + _FLOOR) / (theirs + _FLOOR)) / -math.log(_FLOOR)


def _unsaid(value: str | None, heard: str) -> bool:
    """Tells whether nobody has said a value. Values such as yes and dontcare are implied, and so never count."""
    return value is not None and value not in (DONTCARE, "yes", "no") and letters_of(value_words(value)) not in heard
