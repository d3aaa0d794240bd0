"""Remembers what reviews have settled, so that a later audit does not ask again and a later review undoes nothing.

A corrected copy has a record, which is a decisions file. It lies inside a prepared folder, and beside a file. Its lines
are of three kinds:

- Those of the reviews that made the copy. The next review's copy is made of the original, these and that review.
- Those that the original's own record has too, because the original is itself a corrected copy.
- Decisions without a serial, which only say that a label was found right. Version 2 of the format had no others.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from assist_jax.auditing.audited import Audited
from assist_jax.auditing.decisions import Decision, Line, Review, fingerprint, read_review, records_of, text_digest
from assist_jax.auditing.fixes import apply_fixes, misfit, with_last_turns
from assist_jax.corpus.prepared import SPLITS, Prepared, Splits
from assist_jax.corpus.readers import read_file
from assist_jax.dialogue import NONE, Dialogue
from assist_jax.errors import UserError
from assist_jax.storage import digest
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
        return self.own + self.others


class Applied(NamedTuple):
    """The reviews that made a corrected copy.

    Attributes:
        review: The copy's record.
        unexplained: What the copy holds that neither the original nor the record accounts for, in words.
    """

    review: Review = _NOTHING
    unexplained: str = ""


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
    return History(sum(map(_read_record, own), known), sum(map(read_review, of_copy + listed), _NOTHING), own + listed)


def read_applied(audited: Audited, copy: Path, own: Review) -> Applied:
    """Returns the reviews that made the corrected copy at `copy`, which need not exist.

    Args:
        audited: The original.
        copy: The place of the copy.
        own: The original's own record.
    """
    path, inherited = record_path(copy, bool(audited.schema)), {line.serial for line in own.lines}
    record = _read_record(path) if path.is_file() else _NOTHING
    if any(line.serial and line.text_digest and line.serial not in inherited for line in record.lines):
        return Applied(record)
    try:
        if audited.schema and (copy / "schema.json").is_file():
            stored = Prepared(copy)
            splits = {split: stored.split(split) for split in SPLITS if stored.has(split)}
        elif not audited.schema and copy.is_file() and copy.stat().st_size:
            splits = {"train": read_file(copy)}
        else:
            return Applied(Review.of(record.decisions, record.withdrawn))
    except UserError as error:
        return Applied(unexplained=f"what cannot be read ({error})")
    return _recovered(audited, splits, record, own)


def concerning(review: Review, audited: Audited) -> list[tuple[Line, Dialogue]]:
    """Returns the lines that were made on one of the audited dialogues, each with that dialogue."""
    by_id = {dialogue.id: dialogue for dialogue in audited.dialogues}
    return [
        (line, by_id[line.id])
        for line in review.lines
        if line.id in by_id
        and (line.split in ("", audited.split) or not (audited.split and audited.schema))
        and line.text_digest in ("", text_digest(by_id[line.id]))
    ]


def checked_ids(review: Review, audited: Audited) -> set[str]:
    """Returns the ids of the audited dialogues that were checked with the labels that they have."""
    found = concerning(review, audited)
    # A dialogue that was checked and fixed in the same review is right only in the corrected copy.
    unfixed = {d.id for line, d in found if isinstance(line, Decision) and line.is_fix and not misfit(line, d)}
    return {d.id for line, d in found if not isinstance(line, Decision) and line.holds_in(d)} - unfixed


def settled_in(history: Review, audited: Audited) -> Callable[[str, int, str, str | None], bool]:
    """Returns a test of whether a reviewer has found a label right, given its dialogue id, turn, slot and value."""
    decisions = [line for line, _ in concerning(history, audited) if isinstance(line, Decision) and line.reviewed]
    kept = {(d.id, d.turn, d.slot, None if d.under_fix else d.value) for d in decisions}
    checked = checked_ids(history, audited)
    return lambda name, turn, slot, label: (
        name in checked or (name, turn, slot, label or NONE) in kept or (name, turn, slot, None) in kept
    )


def standing(audited: Audited, own: Review, applied: Review) -> Review:
    """Returns the earlier lines that a further review of the audited labels can conflict with.

    Args:
        audited: The labels.
        own: Their own record. Its fixes are now labels like any other, so only what it kept or checked counts.
        applied: The record of their corrected copy.
    """
    inherited, by_id = {line.serial for line in own.lines}, {dialogue.id: dialogue for dialogue in audited.dialogues}
    lines = [line for line, d in concerning(applied, audited) if line.serial not in inherited and not misfit(line, d)]
    fixed = {dialogue.id: dialogue for dialogue in apply_fixes(audited.dialogues, Review.of(lines).decisions)}
    lines += [line for line, _ in concerning(own, audited) if not (isinstance(line, Decision) and line.is_fix)]
    lines = [line for line in lines if line.holds_in(fixed[line.id]) and not misfit(line, by_id[line.id])]
    withdrawn = {**own.withdrawn, **applied.withdrawn}
    live = {line.serial: line for line in lines if line.serial and line.serial not in withdrawn}
    return Review.of(live.values(), withdrawn)


def with_serial(line: Line, withdrawals: int = 0) -> Line:
    """Gives a serial to a line that has none. The number of `withdrawals` keeps it from being a withdrawn one."""
    return line if line.serial else line._replace(serial=digest(line[1:], withdrawals))


def record_lines(history: Review) -> Iterator[str]:
    """Yields the lines of the record, each once."""
    yield from dict.fromkeys(json.dumps(line, ensure_ascii=False) + "\n" for line in records_of(history))


def _read_record(path: Path) -> Review:
    record = read_review(path)
    return Review.of([*record.decisions, *map(with_serial, record.checked)], record.withdrawn)


def _records_of(corpora: Inputs) -> list[Path]:
    paths = [Path(item).expanduser().resolve() for item in corpora if isinstance(item, str | Path) and item]
    return [record for path in paths if (record := record_path(path, path.is_dir())).is_file()]


def _recovered(audited: Audited, copy: Splits, record: Review, own: Review) -> Applied:
    """Works out the reviews of a copy whose record lists no fixes, by comparing the copy with its original.

    A record of version 2 gives only the label that the copy has at the turn where a decision began.
    """
    inherited = {(d.id, d.turn, d.slot, d.value) for d in own.decisions}
    noted = Review.of(d for d in record.decisions if (d.id, d.turn, d.slot, d.value) not in inherited)
    marks, inherited_marks = {mark.fingerprint: mark for mark in record.checked}, {m.serial for m in own.checked}
    # A checked dialogue has moved to dev, where its id may have a prefix.
    moved = {(name, text_digest(d)): d for d in copy.get("dev", []) for name in (d.id, d.id.removeprefix("train-"))}
    lines, unexplained, count = list[Line](), "", 0
    for split, dialogues in ((split, audited.splits.get(split, [])) for split in SPLITS):
        stayed, name = {(d.id, text_digest(d)): d for d in copy.get(split, [])}, split if audited.schema else ""
        decided: dict[str, list[Line]] = {}
        for line in (line for line in noted.lines if line.split in ("", name)):
            decided.setdefault(line.id, []).append(line)
        for before in (dialogue for dialogue in dialogues if dialogue.turns):
            key, count = (before.id, text_digest(before)), count + 1
            if (after := stayed.get(key) or moved.get(key)) is None:
                unexplained = unexplained or f"no dialogue {before.id} with the original's text"
                continue
            found, other = _differences(before, after, Review.of(decided.get(before.id, [])).decisions)
            mark = marks.get(fingerprint(after))
            if mark and mark.id == before.id and mark.serial not in inherited_marks and not other:
                found.append(mark._replace(serial=""))
            elif key not in stayed and not mark:
                other = f"dialogue {before.id} in dev"
            lines += [with_serial(line._replace(split=name, text_digest=key[1])) for line in found]
            unexplained = unexplained or other
    if count < sum(map(len, copy.values())):
        unexplained = unexplained or "further dialogues"
    return Applied(Review.of(lines, record.withdrawn), unexplained)


def _differences(before: Dialogue, after: Dialogue, noted: Sequence[Decision]) -> tuple[list[Line], str]:
    """Returns the decisions that began where `noted` says, and in words a label that differs without one."""
    old, new = before.states, after.states
    begun = [d._replace(label=old[d.turn].get(d.slot, NONE), last_turn=None) for d in noted if d.holds_in(after)]
    found = []
    for decision in with_last_turns(begun, [before]):
        turns = decision.turns if decision.is_fix else [decision.turn]
        end = next((turn for turn in turns if new[turn].get(decision.slot, NONE) != decision.value), turns[-1] + 1)
        found.append(decision._replace(last_turn=end - 1, under_fix=False))
    covered = {(decision.slot, turn) for decision in found for turn in decision.turns}
    others = (
        f"{slot}={new[turn].get(slot, NONE)} in dialogue {before.id}, turn {turn}"
        for turn in range(len(old))
        for slot in old[turn] | new[turn]
        if old[turn].get(slot) != new[turn].get(slot) and (slot, turn) not in covered
    )
    return [*found], next(others, "")
