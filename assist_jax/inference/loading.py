"""Opens a model for tracking rather than for training, with any slots and values that the user adds to it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from assist_jax.corpus.catalogue import Catalogue, CatalogueLike
from assist_jax.corpus.described import read_described, schema_files
from assist_jax.corpus.dialogue import Turn
from assist_jax.corpus.in_memory import source_of
from assist_jax.corpus.readers import only_source
from assist_jax.corpus.schema import service_of
from assist_jax.corpus.sources import Source
from assist_jax.errors import UserError
from assist_jax.trackers.locations import model_folder
from assist_jax.trackers.model import Model
from assist_jax.trackers.new_slots import require_copying, with_slots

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
