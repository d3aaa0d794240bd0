"""Runs a plan, and scores its models. A stage does nothing if it is up to date, and goes on where it was stopped."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from assist_jax.batching import Examples, Role
from assist_jax.console import log
from assist_jax.errors import UserError, some
from assist_jax.models.model import Model, read_settings
from assist_jax.runs import results
from assist_jax.runs.evaluation import Outcome, closing_split, evaluate, unseen_part
from assist_jax.runs.initial_model import starting_model
from assist_jax.runs.provenance import Provenance, outdated, stage_provenance
from assist_jax.runs.pseudo_labels import PseudoLabels, write_labels
from assist_jax.runs.run import Run
from assist_jax.runs.run_folder import record_choices
from assist_jax.runs.safeguards import better_stage
from assist_jax.runs.stage import ID_VERSION, Plan, Stage, with_starts
from assist_jax.runs.training_data import check_training_data, training_data
from assist_jax.runs.validation import Validation
from assist_jax.storage import digest, remove
from assist_jax.storage.ownership import check_model_folder
from assist_jax.trackers.interface import warn_of_cuts
from assist_jax.training.loop import Job, fit, kept_score

Summary = dict[str, Any]
"""How a training went: its steps, its speed, and each epoch's validation score."""

_FEWEST_CLEAN, _MORE_CLEAN = 10, 50
"""A run with this many clean dialogues says what so many more would gain."""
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
    model = material.model or model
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
        # On a CPU, the steps need every core.
        meanwhile=validate.compile_ahead if run.devices.platform != "cpu" else None,
        validation=stage.validation,
        logs=run.folder / "logs" / name,
        checkpoint=checkpoint_folder(run, stage, provenance),
        checkpoint_secs=settings.checkpoint_secs,
        log_steps=settings.log_steps,
        meta=material.meta,
        saved=run.upload,
        max_steps=settings.max_steps,
        margin=validate.margin,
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
    summary |= {"validation_jga": validate.jga(trained.params)}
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
    if kept_score(after) <= kept_score(before):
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


def run_assist(run: Run) -> dict[str, Any]:
    """Runs every stage that is not done, scores the models, and returns what results.json then holds."""
    plan, split, earlier = run.plan, closing_split(run), results.read(run)
    if not run.data.has("dev"):
        log.warning(
            "the corpus has no clean set, so no auxiliary model corrects its labels, and noisy dialogues are held out; "
            "audit finds the ones to check first"
        )
    unseen_part(run, run.dialogues(split) if split != "dev" else [], split)  # It may refuse, and should do so now.
    execute(run, plan)
    if split != "test":
        log.warning(
            f"the corpus has no test split; these scores are on {split}, which chose the epochs, so they flatter"
        )
    in_order = sorted(plan, key=lambda stage: stage.name)
    outcomes = {stage.name: evaluate(run, stage, split, earlier.get(stage.name)) for stage in in_order}
    teacher = next((stage for stage in with_starts(plan) if stage.writes_labels), None)
    has_forecast = run.config.forecast and not run.config.max_steps
    gain = _forecast(run, teacher, split, outcomes) if teacher and has_forecast else None
    return results.record(run, outcomes, whole_run=True, forecast=gain)


def _forecast(run: Run, teacher: Stage, split: str, outcomes: dict[str, Outcome]) -> dict[str, Any] | None:
    """Estimates what checking more dialogues would gain, by training the first teacher again on half of the clean set.

    Each doubling of the clean set removes about the same share of a tracker's errors, so the last predicts the next.
    The gain is that share of the errors that the final model has left.
    """
    if (count := len(run.dialogues("clean"))) < _FEWEST_CLEAN:
        return None
    halved = run.variant(clean_dialogues=count // 2)
    same = next(stage for stage in with_starts(halved.plan) if stage.name == teacher.name)
    half = replace(same, name="aux_half", writes_labels=False)
    train_stage(halved, half)
    whole = outcomes.get(teacher.name) or evaluate(run, teacher, split)
    doubling = whole.bootstrap.gain_over(evaluate(halved, half, split).bootstrap)
    scale = math.log((count + _MORE_CLEAN) / count) / math.log(count / (count // 2))
    errors, left = 100 - whole.report["jga"], 100 - outcomes["primary"].report["jga"]

    def ahead(gain: float) -> float:
        """Turns a gain from the last doubling into one from further dialogues. A loss is taken as it is."""
        return left * (1 - (errors / (errors + gain)) ** scale) if gain > 0 else scale * gain

    gains = {key: None if (own := doubling[key]) is None else round(ahead(own), 2) for key in ("gain", "low", "high")}
    return {"clean_dialogues": count, "more": _MORE_CLEAN, **gains}
