"""Writes pseudo labels by a rollout over the training set. It is stored a part at a time, so it can be resumed."""

import time
from functools import partial
from pathlib import Path
from typing import Any

from assist_jax.corpus.dialogue import Dialogue, count_turns
from assist_jax.corpus.gaps import has_gaps, held_to_labels, on_labelled_turns
from assist_jax.errors import UserError
from assist_jax.metrics.scores import score
from assist_jax.runs.plan import Stage
from assist_jax.runs.provenance import trained_settings
from assist_jax.runs.pseudo_labels import PseudoLabels
from assist_jax.runs.run import Run
from assist_jax.runs.step_limit import check_teacher
from assist_jax.runs.unchecked import shown
from assist_jax.runtime.console import log, progress_bar
from assist_jax.storage import digest, file_digest, read_json, remove, write_json
from assist_jax.storage.ownership import check_file
from assist_jax.trackers.interface import Tokens
from assist_jax.trackers.predictor import Predictor, with_states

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
    pairs = zip(labels, run.dialogues("train"), strict=True)
    labels = [held_to_labels(own, noisy) if has_gaps(noisy) and any(noisy.states) else own for own, noisy in pairs]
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
