"""Runs any plan. Each stage does nothing if its result is up to date, and goes on where it was if it was stopped."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from assist_jax.batching.examples import Examples, Role
from assist_jax.errors import UserError, some
from assist_jax.runs.labelling import write_labels
from assist_jax.runs.model_ids import ID_VERSION
from assist_jax.runs.plan import Plan, Stage, with_starts
from assist_jax.runs.provenance import Provenance, outdated, stage_provenance
from assist_jax.runs.pseudo_labels import PseudoLabels
from assist_jax.runs.run import Run
from assist_jax.runs.safeguards import better_stage
from assist_jax.runs.settling import record_choices
from assist_jax.runs.starting import starting_model
from assist_jax.runs.training_data import check_training_data, training_data
from assist_jax.runs.validation import Validation
from assist_jax.runtime.console import log
from assist_jax.storage import digest, remove
from assist_jax.storage.ownership import check_model_folder
from assist_jax.trackers.model import Model, read_settings
from assist_jax.trackers.predictor import warn_of_cuts
from assist_jax.training.loop import Job, fit

Summary = dict[str, Any]
"""How a training went: its steps, its speed, and each epoch's validation score."""

_OUR_LOGS = "events.out.tfevents.*." + "[0-9]" * 19


def execute(run: Run, plan: Plan) -> None:
    """Trains every stage of a plan that is not done, and has the teachers among them write their pseudo labels."""
    for stage in with_starts(plan):
        check_training_data(run, stage)
    for stage in plan:
        train_stage(run, stage)
        if stage.writes_labels:
            write_labels(run, stage)


def train_stage(run: Run, stage: Stage) -> Summary:
    """Trains one stage into its model folder, after the stage that it starts from, and returns how that went."""
    earlier = stage.earlier_teachers
    if stage.writes_labels or not all(run.labels_path(teacher).exists() for teacher in earlier):
        execute(run, earlier[-1:])
    for teacher in stage.teachers:
        PseudoLabels(run, teacher).check_current()
    provenance, name = stage_provenance(run, stage), run.stored_name(stage)
    if summary := finished_training(run, stage, provenance):
        log.info(f"{name}: already trained, skipped")
        return summary

    before = train_stage(run, stage.start) if stage.start and stage.start is not stage.teacher else {}
    settings, model = stage.settings, starting_model(run, stage)
    material = training_data(run, stage, model)
    _warn_of_inputs(material.data.examples, model, settings.encoder)
    if seen := stage.validation == "dev" and stage.learns_from_clean:
        log.warning(
            f"{stage.family}: the clean set both trains this model and chooses its epoch; --heldout_share parts them"
        )
    validate = Validation(run, stage, model)
    job = Job(
        stage=stage.role,
        epochs=stage.epochs,
        learning_rate=stage.learning_rate,
        config=settings.training,
        validate=validate,
        validation=stage.validation,
        logs=run.folder / "logs" / name,
        checkpoint=checkpoint_folder(run, stage, provenance),
        checkpoint_secs=settings.checkpoint_secs,
        log_steps=settings.log_steps,
        meta=material.meta,
        saved=run.upload,
        max_steps=settings.max_steps,
    )
    if not settings.model.earlier:
        run.write(lambda: record_choices(run.folder, run.choices))
    if not job.checkpoint.exists():
        run.write(lambda: list(map(remove, job.logs.glob(_OUR_LOGS))))
    trained, summary = fit(model, material.data, job, run.devices)
    summary |= material.account(summary.pop("label_weights", None), run.schema.slots)
    summary |= {"validation_trained_on": True} if seen else {}
    summary |= {"max_steps": settings.max_steps} if settings.max_steps else {}
    if stage.refines:
        trained, summary = _after_finish(model, before, trained, summary)
    encoder = {"encoder": settings.encoder, "encoder_revision": run.encoder_of(settings).revision}
    if stage.name == "primary" and (better := better_stage(run, stage, summary)):
        rival, stored = better
        summary |= {"lost_to": rival.name, "is_replaced": settings.safeguards}
        log.warning(f"primary: {rival.name} validated better" + ", so that model takes its place" * settings.safeguards)
        if settings.safeguards:
            trained, encoder = run.model(rival), {key: stored[key] for key in encoder}
            validate, summary = Validation(run, stage, trained), summary | _validation_of(stored["training"])
    trained = replace(trained, learned=trained.learned.with_own(d for s in stage.splits for d in run.dialogues(s)))
    record = {"id": digest(provenance), "id_version": ID_VERSION, **encoder, "origin": provenance, "training": summary}
    trained, card = validate.conclude(trained, record)
    run.store_model(stage, trained, record, card)
    run.write(lambda: remove(job.checkpoint))
    return summary


def finished_training(run: Run, stage: Stage, provenance: Provenance) -> Summary | None:
    """Returns how a stage's training went if its model was made from `provenance`, and None if it must be trained.

    A model that was made from anything else is refused, unless the run may overwrite it.
    """
    folder = run.model_folder(stage)
    check_model_folder(folder)
    if not (folder.exists() and any(folder.iterdir())):
        return None
    try:
        settings = read_settings(folder)
        if changed := outdated(settings["origin"], provenance):
            raise UserError(
                f"{folder} was made with {some(changed)}; name another --run_dir, or add --overwrite to replace it"
            )
        if run.config.overwrite:
            Model.load(folder)  # A damaged model is rebuilt too.
    except UserError:
        if not run.config.overwrite:
            raise
        log.info(f"{stage.name}: {folder} is out of date, and is trained again")
        return None
    return dict(settings["training"])


def checkpoint_folder(run: Run, stage: Stage, provenance: Provenance) -> Path:
    """Returns where a stage keeps its progress while it trains."""
    return run.folder / "checkpoints" / f"{stage.family}-{digest(provenance)}"


def _after_finish(start: Model, before: Summary, finished: Model, after: Summary) -> tuple[Model, Summary]:
    """Returns the refined model, unless it validates no better. The speed and the alphas stay those of its start."""
    summary = before | {"seconds": round(before["seconds"] + after["seconds"], 1), "finish": after}
    if max(after["validation_scores"]) <= max(before["validation_scores"]):
        log.info("finish: no epoch did better than the model before it, which is kept")
        return start, summary
    return finished, summary | _validation_of(after)


def _validation_of(summary: Summary) -> Summary:
    return {key: value for key, value in summary.items() if key.startswith(("validation", "best_"))}


def _warn_of_inputs(examples: Examples, model: Model, encoder: str) -> None:
    if examples.cut:
        warn_of_cuts(examples.cut, model.architecture.config.max_length)
    said = examples.per_token["token"][examples.per_token["role"] == Role.USER]
    if (unknown := (said == model.tokenizer.unk_id).sum() / max(1, len(said))) > 0.05:
        log.warning(f"{unknown:.0%} of the users' tokens are unknown to --encoder={encoder}; use one for this language")
