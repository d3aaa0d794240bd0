"""The read-once rollout: one pass of the encoder, and a scan of the head that never leaves the device."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from assist_jax.batching.examples import Arrays, Examples, candidate_numbers
from assist_jax.batching.packing import Layout, unpack
from assist_jax.corpus.dialogue import Turn
from assist_jax.encoders.loading import Params
from assist_jax.nn.dropout import NO_DROPOUT
from assist_jax.nn.kernels import Execution, choose_kernel
from assist_jax.nn.products import matmul_precision
from assist_jax.runtime.devices import Devices
from assist_jax.trackers.predictor import UNLIKELY, History, Predictor, Ranking, Reading, warn_of_cuts
from assist_jax.trackers.read_once import candidates
from assist_jax.trackers.read_once.blocks import TURNS_A_BLOCK, BlockPlan, build_blocks, fits_a_row, pack_blocks
from assist_jax.trackers.read_once.inputs import ReadOnceInputs
from assist_jax.trackers.read_once.network import Heard, ReadOnce

if TYPE_CHECKING:
    from assist_jax.trackers.model import Architecture, Model

_RANKED = 4
_ROW_TOKENS, _TURNS_A_ROW = 1024, 36
_ROWS_A_DEVICE = {"cpu": 4}
_ROWS_AN_ACCELERATOR = 128
_DIALOGUES_AT_ONCE = 2048


class Memory(NamedTuple):
    """All that a dialogue carries from one turn to the next. Its size does not grow with the dialogue."""

    past: Heard
    previous: jax.Array
    """[..., slots]: the number of each slot's value among its candidates."""
    changed: jax.Array
    """[..., slots]: whether the last turn changed it."""


@lru_cache(maxsize=8)
def rollout_step(architecture: "Architecture", dtype: Any, execution: Execution, ranks: int) -> Any:
    """Returns the jitted rollout of one batch.

    It takes the weights, the constants, a batch from `build_blocks`, and each row's `Memory` or None. The batch also
    has `begins`, [rows, turns], which marks the first turn of a dialogue, and `given`, [rows, turns, slots], which
    holds the states that are known already and otherwise -1.

    It returns the `ranks` best candidates of each slot and their probabilities, both [rows, turns, slots, ranks], and
    the memory after each row's last place.
    """
    graph, _ = architecture.split(dtype, execution)

    @jax.jit
    def rollout(params: Params, constants: Arrays, batch: Arrays, memory: Memory | None) -> Any:
        network: ReadOnce = nnx.merge(graph, params)
        first = constants["first_entry"]

        def advance(memory: Memory, turn: Any) -> tuple[Memory, Any]:
            now, lasting, begins, given = turn
            past, previous, changed = jax.tree.map(lambda x: jnp.where(begins, jnp.zeros_like(x).T, x.T).T, memory)
            logits = network.decide(now, past, first + previous, changed, constants, NO_DROPOUT)
            totals, best = candidates.log_totals(logits, constants), []
            for _ in range(ranks):
                entry, logit = candidates.best_entries(logits, constants)
                best.append((entry - first, jnp.exp(logit - totals)))
                logits = jax.vmap(lambda row, entry: row.at[entry].set(-jnp.inf))(logits, entry)
            state = jnp.where(given < 0, best[0][0], given)
            ranked = tuple(jnp.stack(column, axis=-1) for column in zip(*best, strict=True))
            return Memory(network.remember(past, lasting), state, state != previous), ranked

        with matmul_precision(dtype):
            now, lasting = network.read(batch, constants, NO_DROPOUT)
            turns = jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), (now, lasting, batch["begins"], batch["given"]))
            if memory is None:
                none = jnp.zeros_like(batch["given"][:, 0])
                memory = Memory(jax.tree.map(lambda x: jnp.zeros_like(x[:, 0]), lasting), none, none > 0)
            memory, ranked = jax.lax.scan(advance, memory, turns)
        return jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), ranked), memory

    return rollout


class ReadOncePredictor(Predictor):
    """Tracks whole dialogues in packed rows, and live ones a turn at a time from their `Memory`."""

    inputs: ReadOnceInputs

    def __init__(
        self,
        model: "Model",
        devices: Devices,
        precision: str = "float32",
        attention: str = "auto",
        ranked: bool = False,
    ) -> None:
        super().__init__(model, devices, precision, attention, ranked)
        block, count = 8 * math.ceil(model.architecture.config.max_length / 8), self.devices.count
        blocks, rows = math.ceil(_ROW_TOKENS / block), _ROWS_A_DEVICE.get(devices.platform, _ROWS_AN_ACCELERATOR)
        self._whole = Layout(rows * count, blocks * block, min(_TURNS_A_ROW, blocks * TURNS_A_BLOCK), blocks)
        self._live = Layout(count, block, 1)
        self.kernel = choose_kernel(attention, self.devices, model.architecture.attention(block, self.dtype))
        self._step = rollout_step(model.architecture, self.dtype, Execution(self.kernel), _RANKED if ranked else 1)
        self._values = [(None, *self.schema.values[slot]) for slot in self.slots]

    def read(self, histories: Sequence[History], done: Callable[[int], Any] = int) -> list[list[Reading]]:
        """Tracks a batch of dialogues. The few that are too long for a row go a turn at a time, to the same result."""
        readings: list[list[Reading]] = [[] for _ in histories]
        open_ones = [d for d, history in enumerate(histories) if len(history.tokens) > len(history.states)]
        fits = {d: fits_a_row([len(turn.rows) for turn in histories[d].tokens], self._whole) for d in open_ones}
        packed = [d for d in open_ones if fits[d]]
        groups = [packed[start : start + _DIALOGUES_AT_ONCE] for start in range(0, len(packed), _DIALOGUES_AT_ONCE)]
        for group in [*groups, *([d] for d in open_ones if not fits[d])]:
            own = [histories[d] for d in group]
            results = self._read_packed(own) if fits[group[0]] else [self._replay(own[0])]
            for d, history, result in zip(group, own, results, strict=True):
                readings[d] = result[len(history.states) :]
                self.cut_turns += sum(turn.is_cut for turn in history.tokens[len(history.states) :])
            done(sum(len(readings[d]) for d in group))
        return readings

    def advance_live(self, histories: Sequence[History]) -> list[Reading]:
        """Tracks the one new turn of each dialogue. Only one that has no memory yet has its earlier turns read."""
        if cut := sum(history.tokens[-1].is_cut for history in histories):
            warn_of_cuts(cut, self.architecture.config.max_length)
        return [
            self._replay(history)[-1] if history.memory is None else self._advance(history.tokens[-1], history.memory)
            for history in histories
        ]

    def warm_up(self) -> None:
        """Compiles every shape of batch now."""
        history = History(self.inputs.tokenize([Turn()] * 2))
        self.read([history])
        self.advance_live([history])

    def _read_packed(self, histories: Sequence[History]) -> list[list[Reading]]:
        examples, layout = self._examples(histories), self._whole
        counts = np.array([len(history.tokens) for history in histories])
        plan = pack_blocks(examples.lengths, counts, layout, np.arange(len(counts)))
        starts = range(0, len(plan.order), layout.rows)
        pending = [self._run(examples, plan.take(slice(start, start + layout.rows)), layout)[0] for start in starts]
        ranked = jax.tree.map(lambda *parts: unpack(parts, plan.order), *jax.device_get(pending))
        readings, ends = self._decode(*ranked), np.cumsum(counts).tolist()
        return [readings[end - count : end] for end, count in zip(ends, counts.tolist(), strict=True)]

    def _replay(self, history: History) -> list[Reading]:
        readings: list[Reading] = []
        for number, turn in enumerate(history.tokens):
            memory = readings[-1].memory if readings else None
            readings.append(self._advance(turn, memory, history.states[number : number + 1]))
        return readings

    def _advance(self, turn: Any, memory: Memory | None, states: Sequence[Any] = ()) -> Reading:
        examples = self._examples([History([turn], states)]).with_turn_fields(begins=np.array([memory is None]))
        blocks = np.full((1, 1, TURNS_A_BLOCK), -1)
        blocks[0, 0, 0] = 0
        ranked, memory = self._run(examples, BlockPlan(blocks[:, 0, :1], blocks), self._live, memory)
        return replace(self._decode(*(x[0] for x in jax.device_get(ranked)))[0], memory=memory)

    def _examples(self, histories: Sequence[History]) -> Examples:
        examples = self.inputs.examples([history.tokens for history in histories])
        states = [s for h in histories for s in (*h.states, *[None] * (len(h.tokens) - len(h.states)))]
        known = [number for number, state in enumerate(states) if state is not None]
        given = np.full((len(states), len(self.slots)), -1, np.int32)
        given[known] = np.maximum(0, candidate_numbers(self.schema, [states[number] or {} for number in known]))
        return examples.with_turn_fields(given=given, begins=examples.per_turn["turn_number"] == 0)

    def _run(self, examples: Examples, plan: BlockPlan, layout: Layout, memory: Memory | None = None) -> Any:
        self.real_tokens += int(examples.lengths[plan.order[plan.order >= 0]].sum())
        self.computed_tokens += layout.rows * layout.tokens
        return self._step(self.params, self.constants, self.devices.shard(build_blocks(examples, plan, layout)), memory)

    def _decode(self, ranked: np.ndarray, probabilities: np.ndarray) -> list[Reading]:
        """Returns a reading of each turn, from candidate numbers and probabilities of shape [turns, slots, ranks]."""
        readings = [Reading({}, {}, {}) for _ in ranked]
        listed = np.nonzero((ranked[..., 0] > 0) | (probabilities[..., 1:] >= UNLIKELY).any(-1))
        for turn, slot, numbers, shares in zip(
            *(x.tolist() for x in (*listed, ranked[listed], probabilities[listed])), strict=True
        ):
            reading, name, values = readings[turn], self.slots[slot], self._values[slot]
            if numbers[0]:
                reading.state[name], reading.confidence[name] = values[numbers[0]] or "", shares[0]
            if self.ranked:
                others: Ranking = [
                    (values[n], p) for n, p in zip(numbers[1:], shares[1:], strict=True) if p >= UNLIKELY
                ]
                reading.rankings[name] = [(values[numbers[0]], shares[0]), *others]
        return readings
