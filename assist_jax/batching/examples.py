"""A tracker's inputs before they are packed: one sequence of tokens for each turn."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from assist_jax.corpus.dialogue import State
from assist_jax.corpus.schema import Schema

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
