"""The entries, which are the candidates that the tracker can choose by their vectors, in one flat table.

The table is cut into chunks of equal size, and each slot has whole chunks of its own. An entry's number in the table is
its slot's `first_entry` plus its number among that slot's candidates.
"""

import jax
import jax.numpy as jnp
import numpy as np

from assist_jax.batching import Arrays
from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import DONTCARE
from assist_jax.encoders.cache import Cache
from assist_jax.text.value_types import KINDS
from assist_jax.trackers.read_once.value_ids import EMPTY, value_id

_SMALLEST_CHUNK, _CHUNKS_A_SLOT = 16, 4
"""A larger table has larger chunks, which multiply faster. Its padding stays near an eighth of it."""
BARRED = -1e9
"""The logit of the padding at the end of a slot's last chunk."""


def candidate_table(cache: Cache) -> Arrays:
    """Returns the cache as the read-once network reads it.

    Returns:
        `slot_vectors`, [slots, hidden]. `entry_vectors`, [chunks, size, hidden]. `entry_values`, [entries]: which
        distinct value each entry is, or -1 for padding. `chunk_slots`, [chunks]. `first_entry`, [slots].
        `entry_of_value`, [distinct values, slots]: a value's entry in each slot, or -1 if it is no candidate there.
    """
    counts = (cache.rows >= 0).sum(1)
    size = max(_SMALLEST_CHUNK, 2 ** int(np.log2(counts.mean() / _CHUNKS_A_SLOT)))
    chunks = -(-counts // size)
    padded = np.pad(cache.rows, ((0, 0), (0, size)), constant_values=-1)
    values = np.concatenate([rows[: count * size] for rows, count in zip(padded, chunks, strict=True)])
    chunk_slots = np.repeat(np.arange(len(chunks), dtype=np.int32), chunks)
    entry_of_value, entries = np.full((len(cache.values), len(chunks)), -1, np.int32), np.flatnonzero(values >= 0)
    entry_of_value[values[entries], chunk_slots[entries // size]] = entries
    return {
        "slot_vectors": cache.slots,
        "entry_vectors": cache.values[values].reshape(-1, size, cache.values.shape[1]),
        "entry_values": values,
        "chunk_slots": chunk_slots,
        "first_entry": (size * (np.cumsum(chunks) - chunks)).astype(np.int32),
        "entry_of_value": entry_of_value,
    }


def distances(points: jax.Array, table: Arrays) -> jax.Array:
    """Returns the L2 distance from each slot's point, [turns, slots, hidden], to its entries, as [turns, entries]."""
    vectors, slots = table["entry_vectors"], table["chunk_slots"]
    own = jnp.swapaxes(points, 0, 1)[slots]
    products = jnp.einsum("kth,kch->tkc", own, vectors, precision=jax.lax.Precision.HIGHEST)
    squared = jnp.square(points).sum(-1)[:, slots, None] - 2 * products + jnp.square(vectors).sum(-1)
    return jnp.sqrt(jnp.maximum(squared, 1e-6)).reshape(len(points), -1)  # The root's slope is infinite at zero.


def to_entries(by_slot: jax.Array, table: Arrays) -> jax.Array:
    """Gives each entry its slot's number: [turns, slots] to [turns, entries]."""
    return jnp.repeat(by_slot[:, table["chunk_slots"]], _size(table), axis=1)


def add_at(logits: jax.Array, entries: jax.Array, added: jax.Array) -> jax.Array:
    """Adds to some of each turn's logits. Both arrays are [turns, any], and an entry past the table is skipped."""
    return jax.vmap(lambda row, entries, added: row.at[entries].add(added, mode="drop"))(logits, entries, added)


def slot_sums(by_entry: jax.Array, table: Arrays) -> jax.Array:
    """Adds up each slot's entries: [turns, entries] to [turns, slots]."""
    by_chunk = by_entry.reshape(len(by_entry), -1, _size(table)).sum(-1)
    return jnp.matmul(by_chunk, _owners(table).astype(by_entry.dtype).T, precision=jax.lax.Precision.HIGHEST)


def best_entries(logits: jax.Array, table: Arrays) -> tuple[jax.Array, jax.Array]:
    """Returns each slot's best entry and its logit, both [turns, slots], from logits of shape [turns, entries]."""
    chunks = logits.reshape(len(logits), -1, _size(table))
    own = jnp.where(_owners(table), chunks.max(-1)[:, None], -jnp.inf)
    chunk = argmax(own)
    return chunk * _size(table) + argmax(jnp.take_along_axis(chunks, chunk[..., None], axis=1)), own.max(-1)


def argmax(x: jax.Array) -> jax.Array:
    """Returns `x.argmax(-1)` by two plain reductions, which a CPU vectorises, as it does not the usual joint one."""
    places = jnp.arange(x.shape[-1], dtype=jnp.float32)
    return jnp.where(x == x.max(-1, keepdims=True), places, places[-1]).min(-1).astype(jnp.int32)


def log_totals(logits: jax.Array, table: Arrays) -> jax.Array:
    """Returns the log-sum-exp of each slot's logits: [turns, entries] to [turns, slots]."""
    peak = best_entries(jax.lax.stop_gradient(logits), table)[1]
    return peak + jnp.log(slot_sums(jnp.exp(logits - to_entries(peak, table)), table))


def _owners(table: Arrays) -> jax.Array:
    """Returns which chunks belong to each slot, [slots, chunks]."""
    owners: jax.Array = table["chunk_slots"] == jnp.arange(len(table["first_entry"]))[:, None]
    return owners


def _size(table: Arrays) -> int:
    """Returns the number of entries in a chunk."""
    return int(table["entry_vectors"].shape[1])


CHUNK = 16
_MOST_ENTRIES = 255
"""Of a slot that no schema closes. Its other candidates are taken from the dialogue, where they are marked."""
_MOST_TYPED = 14
"""Of a slot with a type, whose values are marked however they are said."""


def entry_arrays(schema: Schema) -> Arrays:
    """Returns `entry_numbers` and `entry_ids`, [chunks, size], and the slots' `chunk_counts`, `is_open`, `types`."""
    padded = [[*own, *[(-1, EMPTY)] * (-len(own) % CHUNK)] for own in (_entries(schema, s) for s in schema.slots)]
    numbers, ids = np.concatenate(padded).astype(np.int32).T.reshape(2, -1, CHUNK)
    kinds = [slot in schema.types and schema.types[slot].kind for slot in schema.slots]
    return {
        "entry_numbers": numbers,
        "entry_ids": ids,
        "chunk_counts": np.array([len(own) // CHUNK for own in padded], np.int32),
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
    """Returns the table of some `slots`, with `entry_ids` and `is_entry`."""
    all_counts = constants["chunk_counts"]
    counts, chunk = all_counts[slots], jnp.arange(len(constants["entry_ids"]) - len(all_counts) + len(slots))
    firsts = jnp.cumsum(counts) - counts
    owners = (chunk[:, None] >= firsts).sum(1) - 1
    within = chunk - firsts[owners]
    source = (jnp.cumsum(all_counts) - all_counts)[slots[owners]] + jnp.minimum(within, counts[owners] - 1)
    numbers = jnp.where((within < counts[owners])[:, None], constants["entry_numbers"][source], -1)
    return {
        **{name: constants[name][slots] for name in ("slot_vectors", "is_open", "types") if name in constants},
        "chunk_slots": owners,
        "first_entry": CHUNK * firsts,
        "entry_vectors": constants["value_vectors"][constants["value_rows"][slots[owners, None], jnp.abs(numbers)]],
        "entry_ids": constants["entry_ids"][source].ravel(),
        "is_entry": numbers.ravel() >= 0,
    }
