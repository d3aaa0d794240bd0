"""Pairs the clean dialogues with the labels that they had before they were checked."""

import re
from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path

from assist_jax.corpus.collection import Part
from assist_jax.corpus.dialogue import Dialogue, labelled_pairs
from assist_jax.corpus.notes import Notes
from assist_jax.corpus.options import TableOptions
from assist_jax.corpus.schema import Schema
from assist_jax.corpus.sources import Source
from assist_jax.errors import UserError, some
from assist_jax.scoring.layouts import read_states
from assist_jax.scoring.matching import partners_of
from assist_jax.scoring.respelling import Respelling


def read_noisy_dev(source: Path | Source, dev: Sequence[Dialogue], schema: Schema, options: TableOptions) -> Part:
    """Returns those of the clean dialogues that `source` has too, with its labels in the schema's spelling.

    Args:
        source: A file in any layout, or a corpus whose dev split has the labels. Its other dialogues are ignored.
        dev: The clean dialogues.
        schema: The corpus's slots and candidates. A value that is no candidate is kept, and does not become one.
        options: The flags that say how files are read.
    """
    if not dev:
        raise UserError("--noisy_dev needs a clean set to pair its labels with; give --dev=FILE or --clean_ids=FILE")
    file, ids, notes = read_states(source, "dev", True, options), [dialogue.id for dialogue in dev], Notes()
    states, paired = file.states, list[Dialogue]()
    partners = partners_of(ids, states, file.name)
    if max(partners) < 0:
        raise UserError(
            f"{file.name} has none of the clean dialogues (it has {some(states.ids, 2)}; they are {some(ids, 2)}); "
            "give --noisy_dev a file with their ids"
        )
    respelling, starts = Respelling(states, schema, ids), list(accumulate(states.lengths, initial=0))
    for dialogue, partner in zip(dev, partners, strict=True):
        if partner < 0:
            notes.add("clean dialogue(s) have no earlier labels here", dialogue.id, routine=True)
        elif states.lengths[partner] != len(dialogue.turns):
            notes.add("dialogue(s) left out whose turns do not line up with the clean ones", dialogue.id)
        elif _is_another(dialogue, states.texts.get(states.ids[partner], ())):
            notes.add("dialogue(s) left out that have a clean one's id, but another text", dialogue.id)
        else:
            rows = range(starts[partner], starts[partner + 1])
            paired.append(dialogue.relabelled(map(respelling.state, rows, dialogue.states)))
    for slot in sorted({slot for slot, _ in labelled_pairs(paired)} - schema.values.keys()):
        notes.add("slot(s) left out that the corpus lacks", slot)
    paired = [
        d.relabelled({s: v for s, v in state.items() if s in schema.values} for state in d.states) for d in paired
    ]
    notes.tell(file.name)
    if not paired:
        raise UserError(
            f"no dialogue of {file.name} has the turns of the clean one with its id; "
            "give --noisy_dev the same dialogues, with a label at every turn"
        )
    return Part(paired, file.name, file.layout, notes, file.fields)


def _is_another(dialogue: Dialogue, texts: Sequence[tuple[str, str]]) -> bool:
    """Tells whether the user says mostly other words in `texts`, as when two files each number their own from 1."""
    ours, theirs = _words(turn.user for turn in dialogue.turns), _words(user for _, user in texts)
    return 2 * len(ours & theirs) < min(len(ours), len(theirs))


def _words(texts: Iterable[str]) -> set[tuple[int, str]]:
    """Returns the words with the numbers of their turns. In a script without spaces, each character is a word."""
    return {(turn, word) for turn, text in enumerate(texts) for word in re.findall(r"[a-z0-9]+|\w", text.casefold())}
