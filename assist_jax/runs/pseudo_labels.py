"""pseudo_labels.jsonl, and the record beside it that says which model wrote it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from assist_jax.corpus import jsonl
from assist_jax.corpus.dialogue import Dialogue, require_states
from assist_jax.corpus.readers import read_file
from assist_jax.errors import UserError
from assist_jax.runs.provenance import data_origin, differences
from assist_jax.runs.run import Run
from assist_jax.runtime.console import log
from assist_jax.storage import file_digest, read_json, replacing, write_json
from assist_jax.trackers.model import read_settings

_ADVICE = "write them again with: assist-jax label --overwrite"


def save(run: Run, labels: Sequence[Dialogue], record: dict[str, Any]) -> None:
    """Stores the labels and their record."""
    _record_path(run).unlink(missing_ok=True)
    run.pseudo_path.unlink(missing_ok=True)
    with replacing(run.pseudo_path) as draft:  # The labels appear last, so they never stand without their record.
        jsonl.write(draft, labels)
        write_json(_record_path(run), "pseudo_labels", {**record, **data_origin(run), "file": file_digest(draft)})


def read_record(run: Run) -> dict[str, Any] | None:
    """The record, with `edited` set if the labels have changed since; None if either file is missing."""
    if not (run.pseudo_path.exists() and _record_path(run).exists()):
        return None
    record = read_json(_record_path(run), "pseudo_labels", _ADVICE, ("aux_id", "file", "agreement"))
    return record | {"edited": record["file"] != file_digest(run.pseudo_path)}


def check_current(run: Run) -> None:
    """Refuses pseudo labels that are missing, or left over from other data or an earlier auxiliary model."""
    if not run.pseudo_path.exists():
        first = "" if run.model_folder("aux").exists() else "assist-jax train --stage=aux, then "
        raise UserError(f"{run.pseudo_path} does not exist; run {first}assist-jax label, or pass --alpha=0")
    record = read_record(run)
    if record is None or record["edited"]:
        log.warning(f"{run.pseudo_path} is not as the auxiliary model wrote it, and is used as it is")
    if record is None:
        return
    if differences(record, data_origin(run)):
        raise UserError(f"{run.pseudo_path} was made from other data than --data={run.data.folder}; {_ADVICE}")
    if run.model_folder("aux").exists() and read_settings(run.model_folder("aux"))["id"] != record["aux_id"]:
        raise UserError(f"{run.pseudo_path} comes from an earlier auxiliary model; {_ADVICE}")


def load(run: Run) -> list[Dialogue]:
    """The pseudo labels, in the order of the training set.

    Where a tracker with an open vocabulary wrote a value that is no candidate, the noisy label stands in for it.
    """
    is_open, replaced = (read_record(run) or {}).get("open_vocabulary"), 0
    by_id = {dialogue.id: dialogue for dialogue in read_file(run.pseudo_path)}
    labels = []
    for dialogue in run.dialogues("train"):
        if dialogue.id not in by_id or len(by_id[dialogue.id].turns) != len(dialogue.turns):
            raise UserError(f"{run.pseudo_path} lacks dialogue {dialogue.id} or has other turns for it; {_ADVICE}")
        labels.append(by_id[dialogue.id])
        for state, noisy in zip(labels[-1].states, dialogue.states, strict=True):
            for slot, value in [pair for pair in state.items() if pair not in run.schema.index]:
                if not is_open:
                    raise UserError(
                        f"{run.pseudo_path}, dialogue {dialogue.id}: {slot}={value} is no candidate; use the "
                        "auxiliary model's --candidates and --heldout_share, or add the value with prepare --schema"
                    )
                replaced += 1
                del state[slot]
                state.update({slot: noisy[slot]} if slot in noisy else {})
    if replaced:
        log.info(f"{replaced} pseudo label(s) are no candidates, and the noisy labels stand in for them")
    require_states(labels, str(run.pseudo_path))
    return labels


def _record_path(run: Run) -> Path:
    return run.pseudo_path.with_suffix(".json")
