"""Gold and predicted states side by side as integer tables, a block of dialogues at a time."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from assist_jax.dialogue import NONE
from assist_jax.scoring.states import States
from assist_jax.scoring.values import Spelling

_BLOCK_CELLS = 2**19


class Block(NamedTuple):
    """Whole dialogues. Within a dialogue and slot, equal numbers are equal values; 0 is none."""

    gold: np.ndarray
    """[turns, slots]"""
    predicted: np.ndarray
    """[turns, slots]"""
    lengths: np.ndarray
    """[dialogues]"""
    gold_pairs: np.ndarray
    """[turns, slots]: where in `States.pairs` each cell's text is."""
    predicted_pairs: np.ndarray


class _Side(NamedTuple):
    cells: np.ndarray
    ends: np.ndarray
    sizes: np.ndarray
    column: np.ndarray
    value: np.ndarray
    """For each pair: 0 for none, and minus the number of its list if it has several spellings."""


class Comparison:
    """Two sides under one numbering of slots and values. Only distinct pairs are normalised, so it is quick."""

    def __init__(
        self,
        gold: States,
        predicted: States,
        slots: Sequence[str],
        spelling: Spelling,
        rows: np.ndarray | None = None,
        rename: Callable[[str], str] = str,
    ) -> None:
        """Numbers the slots and values of both sides.

        Args:
            gold: The true states.
            predicted: The tracker's states.
            slots: The schema. A slot outside it gets a further column.
            spelling: The rules by which two spellings are one value.
            rows: Each gold turn's predicted turn, or -1. Without it, the two sides have the same turns.
            rename: Gives the schema's name for a slot.
        """
        self.gold, self.predicted, self.schema = gold, predicted, tuple(slots)
        self.spelling = spelling
        self.lengths = np.asarray(gold.lengths)
        self.starts = np.concatenate([[0], np.cumsum(self.lengths)])
        self._rows = np.arange(len(gold.sizes)) if rows is None else rows
        self._columns = {slot: number for number, slot in enumerate(slots)}
        self._values: dict[object, int] = {NONE: 0}
        self._spelling_lists: list[tuple[int, ...]] = [()]
        self.normalised: Counter[str] = Counter()
        """For each rule, the cells that it changed."""
        self.examples: dict[str, tuple[str, str]] = {}
        """For each rule, a value before and after."""
        self._gold = self._number(gold, np.arange(len(gold.sizes)), spelling, rename, is_gold=True)
        self._predicted = self._number(predicted, self._rows, spelling, rename, is_gold=False)
        self.slots = tuple(self._columns)
        """The schema's slots, then any others that either side fills."""

    def blocks(self) -> Iterator[Block]:
        """Yields all dialogues, in blocks that are small enough to hold as tables."""
        first, turns = 0, block_turns(len(self.slots))
        while first < len(self.lengths):
            last = max(first + 1, int(np.searchsorted(self.starts, self.starts[first] + turns, side="right")) - 1)
            yield self.block(first, last)
            first = last

    def block(self, first: int, last: int) -> Block:
        """Returns the dialogues with the numbers from `first` up to, but without, `last`."""
        turns, lengths = np.arange(self.starts[first], self.starts[last]), self.lengths[first:last]
        gold, gold_pairs = self._tables(self._gold, turns)
        predicted, predicted_pairs = self._tables(self._predicted, self._rows[turns])
        if len(self._spelling_lists) > 1:
            starts = np.cumsum(lengths) - lengths
            for dialogue, slot in np.argwhere(np.minimum.reduceat(gold, starts) < 0).tolist():
                cells = np.s_[starts[dialogue] : starts[dialogue] + lengths[dialogue], slot]
                gold[cells], predicted[cells] = self._settle(gold[cells].tolist(), predicted[cells].tolist())
        return Block(gold, predicted, lengths, gold_pairs, predicted_pairs)

    def _value(self, value: object) -> int:
        return self._values.setdefault(value, len(self._values))

    def _number(
        self, states: States, rows: np.ndarray, spelling: Spelling, rename: Callable[[str], str], is_gold: bool
    ) -> _Side:
        cells, sizes = np.asarray(states.cells), np.asarray(states.sizes)
        scored = np.zeros(len(sizes), bool)
        scored[rows[rows >= 0]] = True
        uses = np.bincount(cells[np.repeat(scored, sizes)], minlength=len(states.pairs))
        column, value = np.zeros((2, len(states.pairs)), np.int32)
        for pair in np.argsort(-uses, kind="stable")[: np.count_nonzero(uses)].tolist():
            slot, numbers = rename(states.pairs[pair][0]), list[int]()
            # A prediction may not hedge: of a list, only the first spelling counts.
            for typed in states.pairs[pair][1]:
                normal, rules = spelling.normalise(slot, typed)
                for rule in rules:
                    self.normalised[rule] += int(uses[pair])
                    self.examples.setdefault(rule, (typed, normal))
                if normal != NONE and self._value(normal) not in numbers and (is_gold or not numbers):
                    numbers.append(self._value(normal))
            if numbers:
                column[pair] = self._columns.setdefault(slot, len(self._columns))
                value[pair] = numbers[0] if len(numbers) == 1 else -len(self._spelling_lists)
            if len(numbers) > 1:
                self._spelling_lists.append(tuple(numbers))
        # One more turn without cells, which row -1 finds.
        return _Side(cells, np.append(np.cumsum(sizes), 0), np.append(sizes, 0), column, value)

    def _tables(self, side: _Side, turns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sizes = side.sizes[turns]
        pairs = side.cells[np.repeat(side.ends[turns] - np.cumsum(sizes), sizes) + np.arange(sizes.sum())]
        filled = side.value[pairs] != 0
        row, pairs = np.repeat(np.arange(len(turns)), sizes)[filled], pairs[filled]
        column, value = side.column[pairs], side.value[pairs]
        table = np.zeros((len(turns), max(1, len(self.slots))), np.int32)
        table[row, column] = pairs
        values = side.value[table]
        # A turn that gives one slot two values under two names holds neither of them.
        clashes: dict[tuple[int, int], set[int]] = {}
        for at in np.flatnonzero(values[row, column] != value):
            cell = row[at], column[at]
            clashes.setdefault(cell, {int(values[cell])}).add(int(value[at]))
        for cell, both in clashes.items():
            values[cell] = self._value(frozenset(both))
        return values, table

    def _settle(self, gold: list[int], predicted: list[int]) -> tuple[list[int], list[int]]:
        """Renumbers one slot of one dialogue so that any listed spelling is right, and is not taken for a change."""
        old: tuple[int, ...] = ()
        held = right = guess = 0
        for turn, (label, value) in enumerate(zip(gold, predicted, strict=True)):
            spellings = self._spelling_lists[-label] if label < 0 else (label,)
            if not set(old) & set(spellings):
                right = guess if held in spellings else spellings[0]
            if value in spellings:
                guess = right
            else:
                guess = guess if value == held else value
                guess = self._value((right, value)) if guess == right else guess
            old, held, gold[turn], predicted[turn] = spellings, value, right, guess
        return gold, predicted


def block_turns(slots: int) -> int:
    """Returns the number of turns in a full block with this many slots, which is a power of two."""
    return int(max(256, _BLOCK_CELLS >> max(4, (slots - 1).bit_length())))
