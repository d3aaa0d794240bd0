"""The stages that build a run folder. Each does nothing if its result is up to date."""

import time
from typing import Any

from assist_jax.batching.examples import Examples, Role
from assist_jax.encoders.cache import Cache, build_cache, cache_key
from assist_jax.encoders.loading import Params
from assist_jax.errors import UserError, some
from assist_jax.inference.rollout import Predictor, warn_of_cuts
from assist_jax.metrics.scores import score
from assist_jax.runs import pseudo_labels
from assist_jax.runs.labelling import resumable_rollout
from assist_jax.runs.opening import open_run as open_run
from assist_jax.runs.provenance import Provenance, outdated, stage_origin, trained_settings
from assist_jax.runs.run import Run
from assist_jax.runs.training_data import plan_lesson
from assist_jax.runtime.console import log
from assist_jax.storage import digest, remove
from assist_jax.trackers.model import Model, read_settings
from assist_jax.training.loop import Job, fit

Summary = dict[str, Any]


def embed(run: Run) -> Cache:
    """The slot/value cache, rebuilt if the encoder or the schema has changed."""
    vectors = run.config.model.value_vectors
    if run.cache_path.exists():
        try:
            cache = Cache.load(run.cache_path, "it is rebuilt")
            if cache.key == cache_key(run.encoder, run.schema, vectors):
                return cache
            log.info("embed: the encoder, the schema or --value_vectors has changed, so the cache is rebuilt")
        except UserError as error:
            log.warning(str(error))
    cache = build_cache(run.encoder, run.schema, vectors)
    run.write(lambda: cache.save(run.cache_path))
    log.info(f"embed: {len(cache.slots)} slots and {len(cache.values)} distinct values encoded")
    return cache


def train(run: Run, stage: str) -> dict[str, Any]:
    """Trains `aux`, `primary` or `baseline` into its model folder, and returns the summary of the training."""
    run = run.teacher() if stage == "aux" else run
    config, folder, place = run.config, run.model_folder(stage), run.place(stage)
    if stage == "primary" and config.alpha:
        pseudo_labels.check_current(run)
    origin = stage_origin(run, stage)
    if training := finished_training(run, stage, origin):
        log.info(f"{place}: already trained, skipped")
        return training

    phase = "finish" if stage == "primary" and config.finishes else stage
    before = train(run.before_finish(), stage) if phase == "finish" else None
    model = _starting_model(run, phase)
    lesson = plan_lesson(run, phase, model)
    data = lesson.data
    _warn_of_inputs(data.examples, model, config.encoder)

    # Without a held-out fold, as in the paper, each model is judged on the split that it does not train on.
    validation = "heldout" if config.heldout_share else "train" if stage == "aux" else "dev"
    if seen := validation == "dev" and (config.train_on_clean or lesson.meta is not None or phase == "finish"):
        log.warning(f"{stage}: the clean set both trains this model and chooses its epoch; --heldout_share parts them")
    gold, tokens = run.dialogues(validation), run.tokens(model.inputs, validation)
    predictor = Predictor(model, run.devices, config.training.precision, config.training.attention)

    def validate(params: Params) -> float:
        predictor.set_params(params)
        scores = score(gold, predictor.rollout(gold, tokens), run.schema.slots, config.fga_lambda)
        return scores.summary()[config.training.select_metric] or 0.0

    job = Job(
        stage=phase,
        epochs=origin[f"{phase}_epochs"],
        learning_rate=origin[f"{phase}_learning_rate"],
        config=config.stage_training(stage),
        validate=validate,
        validation=validation,
        logs=run.folder / "logs" / place,
        checkpoint=run.folder / "checkpoints" / f"{stage}-{digest(origin)}",
        checkpoint_secs=config.checkpoint_secs,
        log_steps=config.log_steps,
        meta=lesson.meta,
        saved=run.upload,
    )
    if not job.checkpoint.exists():
        run.write(lambda: list(map(remove, job.logs.glob("events.out.tfevents.*"))))
    trained, training = fit(model, data, job, run.devices)
    training |= lesson.account(training.pop("label_weights", None), run.schema.slots)
    training |= {"validation_trained_on": True} if seen else {}
    if before:
        trained, training = _after_finish(model, before, trained, training)
    record = {"id": digest(origin), "encoder": config.encoder, "origin": origin, "training": training}
    run.write(lambda: trained.save(folder, record))
    run.write(lambda: remove(job.checkpoint))
    return training


def label(run: Run) -> dict[str, Any]:
    """Writes the auxiliary model's rollout over the training set as pseudo labels, and returns their record."""
    aux_id = trained_settings(run, "aux")["id"]
    if run.pseudo_path.exists():
        record = _label_record(run)
        if record and record["aux_id"] == aux_id and not (record["edited"] and run.config.overwrite):
            log.info("label: already done, skipped")
            return record
        if (record is None or record["edited"]) and not run.config.overwrite:
            raise UserError(f"{run.pseudo_path} holds labels of your own; move it away, or add --overwrite")
        log.info("label: the pseudo labels are out of date, and are written again")
    began = time.monotonic()
    model, noisy = Model.load(run.model_folder("aux")), run.dialogues("train")
    predictor = Predictor(model, run.devices, run.config.training.precision, run.config.training.attention)
    parts = run.folder / "checkpoints" / f"label-{digest(aux_id, run.config.training.precision)}"
    labels = resumable_rollout(run, predictor, run.tokens(model.inputs, "train"), parts)
    record = {
        "aux_id": aux_id,
        "agreement": score(noisy, labels, model.schema.slots, run.config.fga_lambda).summary(),
        "seconds": round(time.monotonic() - began, 1),
        "real_token_share": round(predictor.real_tokens / max(1, predictor.computed_tokens), 4),
        "open_vocabulary": model.architecture.open_vocabulary,
    }
    run.write(lambda: remove(run.pseudo_path))  # Else a bucket could hold the old labels beside the new record.
    run.write(lambda: pseudo_labels.save(run, labels, record))
    run.write(lambda: remove(parts))
    return record


def finished_training(run: Run, stage: str, origin: Provenance) -> dict[str, Any] | None:
    """The stage's summary if its model was made from `origin`; None if it must be trained."""
    folder = run.model_folder(stage)
    if not folder.exists():
        return None
    try:
        settings = read_settings(folder)
        if changed := outdated(settings["origin"], origin):
            raise UserError(
                f"{folder} was made with {some(changed)}; name another --run_dir, or add --overwrite to replace it"
            )
        if run.config.overwrite:
            Model.load(folder)  # A damaged model is rebuilt too.
    except UserError:
        if not run.config.overwrite:
            raise
        log.info(f"{stage}: {folder} is out of date, and is trained again")
        return None
    return dict(settings["training"])


def _after_finish(start: Model, before: Summary, finished: Model, after: Summary) -> tuple[Model, Summary]:
    """The finished model, unless it validates no better. The speed and the alphas stay those of the noisy set."""
    summary = before | {"seconds": round(before["seconds"] + after["seconds"], 1), "finish": after}
    if max(after["validation_scores"]) <= max(before["validation_scores"]):
        log.info("finish: no epoch did better than the model before it, which is kept")
        return start, summary
    return finished, summary | {key: value for key, value in after.items() if key.startswith(("validation", "best_"))}


def _warn_of_inputs(examples: Examples, model: Model, encoder: str) -> None:
    if examples.cut:
        warn_of_cuts(examples.cut, model.architecture.config.max_length)
    said = examples.per_token["token"][examples.per_token["role"] == Role.USER]
    if (unknown := (said == model.tokenizer.unk_id).sum() / max(1, len(said))) > 0.05:
        log.warning(f"{unknown:.0%} of the users' tokens are unknown to --encoder={encoder}; use one for this language")


def _label_record(run: Run) -> dict[str, Any] | None:
    try:
        return pseudo_labels.read_record(run)
    except UserError:
        if run.config.overwrite:
            return None
        raise


def _starting_model(run: Run, stage: str) -> Model:
    config = run.config
    if stage == "aux" and config.aux_init == "baseline":
        start = run.aux_start()
        train(start, "baseline")
        return Model.load(start.model_folder("baseline"))
    if stage == "finish":
        return Model.load(run.before_finish().model_folder("primary"))
    if stage == "primary" and config.starts_from_aux:
        model = Model.load(run.model_folder("aux"))
        wanted = Model.fresh(config.primary_model, config.model, run.encoder, run.schema, model.cache, 0)
        if (model.architecture, model.schema.fingerprint) != (wanted.architecture, wanted.schema.fingerprint):
            raise UserError(
                f"{run.model_folder('aux')} was trained with other flags, so the primary model cannot start from it; "
                "pass its flags, or --primary_init=encoder"
            )
        return model
    if stage == "primary" and config.alpha and config.primary_init == "aux":
        log.info("primary: it starts from the encoder, as the auxiliary model has another tracker, encoder or input")
    return Model.fresh(config.tracker(stage), config.model, run.encoder, run.schema, embed(run), config.training.seed)
