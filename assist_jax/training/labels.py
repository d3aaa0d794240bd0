"""What a stage trains on: inputs with the labelled previous state, and one target for each kind of label."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from assist_jax.batching.examples import Context, Examples
from assist_jax.corpus.dialogue import Dialogue
from assist_jax.inference.rollout import Tokens
from assist_jax.models.interface import Inputs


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
) -> TrainingSet:
    """The set whose loss is `alpha * loss(pseudo) + (1 - alpha) * loss(the dialogues' own labels)`.

    `alpha` is one number, or one a slot.
    """
    contexts = [
        Context(turns, index, previous)
        for dialogue, turns in zip(dialogues, tokens, strict=True)
        for index, previous in enumerate([{}, *dialogue.states][:-1])
    ]
    previous = [context.previous for context in contexts]
    own = inputs.targets(previous, [state for dialogue in dialogues for state in dialogue.states])
    other = own
    if pseudo is not None:
        other = inputs.targets(previous, [state for dialogue in pseudo for state in dialogue.states])
    # Always two kinds of label, so that every stage runs the same compiled step.
    examples = inputs.examples(contexts).with_turn_fields(targets=np.stack([own, other], axis=1))
    return TrainingSet(examples, np.array([1 - alpha, alpha], np.float32).reshape(2, -1))
