"""Collects what some trackers predict for every slot at every turn of labelled dialogues."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from assist_jax.corpus.dialogue import Dialogue
from assist_jax.metrics.values import Spelling
from assist_jax.runs.unchecked import shown
from assist_jax.trackers.interface import tokenize
from assist_jax.trackers.predictor import History, Predictor, Reading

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
