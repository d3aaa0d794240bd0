"""Gold and predicted states as integers, which is all that a metric reads."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from assist_jax.corpus.dialogue import Dialogue, count_turns


class StatePairs(NamedTuple):
    """Turns in dialogue order. Within a dialogue and slot, equal numbers are equal values; 0 is none."""

    gold: np.ndarray
    """[turns, slots]"""
    predicted: np.ndarray
    """[turns, slots]"""
    dialogue: np.ndarray
    """[turns]: the number of each turn's dialogue."""
    slots: tuple[str, ...]
    """The schema's slots, then any others that either side fills."""


def encode_states(gold: Sequence[Dialogue], predicted: Sequence[Dialogue], slots: Sequence[str]) -> StatePairs:
    """Numbers the states of aligned dialogues. Any of a gold value's alternative spellings counts as that value."""
    columns = {slot: number for number, slot in enumerate(slots)}
    numbers: dict[str, int] = {}
    cells: tuple[list[int], list[int]] = ([], [])
    row = 0
    for truth, guess in zip(gold, predicted, strict=True):
        gold_before: dict[str, tuple[tuple[str, ...], int]] = {}
        guess_before: dict[str, tuple[str, int]] = {}
        for turn, state in zip(truth.turns, guess.states, strict=True):
            gold_now, guess_now = {}, {}
            # A value keeps its number from turn to turn, so that another spelling of it is not taken for a change.
            for slot, value in (turn.state or {}).items():
                spellings = turn.alternatives.get(slot, (value,)) if turn.alternatives else (value,)
                old, number = gold_before.get(slot, ((), 0))
                if old != spellings and not set(old) & set(spellings):
                    held, number = guess_before.get(slot, ("", 0))
                    if held not in spellings:
                        number = numbers.setdefault(value, len(numbers) + 1)
                gold_now[slot] = spellings, number
                cells[0].extend((row, columns.setdefault(slot, len(columns)), number))
            for slot, value in state.items():
                spellings, right = gold_now.get(slot, ((), 0))
                held, number = guess_before.get(slot, ("", 0))
                if value in spellings:
                    number = right
                else:
                    if value != held:
                        number = numbers.setdefault(value, len(numbers) + 1)
                    if number == right:
                        number = numbers.setdefault(f"\0{right} {value}", len(numbers) + 1)
                guess_now[slot] = value, number
                cells[1].extend((row, columns.setdefault(slot, len(columns)), number))
            gold_before, guess_before = gold_now, guess_now
            row += 1
    tables = np.zeros((2, count_turns(gold), len(columns)), np.int32)
    for table, triples in zip(tables, cells, strict=True):
        rows, cols, values = np.array(triples, np.int64).reshape(-1, 3).T
        table[rows, cols] = values
    dialogue = np.repeat(np.arange(len(gold), dtype=np.int32), [len(d.turns) for d in gold])
    return StatePairs(tables[0], tables[1], dialogue, tuple(columns))
