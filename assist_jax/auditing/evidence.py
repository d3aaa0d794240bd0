"""Finds the turns at which a label and the trackers begin to differ, and gathers evidence on which is right."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from assist_jax.dialogue import DONTCARE, Dialogue
from assist_jax.runs.corrector_labels import shown
from assist_jax.scoring.values import Spelling
from assist_jax.text.wording import letters_of, value_words
from assist_jax.trackers.interface import History, Predictor, Reading, tokenize

Beliefs = dict[str | None, float]
"""A slot's likeliest values and their probabilities. None is the empty slot."""
_EMPTY: Beliefs = {None: 1.0}


@dataclass(frozen=True)
class Predictions:
    """For each turn of a dialogue, the trackers' mean beliefs about each slot that is filled or might be."""

    free: list[dict[str, Beliefs]]
    """From a rollout, which sees no label unless it is a corrector's."""
    guided: list[dict[str, Beliefs]]
    """Given the previous turn's label."""

    def about(self, turn: int, slot: str) -> tuple[Beliefs, Beliefs]:
        """Returns a slot's beliefs at a turn: those of the free rollout, and those given the previous label."""
        return self.free[turn].get(slot, _EMPTY), self.guided[turn].get(slot, _EMPTY)


@lru_cache(maxsize=2**16)
def compared(slot: str, value: str | None) -> str | None:
    """Returns the form in which two spellings of one value are equal, as they are in scoring."""
    return None if value is None else Spelling().normalise(slot, value)[0]


def predictions_of(predictors: Sequence[Predictor], dialogues: Sequence[Dialogue]) -> list[Predictions]:
    """Returns the mean beliefs of some `ranked` predictors, each of which tracks the dialogues freely and guided."""
    predictions = [Predictions([{} for _ in d.turns], [{} for _ in d.turns]) for d in dialogues]
    labels = [dialogue.states for dialogue in dialogues]
    for predictor in predictors:
        tokens = shown(predictor, dialogues, tokenize(predictor.inputs, dialogues))
        free = predictor.read([History(turns) for turns in tokens])
        # Where the rollout's previous state is the label's, its reading serves as the guided one too.
        apart = [
            (d, t) for d, own in enumerate(free) for t in range(1, len(own)) if own[t - 1].state != labels[d][t - 1]
        ]
        again = predictor.read([History(tokens[d][: t + 1], labels[d][:t]) for d, t in apart])
        guided = {cell: readings[0] for cell, readings in zip(apart, again, strict=True)}
        for d, readings in enumerate(free):
            for turn, reading in enumerate(readings):
                _add(predictions[d].free[turn], reading, len(predictors))
                _add(predictions[d].guided[turn], guided.get((d, turn), reading), len(predictors))
    return predictions


def _add(turn: dict[str, Beliefs], reading: Reading, trackers: int) -> None:
    """Adds one tracker's reading to a turn's beliefs. Its share of a slot starts on None, and moves to its values."""
    for slot, ranking in reading.rankings.items():
        beliefs = turn.setdefault(slot, dict(_EMPTY))
        beliefs[None] = max(0.0, beliefs[None] - 1 / trackers)
        for value, probability in ranking:
            beliefs[value] = beliefs.get(value, 0.0) + probability / trackers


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


class Circumstances(NamedTuple):
    """The features beside those of `Evidence`. Each lies between about -1 and 1, or is 0 or 1."""

    sureness: float
    """The rollout's log-odds of the suggestion against all other values."""
    user_says: float
    """The user says the suggested value in this turn."""
    system_says: float
    label_said_now: float
    """The label changes at this turn, to a value that is said in it."""
    taken_elsewhere: float
    """Another slot's label takes the suggested value at this turn, and the rollout does not follow it."""
    domain_unused: float
    """No label of the dialogue fills a slot of this domain."""
    domain_moves: float
    """The label of another slot of this domain changes at this turn."""
    kept_to_end: float
    """The rollout still holds the suggested value at the last turn."""


def circumstances_of(found: Disagreement, dialogue: Dialogue, predictions: Predictions) -> Circumstances:
    """Returns the circumstances of a disagreement that was `found` between a dialogue and its predictions."""
    slot, suggestion, turn, states = found.slot, found.suggestion, dialogue.turns[found.turn], dialogue.states
    before = states[found.turn - 1] if found.turn else {}
    changes = {other: value for other, value in states[found.turn].items() if before.get(other) != value}

    def is_in(value: str | None, text: str) -> bool:
        return value is not None and letters_of(value_words(value)) in letters_of(text)

    def tracked(number: int, of: str) -> str | None:
        beliefs = predictions.about(number, of)[0]
        return compared(of, max(beliefs, key=beliefs.__getitem__))

    def is_near(other: str) -> bool:
        return other.rpartition("-")[0] == slot.rpartition("-")[0]

    chance = min(max(predictions.about(found.turn, slot)[0][suggestion], 1e-3), 1 - 1e-3)
    return Circumstances(
        sureness=math.log(chance / (1 - chance)) / math.log(1e3),
        user_says=is_in(suggestion, turn.user),
        system_says=is_in(suggestion, turn.system),
        label_said_now=is_in(changes.get(slot), f"{turn.system} {turn.user}"),
        taken_elsewhere=any(
            value == suggestion and tracked(found.turn, other) != compared(other, value)
            for other, value in changes.items()
        ),
        domain_unused=not any(is_near(other) for state in states for other in state),
        domain_moves=any(is_near(other) and other != slot for other in changes),
        kept_to_end=suggestion is not None and tracked(len(states) - 1, slot) == compared(slot, suggestion),
    )
