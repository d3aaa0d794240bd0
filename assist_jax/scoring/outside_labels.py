"""Reads other labels for a corpus's own dialogues: another model's, or those from before the check."""

import os
import re
from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path

from assist_jax.console import log
from assist_jax.corpus.collection import Part
from assist_jax.corpus.files.notes import Notes
from assist_jax.corpus.files.sources import Source
from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import Dialogue, State, labelled_pairs
from assist_jax.errors import UserError, some
from assist_jax.options import TableOptions
from assist_jax.scoring.matching import Respelling, align, partners_of
from assist_jax.scoring.prediction_files import read_states
from assist_jax.scoring.states import States

OutsideStates = list[State | None]
"""Another model's state at each turn of a dialogue. It is None where the file lacks the turn."""


def read_outside_labels(
    path: str | os.PathLike[str],
    dialogues: Sequence[Dialogue],
    schema: Schema,
    options: TableOptions | None = None,
    takes_any: bool = False,
) -> list[Dialogue]:
    """Returns the dialogues with a file's labels in place of their own, in the schema's spelling.

    Ids, slots and values are matched as `score` matches them. A dialogue's own label stands in where the file lacks
    the dialogue or the turn, or gives a value that is no candidate. A slot that the schema lacks is left out. Each of
    these is counted in the log.

    Args:
        path: A file in any layout that `score` reads, or a corpus whose training split has the labels.
        dialogues: The dialogues with their own labels.
        schema: The slots and their candidates.
        options: The flags that say how files are read.
        takes_any: Whether a value that is no candidate is kept unless its slot is closed, as a tracker that copies may.
    """
    notes = Notes()

    def usable(state: State | None, own: State) -> State:
        if state is None:
            return own
        kept = {}
        for slot, value in state.items():
            if slot not in schema.values:
                notes.add("label(s) of slots that the corpus lacks are left out", slot)
            elif (slot, value) in schema.index or (takes_any and not schema.is_closed(slot)):
                kept[slot] = value
            else:
                notes.add("value(s) are no candidates, so the dialogue's own label stands in", f"{slot}={value}")
                kept |= {slot: own[slot]} if slot in own else {}
        return kept

    pairs = zip(dialogues, read_outside_states(path, dialogues, schema, options), strict=True)
    labelled = []
    for dialogue, states in pairs:
        if any(state is None and turn.state is None for state, turn in zip(states, dialogue.turns, strict=True)):
            raise UserError(
                f"{os.fspath(path)} lacks turns of dialogue {dialogue.id}, which has no labels there; add them"
            )
        labelled.append(dialogue.relabelled(map(usable, states, dialogue.states)))
    notes.tell(os.fspath(path))
    return labelled


def read_outside_states(
    path: str | os.PathLike[str],
    dialogues: Sequence[Dialogue],
    schema: Schema,
    options: TableOptions | None = None,
    split: str = "train",
) -> list[OutsideStates]:
    """Returns what a file says about each turn of the `dialogues`, with nothing standing in for what it lacks.

    The arguments are those of `read_outside_labels`, and the `split` to take if the file is a whole corpus.
    """
    file, own = read_states(Path(path), split, options=options), States()
    for dialogue in dialogues:
        own.add(dialogue.id, [{}] * len(dialogue.turns))
    if max(partners_of(own.ids, file.states, file.name), default=-1) < 0:
        raise UserError(
            f"{file.name} labels none of the dialogues (it has {some(file.states.ids, 2)}; they are "
            f"{some(own.ids, 2)}); give --pseudo_labels a file with their ids"
        )
    respelling, alignment = Respelling(file.states, schema, own.ids), align(own, file.states, file.name, True)
    rows = iter(alignment.rows.tolist())
    found = [[None if (row := next(rows)) < 0 else respelling.state(row, s) for s in d.states] for d in dialogues]
    slots = {slot for states in found for state in states for slot in state or ()}
    if not slots & schema.values.keys():
        raise UserError(
            f"{file.name} fills none of the corpus's slots (it has {some(sorted(slots), 3) or 'none'}; they are "
            f"{some(schema.slots, 3)}); name its slots as the corpus does"
        )
    given = int((alignment.rows >= 0).sum())
    log.info(f"{file.name}: read as {file.layout}, with labels for {given} of {len(alignment.rows)} turns")
    if alignment.missing:
        log.warning(
            f"{file.name} lacks {len(alignment.missing)} dialogue(s) or turn(s), where the dialogues' own labels "
            f"stand: {some(alignment.missing, 3)}"
        )
    return found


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
