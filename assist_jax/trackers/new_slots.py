"""Gives a trained tracker further slots and candidates. Nothing is trained: the frozen encoder encodes them."""

from dataclasses import replace

from assist_jax.corpus.described import Described
from assist_jax.corpus.dialogue import DONTCARE
from assist_jax.corpus.label_slips import with_types
from assist_jax.corpus.schema import About, Schema
from assist_jax.encoders.cache import extended_cache
from assist_jax.encoders.loading import Encoder
from assist_jax.errors import UserError
from assist_jax.trackers.model import Model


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
