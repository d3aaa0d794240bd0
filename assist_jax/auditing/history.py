"""Remembers what reviews have settled, so that a later audit does not ask about it again.

The record is itself a decisions file, in which every line keeps a label or marks a dialogue as checked. It lies inside
a corrected prepared folder, and beside a corrected file.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from assist_jax.auditing.corpora import Audited
from assist_jax.auditing.decisions import CheckedDialogue, Review, fingerprint, read_review
from assist_jax.corpus.dialogue import NONE, Dialogue
from assist_jax.storage import FORMAT_VERSIONS
from assist_jax.storage.ownership import Inputs

RECORD_NAME = "reviewed.jsonl"


def record_path(corpus: Path, is_folder: bool) -> Path:
    """Returns the place of the record that belongs to the prepared folder or the file at `corpus`."""
    return corpus / RECORD_NAME if is_folder else corpus.with_name(f"{corpus.stem}.{RECORD_NAME}")


def records_of(audited: Audited, also_beside: bool) -> list[Path]:
    """Returns the records that exist for a corpus, and with `also_beside` for its corrected copy too."""
    return records_beside([audited.path, *[audited.beside] * also_beside]) if audited.on_disk else []


def records_beside(inputs: Inputs) -> list[Path]:
    """Returns the records that belong to those of `inputs` that are files or folders."""
    corpora = [Path(item).expanduser().resolve() for item in inputs if isinstance(item, str | Path) and item]
    return [path for corpus in corpora if (path := record_path(corpus, corpus.is_dir())).is_file()]


def read_history(paths: Iterable[Path], known: Review | None = None) -> Review:
    """Reads several records or decisions files as one review, together with one that is `known` already."""
    reviews = [*map(read_review, paths), known or Review()]
    decisions = tuple(decision for review in reviews for decision in review.decisions)
    return Review(decisions, tuple(mark for review in reviews for mark in review.checked))


def checked_ids(history: Review, dialogues: Sequence[Dialogue]) -> set[str]:
    """Returns the ids of the dialogues that were checked, and have not changed since."""
    by_id = {dialogue.id: dialogue for dialogue in dialogues}
    return {mark.id for mark in history.checked if mark.id in by_id and mark.concerns(by_id[mark.id])}


def settled_in(history: Review, audited: Audited) -> Callable[[str, int, str, str | None], bool]:
    """Returns a test of whether a reviewer has found a label right, given its dialogue id, turn, slot and value."""
    splits, checked = ("", audited.split), checked_ids(history, audited.dialogues)
    kept = {(d.id, d.turn, d.slot, d.value) for d in history.decisions if d.reviewed and d.split in splits}
    # A dialogue that was checked and fixed in the same review is right only in the corrected copy.
    checked -= {d.id for d in history.decisions if d.value != d.label and d.split in splits}
    return lambda name, turn, slot, label: name in checked or (name, turn, slot, label or NONE) in kept


def updated_history(history: Review, review: Review, audited: Audited, corrected: Sequence[Dialogue]) -> Review:
    """Returns what is settled in the corrected corpus.

    Args:
        history: What earlier reviews settled in the audited corpus.
        review: The review that has just been applied.
        audited: The corpus before that.
        corrected: The audited dialogues after it.
    """
    split = audited.split if audited.schema else ""
    newer = [d._replace(label=d.value, split=split) for d in review.decisions if d.reviewed]
    kept = {(d.split, d.id, d.turn, d.slot): d for d in (*history.decisions, *newer)}
    checked = checked_ids(history, audited.dialogues) | {mark.id for mark in review.checked}
    marks = [CheckedDialogue("", d.id, fingerprint(d)) for d in corrected if d.id in checked]
    return Review(tuple(kept.values()), (*history.checked, *marks))


def record_lines(history: Review) -> Iterator[str]:
    """Yields the lines of the record, each once."""
    lines: list[dict[str, Any]] = [
        {"id": d.id, "turn": d.turn, "slot": d.slot, "label": None if d.value == NONE else d.value}
        | {"decision": "reject", "split": d.split}
        for d in history.decisions
    ]
    lines += [{"id": mark.id, "decision": "checked", "fingerprint": mark.fingerprint} for mark in history.checked]
    version = {"format_version": FORMAT_VERSIONS["decisions"]}
    yield from dict.fromkeys(json.dumps(line | version, ensure_ascii=False) + "\n" for line in lines)
