"""What some trackers believe about every slot at every turn of labelled dialogues."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from assist_jax.batching.examples import Context
from assist_jax.corpus.dialogue import Dialogue
from assist_jax.inference.readings import Reading, read
from assist_jax.inference.rollout import Predictor, tokenize, waves
from assist_jax.metrics.values import Spelling

Beliefs = dict[str | None, float]
"""A slot's likeliest values and their probabilities. None is the empty slot."""
_EMPTY: Beliefs = {None: 1.0}


@dataclass(frozen=True)
class Predictions:
    """For each turn of a dialogue, the trackers' mean beliefs about each slot that is filled or might be."""

    free: list[dict[str, Beliefs]]
    """From a rollout, which never sees a label."""
    guided: list[dict[str, Beliefs]]
    """Given the previous turn's label."""

    def about(self, turn: int, slot: str) -> tuple[Beliefs, Beliefs]:
        """The free and the guided beliefs."""
        return self.free[turn].get(slot, _EMPTY), self.guided[turn].get(slot, _EMPTY)


@lru_cache(maxsize=2**16)
def compared(slot: str, value: str | None) -> str | None:
    """The form in which two spellings of one value are equal, as in scoring."""
    return None if value is None else Spelling().normalise(slot, value)[0]


def predictions_of(predictors: Sequence[Predictor], dialogues: Sequence[Dialogue]) -> list[Predictions]:
    """Runs each of the `ranked` predictors over the dialogues twice."""
    predictions = [Predictions([{} for _ in d.turns], [{} for _ in d.turns]) for d in dialogues]
    for predictor in predictors:
        tokens, labels = tokenize(predictor.inputs, dialogues), [[{}, *dialogue.states] for dialogue in dialogues]
        states = [own[0] for own in labels]
        for wave in waves(tokens):
            contexts = [Context(tokens[d], turn, states[d]) for d, turn in wave]
            # Where the rollout agrees with the label, one pass serves both.
            apart = [(d, turn) for d, turn in wave if states[d] != labels[d][turn]]
            readings, _ = read(predictor, contexts + [Context(tokens[d], turn, labels[d][turn]) for d, turn in apart])
            guided = dict(zip(wave + apart, readings, strict=True))
            for (d, turn), reading in zip(wave, readings, strict=False):
                states[d] = reading.state
                _add(predictions[d].free[turn], reading, len(predictors))
                _add(predictions[d].guided[turn], guided[d, turn], len(predictors))
    return predictions


def _add(turn: dict[str, Beliefs], reading: Reading, trackers: int) -> None:
    """Each tracker's share of a slot starts on None, and moves to what the tracker says."""
    for slot, ranking in reading.rankings.items():
        beliefs = turn.setdefault(slot, dict(_EMPTY))
        beliefs[None] = max(0.0, beliefs[None] - 1 / trackers)
        for value, probability in ranking:
            beliefs[value] = beliefs.get(value, 0.0) + probability / trackers
