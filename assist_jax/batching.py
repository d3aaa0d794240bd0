"""A tracker's tokenised turns, and how they are packed into rows of one length, so that little is padding."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np

from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import State
from assist_jax.errors import UserError

Arrays = dict[str, Any]
"""Named arrays, on the host or on the devices."""


class Role(IntEnum):
    """The part of an input that a token belongs to. The roles from SYSTEM on are BERT's second segment."""

    OPENING = 0
    HISTORY = 1
    STATE = 2
    SYSTEM = 3
    USER = 4
    CLOSING = 5


def is_spoken(role: Any) -> Any:
    """Returns a mask of the tokens that someone said, given an array of roles. It leaves out the state and markers."""
    return (role == Role.HISTORY) | (role == Role.SYSTEM) | (role == Role.USER)


class Context(NamedTuple):
    """What a turn-by-turn tracker knows at one turn: the dialogue's tokens, the turn's number, and the state before."""

    tokens: Sequence[Any]
    turn: int
    previous: State


@dataclass(frozen=True)
class Examples:
    """The inputs of many turns, laid end to end. `lengths` has the number of tokens in each, with shape [turns]."""

    lengths: np.ndarray
    per_token: Arrays
    """`token` and `role`, and whatever else the tracker wants; each of shape [all tokens]."""
    per_turn: Arrays = field(default_factory=dict)
    """Each of shape [turns, ...]."""
    cut: int = 0
    """The turns whose own text or state did not fit the window. Cutting history is routine and not counted."""
    dialogue_turns: np.ndarray | None = None
    """The number of turns in each dialogue, if a dialogue's turns must stand side by side in one row of a batch."""
    whole_run: "Examples | None" = None
    """The turns of all the run's stages, if they are to decide the step's shape, so that the stages share one step."""

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        """The index of each turn's first token, with shape [turns]."""
        return np.cumsum(self.lengths) - self.lengths

    def with_turn_fields(self, **fields: np.ndarray) -> "Examples":
        """Returns the same inputs with more arrays of shape [turns, ...], such as the targets."""
        return replace(self, per_turn=self.per_turn | fields)


def candidate_numbers(schema: Schema, states: Sequence[State]) -> np.ndarray:
    """Returns the number of each slot's value among its candidates, with shape [turns, slots].

    An empty slot gets 0, and a value that is no candidate gets -1.
    """
    columns = {slot: number for number, slot in enumerate(schema.slots)}
    numbers = np.zeros((len(states), len(columns)), np.int32)
    for row, state in zip(numbers, states, strict=True):
        for pair in state.items():
            if pair[0] in columns:
                slot, candidate = schema.index.get(pair) or (columns[pair[0]], -1)
                row[slot] = candidate
    return numbers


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


class RowPacker:
    """The usual `Packer`. It packs every epoch anew, and the encoder takes each row as one sequence."""

    def __init__(self, examples: Examples, batch_size: int, row_tokens: int | None, seed: int) -> None:
        self._examples, self.layout = examples, layout_for(examples, batch_size, row_tokens)

    def plan(self, rng: np.random.Generator | None = None) -> np.ndarray:
        """Returns the turns of each row of an epoch, as `pack` does."""
        return pack_examples(self._examples, self.layout, rng)

    def turns(self, plan: np.ndarray) -> int:
        """Returns how many turns some rows hold."""
        return int((plan >= 0).sum())

    def build(self, plan: np.ndarray, layout: Layout) -> Arrays:
        """Builds the batch of some rows."""
        return build_batch(self._examples, plan, layout)


def layout_for(examples: Examples, batch_size: int, row_tokens: int | None = None) -> Layout:
    """Returns the shape of a training batch of about `batch_size` turns, as `training_layout` does for lone turns."""
    if (counts := examples.dialogue_turns) is None:
        return training_layout(examples.lengths, batch_size, row_tokens)
    totals = _dialogue_lengths(examples, counts)
    layout = training_layout(totals, max(1, round(batch_size / counts.mean())), row_tokens)
    # Shuffling exchanges only dialogues of equal length, so this many places are enough in every epoch.
    most_turns = np.zeros(totals.max() + 1, int)
    np.maximum.at(most_turns, totals, counts)
    plan = pack(totals, _roomy(layout, totals))
    return replace(layout, turns=int(np.where(plan >= 0, most_turns[totals[plan]], 0).sum(1).max()))


def pack_examples(examples: Examples, layout: Layout, rng: np.random.Generator | None = None) -> np.ndarray:
    """Puts every turn in a row, as `pack` does. With `dialogue_turns`, a dialogue stays together and in order.

    Returns:
        Turn numbers of shape [all rows, layout.turns], with -1 for an empty place.
    """
    if (counts := examples.dialogue_turns) is None:
        return pack(examples.lengths, layout, rng)
    totals, firsts = _dialogue_lengths(examples, counts), np.cumsum(counts) - counts
    rows = pack(totals, _roomy(layout, totals), rng)
    plan = np.full((len(rows), layout.turns), -1, np.int32)
    for row, dialogues in zip(plan, rows, strict=True):
        turns = np.concatenate([firsts[d] + np.arange(counts[d]) for d in dialogues[dialogues >= 0]])
        row[: len(turns)] = turns
    return plan


def _dialogue_lengths(examples: Examples, counts: np.ndarray) -> np.ndarray:
    return np.asarray(np.add.reduceat(examples.lengths, np.cumsum(counts) - counts))


def _roomy(layout: Layout, totals: np.ndarray) -> Layout:
    """Returns the layout with a place for as many dialogues as could ever fit a row."""
    return replace(layout, turns=layout.tokens // int(totals.min()))
