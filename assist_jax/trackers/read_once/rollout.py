"""The rollout: one pass of the encoder, and a scan of the head that never leaves the device.

Values are ids there, and the host finds their text afterwards. Training sums over all spans that spell a value, while
a rollout keeps the best few of each source, so that its memory does not grow.
"""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from assist_jax.batching import Arrays
from assist_jax.dialogue import NONE
from assist_jax.encoders.loading import Params
from assist_jax.nn.dropout import NO_DROPOUT
from assist_jax.nn.kernels import Execution
from assist_jax.nn.precision import matmul_precision
from assist_jax.runtime.devices import compiler_options
from assist_jax.trackers.interface import ArchitectureLike
from assist_jax.trackers.read_once import candidates, spans
from assist_jax.trackers.read_once.inputs import OF_TURN
from assist_jax.trackers.read_once.network import (
    HEADS,
    Heard,
    Known,
    Options,
    ReadOnce,
    by_table,
    source_shares,
)
from assist_jax.trackers.read_once.spans import GROUPS, Offers
from assist_jax.trackers.read_once.value_ids import EMPTY, value_id

RANKS = 4
"""How many values of each slot a rollout gives."""
_FEW = 3
"""How many values are kept of each source of spans, and of the other slots'."""


class Gathered(NamedTuple):
    """What the slots have taken from some text."""

    heard: Heard
    offers: Offers


class Memory(NamedTuple):
    """All that a dialogue carries from one piece to the next. Each array starts with [rows, slots]."""

    now: Gathered
    """From the pieces of a turn that has not ended."""
    past: Gathered
    previous: Any
    """The id of each slot's value."""
    changed: Any
    """Whether the last turn changed it."""


def empty_memory(params: Params, slots: int, rows: int) -> Memory:
    """Returns the memory of `rows` dialogues that have not begun, on the host."""

    def zeros(*shape: int, dtype: Any = np.float32) -> Any:
        return np.zeros((rows, slots, *shape), dtype)

    heard = Heard(zeros(HEADS, params["values"]["bias"].size // HEADS), zeros(HEADS), zeros(GROUPS))
    nothing = Gathered(heard, Offers(zeros(GROUPS, _FEW, dtype=np.int32), zeros(GROUPS, _FEW)))
    return Memory(nothing, nothing, zeros(dtype=np.int32), zeros(dtype=bool))


@lru_cache(maxsize=8)
def rollout_step(architecture: ArchitectureLike, dtype: Any, execution: Execution) -> Any:
    """Returns the jitted rollout of one batch.

    It takes the weights, the constants, a batch from `build_rows`, and each row's `Memory`. The batch also has
    `begins`, [rows, places], which marks the first piece of a dialogue, and `is_given`, which marks the pieces whose
    state is known already. `given`, [rows, places, slots], holds those states.

    It returns the ids of each slot's best values and their probabilities, both [rows, places, slots, RANKS], and the
    memory after each row's last piece. Only a turn's last piece has values that mean anything.
    """
    graph, _ = architecture.split(dtype, execution)

    @partial(jax.jit, compiler_options=compiler_options())
    def rollout(params: Params, constants: Arrays, batch: Arrays, memory: Memory) -> Any:
        network: ReadOnce = nnx.merge(graph, params)
        names = ("begins", "real", "is_last", "scope", "is_given", "given", "shown", "is_shown")

        def advance(memory: Memory, piece: tuple[Gathered, Arrays]) -> tuple[Memory, Offers]:
            gathered, own = piece
            empty = jax.tree.map(jnp.zeros_like, memory)
            old = _by_row(own["begins"], empty, memory)
            now = _added(old.now, gathered)
            ranked = _ranked(network, old._replace(now=now), own, tables)
            state = jnp.where(own["is_given"][:, None], own["given"], ranked.ids[..., 0])
            kept = network.kept()
            offers = old.past.offers._replace(weights=kept.spans * old.past.offers.weights)
            past = _added(Gathered(jax.tree.map(jnp.multiply, kept, old.past.heard), offers), now)
            ended = Memory(empty.now, past, state, state != old.previous)
            return _by_row(own["real"], _by_row(own["is_last"], ended, old._replace(now=now)), memory), ranked

        with matmul_precision(dtype):
            tables = network.tables(batch, constants, NO_DROPOUT)
            heard, found = network.read(batch, tables, NO_DROPOUT)
            gathered = Gathered(heard, spans.best_offers(found, batch, _FEW))
            pieces = (gathered, {name: batch[name] for name in names if name in batch})
            memory, ranked = jax.lax.scan(advance, memory, jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), pieces))
        return tuple(jnp.swapaxes(x, 0, 1) for x in ranked), memory

    return rollout


def _added(old: Gathered, new: Gathered) -> Gathered:
    return Gathered(jax.tree.map(jnp.add, old.heard, new.heard), spans.merged(old.offers, new.offers))


def _by_row(condition: jax.Array, chosen: Memory, other: Memory) -> Memory:
    """Returns `chosen` in the rows where `condition` holds, and `other` in the rest."""
    memory: Memory = jax.tree.map(
        lambda x, y: jnp.where(condition.reshape(-1, *[1] * (x.ndim - 1)), x, y), chosen, other
    )
    return memory


def _ranked(network: ReadOnce, memory: Memory, piece: Arrays, tables: Arrays) -> Offers:
    """Returns the best values of one turn of each row with their probabilities, [rows, slots, RANKS]."""
    now, past, previous, changed = memory
    ids, weights = (jnp.concatenate(pair, axis=2) for pair in zip(now.offers, past.offers, strict=True))
    shares = source_shares(weights, jnp.concatenate([now.heard.spans, past.heard.spans], axis=2)[..., None])
    shown, is_active = piece.get("shown"), piece["scope"] == OF_TURN
    asked = previous[..., None] if shown is None else jnp.concatenate([previous[..., None], shown], axis=-1)
    own_shares = jnp.where(asked[..., None, None] == ids[:, :, None], shares[:, :, None], 0).sum(-1)
    known = Known(now.heard, past.heard, previous, changed, is_active, own_shares, shown, piece.get("is_shown"))
    options: Options = network.decide(jax.tree.map(lambda x: x[:, None], known), tables, NO_DROPOUT)

    def listed(table: Arrays, entries: jax.Array, held: jax.Array, previous: jax.Array) -> list[tuple[Any, Any]]:
        """Returns the best entries, and the best of the other slots' values that a slot may take."""
        found, place = [], jnp.arange(entries.shape[1])
        for _ in range(RANKS):
            entry, chance = candidates.best_entries(entries, table)
            found.append((table["entry_ids"][entry][..., None], jnp.maximum(chance, 0)[..., None]))
            entries = jnp.where(candidates.to_entries(entry, table) == place, -1, entries)
        chances, others = spans.top_few(held, min(_FEW, held.shape[-1]))
        values = jax.vmap(lambda row, others: row[others])(previous, others)
        is_entry = [
            candidates.slot_sums((candidates.to_entries(own, table) == table["entry_ids"]).astype(jnp.float32), table)
            for own in jnp.unstack(values, axis=-1)
        ]
        may_take = table["is_open"][:, None] | (jnp.stack(is_entry, axis=-1) > 0)
        return [*found, (values, jnp.where(may_take, chances, 0))]

    is_own = jnp.eye(previous.shape[1], dtype=bool)
    found = by_table(listed, tables, options.entries, jnp.where(is_own, 0, options.held), previous[:, None])
    flat = (*previous.shape, -1)
    pairs = [
        (previous, jnp.where(is_own, options.held, 0).sum(-1)),
        *found,
        (ids, options.spans[:, 0, ..., None] * shares),
        *([] if shown is None else [(shown, options.shown)]),
    ]
    ids, chances = (jnp.concatenate([x.reshape(flat) for x in column], axis=-1) for column in zip(*pairs, strict=True))
    # Wherever a state is read, these words mean an empty slot, so they must when they are copied too.
    ids = jnp.where((ids == value_id(NONE)) | (ids == value_id("not mentioned")), EMPTY, ids)
    # A slot of another service keeps its value.
    return spans.best_values(ids, jnp.where(is_active[..., None], chances, jnp.arange(ids.shape[-1]) == 0), RANKS)
