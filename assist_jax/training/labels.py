"""What a stage trains on: inputs with the labelled previous state, and one target for each kind of label."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from assist_jax.batching.examples import Context, Examples
from assist_jax.corpus.dialogue import Dialogue, State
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
    alpha: float = 0.0,
    pseudo_targets: str = "state",
) -> TrainingSet:
    """The set whose loss is `alpha * loss(pseudo) + (1 - alpha) * loss(the dialogues' own labels)`."""
    contexts = [
        Context(turns, index, previous)
        for dialogue, turns in zip(dialogues, tokens, strict=True)
        for index, previous in enumerate([{}, *dialogue.states][:-1])
    ]
    previous = [context.previous for context in contexts]
    own = inputs.targets(previous, [state for dialogue in dialogues for state in dialogue.states])
    other = own
    if pseudo is not None:
        pairs = zip(dialogues, pseudo, strict=True)
        views = (p.states if pseudo_targets == "state" else at_changes(d.states, p.states) for d, p in pairs)
        other = inputs.targets(previous, [state for states in views for state in states])
    # Always two kinds of label, so that every stage runs the same compiled step.
    examples = inputs.examples(contexts).with_turn_fields(targets=np.stack([own, other], axis=1))
    return TrainingSet(examples, np.array([[1 - alpha], [alpha]], np.float32))


def at_changes(noisy: list[State], pseudo: list[State]) -> list[State]:
    """The pseudo value for slots that either label changes at the turn, and the noisy value for the others.

    Once the two labels disagree on a slot, they go on disagreeing long after the words that caused it have left
    a short history. The input holds the noisy state, so those later pseudo targets teach a tracker to change slots
    for no reason that it can see.
    """
    targets = []
    for noisy_before, noisy_now, pseudo_before, pseudo_now in zip(
        [{}, *noisy], noisy, [{}, *pseudo], pseudo, strict=False
    ):
        changed = {
            slot
            for slot, _ in (noisy_before.items() ^ noisy_now.items()) | (pseudo_before.items() ^ pseudo_now.items())
        }
        kept = {slot: value for slot, value in noisy_now.items() if slot not in changed}
        targets.append(kept | {slot: value for slot, value in pseudo_now.items() if slot in changed})
    return targets
