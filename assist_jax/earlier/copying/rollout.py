"""The copying tracker's rollout on the device. Values are ids there, and the host finds their text afterwards."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from assist_jax.batching.examples import Arrays
from assist_jax.earlier.copying import spans
from assist_jax.earlier.copying.inputs import OF_TURN
from assist_jax.earlier.copying.network import Copying, Options
from assist_jax.earlier.read_once.reader import HEADS, Heard
from assist_jax.encoders.loading import Params
from assist_jax.nn.dropout import NO_DROPOUT
from assist_jax.nn.kernels import Execution
from assist_jax.nn.products import matmul_precision
from assist_jax.trackers.read_once import candidates

if TYPE_CHECKING:
    from assist_jax.trackers.model import Architecture


class Memory(NamedTuple):
    """All that a dialogue carries from one turn to the next. Each array but those of `past` is [..., slots]."""

    past: Heard
    previous: Any
    """The id of each slot's value."""
    changed: Any
    offer: Any
    """The id of the best span of the earlier turns."""
    offer_weight: Any


def empty_memory(params: Params, slots: int, rows: int) -> Memory:
    """Returns the memory of `rows` dialogues that have not begun, on the host."""
    shapes = (slots, HEADS, params["values"]["bias"].size // HEADS), (slots, HEADS), (2 * slots,)
    past = Heard(*(np.zeros((rows, *shape), np.float32) for shape in shapes))  # type: ignore[arg-type]
    return Memory(past, *(np.zeros((rows, slots), kind) for kind in (np.int32, bool, np.int32, np.float32)))


@lru_cache(maxsize=8)
def rollout_step(architecture: "Architecture", dtype: Any, execution: Execution, ranks: int) -> Any:
    """Returns the jitted rollout of one batch, which is called as that of `read_once.predictor` is.

    The batch has `is_given`, [rows, turns], beside `given`. The values that it returns are ids, for all the slots.
    """
    graph, _ = architecture.split(dtype, execution)

    @jax.jit
    def rollout(params: Params, constants: Arrays, batch: Arrays, memory: Memory) -> Any:
        network: Copying = nnx.merge(graph, params)

        def of_row(row: Arrays, table: Arrays, now: Heard, lasting: Heard, found: Any, memory: Memory) -> Any:
            def advance(memory: Memory, turn: Any) -> tuple[Memory, Any]:
                now, lasting, (ids, weights), own = turn
                old = jax.tree.map(lambda x: jnp.where(own["begins"], jnp.zeros_like(x), x), memory)
                is_active = own["scope"] == OF_TURN
                known: tuple[Heard, Heard, jax.Array, jax.Array, jax.Array] = jax.tree.map(
                    lambda x: x[None], (now, old.past, old.previous, old.changed, is_active)
                )
                options = network.decide(*known, table, NO_DROPOUT)
                said = ids.at[:, 2].set(old.offer), weights.at[:, 2].set(old.offer_weight)
                ranked, shares = _ranked(options, *said, old.previous, table, ranks)
                ranked = jnp.where(is_active[:, None], ranked, old.previous[:, None])
                shares = jnp.where(is_active[:, None], shares, jnp.arange(ranks) == 0)
                state = jnp.where(own["is_given"], own["given"], ranked[:, 0])
                offer = _better_offer(old.offer, old.offer_weight * network.kept()[HEADS], ids[:, 2], weights[:, 2])
                new = Memory(network.remember(old.past, lasting), state, state != old.previous, *offer)
                return jax.tree.map(lambda x, y: jnp.where(own["real"], x, y), new, memory), (ranked, shares)

            by_turn = {name: row[name] for name in ("begins", "scope", "is_given", "given", "real")}
            memory, ranked = jax.lax.scan(advance, memory, (now, lasting, spans.best_spans(found, row), by_turn))
            shape = (len(row["real"]), len(constants["is_open"]), ranks)
            return tuple(jnp.zeros(shape, x.dtype).at[:, row["slots"]].set(x) for x in ranked), memory

        with matmul_precision(dtype):
            tables = network.tables(batch, constants)
            return jax.vmap(of_row)(batch, tables, *network.read(batch, tables, NO_DROPOUT), memory)

    return rollout


def _ranked(
    options: Options, span_ids: jax.Array, weights: jax.Array, previous: jax.Array, table: Arrays, ranks: int
) -> tuple[jax.Array, jax.Array]:
    """Returns one turn's best values and their probabilities, [slots, ranks], among the best of each kind of option."""
    entries, best = options.entries, []
    for _ in range(ranks):
        entry = candidates.best_entries(entries, table)[0][0]
        best.append(table["entry_ids"][entry])
        entries = entries.at[0, entry].set(-1)
    referred = previous[jnp.where(jnp.eye(len(previous), dtype=bool), 0, options.held[0]).argmax(-1)]
    is_entry = table["is_entry"] & (candidates.to_entries(referred[None], table) == table["entry_ids"])
    may_refer = table["is_open"] | (candidates.slot_sums(is_entry.astype(jnp.float32), table)[0] > 0)
    said = jnp.where(weights > 0, span_ids, previous[:, None])
    ids = jnp.stack([previous, *best, jnp.where(may_refer, referred, previous), *said.T])
    shares = options.of(ids, jnp.where(ids[..., None] == span_ids, weights, 0), previous[None], table)
    is_repeat = ((ids[:, None] == ids) & jnp.tri(len(ids), k=-1, dtype=bool)[..., None]).any(1)
    shares, places = jax.lax.top_k(jnp.where(is_repeat, 0, shares).T, ranks)
    return jnp.take_along_axis(ids.T, places, axis=1), shares


def _better_offer(old: jax.Array, faded: jax.Array, new: jax.Array, weight: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the id and the weight of the better of two spans. Two spans of one value add up."""
    return jnp.where(weight > faded, new, old), jnp.where(new == old, faded + weight, jnp.maximum(faded, weight))
