"""Remembers what reviews have settled, so that a later audit does not ask about it again.

The record is itself a decisions file, in which every line keeps a label or marks a dialogue as checked. It lies inside
a corrected prepared folder, and beside a corrected file.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from assist_jax.auditing.corpora import Audited
from assist_jax.auditing.decisions import CheckedDialogue, Review, fingerprint, read_review
from assist_jax.corpus.dialogue import NONE, Dialogue
from assist_jax.storage import FORMAT_VERSIONS
from assist_jax.storage.ownership import Inputs

RECORD_NAME = "reviewed.jsonl"
_NOTHING = Review()


def record_path(corpus: Path, is_folder: bool) -> Path:
    """Returns the place of the record that belongs to the prepared folder or the file at `corpus`."""
    return corpus / RECORD_NAME if is_folder else corpus.with_name(f"{corpus.stem}.{RECORD_NAME}")


class History(NamedTuple):
    """What earlier reviews have settled about a corpus.

    Attributes:
        own: The reviews that have been applied to the corpus itself.
        others: The reviews that made its corrected copy, or that the user names with `--reviewed`.
        files: The records that `own` was read from, and the file that the user named.
    """

    own: Review
    others: Review
    files: list[Path]

    @property
    def whole(self) -> Review:
        """All of the reviews as one."""
        return _joined([self.own, self.others])


def read_history(audited: Audited, named: Path | None = None, inputs: Inputs = (), known: Review = _NOTHING) -> History:
    """Gathers the earlier reviews of the audited labels.

    Args:
        audited: The labels.
        named: A decisions file that the user names.
        inputs: The files that the corpus was loaded from, each of which may have a record beside it.
        known: What a corpus in memory brings with it.
    """
    own = _records_of([*[audited.path] * audited.on_disk, *inputs])
    of_copy, listed = _records_of([audited.beside] * audited.on_disk), [named] if named else []
    others = _joined(list(map(read_review, of_copy + listed)))
    return History(_joined([*map(read_review, own), known]), others, own + listed)


def checked_ids(history: Review, dialogues: Sequence[Dialogue]) -> set[str]:
    """Returns the ids of the dialogues that were checked, and have not changed since."""
    by_id = {dialogue.id: dialogue for dialogue in dialogues}
    return {mark.id for mark in history.checked if mark.id in by_id and mark.concerns(by_id[mark.id])}


def settled_in(history: Review, audited: Audited) -> Callable[[str, int, str, str | None], bool]:
    """Returns a test of whether a reviewer has found a label right, given its dialogue id, turn, slot and value."""
    decisions = [d for d in history.decisions if d.reviewed and (d.split in ("", audited.split) or not audited.split)]
    kept = {(d.id, d.turn, d.slot, d.value) for d in decisions}
    # A dialogue that was checked and fixed in the same review is right only in the corrected copy.
    checked = checked_ids(history, audited.dialogues) - {d.id for d in decisions if d.value != d.label}
    return lambda name, turn, slot, label: name in checked or (name, turn, slot, label or NONE) in kept


def updated_history(history: History, review: Review, audited: Audited, corrected: Sequence[Dialogue]) -> Review:
    """Returns what is settled in the corrected corpus.

    Every kept label is carried over, since an audit that leaves it out gives the reviewer no way to keep it again. A
    mark on a dialogue changes the clean set, so it is taken only from the corpus's own record and from `review`.

    Args:
        history: What earlier reviews have settled about the audited corpus.
        review: The review that has just been applied.
        audited: The corpus before that.
        corrected: The audited dialogues after it.
    """
    split = audited.split if audited.schema else ""
    decisions = [d._replace(split=d.split or split) for d in (*history.whole.decisions, *review.decisions)]
    kept = {(d.split, d.id, d.turn, d.slot): d._replace(label=d.value) for d in decisions if d.reviewed}
    checked = checked_ids(history.own, audited.dialogues) | {mark.id for mark in review.checked}
    marks = [CheckedDialogue("", d.id, fingerprint(d)) for d in corrected if d.id in checked]
    return Review(tuple(kept.values()), (*history.own.checked, *marks))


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


def _records_of(corpora: Inputs) -> list[Path]:
    paths = [Path(item).expanduser().resolve() for item in corpora if isinstance(item, str | Path) and item]
    return [record for path in paths if (record := record_path(path, path.is_dir())).is_file()]


def _joined(reviews: Sequence[Review]) -> Review:
    decisions = tuple(decision for review in reviews for decision in review.decisions)
    return Review(decisions, tuple(mark for review in reviews for mark in review.checked))
