"""The copying tracker's predictor, which packs dialogues by their services, and turns value ids back into text."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from assist_jax.batching import Arrays, Examples, Layout
from assist_jax.dialogue import State, Turn
from assist_jax.earlier import copying_network
from assist_jax.earlier.choosing_network import HEADS, Heard
from assist_jax.earlier.choosing_predictor import ReadOncePredictor
from assist_jax.earlier.copying_inputs import OF_TURN, CopyingInputs, CopyingTurn, slot_limit, with_row_slots
from assist_jax.earlier.copying_network import Copying, Options
from assist_jax.earlier.copying_text import BEGINS, EMPTY, ENDS, Utterance, running_hashes, span_ids
from assist_jax.encoders.loading import Params
from assist_jax.nn.dropout import NO_DROPOUT
from assist_jax.nn.kernels import Execution
from assist_jax.nn.precision import matmul_precision
from assist_jax.trackers.interface import UNLIKELY, ArchitectureLike, History, Reading
from assist_jax.trackers.read_once import candidates
from assist_jax.trackers.read_once.blocks import BlockPlan, Limit, build_blocks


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
def rollout_step(architecture: ArchitectureLike, dtype: Any, execution: Execution, ranks: int) -> Any:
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
            memory, ranked = jax.lax.scan(
                advance, memory, (now, lasting, copying_network.best_spans(found, row), by_turn)
            )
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


_ROW_SLOTS = 48
"""The slots of a packed row, if every dialogue has this few. Any other row, and a live turn, has all the slots."""


class CopyingPredictor(ReadOncePredictor):
    """Tracks as `ReadOncePredictor` does, with values that need not be candidates."""

    inputs: CopyingInputs  # type: ignore[assignment]
    _make_step = staticmethod(rollout_step)

    def warm_up(self) -> None:
        """Compiles every shape of batch now."""
        super().warm_up()
        self._read_packed([History(self.inputs.tokenize([Turn(services=())]))])

    def _memory(self, rows: int, packed: Examples | None = None) -> Any:
        return empty_memory(self.params, self._row_slots(packed) if packed else len(self.slots), rows)

    def _limit(self, examples: Examples) -> Limit | None:
        return slot_limit(examples, self._row_slots(examples))

    def _row_slots(self, examples: Examples) -> int:
        are_few = (examples.per_turn["scope"] > 0).sum(1).max() <= _ROW_SLOTS
        return min(_ROW_SLOTS, len(self.slots)) if are_few else len(self.slots)

    def _given(self, states: Sequence[State | None]) -> Arrays:
        given = self.inputs.ids([state or {} for state in states])
        return {"given": given, "is_given": np.array([state is not None for state in states])}

    def _batch(self, examples: Examples, plan: BlockPlan, layout: Layout, memory: Any) -> Arrays:
        return with_row_slots(build_blocks(examples, plan, layout), examples, memory.previous.shape[1])

    def _readings(self, history: History, ranked: np.ndarray, probabilities: np.ndarray) -> list[Reading]:
        readings, first = [Reading({}, {}, {}) for _ in ranked], len(history.states)
        before = history.states[-1] or {} if first else {}
        texts = {(slot, self.inputs.entries.id_of(slot, value)): value for slot, value in before.items()}

        def text(turn: int, slot: str, number: int) -> str | None:
            if number != EMPTY and (slot, number) not in texts:
                texts[slot, number] = self._text(slot, number, history.tokens[: first + turn + 1], texts)
            return texts.get((slot, number))

        listed = np.nonzero((ranked[..., 0] != EMPTY) | (probabilities[..., 1:] >= UNLIKELY).any(-1))
        columns = (x.tolist() for x in (*listed, ranked[listed], probabilities[listed]))
        for turn, column, ids, shares in zip(*columns, strict=True):
            reading, slot = readings[turn], self.slots[column]
            if value := text(turn, slot, ids[0]):
                reading.state[slot], reading.confidence[slot] = value, min(shares[0], 1.0)
            if self.ranked:
                likely = zip(ids, [shares[0], *(share for share in shares[1:] if share >= UNLIKELY)], strict=False)
                found = [(text(turn, slot, number), min(share, 1.0)) for number, share in likely]
                reading.rankings[slot] = [pair for pair in found if pair[0] != ""]
        return readings

    def _text(self, slot: str, number: int, turns: Sequence[CopyingTurn], held: dict[tuple[str, int], str]) -> str:
        """Returns a value as a catalogue, the slot's candidates, another slot or the latest speaker has written it."""
        return (
            next((turn.spellings[slot, number] for turn in reversed(turns) if (slot, number) in turn.spellings), "")
            or self.inputs.entries.candidate(slot, number)
            or next((value for (_, own), value in held.items() if own == number), "")
            or next(filter(None, (_passage(said, number) for turn in reversed(turns) for said in turn.said[::-1])), "")
        )


def _passage(said: Utterance, number: int) -> str:
    """Returns the last span that has this id as it was written, or an empty string."""
    edges, sizes = said.rows[:, 1], said.rows[:, 2]
    before, after, scale = running_hashes(said.letters, sizes.cumsum() - sizes, sizes.cumsum()).values()
    is_span = (edges & BEGINS > 0)[:, None] & (edges & ENDS > 0)
    found = np.argwhere(np.triu(is_span & (span_ids(before[:, None], after, scale[:, None]) == number)))
    return said.passage(*found[-1]) if len(found) else ""
