"""What a tracker provides to be run a turn at a time. The rest of the dialogue-level interface is written here once."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from assist_jax.batching.examples import Arrays, Context, Examples
from assist_jax.config import ModelConfig
from assist_jax.corpus.dialogue import Dialogue, State, Turn
from assist_jax.corpus.multiwoz_text import normalise_text
from assist_jax.trackers import interface
from assist_jax.trackers.interface import Tokens
from assist_jax.trackers.predictor import Ranking, Tracked


class TurnInputs(interface.Inputs, Protocol):
    """The host side of a tracker whose input holds the previous state. States are text, so values may be open."""

    def examples(self, contexts: Sequence[Context]) -> Examples:
        """Returns the input of each turn."""

    def targets(self, previous: Sequence[State], states: Sequence[State]) -> np.ndarray:
        """Returns what the network should output to get from each previous state to each state, as [turns, ...]."""

    def decode(self, outputs: Arrays, previous: Sequence[State]) -> list[Tracked]:
        """Returns the next states, and the probability of each of their values.

        Args:
            outputs: What the network's `predict` gave, with shapes [turns, ...], and the turns' `contexts`.
            previous: The state before each turn.
        """

    def rankings(self, outputs: Arrays, decoded: Sequence[Tracked]) -> list[dict[str, Ranking]]:
        """Returns each turn's likeliest values from what `rank` gave. By default, a value has no runners-up."""
        return [{slot: [(value, confidence[slot])] for slot, value in state.items()} for state, confidence in decoded]

    def with_targets(self, examples: Examples, previous: Sequence[State], labels: Sequence[list[State]]) -> Examples:
        """Adds `targets`, of shape [turns, labels, ...], given every turn's state under each kind of label."""
        return examples.with_turn_fields(targets=np.stack([self.targets(previous, states) for states in labels], 1))

    def training_examples(
        self, tokens: Tokens, labels: Sequence[Sequence[Dialogue]], shown: Sequence[Dialogue]
    ) -> Examples:
        """Returns one example for each turn. The turns are independent, so packing may put them anywhere."""
        contexts = [
            Context(turns, index, previous)
            for dialogue, turns in zip(shown, tokens, strict=True)
            for index, previous in enumerate([{}, *dialogue.states][:-1])
        ]
        states = [[state for dialogue in kind for state in dialogue.states] for kind in labels]
        return self.with_targets(self.examples(contexts), [context.previous for context in contexts], states)


class TurnNetwork(interface.Network, Protocol):
    """The device side of a tracker that predicts each turn from an input of its own."""

    def predict(self, batch: Arrays, constants: Arrays) -> Arrays:
        """Returns the arrays that `TurnInputs.decode` reads, each of shape [rows, turns, ...]."""

    def rank(self, batch: Arrays, constants: Arrays) -> Arrays:
        """Returns what `predict` does, and whatever `TurnInputs.rankings` needs for the runners-up."""


def spoken_turns(turns: Sequence[Turn], config: ModelConfig) -> Sequence[Turn]:
    """Returns the turns with the text that a tracker reads, which `--multiwoz_text` normalises."""
    if not config.multiwoz_text:
        return turns
    return [Turn(normalise_text(turn.system), normalise_text(turn.user)) for turn in turns]
