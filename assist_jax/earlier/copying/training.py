"""Puts invented names into the training set of the earlier copying tracker."""

from typing import cast

from assist_jax.corpus.catalogue import Catalogue
from assist_jax.corpus.dialogue import Dialogue, labelled_pairs
from assist_jax.earlier.copying.inputs import CopyingInputs
from assist_jax.earlier.copying.invented import Inventor, with_names
from assist_jax.trackers.interface import Tokens
from assist_jax.trackers.model import Model


def invent_names(
    model: Model, share: float, seed: int, dialogues: list[Dialogue], pseudo: list[Dialogue], tokens: Tokens
) -> None:
    """Replaces names in the three lists, in place. Every third dialogue is given its new names as a catalogue."""
    inventor, inputs = Inventor(model.schema, seed), cast(CopyingInputs, model.inputs)
    for number, dialogue in enumerate(dialogues if share else ()):
        if names := inventor.choose(dialogue, share):
            dialogues[number], pseudo[number] = (with_names(d[number], names) for d in (dialogues, pseudo))
            listed: dict[str, set[str]] = {}
            for slot, value in labelled_pairs([dialogue] if number % 3 == 0 else []):
                listed.setdefault(slot, set()).update([names[value]] if value in names else [])
            tokens[number] = inputs.tokenize(
                dialogues[number].turns, [Catalogue({s: sorted(v) for s, v in listed.items()})]
            )
