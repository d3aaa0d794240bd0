"""What a stage trains on: inputs with the labelled previous state, and one target for each kind of label."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from assist_jax.batching.examples import Context, Examples
from assist_jax.corpus.dialogue import Dialogue
from assist_jax.inference.rollout import Tokens
from assist_jax.trackers.interface import Inputs
from assist_jax.trackers.turn_by_turn.open_inputs import OpenInputs


@dataclass(frozen=True)
class TrainingSet:
    """Examples whose `targets` have shape [turns, labels, ...], and the weight of each kind of label."""

    examples: Examples
    weights: np.ndarray
    """[labels, 1], or [labels, slots] for a weight a slot."""


def training_set(
    inputs: Inputs,
    dialogues: Sequence[Dialogue],
    tokens: Tokens,
    pseudo: Sequence[Dialogue] | None = None,
    alpha: float | np.ndarray = 0.0,
    shown: Sequence[Dialogue] | None = None,
) -> TrainingSet:
    """The set whose loss is `alpha * loss(pseudo) + (1 - alpha) * loss(the dialogues' own labels)`.

    `alpha` is one number, or one a slot. The inputs hold the previous states of `shown`, or else the dialogues' own.
    """
    contexts = [
        Context(turns, index, previous)
        for dialogue, turns in zip(shown or dialogues, tokens, strict=True)
        for index, previous in enumerate([{}, *dialogue.states][:-1])
    ]
    previous = [context.previous for context in contexts]
    # Always two kinds of label, so that every stage runs the same compiled step.
    labels = [[state for dialogue in kind for state in dialogue.states] for kind in (dialogues, pseudo or dialogues)]
    own = inputs.targets(previous, labels[0])
    other = inputs.targets(previous, labels[1]) if pseudo else own
    examples = inputs.examples(contexts).with_turn_fields(targets=np.stack([own, other], axis=1))
    if isinstance(inputs, OpenInputs):
        examples = inputs.with_spans(examples, previous, *labels)
    return TrainingSet(examples, np.array([1 - alpha, alpha], np.float32).reshape(2, -1))
