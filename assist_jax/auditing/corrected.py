"""Builds and stores the corrected copy of a corpus, in which the checked dialogues belong to the clean set."""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from assist_jax.auditing.audited import Audited
from assist_jax.auditing.decisions import Review
from assist_jax.auditing.history import RECORD_NAME, checked_ids, record_lines, record_path
from assist_jax.console import log
from assist_jax.corpus import jsonl
from assist_jax.corpus.gaps import has_gaps
from assist_jax.corpus.prepared import NOISY_DEV, Splits, save_prepared
from assist_jax.corpus.readers import read_file
from assist_jax.corpus.schema import Schema, build_schema
from assist_jax.dialogue import Dialogue, labelled_pairs
from assist_jax.errors import some
from assist_jax.storage import file_digest, replacing
from assist_jax.storage.ownership import Inputs, check_outputs, check_prepared_folder, writing_outputs


def with_clean_set(splits: Splits, checked: Collection[str], unchecked: Sequence[Dialogue]) -> Splits:
    """Moves the checked dialogues from the training split to dev.

    Args:
        splits: The splits with their fixes.
        checked: The ids of the training dialogues that were checked in full.
        unchecked: Some or all of those as they were before the check. They join `noisy_dev`.
    """
    if not checked:
        return splits
    dialogues = splits["train"]
    if all(dialogue.id in checked for dialogue in dialogues):
        log.warning("every dialogue is checked, so none is moved to the clean set: that would leave none to train on")
        return splits
    dev = splits.get("dev", [])
    leaving, before = [d for d in dialogues if d.id in checked], {d.id: d for d in unchecked}
    moved = _with_free_ids(leaving, dev)
    pairs = [replace(before[old.id], id=new.id) for old, new in zip(leaving, moved, strict=True) if old.id in before]
    splits = splits | {"train": [d for d in dialogues if d.id not in checked], "dev": dev + moved}
    return splits | {NOISY_DEV: splits.get(NOISY_DEV, []) + pairs} if pairs else splits


def before_check(audited: Audited, checked: Collection[str], own: Review) -> list[Dialogue]:
    """Returns the `checked` training dialogues with their labels from before the check, as far as those are known.

    One that the corpus's `own` record marks has its fixes already, so its old labels come from beside the audited file.
    """
    train = replace(audited, split="train", dialogues=audited.splits["train"])
    checked_earlier, beside = checked_ids(own, train), noisy_dev_path(audited.path.resolve())
    kept = read_file(beside) if audited.on_disk and not audited.schema and beside.is_file() else []
    before = {d.id: d for d in train.dialogues if d.id not in checked_earlier}
    before |= {d.id: d for d in kept if d.id in checked_earlier}
    return [before[d.id] for d in train.dialogues if d.id in checked and d.id in before and not has_gaps(before[d.id])]


def corrected_schema(audited: Audited, splits: Splits) -> Schema:
    """Returns the audited corpus's schema with the values that the corrected `splits` add to it."""
    old = audited.schema or Schema({})
    others = splits.get("dev", []) + (splits.get("test", []) if old.candidates == "all" else [])
    pairs = {*old.index, *labelled_pairs(others)}
    if not (pairs or any(labelled_pairs(splits["train"]))):
        return old
    return replace(old, values=build_schema(splits["train"], pairs, old.candidates, old.declared).values)


def save_folder(out: Path, splits: Splits, schema: Schema, history: Review, overwrite: bool, inputs: Inputs) -> None:
    """Writes a corrected prepared folder, with the record of what its reviews have settled.

    Args:
        out: The folder.
        splits: The corrected splits.
        schema: Their slots and candidates.
        history: What the reviews have settled.
        overwrite: Whether to replace another prepared corpus at `out`.
        inputs: The files and folders that were read, which are never replaced.
    """
    save_prepared(out, splits, schema, overwrite, inputs)
    record, text = out / RECORD_NAME, "".join(record_lines(history))
    if text == (record.read_text(encoding="utf-8") if record.is_file() else ""):
        return
    check_prepared_folder(out, inputs)
    _write_or_remove(record, text)
    # The schema lists the files of the folder that are ours to replace.
    names = [*(f"{split}.jsonl" for split in splits), *[RECORD_NAME] * bool(text)]
    schema.save(out / "schema.json", {name: file_digest(out / name) for name in names})


def save_file(
    out: Path,
    dialogues: Sequence[Dialogue],
    checked: Sequence[str],
    history: Review,
    inputs: Inputs,
    unchecked: Sequence[Dialogue] = (),
) -> None:
    """Writes corrected dialogues as JSON Lines, and beside them the checked ids and the record of the reviews.

    Args:
        out: The file.
        dialogues: The corrected dialogues.
        checked: The ids of those that were checked in full.
        history: What the reviews have settled.
        inputs: The files and folders that were read, which are never replaced.
        unchecked: The checked dialogues as they were before the check, which go into a file for `--noisy_dev`.
    """
    companions = {
        noisy_dev_path(out): "".join(jsonl.lines(unchecked)),
        clean_ids_path(out): json.dumps(checked, indent=0, ensure_ascii=False) + "\n" if checked else "",
        record_path(out, is_folder=False): "".join(record_lines(history)),
    }
    if out.exists() and not out.is_file():  # Nothing can lie beside a pipe or a device.
        companions = {}
    with writing_outputs({"out": [out, *companions]}, inputs):
        jsonl.write(out, dialogues)
        for path, text in companions.items():
            _write_or_remove(path, text)


def check_destination(audited: Audited, out: Path, inputs: Inputs) -> None:
    """Refuses to write the corrected copy at `out`, if that would replace an input or a file of the user's."""
    if audited.schema:
        check_prepared_folder(out, inputs)
    else:
        check_outputs({"out": out}, inputs)


def clean_ids_path(out: Path) -> Path:
    """Returns the file for `--clean_ids` that belongs to the corrected file `out`."""
    return out.with_name(f"{out.stem}.clean_ids.json")


def noisy_dev_path(out: Path) -> Path:
    """Returns the file for `--noisy_dev` that belongs to the corrected file `out`."""
    return out.parent / f"{out.stem}.{NOISY_DEV}.jsonl"


def _write_or_remove(path: Path, text: str) -> None:
    if not text:
        path.unlink(missing_ok=True)
        return
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def _with_free_ids(moved: list[Dialogue], dev: list[Dialogue]) -> list[Dialogue]:
    """Renames the dialogues whose id dev already uses, as happens when each file numbers its own from 1."""
    in_dev = {dialogue.id for dialogue in dev}
    taken, names = in_dev | {dialogue.id for dialogue in moved}, dict[str, str]()
    for old in (dialogue.id for dialogue in moved if dialogue.id in in_dev):
        names[old] = old
        while names[old] in taken:
            names[old] = f"train-{names[old]}"
        taken.add(names[old])
    if names:
        log.warning(f"dev already uses {len(names)} of the checked dialogues' ids; they become {some(names.values())}")
    return [replace(dialogue, id=names.get(dialogue.id, dialogue.id)) for dialogue in moved]
