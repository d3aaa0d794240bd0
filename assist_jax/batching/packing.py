"""Packs turns of any length into rows of one length, so that nearly every token computed is real."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, product

import numpy as np

from assist_jax.batching.examples import Arrays, Examples
from assist_jax.errors import UserError

_GOOD_FILL = 0.96


@dataclass(frozen=True)
class Layout:
    """The shape of a batch. Each row has `tokens` tokens, and `turns` places that can each hold a turn."""

    rows: int
    tokens: int
    turns: int
    blocks: int = 1
    """The number of equal parts of a row, which the encoder takes as separate sequences."""


def pack(lengths: np.ndarray, layout: Layout, rng: np.random.Generator | None = None) -> np.ndarray:
    """Decides which turns share each row.

    Args:
        lengths: The number of tokens in each turn, with shape [turns].
        layout: The shape of a row. Its number of rows is not used.
        rng: If given, it shuffles the rows, and which of the turns of one length go where. The number of rows depends
            only on the lengths.

    Returns:
        Turn numbers of shape [all rows, layout.turns], with -1 for an empty place.
    """
    if lengths.max() > layout.tokens:
        raise ValueError(f"a turn of {lengths.max()} tokens cannot fit a row of {layout.tokens}")
    order = np.arange(len(lengths)) if rng is None else rng.permutation(len(lengths))
    plan = min((_greedy_rows(lengths, order, layout, short_middle) for short_middle in (False, True)), key=len)
    return plan if rng is None else rng.permutation(plan)


def training_layout(lengths: np.ndarray, batch_size: int, row_tokens: int | None = None) -> Layout:
    """Returns the shortest well-filled rows that make a step of about `batch_size` turns on average.

    Attention costs more as rows grow, and the head costs more as places do, so both are kept small. The layout does not
    depend on the devices, which is why their number does not change the result.

    Args:
        lengths: The number of tokens in each turn, with shape [turns].
        batch_size: The mean number of turns that a step should hold.
        row_tokens: The length of a row, if the user has fixed it.
    """
    longest, mean = int(lengths.max()), float(lengths.mean())
    budget = min(batch_size, len(lengths)) * mean / _GOOD_FILL
    shapes = [
        (rows, 8 * max(math.ceil(longest / 8), round(stretch * budget / rows / 8)))
        for rows, stretch in product(islice(_row_counts(max(1, int(1.05 * budget / longest))), 3), (1, 1.04))
    ]
    if row_tokens:
        if longest > row_tokens:
            raise UserError(f"--row_tokens={row_tokens} is less than an input of {longest}; raise it to --max_length")
        shapes = [(next(_row_counts(max(1, int(1.2 * budget / row_tokens)))), row_tokens)]
    tried = []
    for rows, tokens in shapes:
        roomy = Layout(rows, tokens, tokens // int(lengths.min()))
        tried.append((_fill(lengths, roomy), roomy))
        if tried[-1][0] >= _GOOD_FILL:
            break
    best, layout = max(tried, key=lambda attempt: attempt[0])
    turns = min(layout.turns, math.ceil(layout.tokens / mean))
    while _fill(lengths, replace(layout, turns=turns)) < min(best - 0.005, _GOOD_FILL):
        turns = min(layout.turns, turns + 1 + turns // 8)
    return replace(layout, turns=turns)


def build_batch(examples: Examples, plan: np.ndarray, layout: Layout) -> Arrays:
    """Builds the batch for some rows of a plan.

    Args:
        examples: The turns.
        plan: Up to `layout.rows` rows of what `pack` returned. The rows that it lacks are left empty.
        layout: The shape of the batch.

    Returns:
        The examples' `per_token` arrays with shape [rows, tokens], and their `per_turn` arrays with shape
        [rows, turns, ...]. Three more are added. `position` is each token's position within its turn. `segment_ids` is
        the place in the row of the turn that the token belongs to, or -1 for padding. `real`, of shape [rows, turns],
        marks the places that hold a turn.
    """
    plan = np.pad(plan, ((0, layout.rows - len(plan)), (0, 0)), constant_values=-1)
    real = plan >= 0
    lengths = np.where(real, examples.lengths[plan], 0)
    row, place = np.nonzero(real)
    counts = lengths[real]
    position = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    source = np.repeat(examples.starts[plan[real]], counts) + position
    target = np.repeat(row * layout.tokens + (np.cumsum(lengths, axis=1) - lengths)[real], counts) + position

    def spread(values: np.ndarray, padding: int = 0) -> np.ndarray:
        out = np.full(layout.rows * layout.tokens, padding, np.int32)
        out[target] = values
        return out.reshape(layout.rows, layout.tokens)

    batch = {name: spread(values[source]) for name, values in examples.per_token.items()}
    batch |= {name: values[np.maximum(plan, 0)] for name, values in examples.per_turn.items()}
    return batch | {"position": spread(position), "segment_ids": spread(np.repeat(place, counts), -1), "real": real}


def _greedy_rows(lengths: np.ndarray, order: np.ndarray, layout: Layout, short_middle: bool) -> np.ndarray:
    """Fills each row with the longest turn that fits, again and again.

    That leaves the shortest turns to the end, where they run out of places before they fill a row. With
    `short_middle` they are used up along the way instead, between a row's first turn and its last.
    """
    waiting: dict[int, list[int]] = {}
    for turn, length in zip(order.tolist(), lengths[order].tolist(), strict=True):
        waiting.setdefault(length, []).append(turn)
    sizes = sorted(waiting)
    rows = []
    while sizes:
        row, room = [-1] * layout.turns, layout.tokens
        for place in range(layout.turns):
            fit = bisect_right(sizes, room) - 1
            if fit < 0:
                break
            if short_middle and place and sizes[0] <= room - sizes[0] <= (layout.turns - 1 - place) * sizes[-1]:
                fit = 0
            room -= sizes[fit]
            row[place] = waiting[sizes[fit]].pop()
            if not waiting[sizes[fit]]:
                del sizes[fit]
        rows.append(row)
    return np.array(rows, np.int32)


def _fill(lengths: np.ndarray, layout: Layout) -> float:
    return float(lengths.sum()) / (len(pack(lengths, layout)) * layout.tokens)


def _row_counts(most: int) -> Iterator[int]:
    """Yields numbers of rows that divide well among devices (..., 16, 12, 8, 6, 4, 3, 2, 1), from `most` down."""
    while most >= 1:
        spare_bits = max(0, most.bit_length() - 2)
        most = most >> spare_bits << spare_bits
        yield most
        most -= 1


def unpack(parts: tuple[np.ndarray, ...], plan: np.ndarray) -> np.ndarray:
    """Returns the outputs of a plan's batches as [examples, ...], in the examples' own order and without padding.

    Args:
        parts: The output of each batch in turn, as [rows, turns, ...].
        plan: The example at each place of each row, or -1, as [rows, turns].
    """
    real = plan >= 0
    return np.concatenate(parts)[: len(plan)][real][np.argsort(plan[real])]
