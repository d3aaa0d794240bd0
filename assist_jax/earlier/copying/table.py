"""The entries: candidates that the copying tracker can choose by their vectors, whether or not anyone spelled them."""

import jax
import jax.numpy as jnp
import numpy as np

from assist_jax.batching.examples import Arrays
from assist_jax.corpus.dialogue import DONTCARE
from assist_jax.corpus.schema import Schema
from assist_jax.earlier.copying.letters import letters
from assist_jax.earlier.copying.value_ids import EMPTY, hashed, value_id
from assist_jax.encoders.cache import Cache

_CHUNK = 16
_MOST_OPEN = 255
"""An open slot has entries for this many of its commonest candidates. The others must be spelled out."""


class Entries:
    """Each slot's entries. A slot that its schema declares open has only the empty value and `dontcare`."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._own_ids = schema, dict[tuple[str, str], int]()
        self._values: dict[tuple[str, int], str] = {}
        self._entries: list[list[tuple[int, int]]] = []
        for slot, values in schema.values.items():
            is_open, entries = slot in schema.open_slots, [(0, EMPTY)]
            most = len(values) if not is_open else 0 if schema.declares_open(slot) else _MOST_OPEN
            for number, value in enumerate(values, start=1):
                if (slot, value_id(value)) in self._values:
                    if is_open:
                        continue
                    self._own_ids[slot, value] = hashed(f"{letters(value)} {value}")  # As for C and C++.
                self._values[slot, self.id_of(slot, value)] = value
                entries += [(number, self.id_of(slot, value))] * (number <= most or value == DONTCARE)
            self._entries.append(entries)

    def id_of(self, slot: str, value: str) -> int:
        """Returns the id of a slot's value, which need not be a candidate."""
        return self._own_ids.get((slot, value)) or value_id(value)

    def candidate(self, slot: str, number: int) -> str | None:
        """Returns the slot's candidate that has this id, if it has one."""
        return self._values.get((slot, number))

    def arrays(self) -> Arrays:
        """Returns `entry_numbers` and `entry_ids`, [chunks, size], and each slot's `chunk_counts` and `is_open`."""
        padded = [[*own, *[(-1, EMPTY)] * (-len(own) % _CHUNK)] for own in self._entries]
        numbers, ids = np.concatenate(padded).astype(np.int32).T.reshape(2, -1, _CHUNK)
        return {
            "entry_numbers": numbers,
            "entry_ids": ids,
            "chunk_counts": np.array([len(own) // _CHUNK for own in padded], np.int32),
            "is_open": np.isin(self._schema.slots, self._schema.open_slots),
        }


def cache_arrays(cache: Cache) -> Arrays:
    """Returns the cache as `row_table` reads it."""
    return {"slot_vectors": cache.slots, "value_vectors": cache.values, "value_rows": cache.rows}


def row_table(constants: Arrays, slots: jax.Array) -> Arrays:
    """Returns the table of one row's `slots`, as `read_once.candidates` reads it, with `entry_ids` and `is_entry`."""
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
        "chunk_slots": owners,
        "first_entry": _CHUNK * firsts,
        "entry_vectors": constants["value_vectors"][constants["value_rows"][slots[owners, None], jnp.abs(numbers)]],
        "entry_ids": constants["entry_ids"][source].ravel(),
        "is_entry": numbers.ravel() >= 0,
    }
