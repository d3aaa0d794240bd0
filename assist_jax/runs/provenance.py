"""What each stored thing was made from, so that it is never reused for other data or settings."""

from collections.abc import Mapping
from typing import Any

from assist_jax.config import META_SCHEMES, RunConfig
from assist_jax.errors import UserError, some
from assist_jax.runs.run import Run
from assist_jax.runtime.console import log
from assist_jax.storage import digest, file_digest
from assist_jax.trackers.model import read_settings

Provenance = dict[str, Any]
"""Flags by name, and fingerprints under the keys of `_FINGERPRINTS`."""

_FINGERPRINTS = {
    "train_data": "other training data",
    "dev_data": "other clean data",
    "encoder_content": "another encoder",
    "schema": "other candidates",
    "baseline_id": "another baseline",
    "aux_id": "another auxiliary model",
    "pseudo_labels": "other pseudo labels",
}


def stage_flags(config: RunConfig, stage: str) -> Provenance:
    """The flags that decide a stage's model."""
    own: Provenance = {}
    if stage == "aux":
        config = config.for_aux()
        names = ["aux_model", "aux_epochs", "aux_learning_rate", "aux_init"]
    elif stage == "primary":
        names = ["primary_model", "primary_epochs", "primary_learning_rate", "alpha"]
    else:
        names = ["primary_model"]
        rate = config.primary_learning_rate if config.baseline_learning_rate is None else config.baseline_learning_rate
        own = {"baseline_epochs": config.baseline_epochs or config.primary_epochs, "baseline_learning_rate": rate}
    names += ["fga_lambda"] if config.training.select_metric == "fga" else []
    own |= {name: getattr(config, name) for name in (*names, "heldout_share")}
    # These count only where they are set, so that a model made without them keeps its id.
    extras = [] if stage == "aux" else ["train_on_clean"]
    learns_alpha = stage == "primary" and config.alpha in META_SCHEMES
    extras += ["meta_learning_rate", "meta_batch_size"] if learns_alpha else []
    extras += ["primary_init"] if stage == "primary" and config.starts_from_aux else []
    extras += ["pseudo_state_share"] if stage == "primary" and config.alpha else []
    finishes = stage == "primary" and config.finishes
    own |= {"finish_epochs": config.finish_epochs, "finish_learning_rate": config.finish_rate} if finishes else {}
    reads_clean = stage == "aux" or config.train_on_clean or learns_alpha or finishes
    extras += ["clean_dialogues", "clean_without"] if reads_clean else []
    own |= {name: getattr(config, name) for name in extras if getattr(config, name) != getattr(RunConfig(), name)}
    return own | config.model.read_by(config.tracker(stage)) | config.stage_training(stage).identity()


def data_origin(run: Run) -> Provenance:
    """The splits that models learn from. The test split is not among them."""
    return {f"{split}_data": run.data.fingerprint(split) for split in ("train", "dev")}


def stage_origin(run: Run, stage: str) -> Provenance:
    """All that the stage's model would be made from now."""
    run = run.teacher() if stage == "aux" else run
    origin = stage_flags(run.config, stage) | data_origin(run)
    origin |= {"encoder_content": run.encoder.fingerprint, "schema": run.schema.fingerprint}
    if stage == "aux" and run.config.aux_init == "baseline":
        origin["baseline_id"] = digest(stage_origin(run.aux_start(), "baseline"))
    if stage == "primary" and run.config.starts_from_aux:
        origin["aux_id"] = trained_settings(run, "aux")["id"]
    if stage == "primary" and run.config.alpha:
        origin["pseudo_labels"] = file_digest(run.pseudo_path)
    return origin


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """In words, how `stored` departs from `wanted`. A flag newer than `stored` stood at its default."""
    stored = RunConfig().flat() | dict(stored)
    return [
        _FINGERPRINTS.get(key) or f"--{key}={stored.get(key)} (now {value})"
        for key, value in wanted.items()
        if stored.get(key) != value
    ]


def outdated(stored: Provenance, wanted: Provenance) -> list[str]:
    """`differences` between two whole origins: a flag that `wanted` leaves out is wanted at its default."""
    unset = {name: value for name, value in RunConfig().flat().items() if name in stored and name not in wanted}
    return differences(stored, wanted | unset)


def trained_settings(run: Run, stage: str) -> dict[str, Any]:
    """The settings.json of a model that a later stage is about to use.

    The model keeps its own settings, so other flags only earn a warning; other data is refused.
    """
    folder = run.model_folder(stage)
    if not folder.exists():
        raise UserError(f"{folder} does not exist; train it first with: assist-jax train --stage={stage}")
    settings = read_settings(folder)
    if changed := differences(settings["origin"], data_origin(run)):
        raise UserError(
            f"{folder} was made from {some(changed)} than --data={run.data.folder}; "
            "pass its own --data, train it again with --overwrite, or use predict"
        )
    defaults = RunConfig().flat()
    asked = stage_flags(run.config, stage) | {
        "encoder": (run.config.for_aux() if stage == "aux" else run.config).encoder
    }
    asked = {
        name: value
        for name, value in asked.items()
        if getattr(run.config, name, value) is not None and value != defaults[name]
    }
    if changed := differences(settings["origin"] | {"encoder": settings["encoder"]}, asked):
        log.warning(f"{folder} is used as it was trained, with {some(changed)}")
    return settings
