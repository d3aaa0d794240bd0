"""The read-once rollout: one pass of the encoder, and a scan of the head that never leaves the device."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from assist_jax.batching import Arrays, Examples, Layout, candidate_numbers, unpack
from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import State, Turn
from assist_jax.earlier.choosing_inputs import ReadOnceInputs
from assist_jax.earlier.choosing_network import HEADS, Heard, ReadOnce
from assist_jax.encoders.loading import Params
from assist_jax.nn.dropout import NO_DROPOUT
from assist_jax.nn.kernels import Execution, choose_kernel
from assist_jax.nn.precision import matmul_precision
from assist_jax.runtime.devices import Devices
from assist_jax.trackers.interface import (
    UNLIKELY,
    ArchitectureLike,
    History,
    ModelLike,
    Predictor,
    Reading,
    warn_of_cuts,
)
from assist_jax.trackers.read_once import candidates
from assist_jax.trackers.read_once.blocks import (
    TURNS_A_BLOCK,
    BlockPlan,
    Limit,
    build_blocks,
    cut_to_rows,
    pack_blocks,
    plan_rows,
)

_RANKED = 4
_ROW_TOKENS, _TURNS_A_ROW = 1024, 36
_CPU_ROWS, _ACCELERATOR_ROWS = (4, 1), (128, 32)
"""The rows that a device takes at once: of whole dialogues, and of live turns. On a CPU time follows the rows."""
_DIALOGUES_AT_ONCE = 2048


class Memory(NamedTuple):
    """All that a dialogue carries from one turn to the next. Its size does not grow with the dialogue."""

    past: Heard
    previous: jax.Array
    """[..., slots]: the number of each slot's value among its candidates."""
    changed: jax.Array
    """[..., slots]: whether the last turn changed it."""


@lru_cache(maxsize=8)
def rollout_step(architecture: ArchitectureLike, dtype: Any, execution: Execution, ranks: int) -> Any:
    """Returns the jitted rollout of one batch.

    It takes the weights, the constants, a batch from `build_blocks`, and each row's `Memory`. The batch also has
    `begins`, [rows, turns], which marks the first turn of a dialogue, and `given`, [rows, turns, slots], which
    holds the states that are known already and otherwise -1.

    It returns the `ranks` best candidates of each slot and their probabilities, both [rows, turns, slots, ranks], and
    the memory after each row's last turn.
    """
    graph, _ = architecture.split(dtype, execution)

    @jax.jit
    def rollout(params: Params, constants: Arrays, batch: Arrays, memory: Memory) -> Any:
        network: ReadOnce = nnx.merge(graph, params)
        first = constants["first_entry"]

        def advance(memory: Memory, turn: Any) -> tuple[Memory, Any]:
            now, lasting, begins, given, is_real = turn
            past, previous, changed = _by_row(begins, jax.tree.map(jnp.zeros_like, memory), memory)
            logits = network.decide(now, past, first + previous, changed, constants, NO_DROPOUT)
            totals, best = candidates.log_totals(logits, constants), []
            for _ in range(ranks):
                entry, logit = candidates.best_entries(logits, constants)
                best.append((entry - first, jnp.exp(logit - totals)))
                logits = jax.vmap(lambda row, entry: row.at[entry].set(-jnp.inf))(logits, entry)
            state = jnp.where(given < 0, best[0][0], given)
            ranked = tuple(jnp.stack(column, axis=-1) for column in zip(*best, strict=True))
            return _by_row(is_real, Memory(network.remember(past, lasting), state, state != previous), memory), ranked

        with matmul_precision(dtype):
            now, lasting = network.read(batch, constants, NO_DROPOUT)
            turns = (now, lasting, batch["begins"], batch["given"], batch["real"])
            memory, ranked = jax.lax.scan(advance, memory, jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), turns))
        return jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), ranked), memory

    return rollout


def _by_row(condition: jax.Array, chosen: Memory, other: Memory) -> Memory:
    """Returns `chosen` in the rows where `condition` holds, and `other` in the rest."""
    memory: Memory = jax.tree.map(
        lambda x, y: jnp.where(condition.reshape(-1, *[1] * (x.ndim - 1)), x, y), chosen, other
    )
    return memory


def empty_memory(params: Params, constants: Arrays, rows: int) -> Memory:
    """Returns the memory of `rows` dialogues that have not begun, on the host."""
    slots, depth = len(constants["first_entry"]), params["values"]["bias"].size // HEADS
    shapes = (slots, HEADS, depth), (slots, HEADS), constants["entry_values"].shape
    past = Heard(*(np.zeros((rows, *shape), np.float32) for shape in shapes))  # type: ignore[arg-type]
    return Memory(past, np.zeros((rows, slots), np.int32), np.zeros((rows, slots), bool))  # type: ignore[arg-type]


class _Found(NamedTuple):
    """A dialogue's best values and their probabilities, [turns, slots, ranks], and its memory if that is kept."""

    ranked: np.ndarray
    probabilities: np.ndarray
    memory: Any = None


class ReadOncePredictor(Predictor):
    """Tracks whole dialogues in packed rows, and live ones a turn at a time from their `Memory`."""

    inputs: ReadOnceInputs
    _make_step = staticmethod(rollout_step)

    def __init__(
        self,
        model: ModelLike,
        devices: Devices,
        precision: str = "float32",
        attention: str = "auto",
        ranked: bool = False,
    ) -> None:
        super().__init__(model, devices, precision, attention, ranked)
        self._whole, self._live = rollout_layouts(
            model.architecture.config.max_length, devices.platform, self.devices.count
        )
        self._empty = self._memory(1)
        self.kernel = choose_kernel(
            attention, self.devices, model.architecture.attention(self._live.tokens, self.dtype)
        )
        self._step = self._make_step(model.architecture, self.dtype, Execution(self.kernel), _RANKED if ranked else 1)

    def read(self, histories: Sequence[History], done: Callable[[int], Any] = int) -> list[list[Reading]]:
        """Tracks a batch of dialogues. Most share packed rows; the other ways below give the same result."""
        unread = {d: _unread(h) for d, h in enumerate(histories) if len(h.tokens) > len(h.states)}
        whole, live = self._whole, self._live
        # A few turns are quicker one at a time than in a nearly empty batch.
        is_few = sum(len(h.tokens) for h in unread.values()) * live.rows * live.tokens <= whole.rows * whole.tokens / 2
        apart = {d for d, h in unread.items() if is_few or h.memory is not None or len(_parts(h, whole)) > 1}
        packed = [d for d in unread if d not in apart]
        groups = [packed[start : start + _DIALOGUES_AT_ONCE] for start in range(0, len(packed), _DIALOGUES_AT_ONCE)]
        readings: list[list[Reading]] = [[] for _ in histories]
        for group in filter(None, [*groups, sorted(apart)]):
            own = [unread[d] for d in group]
            results = self._read_apart(own, live if is_few else whole) if group[0] in apart else self._read_packed(own)
            for d, history, found in zip(group, own, results, strict=True):
                readings[d] = self._decoded(histories[d], found)
                self.cut_turns += sum(turn.is_cut for turn in history.tokens[len(history.states) :])
            done(sum(len(readings[d]) for d in group))
        return readings

    def advance_live(self, histories: Sequence[History]) -> list[Reading]:
        """Tracks the one new turn of each dialogue. Only one that has no memory yet has its earlier turns read."""
        if cut := sum(history.tokens[-1].is_cut for history in histories):
            warn_of_cuts(cut, self.architecture.config.max_length)
        found = self._read_apart([_unread(history) for history in histories], self._live)
        return [self._decoded(history, own)[-1] for history, own in zip(histories, found, strict=True)]

    def warm_up(self) -> None:
        """Compiles every shape of batch now."""
        for layout in (self._whole, self._live):
            self._read_apart([History(self.inputs.tokenize([Turn()]))], layout)

    def _read_packed(self, histories: Sequence[History]) -> list[_Found]:
        """Tracks dialogues from their first turns, several to a row."""
        examples, layout = self._examples(histories), self._whole
        counts = np.array([len(history.tokens) for history in histories])
        plan = pack_blocks(examples.lengths, counts, layout, np.arange(len(counts)), self._limit(examples))
        memory = self.devices.shard(self._memory(layout.rows, examples))
        starts = range(0, len(plan.order), layout.rows)
        pending = [self._run(examples, plan.take(slice(s, s + layout.rows)), layout, memory)[0] for s in starts]
        ranked = jax.tree.map(lambda *parts: unpack(parts, plan.order), *jax.device_get(pending))
        return list(map(_Found, *(np.split(x, np.cumsum(counts)[:-1]) for x in ranked)))

    def _read_apart(self, histories: Sequence[History], layout: Layout) -> list[_Found]:
        """Tracks each dialogue in a row of its own, from its memory. One that outgrows the row goes on in the next."""
        found: list[list[list[np.ndarray]]] = [[] for _ in histories]
        memories, parts = [history.memory for history in histories], [_parts(h, layout) for h in histories]
        for number in range(max(map(len, parts))):
            wave = [d for d, own in enumerate(parts) if number < len(own)]
            groups = [wave[start : start + layout.rows] for start in range(0, len(wave), layout.rows)]
            pending = [
                self._start([parts[d][number]._replace(memory=memories[d]) for d in group], layout) for group in groups
            ]
            for group, (ranked, memory) in zip(groups, jax.device_get(pending), strict=True):
                for row, d in enumerate(group):
                    found[d].append([x[row, : len(parts[d][number].tokens)] for x in ranked])
                    memories[d] = jax.tree.map(partial(np.take, indices=[row], axis=0), memory)
        joined = (map(np.concatenate, zip(*own, strict=True)) for own in found)
        return [_Found(ranked, shares, memory) for (ranked, shares), memory in zip(joined, memories, strict=True)]

    def _start(self, parts: Sequence[History], layout: Layout) -> Any:
        """Starts one batch that has a row for each of these parts of dialogues."""
        examples = self._examples(parts)
        examples = examples.with_turn_fields(begins=np.zeros(len(examples), bool))
        memories = [part.memory or self._empty for part in parts] + [self._empty] * (layout.rows - len(parts))
        memory = self.devices.shard(jax.tree.map(lambda *rows: np.concatenate(rows), *memories))
        ends = np.cumsum([len(part.tokens) for part in parts]).tolist()
        plan = plan_rows(list(map(range, [0, *ends], ends)), examples.lengths.tolist(), layout)
        return self._run(examples, plan, layout, memory)

    def _examples(self, histories: Sequence[History]) -> Examples:
        examples = self.inputs.examples([history.tokens for history in histories])
        states = [s for h in histories for s in (*h.states, *[None] * (len(h.tokens) - len(h.states)))]
        return examples.with_turn_fields(**self._given(states), begins=examples.per_turn["turn_number"] == 0)

    def _run(self, examples: Examples, plan: BlockPlan, layout: Layout, memory: Any) -> Any:
        self.real_tokens += int(examples.lengths[plan.order[plan.order >= 0]].sum())
        self.computed_tokens += layout.rows * layout.tokens
        batch = self.devices.shard(self._batch(examples, plan, layout, memory))
        return self._step(self.params, self.constants, batch, memory)

    def _decoded(self, history: History, found: _Found) -> list[Reading]:
        """Returns the readings of the turns after a dialogue's known states. The last one has the memory."""
        count = len(history.tokens) - len(history.states)
        *earlier, last = self._readings(history, found.ranked[-count:], found.probabilities[-count:])
        return [*earlier, replace(last, memory=found.memory)]

    # The copying tracker overrides the methods from here on.

    def _memory(self, rows: int, packed: Examples | None = None) -> Any:
        """Returns the memory of rows that have not begun. `packed` holds their turns, if dialogues share rows."""
        return empty_memory(self.params, self.constants, rows)

    def _limit(self, examples: Examples) -> Limit | None:
        return None

    def _given(self, states: Sequence[State | None]) -> Arrays:
        known = [number for number, state in enumerate(states) if state is not None]
        given = np.full((len(states), len(self.slots)), -1, np.int32)
        given[known] = np.maximum(0, candidate_numbers(self.schema, [states[number] or {} for number in known]))
        return {"given": given}

    def _batch(self, examples: Examples, plan: BlockPlan, layout: Layout, memory: Any) -> Arrays:
        return build_blocks(examples, plan, layout)

    def _readings(self, history: History, ranked: np.ndarray, probabilities: np.ndarray) -> list[Reading]:
        return decode(self.schema, ranked, probabilities, self.ranked)


def rollout_layouts(max_length: int, platform: str, devices: int) -> tuple[Layout, Layout]:
    """Returns the shape of a batch of whole dialogues, and that of a batch of live turns."""
    block = 8 * math.ceil(max_length / 8)
    blocks, (rows, live_rows) = math.ceil(_ROW_TOKENS / block), _CPU_ROWS if platform == "cpu" else _ACCELERATOR_ROWS
    whole = Layout(rows * devices, blocks * block, min(_TURNS_A_ROW, blocks * TURNS_A_BLOCK), blocks)
    return whole, Layout(live_rows * devices, block, 1)


def decode(schema: Schema, ranked: np.ndarray, probabilities: np.ndarray, with_rankings: bool) -> list[Reading]:
    """Returns a reading of each turn, from candidate numbers and probabilities of shape [turns, slots, ranks]."""
    readings, slots = [Reading({}, {}, {}) for _ in ranked], list(schema.values.items())
    listed = np.nonzero((ranked[..., 0] > 0) | (probabilities[..., 1:] >= UNLIKELY).any(-1))
    columns = (x.tolist() for x in (*listed, ranked[listed], probabilities[listed]))
    for turn, slot, numbers, shares in zip(*columns, strict=True):
        reading, (name, values) = readings[turn], slots[slot]
        if numbers[0]:
            reading.state[name], reading.confidence[name] = values[numbers[0] - 1], shares[0]
        if with_rankings:
            likely = zip(numbers, [shares[0], *(share for share in shares[1:] if share >= UNLIKELY)], strict=False)
            reading.rankings[name] = [(values[number - 1] if number else None, share) for number, share in likely]
    return readings


def _unread(history: History) -> History:
    """Returns a dialogue without the turns that its memory has heard."""
    return history if history.memory is None else History(history.tokens[len(history.states) :], (), history.memory)


def _parts(history: History, layout: Layout) -> list[History]:
    """Cuts a dialogue into parts that each fit a row."""
    parts = cut_to_rows(range(len(history.tokens)), [len(turn.rows) for turn in history.tokens], layout)
    return [History(history.tokens[p.start : p.stop], history.states[p.start : p.stop]) for p in parts]
