"""The trackers' states for dialogues that lack labels, and how much checking each would teach."""

from collections.abc import Sequence
from typing import NamedTuple

from assist_jax.corpus.dialogue import Dialogue
from assist_jax.corpus.gaps import held_to_labels
from assist_jax.runs.unchecked import shown
from assist_jax.trackers.interface import tokenize
from assist_jax.trackers.predictor import History, Predictor


class Draft(NamedTuple):
    """A dialogue with a tracker's states in its gaps."""

    dialogue: Dialogue
    doubt: float
    """The number of mistakes that the tracker expects to have made in it. A checker's corrections teach that much."""


def drafts_of(predictor: Predictor, dialogues: Sequence[Dialogue]) -> list[Draft]:
    """Returns a draft of each dialogue from a `ranked` predictor, with the most doubtful first."""
    tokens, drafts = shown(predictor, dialogues, tokenize(predictor.inputs, dialogues)), []
    for dialogue, readings in zip(dialogues, predictor.read(list(map(History, tokens))), strict=True):
        doubt = sum(1 - ranking[0][1] for reading in readings for ranking in reading.rankings.values())
        tracked = dialogue.relabelled(reading.state for reading in readings)
        drafts.append(Draft(held_to_labels(tracked, dialogue), round(doubt, 2)))
    return sorted(drafts, key=lambda draft: -draft.doubt)
