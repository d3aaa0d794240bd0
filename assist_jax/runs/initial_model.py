"""The model that a stage starts from: the pretrained encoder, an earlier stage's model, or `--init_model`."""

from dataclasses import replace

import jax
import numpy as np

from assist_jax.config import RunConfig
from assist_jax.console import log
from assist_jax.corpus.schema import Schema, build_schema
from assist_jax.corpus.slot_types import with_types
from assist_jax.dialogue import Dialogue, labelled_pairs
from assist_jax.encoders.cache import Cache, build_cache, cache_key
from assist_jax.encoders.loading import Params
from assist_jax.errors import UserError, some
from assist_jax.models.loading import frozen_encoder, with_schema
from assist_jax.models.locations import start_folder
from assist_jax.models.model import Model
from assist_jax.models.registry import spec_of
from assist_jax.runs.run import Run
from assist_jax.runs.stage import Stage
from assist_jax.storage.ownership import check_cache_file


def slot_value_cache(run: Run, settings: RunConfig, tracker: str | None = None) -> Cache:
    """Returns the slot/value cache for a stage's settings. It is rebuilt if the encoder or the schema has changed.

    It is for the primary model's kind of tracker, unless `tracker` names another.
    """
    schema = _candidates(run, tracker or settings.primary_model, settings)
    encoder, vectors = run.encoder_of(settings), settings.model.value_vectors
    check_cache_file(run.cache_path)
    if run.cache_path.exists():
        try:
            cache = Cache.load(run.cache_path, "it is rebuilt")
            if cache.key == cache_key(encoder, schema, vectors):
                return cache
            log.info("embed: the encoder, the schema or --value_vectors has changed, so the cache is rebuilt")
        except UserError as error:
            log.warning(str(error))
    cache = build_cache(encoder, schema, vectors)
    run.write(lambda: cache.save(run.cache_path))
    log.info(f"embed: {len(cache.slots)} slots and {len(cache.values)} distinct values encoded")
    return cache


def starting_model(run: Run, stage: Stage) -> Model:
    """Returns the model that a stage's training begins with."""
    settings = stage.settings

    def fresh(cache: Cache, start: Params | None = None) -> Model:
        encoder, seed = run.encoder_of(settings), settings.training.seed
        return Model.fresh(stage.tracker, settings.model, encoder, _schema(run, stage), cache, seed, start)

    if stage.start is None and settings.init_model:
        return _continued(run, stage)
    if stage.start is None:
        if stage.teacher and settings.primary_init == "aux":
            log.info(f"{stage.name}: it starts from the encoder, as its teacher has another tracker, encoder or input")
        return fresh(slot_value_cache(run, settings, stage.tracker))
    model = run.model(stage.start)
    if stage.start is not stage.teacher and model.architecture.kind == stage.tracker:
        return model
    wanted = fresh(model.cache, model.params)
    expected = (replace(wanted.architecture, kind=stage.start.tracker), wanted.schema.fingerprint)
    # A teacher is taken as it was trained, which may have been with other flags.
    if (model.architecture, model.schema.fingerprint) != expected:
        raise UserError(
            f"{run.model_folder(stage.start)} was trained with other flags, so the primary model cannot start from "
            "it; pass its flags, or --primary_init=encoder"
        )
    # An earlier corrector has the weights of its tracker, and some more.
    params = {name: model.params.get(name, new) for name, new in wanted.params.items()}
    return replace(wanted, params=params, learned=model.learned)


def with_pseudo_candidates(run: Run, model: Model, pseudo: list[Dialogue]) -> Model:
    """Returns a copying tracker with the candidates and counts that it would have if the noisy set had these labels.

    It forgets the values that only noisy labels had, and it lists those that the teacher found in unlabelled turns.
    """
    copying = model.architecture.spec.copying
    assert copying
    old, uses_clean = model.schema, model.schema.candidates != "train"
    dialogues = pseudo + (run.dialogues("clean") if uses_clean else [])
    others = old.index.keys() - labelled_pairs(run.dialogues("train"))
    slots = {slot: old.declared.get(slot, ()) for slot in old.slots}
    values = build_schema(dialogues, others, old.candidates, slots).values
    schema = with_types(replace(old, values=values, slips={}), dialogues)
    model = with_schema(model, schema.with_dontcare() if run.is_small else schema, frozen_encoder(model))
    tokens = run.tokens(model.inputs, "train") + (run.tokens(model.inputs, "clean") if uses_clean else [])
    return replace(model, schema=copying.fit_schema(model.inputs, dialogues, tokens))


def _candidates(run: Run, tracker: str, settings: RunConfig) -> Schema:
    """Returns the run's schema, to which a copying tracker on a small corpus adds `dontcare`.

    Nobody spells that value out, so a slot whose few labels happen to lack it could otherwise never take it.
    """
    return run.schema.with_dontcare() if spec_of(tracker, settings.model).copying and run.is_small else run.schema


def _schema(run: Run, stage: Stage) -> Schema:
    """Returns the run's schema, with what the stage's tracker wants to know of the training dialogues."""
    config, encoder = stage.settings.model, run.encoder_of(stage.settings)
    spec = spec_of(stage.tracker, config)
    if spec.copying:
        window = min(config.max_length, encoder.shape.max_position_embeddings)
        schema = _candidates(run, stage.tracker, stage.settings)
        inputs = spec.inputs(encoder.tokenizer, schema, replace(config, max_length=window))
        return run.fitted_schema(inputs, spec.copying.fit_schema)
    if config.earlier and spec.is_extensible:
        from assist_jax.earlier.copying_training import with_open_slots

        return with_open_slots(run.schema, run.dialogues("train"))
    return run.schema


def _continued(run: Run, stage: Stage) -> Model:
    """Returns the model of `--init_model` with this run's slots and candidates."""
    settings, flag = stage.settings, f"--init_model={stage.settings.init_model}"
    model = Model.load(start_folder(settings.init_model))
    encoder = frozen_encoder(model) if model.cache.encoder else run.encoder_of(settings)
    if not model.cache.encoder and model.cache.key != cache_key(
        encoder, model.schema, model.architecture.config.value_vectors
    ):
        raise UserError(f"{flag} was not trained from --encoder={settings.encoder}; name its own, which its card has")
    schema = _schema(run, stage)
    still_open = {*schema.open_slots, *(slot for slot in model.schema.open_slots if slot in schema.values)}
    model = with_schema(model, replace(schema, open_slots=tuple(sorted(still_open))), encoder)
    wanted = Model.fresh(
        stage.tracker, settings.model, encoder, model.schema, model.cache, settings.training.seed, model.params
    )
    stored, asked = (vars(each.architecture.config) for each in (model, wanted))
    # The read-once tracker's weights serve any window, and it reads none of the other trackers' settings.
    is_plain = wanted.architecture.spec.copying and model.architecture.spec.copying
    other = [f"--{n}={stored[n]}" for n in (["value_vectors"] if is_plain else stored) if asked[n] != stored[n]]
    params = {name: model.params.get(name, new) for name, new in wanted.params.items()}
    if (
        other
        or model.params.keys() - params.keys()
        or jax.tree.map(np.shape, params) != jax.tree.map(np.shape, wanted.params)
    ):
        raise UserError(
            f"{flag} is a {model.architecture.kind} tracker with {some(other) or 'other weights'}; pass its flags"
        )
    if not model.learned.own:
        log.warning(f"{flag} does not record what it learned; if it saw any test dialogue, the scores will flatter")
    return replace(wanted, params=params, learned=model.learned.passed_on())
