"""Packs dialogues for the read-once tracker, on two levels.

A row holds whole dialogues, so that the head finds a turn's past on its own device. The row is cut into short blocks,
and each turn lies within one. The encoder takes each block as a sequence, which keeps its attention cheap.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from assist_jax.batching import Arrays, Examples, Layout, build_batch

TURNS_A_BLOCK = 6
LONGEST_ROW = 2048
_TRIES = 6
"""How many dialogues may fail to fit a row before it is closed."""
Limit = Callable[[list[int]], bool]


class BlockPlan(NamedTuple):
    """Where the turns go. Both arrays hold turn numbers, with -1 for an empty place."""

    order: np.ndarray
    """[rows, turns]: each row's turns in the order of their dialogues."""
    blocks: np.ndarray
    """[rows, blocks, TURNS_A_BLOCK]: the same turns by block."""

    def take(self, rows: np.ndarray | slice) -> "BlockPlan":
        """Returns the plan of some of the rows."""
        return BlockPlan(self.order[rows], self.blocks[rows])


def training_layout(
    lengths: np.ndarray, longest: int, batch_size: int, row_tokens: int | None, longest_row: int = LONGEST_ROW
) -> Layout:
    """Returns the shape of a step of about `batch_size` turns, with a few more places than a full row needs on average.

    Args:
        lengths: The number of tokens in each turn of the corpus.
        longest: The most tokens in any turn that is trained on.
        batch_size: The mean number of turns in a step.
        row_tokens: The least length of a block, if the user has set one.
        longest_row: About the most tokens in a row.
    """
    mean = float(lengths.mean())
    # Blocks that hold fewer than two or three turns cannot be filled well.
    block_tokens = max(row_tokens or 0, 32 * math.ceil(max(longest, lengths.max(), 2.5 * mean) / 32))
    blocks = max(1, round(min(batch_size, len(lengths)) * mean / 0.95 / block_tokens))
    rows = 2 ** max(0, math.ceil(math.log2(blocks * block_tokens / max(longest_row, block_tokens))))
    blocks = math.ceil(blocks / rows)
    turns = min(blocks * TURNS_A_BLOCK, 4 * math.ceil(1.05 * blocks * block_tokens / mean / 4))
    return Layout(rows, blocks * block_tokens, turns, blocks)


def pack_blocks(
    lengths: np.ndarray, counts: np.ndarray, layout: Layout, order: np.ndarray, limit: Limit | None = None
) -> BlockPlan:
    """Puts dialogues into rows. One that is too long for a row is cut into parts, which lie in rows of their own.

    Args:
        lengths: The number of tokens in each turn.
        counts: The number of turns in each dialogue.
        layout: The shape of a row.
        order: The order in which the dialogues begin rows. The rest of a row goes to the longest ones that fit.
        limit: A further test that a row's turns must pass. Any one dialogue must pass it.
    """
    sizes, firsts = lengths.tolist(), np.cumsum(counts) - counts
    dialogues = (range(firsts[d], firsts[d] + counts[d]) for d in order.tolist())
    parts = [part for turns in dialogues for part in cut_to_rows(turns, sizes, layout)]
    waiting: dict[int, list[int]] = {}
    for number, part in enumerate(parts):
        waiting.setdefault(sum(sizes[part.start : part.stop]), []).append(number)
    totals, is_placed, rows = sorted(waiting), [False] * len(parts), []

    def longest_within(room: int) -> int | None:
        while fit := bisect_right(totals, room):
            queue = waiting[totals[fit - 1]]
            while queue and is_placed[queue[-1]]:
                queue.pop()
            if queue:
                return queue[-1]
            del totals[fit - 1]
        return None

    upcoming = 0
    while upcoming < len(parts):
        turns: list[int] = []
        blocks: list[list[int]] = []
        room, failures = layout.tokens, 0
        while failures < _TRIES:
            while upcoming < len(parts) and is_placed[upcoming]:
                upcoming += 1
            in_order = not failures and upcoming < len(parts)
            if (chosen := upcoming if in_order else longest_within(room - 8 * failures)) is None:
                break
            together = [*turns, *parts[chosen]]
            if (not limit or limit(together)) and (fitted := _fit(together, sizes, layout)):
                turns, blocks, is_placed[chosen] = together, fitted, True
                room -= sum(sizes[turn] for turn in parts[chosen])
            else:
                failures += 1
        rows += [(turns, blocks)] if turns else []
    return _plan(rows, layout)


def cut_to_rows(turns: range, sizes: Sequence[int], layout: Layout) -> list[range]:
    """Halves a dialogue's turns until each part fits an empty row. `sizes` has the number of tokens in each turn."""
    if len(turns) == 1 or fits_row(turns, sizes, layout):
        return [turns]
    halves = turns[: len(turns) // 2], turns[len(turns) // 2 :]
    return [part for half in halves for part in cut_to_rows(half, sizes, layout)]


def fits_row(turns: range, sizes: Sequence[int], layout: Layout) -> bool:
    """Tells whether these turns fit an empty row. `sizes` has the number of tokens in each turn."""
    return len(turns) <= layout.turns and _fit(list(turns), sizes, layout) is not None


def plan_rows(parts: Sequence[range], sizes: Sequence[int], layout: Layout) -> BlockPlan:
    """Gives each run of turns a row of its own, which it must fit. `sizes` has the number of tokens in each turn."""
    return _plan([(list(turns), _fit(list(turns), sizes, layout) or []) for turns in parts], layout)


def build_blocks(examples: Examples, plan: BlockPlan, layout: Layout) -> Arrays:
    """Builds the batch for up to `layout.rows` rows of a plan. The rows that it lacks are left empty.

    Returns:
        The arrays of `build_batch`. Those of tokens have shape [rows, blocks, tokens], and those of turns have shape
        [rows, turns, ...], in the order of the dialogues. Two more lead from one order to the other: `turn` is the
        place of each token's turn in its row, and `source` is the place of each turn among its row's blocks.
    """
    missing = (0, layout.rows - len(plan.order))
    order, blocks = (np.pad(x, (missing, *[(0, 0)] * (x.ndim - 1)), constant_values=-1) for x in plan)
    by_block = Layout(layout.rows * layout.blocks, layout.tokens // layout.blocks, TURNS_A_BLOCK)
    tokens = build_batch(replace(examples, per_turn={}), blocks.reshape(-1, TURNS_A_BLOCK), by_block)
    del tokens["real"]
    same = order[:, :, None] == blocks.reshape(layout.rows, 1, -1)
    places = same.argmax(1).reshape(-1, TURNS_A_BLOCK).astype(np.int32)
    tokens["turn"] = np.take_along_axis(places, np.maximum(tokens["segment_ids"], 0), axis=1)
    batch = {name: values.reshape(layout.rows, layout.blocks, -1) for name, values in tokens.items()}
    batch |= {name: values[np.maximum(order, 0)] for name, values in examples.per_turn.items()}
    # A part of a long dialogue has no earlier turns in its row.
    numbers = np.where(np.diff(order, axis=1, prepend=-2) == 1, batch["turn_number"], 0)
    starts = np.maximum.accumulate(np.where(numbers == 0, np.arange(layout.turns), 0), axis=1)
    batch["turn_number"] = (np.arange(layout.turns) - starts).astype(np.int32)
    return batch | {"source": same.argmax(2).astype(np.int32), "real": order >= 0}


def _plan(rows: list[tuple[list[int], list[list[int]]]], layout: Layout) -> BlockPlan:
    """Returns the plan of some rows, each given as its turns in order and as the turns of each block."""
    plan = BlockPlan(*(np.full((len(rows), *shape), -1) for shape in ((layout.turns,), (layout.blocks, TURNS_A_BLOCK))))
    for row, (turns, blocks) in enumerate(rows):
        plan.order[row, : len(turns)] = turns
        for block, own in enumerate(blocks):
            plan.blocks[row, block, : len(own)] = own
    return plan


def _fit(turns: list[int], sizes: Sequence[int], layout: Layout) -> list[list[int]] | None:
    """Fills one block after another with these turns, and returns each block's, or None if some do not fit."""
    if len(turns) > layout.turns or sum(sizes[turn] for turn in turns) > layout.tokens:
        return None
    blocks: list[list[int]] = []
    waiting = sorted(turns, key=sizes.__getitem__)
    lengths = [sizes[turn] for turn in waiting]
    while waiting and len(blocks) < layout.blocks:
        blocks.append([])
        room = layout.tokens // layout.blocks
        while len(blocks[-1]) < TURNS_A_BLOCK and (fit := _best_next(lengths, room)) is not None:
            room -= lengths.pop(fit)
            blocks[-1].append(waiting.pop(fit))
    return None if waiting else blocks


def _best_next(lengths: list[int], room: int) -> int | None:
    """Returns which of some sorted lengths to take: the longest that fits, unless a pair would fill `room` better."""
    fit = bisect_right(lengths, room) - 1
    if fit < 0:
        return None
    best, waste = fit, room - lengths[fit]
    if waste >= lengths[0] and fit:  # Another will fit after it in any case.
        return fit
    low, high = 0, fit
    while low < high:
        left = room - lengths[low] - lengths[high]
        if 0 <= left < waste:
            best, waste = high, left
        low, high = (low + 1, high) if left >= 0 else (low, high - 1)
    return best
