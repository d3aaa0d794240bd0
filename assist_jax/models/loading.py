"""Opens a model for tracking rather than for training, with any slots and values that the user adds to it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from assist_jax.corpus.catalogue import Catalogue, CatalogueLike
from assist_jax.corpus.files.in_memory import source_of
from assist_jax.corpus.files.sources import Source
from assist_jax.corpus.readers import only_source
from assist_jax.corpus.schema import Schema, service_of
from assist_jax.corpus.schema_files import About, Described, read_described, schema_files
from assist_jax.corpus.slot_types import with_types
from assist_jax.dialogue import DONTCARE, Turn
from assist_jax.encoders.cache import extended_cache
from assist_jax.encoders.loading import Encoder
from assist_jax.errors import UserError
from assist_jax.models.locations import model_folder
from assist_jax.models.model import Model


def require_copying(model: Model, wanted: str) -> None:
    """Refuses a model that cannot take what is `wanted`, which is a catalogue or a schema."""
    if not model.architecture.spec.is_extensible:
        kind = "earlier " * model.architecture.config.earlier + model.architecture.kind
        raise UserError(f"this {kind} tracker cannot take {wanted}; train the default one, read_once, in a new run")


def with_slots(model: Model, described: Described) -> Model:
    """Returns the model with the slots and candidates of a schema added. Its own slots keep their vectors."""
    require_copying(model, "a schema")
    (values, about), old = described, model.schema
    new = {slot: about[slot] for slot in about if slot not in old.values}
    declared = {slot: new.get(slot, About()).is_open for slot in values if slot not in old.values}
    # The values of a slot that declares a type are examples of how to write it.
    is_free = {slot: not values[slot] or bool(new.get(slot, About()).type) for slot in declared}
    opened = [slot for slot, is_open in declared.items() if (is_free[slot] if is_open is None else is_open)]
    if not old.values:  # The base tracker has no labels that could have listed it.
        values = {slot: (*own, DONTCARE) for slot, own in values.items()}
    if not model.architecture.config.earlier:
        # Nothing has taught the tracker which other words would fit a new slot, so one that lists values keeps to them.
        new, opened = {s: new.get(s, About())._replace(is_open=s in opened) for s in declared}, []
    merged = {
        s: tuple(dict.fromkeys((*old.values.get(s, ()), *values.get(s, ())))) for s in sorted({*old.values, *values})
    }
    schema = replace(
        old, values=merged, about={**old.about, **new}, open_slots=tuple(sorted((*old.open_slots, *opened)))
    )
    added = with_types(replace(schema, values={slot: merged[slot] for slot in declared}))
    return with_schema(model, replace(schema, types=added.types), frozen_encoder(model))


def frozen_encoder(model: Model) -> Encoder:
    """Returns the pretrained encoder that a read-once tracker keeps."""
    return Encoder(model.architecture.shape, model.cache.encoder_params(model.params["encoder"]), model.tokenizer)


def with_schema(model: Model, schema: Schema, encoder: Encoder) -> Model:
    """Returns the model with another schema. `encoder` is the pretrained one from which its cache was made."""
    vectors = model.architecture.config.value_vectors
    return replace(model, schema=schema, cache=extended_cache(model.cache, model.schema, encoder, schema, vectors))


SchemaLike = str | os.PathLike[str] | Source | Mapping[str, Any] | list[Any]


def load_model(location: str | os.PathLike[str], schema: SchemaLike | None = None) -> Model:
    """Reads a model from a disk, a bucket or the hub, or the base tracker.

    Left to itself, JAX takes three quarters of a GPU's memory when it starts. Tracking needs far less, so if JAX has
    not started yet and the user has not chosen otherwise, it is told to take memory only as it needs it.

    Args:
        location: Where it is.
        schema: Further slots and candidates: a JSON file, its content, or a corpus that holds schema.json files.
    """
    described = None if schema is None else read_described(_schema_sources(schema))
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    with model_folder(os.fspath(location)) as folder:
        model = Model.load(folder)
    if not (model.schema.values or (described and described[0])):
        raise UserError(f"{location} has no slots of its own; describe yours with --schema=FILE")
    return model if described is None else with_slots(model, described)


def checked_catalogues(model: Model, *given: CatalogueLike | None) -> tuple[Catalogue, ...]:
    """Returns those of the catalogues that are given, after checking that the model can take them."""
    if any(each is not None for each in given):
        require_copying(model, "a catalogue")
    catalogues = tuple(Catalogue.of(each) for each in given if each is not None)
    for catalogue in catalogues:
        catalogue.check(model.schema.values)
    return catalogues


def tokens_of(model: Model, turns: Sequence[Turn], catalogues: Sequence[Catalogue]) -> list[Any]:
    """Tokenises turns, with the values of some checked catalogues marked."""
    inputs: Any = model.inputs
    tokens: list[Any] = inputs.tokenize(turns, catalogues) if catalogues else inputs.tokenize(turns)
    return tokens


def unknown_services(model: Model, turns: Iterable[Turn]) -> list[str]:
    """Returns the services that some turns name and that no slot belongs to, if the model goes by services."""
    named = {service for turn in turns for service in turn.services or ()}
    return (
        sorted(named.difference(map(service_of, model.schema.slots))) if model.architecture.spec.is_extensible else []
    )


def _schema_sources(schema: SchemaLike) -> list[Source]:
    if isinstance(schema, str | os.PathLike):
        return schema_files(Path(schema)) or [only_source(Path(schema))]
    return [schema if isinstance(schema, Source) else source_of(schema, "schema")]
