"""The teacher's labels for the noisy set: their file, its record, and the resumable rollout that writes them."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from assist_jax.console import log, progress_bar
from assist_jax.corpus import jsonl
from assist_jax.corpus.consensus import with_usual_names
from assist_jax.corpus.gaps import has_gaps, has_labels, held_to_labels, on_labelled_turns
from assist_jax.corpus.readers import read_file
from assist_jax.dialogue import Dialogue, count_turns, require_states
from assist_jax.errors import UserError
from assist_jax.models.model import Model, read_settings
from assist_jax.runs.corrector_labels import shown
from assist_jax.runs.provenance import data_provenance, differences, trained_settings
from assist_jax.runs.run import Run, check_teacher
from assist_jax.runs.stage import Stage
from assist_jax.scoring.scores import score
from assist_jax.storage import digest, file_digest, read_json, remove, replacing, write_json
from assist_jax.storage.ownership import check_file
from assist_jax.trackers.interface import Predictor, Tokens, with_states

_ADVICE = "write them again with: assist-jax label --overwrite"


class PseudoLabels:
    """The labels that the model of the stage `teacher` gives a run's training set. They may not be written yet."""

    def __init__(self, run: Run, teacher: Stage) -> None:
        self._run, self._teacher = run, teacher
        self.path = run.labels_path(teacher)
        self.record_path = self.path.with_suffix(".json")

    def save(self, labels: Sequence[Dialogue], record: dict[str, Any]) -> None:
        """Stores the labels and their record."""
        self.record_path.unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)
        with replacing(self.path) as draft:  # The labels appear last, so they never stand without their record.
            jsonl.write(draft, labels)
            content = {**record, **data_provenance(self._run), "file": file_digest(draft)}
            write_json(self.record_path, "pseudo_labels", content)

    def record(self) -> dict[str, Any] | None:
        """Returns the record, with `edited` set if the labels have changed since. None if either file is missing."""
        if not (self.path.exists() and self.record_path.exists()):
            return None
        record = read_json(self.record_path, "pseudo_labels", _ADVICE, ("aux_id", "file", "agreement"))
        return record | {"edited": record["file"] != file_digest(self.path)}

    def check_current(self) -> None:
        """Refuses labels that are missing, or that are left over from other data or an earlier model."""
        model = self._run.model_folder(self._teacher)
        if not self.path.exists():
            first = "" if model.exists() else f"assist-jax train --stage={self._teacher.name}, then "
            raise UserError(f"{self.path} does not exist; run {first}assist-jax label, or pass --alpha=0")
        if model.exists():
            check_teacher(model, read_settings(model)["origin"], self._run.config.max_steps)
        record = self.record()
        if record is None or record["edited"]:
            log.warning(f"{self.path} is not as the auxiliary model wrote it, and is used as it is")
        if record is None:
            return
        if differences(record, data_provenance(self._run)):
            raise UserError(f"{self.path} was made from other data than --data={self._run.data.folder}; {_ADVICE}")
        if model.exists() and read_settings(model)["id"] != record["aux_id"]:
            raise UserError(f"{self.path} comes from an earlier auxiliary model; {_ADVICE}")

    def load(self, takes_any: bool = False) -> list[Dialogue]:
        """Returns the labels, in the order of the training set.

        Where a tracker with an open vocabulary wrote a value that is no candidate, the noisy label stands in for it,
        unless the student `takes_any` value.
        """
        record = self.record() or {}
        is_open, replaced = record.get("open_vocabulary"), 0
        by_id = {dialogue.id: dialogue for dialogue in read_file(self.path, written_as=record.get("file"))}
        labels = []
        for dialogue in self._run.dialogues("train"):
            if dialogue.id not in by_id or len(by_id[dialogue.id].turns) != len(dialogue.turns):
                raise UserError(f"{self.path} lacks dialogue {dialogue.id} or has other turns for it; {_ADVICE}")
            labels.append(by_id[dialogue.id])
            for state, noisy in zip(labels[-1].states, dialogue.states, strict=True):
                for slot, value in [pair for pair in state.items() if pair not in self._run.schema.index]:
                    if takes_any and slot in self._run.schema.values and not self._run.schema.is_closed(slot):
                        continue
                    if not is_open:
                        raise UserError(
                            f"{self.path}, dialogue {dialogue.id}: {slot}={value} is no candidate; use the "
                            "auxiliary model's --candidates and --heldout_share, or add the value with prepare --schema"
                        )
                    replaced += 1
                    del state[slot]
                    state.update({slot: noisy[slot]} if slot in noisy else {})
        if replaced:
            log.info(f"{replaced} pseudo label(s) are no candidates, and the noisy labels stand in for them")
        require_states(labels, str(self.path))
        return labels


DIALOGUES_A_STEP = {"cpu": 1024, "accelerator": 4096}
"""How many dialogues each host labels between two saves."""


def write_labels(run: Run, teacher: Stage) -> dict[str, Any]:
    """Has a stage's model label the training set, unless its labels are up to date, and returns their record."""
    settings = trained_settings(run, teacher)
    file, model_id = PseudoLabels(run, teacher), settings["id"]
    check_teacher(run.model_folder(teacher), settings["origin"], run.config.max_steps)
    check_file(file.record_path, kind="pseudo_labels")
    record, overwrite = _readable_record(file, run.config.overwrite), run.config.overwrite
    is_users = file.path.exists() and (record is None or record["edited"])
    if record and record["aux_id"] == model_id and not (is_users and overwrite):
        log.info("label: already done, skipped")
        return record
    if is_users and not overwrite:
        raise UserError(f"{file.path} holds labels of your own; move it away, or add --overwrite")
    if file.path.exists():
        log.info("label: the pseudo labels are out of date, and are written again")

    began, training = time.monotonic(), teacher.settings.training
    model = run.model(teacher)
    predictor = model.predictor(run.devices, training.precision, training.attention)
    parts = run.folder / "checkpoints" / f"label-{digest(model_id, training.precision)}"
    tokens = shown(model, run.dialogues("train"), run.tokens(model.inputs, "train"))
    labels = resumable_rollout(run, predictor, tokens, parts)
    compared = on_labelled_turns(run.dialogues("train"), labels)
    agreement = score(*compared, model.schema.slots, run.config.fga_lambda).summary() if compared[0] else None
    labels = _with_gaps_filled(run, labels, model)
    record = {
        "aux_id": model_id,
        "agreement": agreement,
        "seconds": round(time.monotonic() - began, 1),
        "real_token_share": round(predictor.real_tokens / max(1, predictor.computed_tokens), 4),
        "open_vocabulary": model.architecture.open_vocabulary,
    }
    # The old labels go first, or else a bucket could hold them beside the new record.
    run.write(partial(_set_aside if is_users else remove, file.path))
    run.write(partial(file.save, labels, record))
    run.write(partial(remove, parts))
    return record


def _with_gaps_filled(run: Run, tracked: list[Dialogue], teacher: Model) -> list[Dialogue]:
    """Holds a teacher's states to the labels around a gap, or to the corpus's usual names where there is no label."""
    noisy, usual = run.dialogues("train"), tracked
    if teacher.architecture.open_vocabulary and not all(map(has_labels, noisy)):
        usual = with_usual_names(tracked, run.dialogues("clean"), teacher.schema)
    return [
        own if not has_gaps(labels) else held_to_labels(own, labels) if any(labels.states) else agreed
        for own, agreed, labels in zip(tracked, usual, noisy, strict=True)
    ]


def resumable_rollout(run: Run, predictor: Predictor, tokens: Tokens, folder: Path) -> list[Dialogue]:
    """Returns the training set with predicted states. The finished parts are kept in `folder`."""
    noisy, parts = run.dialogues("train"), sorted(folder.glob("[0-9]*.json"))
    advice = f"delete {folder} to start the stage again"
    turns = [states for part in parts for states in read_json(part, "progress", advice, ("turns",))["turns"]]
    if parts:
        log.info(f"label: resumed at step {len(parts)}")
    size = DIALOGUES_A_STEP["cpu" if run.devices.platform == "cpu" else "accelerator"] * run.devices.hosts
    with progress_bar("label", count_turns(noisy), count_turns(noisy[: len(turns)])) as bar:
        for first in range(len(turns), len(noisy), size):
            part = predictor.track(tokens[first : first + size], bar.update)
            turns += part
            if len(turns) < len(noisy):
                run.write(partial(write_json, folder / f"{first:010}.json", "progress", {"turns": part}))
    predictor.warn_of_cuts()
    return [with_states(dialogue, tracked) for dialogue, tracked in zip(noisy, turns, strict=True)]


def _readable_record(file: PseudoLabels, overwrite: bool) -> dict[str, Any] | None:
    try:
        return file.record()
    except UserError:
        if overwrite:
            return None
        raise


def _set_aside(path: Path) -> None:
    """Keeps labels that the user wrote or edited, under a name that tells their content from any other's."""
    kept = path.rename(path.with_name(f"{path.stem}.yours-{file_digest(path)[:8]}{path.suffix}"))
    log.warning(f"{path} held labels of your own, which are kept as {kept.name}")
