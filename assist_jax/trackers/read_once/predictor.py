"""The read-once predictor, which packs dialogues for the rollout, and turns the value ids that it gives into text."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import jax
import numpy as np

from assist_jax.batching import Arrays, Layout, unpack
from assist_jax.dialogue import State, Turn
from assist_jax.nn.kernels import Execution, choose_kernel
from assist_jax.runtime.devices import Devices
from assist_jax.trackers.interface import UNLIKELY, History, ModelLike, Predictor, Reading, Tokens
from assist_jax.trackers.read_once.blocks import TURNS_A_BLOCK, BlockPlan, fits_row, pack_blocks, plan_rows
from assist_jax.trackers.read_once.inputs import ReadOnceExamples, ReadOnceInputs
from assist_jax.trackers.read_once.rollout import empty_memory, rollout_step
from assist_jax.trackers.read_once.rows import Room, RowLimit, build_rows
from assist_jax.trackers.read_once.turns import most_mentions, ranking
from assist_jax.trackers.read_once.value_ids import EMPTY, value_id

_ROW_TOKENS, _PLACES_A_ROW, _ROW_MENTIONS = 1024, 36, 384
_ROW_SLOTS = 48
"""The slots of a packed row, if every dialogue has this few. Any other row, and a live turn, has all the slots."""
_CPU_ROWS, _ACCELERATOR_ROWS = (4, 1), (128, 32)
"""The rows that a device takes at once: of whole dialogues, and of live turns. On a CPU time follows the rows."""
_DIALOGUES_AT_ONCE = 2048


class _Found(NamedTuple):
    """The best ids and their probabilities at a dialogue's pieces, [pieces, slots, ranks], and perhaps its memory."""

    ids: np.ndarray
    probabilities: np.ndarray
    memory: Any = None


class ReadOncePredictor(Predictor):
    """Tracks whole dialogues in packed rows, and live ones a turn at a time from their `Memory`."""

    inputs: ReadOnceInputs

    def __init__(
        self,
        model: ModelLike,
        devices: Devices,
        precision: str = "float32",
        attention: str = "auto",
        ranked: bool = False,
    ) -> None:
        super().__init__(model, devices, precision, attention, ranked)
        architecture, slots = model.architecture, len(self.slots)
        self._whole, self._live = rollout_layouts(architecture.config.max_length, devices.platform, self.devices.count)
        self._rooms = {self._whole: row_room(slots), self._live: Room(most_mentions(slots), slots)}
        self._empty = empty_memory(self.params, slots, 1)
        self.kernel = choose_kernel(attention, self.devices, architecture.attention(self._live.tokens, self.dtype))
        self._step = rollout_step(architecture, self.dtype, Execution(self.kernel))

    def read(self, histories: Sequence[History], done: Callable[[int], Any] = int) -> list[list[Reading]]:
        """Tracks a batch of dialogues. Most share packed rows; the other ways below give the same result."""
        return self._read(histories, [len(history.states) for history in histories], done)

    def read_guided(self, tokens: Tokens, states: Sequence[Sequence[State]]) -> list[list[Reading]]:
        """Reads every turn given the labels before it, in one pass over each dialogue."""
        return self._read(list(map(History, tokens, states)), [0] * len(tokens), int)

    def advance_live(self, histories: Sequence[History]) -> list[Reading]:
        """Tracks the one new turn of each dialogue. Only one that has no memory yet has its earlier turns read."""
        found = self._read_apart([_unread(history) for history in histories], self._live)
        return [self._decoded(h, len(h.states), own)[-1] for h, own in zip(histories, found, strict=True)]

    def warm_up(self) -> None:
        """Compiles every shape of batch now."""
        for layout in (self._whole, self._live):
            self._read_apart([History(self.inputs.tokenize([Turn()]))], layout)
        self._read_packed([History(self.inputs.tokenize([Turn(services=())]))])

    def _read(self, histories: Sequence[History], firsts: list[int], done: Callable[[int], Any]) -> list[list[Reading]]:
        """Returns the readings of each dialogue from the turn that `firsts` gives it."""
        unread = {d: _unread(h) for d, h in enumerate(histories) if len(h.tokens) > firsts[d]}
        whole, live, numbers = self._whole, self._live, list(unread)
        # A few turns are quicker one at a time than in a nearly empty batch.
        is_few = sum(len(h.tokens) for h in unread.values()) * live.rows * live.tokens <= whole.rows * whole.tokens / 2
        readings: list[list[Reading]] = [[] for _ in histories]
        for start in range(0, len(numbers), _DIALOGUES_AT_ONCE):
            own = [unread[d] for d in numbers[start : start + _DIALOGUES_AT_ONCE]]
            results = self._read_apart(own, live) if is_few else self._read_packed(own)
            for d, found in zip(numbers[start:], results, strict=False):
                readings[d] = self._decoded(histories[d], firsts[d], found)
                done(len(readings[d]))
        return readings

    def _read_packed(self, histories: Sequence[History]) -> list[_Found]:
        """Tracks dialogues several to a row. Those that have a memory, or that outgrow a row, are read apart."""
        examples, layout, room = self._examples(histories), self._whole, self._rooms[self._whole]
        if (examples.per_turn["scope"] > 0).sum(1).max() <= _ROW_SLOTS:
            room = room._replace(slots=min(room.slots, _ROW_SLOTS))
        sizes, limit, pieces = examples.lengths.tolist(), RowLimit(examples, room), _pieces(examples)
        pairs = enumerate(zip(histories, pieces, strict=True))
        apart = {
            d for d, (h, own) in pairs if h.memory is not None or not (fits_row(own, sizes, layout) and limit(own))
        }
        if apart:
            groups = sorted(apart), [d for d in range(len(histories)) if d not in apart]
            alone = self._read_apart([histories[d] for d in groups[0]], layout)
            packed = self._read_packed([histories[d] for d in groups[1]]) if groups[1] else []
            by_number = dict(zip([*groups[0], *groups[1]], [*alone, *packed], strict=True))
            return [by_number[d] for d in range(len(histories))]
        counts = np.array(list(map(len, pieces)))
        plan = pack_blocks(examples.lengths, counts, layout, np.arange(len(counts)), limit)
        memory, pending, slots = self.devices.shard(empty_memory(self.params, room.slots, layout.rows)), [], []
        for start in range(0, len(plan.order), layout.rows):
            batch = self._batch(examples, plan.take(slice(start, start + layout.rows)), layout, room)
            pending.append(self._step(self.params, self.constants, self.devices.shard(batch), memory)[0])
            slots += [np.repeat(batch["slots"][:, None], layout.turns, axis=1)] if "slots" in batch else []
        ranked = jax.tree.map(lambda *parts: unpack(parts, plan.order), *jax.device_get(pending))
        if slots:
            ranked = [_for_all_slots(x, unpack(tuple(slots), plan.order), len(self.slots)) for x in ranked]
        return list(map(_Found, *(np.split(x, np.cumsum(counts)[:-1]) for x in ranked)))

    def _read_apart(self, histories: Sequence[History], layout: Layout) -> list[_Found]:
        """Tracks each dialogue in a row of its own, from its memory. One that outgrows the row goes on in the next."""
        # A turn that is yet to come may be of any service, whose slots must then have heard these turns.
        examples, room = self._examples(histories, all_slots=True), self._rooms[layout]
        examples = replace(examples, per_turn=examples.per_turn | {"begins": np.zeros(len(examples), bool)})
        sizes, limit = examples.lengths.tolist(), RowLimit(examples, room)

        def in_rows(own: range) -> list[range]:
            fits = len(own) == 1 or (fits_row(own, sizes, layout) and limit(own))
            return [own] if fits else [*in_rows(own[: len(own) // 2]), *in_rows(own[len(own) // 2 :])]

        parts, memories = list(map(in_rows, _pieces(examples))), [h.memory or self._empty for h in histories]
        found: list[list[list[np.ndarray]]] = [[] for _ in histories]

        def start(group: Sequence[int], number: int) -> Any:
            batch = self._batch(examples, plan_rows([parts[d][number] for d in group], sizes, layout), layout, room)
            rows = [memories[d] for d in group] + [self._empty] * (layout.rows - len(group))
            memory = jax.tree.map(lambda *own: np.concatenate(own), *rows)
            return self._step(self.params, self.constants, *self.devices.shard((batch, memory)))

        for number in range(max(map(len, parts))):
            wave = [d for d, own in enumerate(parts) if number < len(own)]
            groups = [wave[first : first + layout.rows] for first in range(0, len(wave), layout.rows)]
            for group, (ranked, memory) in zip(groups, jax.device_get([start(g, number) for g in groups]), strict=True):
                for row, d in enumerate(group):
                    found[d].append([x[row, : len(parts[d][number])] for x in ranked])
                    memories[d] = jax.tree.map(partial(np.take, indices=[row], axis=0), memory)
        joined = (map(np.concatenate, zip(*own, strict=True)) for own in found)
        return [_Found(ids, shares, memory) for (ids, shares), memory in zip(joined, memories, strict=True)]

    def _examples(self, histories: Sequence[History], all_slots: bool = False) -> ReadOnceExamples:
        """Returns the dialogues' pieces, with the states that are given, whose slots are in scope if not all are."""
        states = [s for h in histories for s in (*h.states, *[None] * (len(h.tokens) - len(h.states)))]
        ids, counts = self.inputs.ids([state or {} for state in states]), np.array([len(h.tokens) for h in histories])
        further = all_slots or np.logical_or.reduceat(ids != EMPTY, np.cumsum(counts) - counts)
        examples = self.inputs.examples([history.tokens for history in histories], further)
        turn = np.cumsum(examples.per_turn["is_last"]) - examples.per_turn["is_last"]
        given: Arrays = {
            "given": ids[turn],
            "is_given": np.array([state is not None for state in states])[turn],
            "begins": examples.per_turn["turn_number"] == 0,
        }
        return replace(examples, per_turn=examples.per_turn | given)

    def _batch(self, examples: ReadOnceExamples, plan: BlockPlan, layout: Layout, room: Room) -> Arrays:
        self.real_tokens += int(examples.lengths[plan.order[plan.order >= 0]].sum())
        self.computed_tokens += layout.rows * layout.tokens
        return build_rows(examples, plan, layout, room)

    def _decoded(self, history: History, first: int, found: _Found) -> list[Reading]:
        """Returns the readings of a dialogue from its turn `first`. The last one has the memory."""
        *earlier, last = decode(self.inputs, history, first, found.ids, found.probabilities, self.ranked)
        return [*earlier, replace(last, memory=found.memory)]


def decode(
    inputs: ReadOnceInputs, history: History, first: int, ids: np.ndarray, probabilities: np.ndarray, ranked: bool
) -> list[Reading]:
    """Returns the readings of a dialogue from its turn `first`, given what a rollout found at its last pieces."""
    reader, tokens = inputs.reader, history.tokens
    ends = np.cumsum([len(turn.pieces) for turn in tokens[first:]])
    ids, probabilities = (x[len(ids) - ends[-1] + ends - 1] for x in (ids, probabilities))
    is_listed = probabilities >= UNLIKELY if ranked else np.zeros(ids.shape, bool)
    is_listed[..., 0] = (ids[..., 0] != EMPTY) | is_listed[..., 1:].any(-1)
    cells = np.nonzero(is_listed)
    by_turn: list[list[tuple[int, int, int, float]]] = [[] for _ in ids]
    for turn, *cell in zip(*(x.tolist() for x in (*cells, ids[cells], probabilities[cells].clip(max=1))), strict=True):
        by_turn[turn].append(tuple(cell))
    readings, state = [], history.states[first - 1] or {} if first else {}

    def text(turn: int, slot: str, number: int) -> str | None:
        """Returns a value's text. One that nothing lists or holds is written as the latest speaker wrote it."""
        if number == EMPTY:
            return None
        said = (reader.spelled(own, [number]).get(number) for own in tokens[turn::-1])
        shown = (value for value in tokens[turn].shown_values if value_id(value) == number)
        return reader.written(slot, number, state, chain(said, shown), tokens[turn].catalogues)

    for turn, own in enumerate(by_turn, start=first):
        reading = Reading({}, {}, {})
        for column, rank, number, share in own:
            value = text(turn, slot := reader.slots[column], number)
            if value is not None and not rank:
                reading.state[slot], reading.confidence[slot] = value, share
            if ranked:
                reading.rankings.setdefault(slot, []).append((value, share))
        readings.append(replace(reading, rankings={slot: ranking(own) for slot, own in reading.rankings.items()}))
        state = history.states[turn] or {} if turn < len(history.states) else reading.state
    return readings


def rollout_layouts(max_length: int, platform: str, devices: int) -> tuple[Layout, Layout]:
    """Returns the shape of a batch of whole dialogues, and that of a batch of live turns."""
    block = 8 * math.ceil(max_length / 8)
    blocks, (rows, live_rows) = math.ceil(_ROW_TOKENS / block), _CPU_ROWS if platform == "cpu" else _ACCELERATOR_ROWS
    whole = Layout(rows * devices, blocks * block, min(_PLACES_A_ROW, blocks * TURNS_A_BLOCK), blocks)
    return whole, Layout(live_rows * devices, block, 1)


def row_room(slots: int) -> Room:
    """Returns the room in a row of whole dialogues that has all of a tracker's `slots`."""
    return Room(max(_ROW_MENTIONS, most_mentions(slots)), slots)


def _unread(history: History) -> History:
    """Returns a dialogue without the turns that its memory has heard."""
    return history if history.memory is None else History(history.tokens[len(history.states) :], (), history.memory)


def _pieces(examples: ReadOnceExamples) -> list[range]:
    """Returns the numbers of each dialogue's pieces."""
    assert examples.dialogue_turns is not None
    ends = np.cumsum(examples.dialogue_turns).tolist()
    return list(map(range, [0, *ends], ends))


def _for_all_slots(found: np.ndarray, slots: np.ndarray, count: int) -> np.ndarray:
    """Spreads what was found for each piece's own `slots` over all `count` of them. The others are empty."""
    spread = np.zeros((len(found), count, found.shape[2]), found.dtype)
    spread[np.arange(len(found))[:, None], slots] = found
    return spread
