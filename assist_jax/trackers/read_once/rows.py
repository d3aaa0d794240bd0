"""Builds the read-once tracker's batches. A row has whole dialogues, their mentions, and their own slots only."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from assist_jax.batching import Arrays, Layout
from assist_jax.trackers.read_once.blocks import (
    LONGEST_ROW,
    TURNS_A_BLOCK,
    BlockPlan,
    build_blocks,
    fits_row,
    pack_blocks,
    training_layout,
)
from assist_jax.trackers.read_once.inputs import FIRST, LAST, OF_TURN, SLOT, ReadOnceExamples, ranges

_BY_SLOT = ("scope", "targets", "previous", "changed", "given", "shown")
_SHORT_ROW = 768
"""Where each dialogue has few of the slots, a row is kept this short, since its turns pay for all of its slots."""
_UNFRAMED_SHARE = 0.15
"""The share of training rows that are told only each dialogue's services, and not each turn's."""


class Room(NamedTuple):
    """How many mentions and slots a row has places for."""

    mentions: int
    slots: int


class RowLimit:
    """Tests whether some pieces have few enough mentions and slots for a row."""

    def __init__(self, examples: ReadOnceExamples, room: Room) -> None:
        scope, self._counts, self._room = examples.per_turn["scope"], examples.mention_counts.tolist(), room
        packed = np.packbits(scope > 0, axis=1) if room.slots < scope.shape[1] else ()
        self._masks = [int.from_bytes(own.tobytes()) for own in packed]

    def __call__(self, pieces: Sequence[int]) -> bool:
        """Tells whether these pieces may share a row."""
        used = reduce(or_, map(self._masks.__getitem__, pieces)).bit_count() if self._masks else 0
        return used <= self._room.slots and sum(map(self._counts.__getitem__, pieces)) <= self._room.mentions


def build_rows(examples: ReadOnceExamples, plan: BlockPlan, layout: Layout, room: Room) -> Arrays:
    """Returns what `build_blocks` does, with each row's `mentions`, [rows, room.mentions, 6].

    A mention's tokens count from the start of its row, and its slot is -1 if its place is empty. If there is no room
    for all the slots, `slots`, [rows, room.slots], says which a row has, and its other arrays have only those.
    """
    batch, rows = build_blocks(examples, plan, layout), layout.rows
    real, block_tokens = batch["real"], layout.tokens // layout.blocks
    pieces = plan.order[real[: len(plan.order)]]
    sizes = np.where(plan.blocks >= 0, examples.lengths[plan.blocks], 0)
    starts = np.cumsum(sizes, axis=2) - sizes + block_tokens * np.arange(layout.blocks)[:, None]
    row, counts = np.nonzero(real)[0], examples.mention_counts[pieces]
    own = examples.mentions[ranges(examples.mention_starts[pieces], counts)]
    starts = starts.reshape(len(starts), layout.blocks * TURNS_A_BLOCK)[row, batch["source"][real]]
    own[:, [FIRST, LAST]] += np.repeat(starts, counts)[:, None]
    row = np.repeat(row, counts)
    if room.slots < batch["scope"].shape[2]:
        is_used = ((batch["scope"] > 0) & real[..., None]).any(1)
        batch["slots"] = slots = np.sort(np.argsort(~is_used, axis=1, kind="stable")[:, : room.slots]).astype(np.int32)
        for name in batch.keys() & _BY_SLOT:
            axis = 3 if name == "targets" else 2
            chosen = np.expand_dims(slots, [number for number in range(1, batch[name].ndim) if number != axis])
            batch[name] = np.take_along_axis(batch[name], chosen, axis=axis)
        own[:, SLOT] = (slots[row] == own[:, SLOT, None]).argmax(1)
    mentions, in_row = np.zeros((rows, room.mentions, own.shape[1]), np.int32), np.bincount(row, minlength=rows)
    mentions[..., SLOT] = -1
    mentions[row, ranges(0 * in_row, in_row)] = own
    return batch | {"mentions": mentions}


class ReadOncePacker:
    """Packs a training set into rows once. Each epoch takes the rows in another order, with other invented names."""

    def __init__(self, examples: Any, batch_size: int, row_tokens: int | None, seed: int) -> None:
        whole = examples.whole_run or examples
        longest_row = _SHORT_ROW if (whole.per_turn["scope"] > 0).mean() < 0.25 else LONGEST_ROW
        self.layout = training_layout(whole.lengths, examples.lengths.max(), batch_size, row_tokens, longest_row)
        self._room = _training_room(examples, whole, self.layout)
        self._examples = parts = _in_parts(examples, self.layout, self._room)
        assert parts.dialogue_turns is not None
        order = np.random.default_rng(seed).permutation(len(parts.dialogue_turns))
        self._plan = pack_blocks(parts.lengths, parts.dialogue_turns, self.layout, order, RowLimit(parts, self._room))

    def plan(self, rng: np.random.Generator | None = None) -> np.ndarray:
        """Returns the number of each row of an epoch, with the seed of what is drawn for it."""
        rng, rows = rng or np.random.default_rng(0), len(self._plan.order)
        return np.c_[rng.permutation(rows), rng.integers(2**31, size=rows)]

    def turns(self, plan: np.ndarray) -> int:
        """Returns how many turns some rows are to learn from."""
        order = self._plan.order[plan[:, 0]]
        return int(self._examples.per_turn["is_learned"][order[order >= 0]].sum())

    def build(self, plan: np.ndarray, layout: Layout) -> Arrays:
        """Builds the batch of some rows, in which `real` marks the places that have a loss."""
        batch = build_rows(self._examples, self._plan.take(plan[:, 0]), layout, self._room)
        for number, seed in enumerate(plan[:, 1]):
            row, rng = {name: values[number] for name, values in batch.items()}, np.random.default_rng(seed)
            if rng.random() < _UNFRAMED_SHARE:
                row["scope"][row["scope"] > 0] = OF_TURN
            if self._examples.inventor:
                self._examples.inventor(row, rng)
        return batch | {"real": batch["real"] & batch.pop("is_learned")}


def _training_room(examples: ReadOnceExamples, whole: ReadOnceExamples, layout: Layout) -> Room:
    """Returns room for somewhat more mentions and slots than a full row has on average."""
    share = layout.tokens / whole.lengths.sum()
    mentions = max(1.5 * share * len(whole.mentions), 2 * whole.mention_counts.max(), examples.mention_counts.max(), 1)
    used = (whole.per_turn["scope"][whole.per_turn["turn_number"] == 0] > 0).sum(1)
    slots = max(used.max(), (examples.per_turn["scope"] > 0).sum(1).max(), 1.1 * share * used.sum())
    return Room(32 * math.ceil(mentions / 32), min(8 * math.ceil(slots / 8), whole.per_turn["scope"].shape[1]))


def _in_parts(examples: ReadOnceExamples, layout: Layout, room: Room) -> ReadOnceExamples:
    """Cuts each dialogue that is too long for a row into parts, and marks the pieces that have a loss as `is_learned`.

    A later part begins with the later half of the part before it. That half is read again as its past, with no loss.
    """
    assert examples.dialogue_turns is not None
    sizes, limit, parts, learned_from = examples.lengths.tolist(), RowLimit(examples, room), [], []

    def fits(start: int, end: int) -> bool:
        return fits_row(range(start, end), sizes, layout) and limit(range(start, end))

    for stop, count in zip(np.cumsum(examples.dialogue_turns).tolist(), examples.dialogue_turns.tolist(), strict=True):
        start = done = stop - count
        while done < stop:
            while start < done and not fits(start, done + 1):
                start += 1
            end = stop if fits(start, stop) else next(e for e in range(done + 1, stop) if not fits(start, e + 1))
            parts.append((start, end - start))
            learned_from.append(done)
            start, done = (start + end) // 2, end
    starts, counts = np.array(parts).T
    pieces = ranges(starts, counts)
    cut = examples.take(pieces) if len(parts) > len(examples.dialogue_turns) else examples
    is_learned = cut.per_turn["is_last"] & (pieces >= np.repeat(learned_from, counts))
    marks = {"turn_number": ranges(0 * counts, counts).astype(np.int32), "is_learned": is_learned}
    return replace(cut, per_turn=cut.per_turn | marks, dialogue_turns=counts)
