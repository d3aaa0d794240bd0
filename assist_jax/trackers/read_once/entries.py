"""The entries: candidates that the tracker can choose by their vectors, whether or not anyone has spelled them out."""

import jax
import jax.numpy as jnp
import numpy as np

from assist_jax.batching.examples import Arrays
from assist_jax.corpus.dialogue import DONTCARE
from assist_jax.corpus.schema import Schema
from assist_jax.corpus.value_types import KINDS
from assist_jax.encoders.cache import Cache
from assist_jax.trackers.read_once.value_ids import EMPTY, value_id

_CHUNK = 16
_MOST_ENTRIES = 255
"""Of a slot that no schema closes. Its other candidates are taken from the dialogue, where they are marked."""
_MOST_TYPED = 14
"""Of a slot with a type, whose values are marked however they are said."""


def entry_arrays(schema: Schema) -> Arrays:
    """Returns `entry_numbers` and `entry_ids`, [chunks, size], and the slots' `chunk_counts`, `is_open`, `types`."""
    padded = [[*own, *[(-1, EMPTY)] * (-len(own) % _CHUNK)] for own in (_entries(schema, s) for s in schema.slots)]
    numbers, ids = np.concatenate(padded).astype(np.int32).T.reshape(2, -1, _CHUNK)
    kinds = [slot in schema.types and schema.types[slot].kind for slot in schema.slots]
    return {
        "entry_numbers": numbers,
        "entry_ids": ids,
        "chunk_counts": np.array([len(own) // _CHUNK for own in padded], np.int32),
        "is_open": np.array(list(map(schema.takes_spans, schema.slots))),
        "types": np.array([[own == kind for kind in KINDS] for own in kinds], np.float32),
    }


def _entries(schema: Schema, slot: str) -> list[tuple[int, int]]:
    """Returns the candidate number and the id of each of a slot's entries, of which the first is the empty value."""
    values, numbers = schema.values[slot], {EMPTY: 0}
    most = 0 if schema.declares_open(slot) else _MOST_TYPED if slot in schema.types else _MOST_ENTRIES
    most = len(values) if schema.is_closed(slot) else most
    for number, value in enumerate(values, start=1):
        if (number <= most or value == DONTCARE) and value not in schema.slips.get(slot, ()):
            numbers.setdefault(value_id(value), number)
    return [(number, own) for own, number in numbers.items()]


def cache_arrays(cache: Cache) -> Arrays:
    """Returns the cache as `slot_table` reads it."""
    return {"slot_vectors": cache.slots, "value_vectors": cache.values, "value_rows": cache.rows}


def slot_table(constants: Arrays, slots: jax.Array) -> Arrays:
    """Returns the table of some `slots`, as candidates.py reads it, with `entry_ids` and `is_entry`."""
    all_counts = constants["chunk_counts"]
    counts, chunk = all_counts[slots], jnp.arange(len(constants["entry_ids"]) - len(all_counts) + len(slots))
    firsts = jnp.cumsum(counts) - counts
    owners = (chunk[:, None] >= firsts).sum(1) - 1
    within = chunk - firsts[owners]
    source = (jnp.cumsum(all_counts) - all_counts)[slots[owners]] + jnp.minimum(within, counts[owners] - 1)
    numbers = jnp.where((within < counts[owners])[:, None], constants["entry_numbers"][source], -1)
    return {
        "slot_vectors": constants["slot_vectors"][slots],
        "is_open": constants["is_open"][slots],
        "types": constants["types"][slots],
        "chunk_slots": owners,
        "first_entry": _CHUNK * firsts,
        "entry_vectors": constants["value_vectors"][constants["value_rows"][slots[owners, None], jnp.abs(numbers)]],
        "entry_ids": constants["entry_ids"][source].ravel(),
        "is_entry": numbers.ravel() >= 0,
    }
