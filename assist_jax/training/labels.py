"""What the training loop is given: examples with a target for each kind of label, and the weights of those kinds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from assist_jax.batching.examples import Examples
from assist_jax.corpus.dialogue import Dialogue
from assist_jax.trackers.interface import Inputs, Tokens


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
    whole_run: Examples | None = None,
) -> TrainingSet:
    """Returns the set whose loss is `alpha * loss(pseudo) + (1 - alpha) * loss(the dialogues' own labels)`.

    Args:
        inputs: The tracker's host side.
        dialogues: The dialogues with their own labels.
        tokens: Their tokens.
        pseudo: The same dialogues with pseudo labels, if there are any.
        alpha: The weight of the pseudo labels: one number, or one for each slot.
        shown: The dialogues whose states the tracker sees as the previous ones, if not `dialogues`.
        whole_run: The turns of all the run's stages, if they are to decide the step's shape.
    """
    # There are always two kinds of label, so that every stage runs the same compiled step.
    examples = inputs.training_examples(tokens, [dialogues, pseudo or dialogues], shown or dialogues)
    return TrainingSet(replace(examples, whole_run=whole_run), np.array([1 - alpha, alpha], np.float32).reshape(2, -1))
