"""A tracker's outputs with their runners-up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from assist_jax.batching.examples import Arrays, Context
from assist_jax.corpus.dialogue import State
from assist_jax.inference.rollout import Predictor
from assist_jax.trackers.turn_by_turn.history_inputs import HistoryInputs

UNLIKELY = 1e-3
"""A runner-up with less than this probability is not listed."""

Ranking = list[tuple[str | None, float]]
"""A slot's likeliest values with their probabilities, the best first. None is the empty slot."""


@dataclass(frozen=True)
class Reading:
    """What a tracker makes of one turn."""

    state: State
    confidence: dict[str, float]
    """The probability of each value in `state`."""
    rankings: dict[str, Ranking]
    """For each slot that is filled, or might be. SOM-DST writes one value, and has no runners-up."""

    @property
    def runners_up(self) -> dict[str, Ranking]:
        """The values that came next, for the slots that have any."""
        return {slot: ranking[1:] for slot, ranking in self.rankings.items() if ranking[1:]}


def read(predictor: Predictor, contexts: Sequence[Context]) -> tuple[list[Reading], int]:
    """A reading of each context by a `ranked` predictor, and how many of the inputs had to be cut."""
    outputs, cut = predictor.outputs(contexts)
    decoded = predictor.inputs.decode(outputs, [context.previous for context in contexts])
    if "ranked" in outputs and isinstance(predictor.inputs, HistoryInputs):
        rankings = _rankings(predictor.inputs, predictor.slots, outputs)
    else:
        rankings = [{slot: [(value, sure[slot])] for slot, value in state.items()} for state, sure in decoded]
    return [Reading(*tracked, ranking) for tracked, ranking in zip(decoded, rankings, strict=True)], cut


def _rankings(inputs: HistoryInputs, slots: Sequence[str], outputs: Arrays) -> list[dict[str, Ranking]]:
    ranked, shares = outputs["ranked"], outputs["shares"]
    rankings: list[dict[str, Ranking]] = [{} for _ in ranked]
    listed = np.nonzero((ranked[..., 0] > 0) | (shares[..., 1] >= UNLIKELY))
    for turn, slot, candidates, probabilities in zip(
        *(x.tolist() for x in (*listed, ranked[listed], shares[listed])), strict=True
    ):
        values: dict[str | None, float] = {}
        for candidate, probability in zip(candidates, probabilities, strict=True):
            if probability >= UNLIKELY or not values:
                value = inputs.value(outputs, turn, slot, candidate)  # A copied value may equal a candidate.
                values[value] = values.get(value, 0.0) + probability
        best, *others = values.items()
        rankings[turn][slots[slot]] = [best, *sorted(others, key=lambda pair: -pair[1])]
    return rankings
