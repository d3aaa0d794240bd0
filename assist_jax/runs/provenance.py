"""What each stored thing was made from, so that it is never reused for other data or settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from assist_jax.console import log
from assist_jax.errors import UserError, some
from assist_jax.models.locations import start_folder
from assist_jax.models.model import read_settings
from assist_jax.models.registry import TRACKERS
from assist_jax.runs.run import Run
from assist_jax.runs.stage import DEFAULTS, Stage
from assist_jax.storage import digest, file_digest

Provenance = dict[str, Any]
"""Flags by name, and fingerprints under the keys of `_FINGERPRINTS`. Its digest is the model's id.

A model's settings.json holds it under the key `origin`.
"""

_FINGERPRINTS = {
    "train_data": "other training data",
    "dev_data": "other clean data",
    "noisy_dev_data": "other unchecked labels of the clean set",
    "encoder_content": "another encoder",
    "schema": "other candidates",
    "baseline_id": "another baseline",
    "aux_id": "another auxiliary model",
    "primary_id": "another earlier round",
    "init_model_id": "another --init_model",
    "pseudo_labels": "other pseudo labels",
    "tracker_version": "another kind of tracker",
}


def data_provenance(run: Run) -> Provenance:
    """Returns the fingerprints of the splits that models learn from. The test split is not among them."""
    return {f"{split}_data": run.data.fingerprint(split) for split in ("train", run.fold_source)}


def stage_provenance(run: Run, stage: Stage) -> Provenance:
    """Returns all that a stage's model would be made from now. Its teacher's labels, if it has one, must exist."""
    if stage.start and stage.refines:
        return stage_provenance(run, stage.start) | dict(stage.flags)
    provenance = dict(stage.flags) | data_provenance(run)
    provenance |= {"encoder_content": run.encoder_of(stage.settings).fingerprint, "schema": run.schema.fingerprint}
    if start := stage.start:
        # A teacher is taken as it was trained, while any other start is brought up to date first.
        stored = trained_settings(run, start) if start is stage.teacher else None
        provenance[f"{start.role}_id"] = stored["id"] if stored else digest(stage_provenance(run, start))
    elif stage.settings.init_model:
        provenance["init_model_id"] = read_settings(start_folder(stage.settings.init_model))["id"]
    if stage.teacher:
        provenance["pseudo_labels"] = file_digest(run.labels_path(stage.teacher))
    if stage.outside_labels:
        provenance["pseudo_labels"] = file_digest(outside_file(stage))
    if TRACKERS[stage.tracker].show_labels:
        provenance["noisy_dev_data"] = run.data.has("noisy_dev") and run.data.fingerprint("noisy_dev")
    return provenance


def outside_file(stage: Stage) -> Path:
    """Returns the file that `--pseudo_labels` names for a stage."""
    if not (path := Path(stage.outside_labels).expanduser()).is_file():
        raise UserError(f"--pseudo_labels={stage.outside_labels} is not a file")
    return path


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """Says in words how `stored` departs from `wanted`. A flag that `stored` lacks stood at its default."""
    stored = DEFAULTS | dict(stored)
    return [
        _FINGERPRINTS.get(key) or f"--{key}={stored.get(key)} (now {value})"
        for key, value in wanted.items()
        if stored.get(key) != value
    ]


def outdated(stored: Provenance, wanted: Provenance) -> list[str]:
    """Returns the `differences` between two whole provenances. A flag that `wanted` lacks is wanted at its default."""
    unset = {name: DEFAULTS.get(name) for name in stored if name not in wanted and name not in _FINGERPRINTS}
    unset |= {"init_model_id": None} if "init_model_id" in stored.keys() - wanted.keys() else {}
    return differences(stored, wanted | unset)


def trained_settings(run: Run, stage: Stage) -> dict[str, Any]:
    """Returns the settings.json of a model that is about to be used.

    The model keeps its own settings, so other flags only earn a warning. Other data is refused.
    """
    folder = run.model_folder(stage)
    if not folder.exists():
        raise UserError(f"{folder} does not exist; train it first with: assist-jax train --stage={stage.family}")
    settings = read_settings(folder)
    if changed := differences(settings["origin"], data_provenance(run)):
        raise UserError(
            f"{folder} was made from {some(changed)} than --data={run.data.folder}; "
            "pass its own --data, train it again with --overwrite, or use predict"
        )
    # A command that only uses a model may be given few of its flags, so those at their defaults say nothing.
    asked = {
        name: value
        for name, value in {**stage.flags, "encoder": stage.settings.encoder}.items()
        if getattr(stage.settings, name, value) is not None and value != DEFAULTS.get(name)
        if name != "tracker_version" and not (name in run.choices and run.choices[name].value == value)
    }
    if changed := differences(settings["origin"] | {"encoder": settings["encoder"]}, asked):
        log.warning(f"{folder} is used as it was trained, with {some(changed)}")
    return settings
