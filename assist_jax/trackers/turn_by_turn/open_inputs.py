"""`--open_values`: AUX-DST's input for a tracker that can also take a value from the dialogue's own words.

Two outputs follow each slot's candidates: *copy* a stretch of what was said, and *keep* a value copied earlier.
"""

from collections.abc import Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from assist_jax.batching.examples import Arrays, Context, Examples, is_spoken
from assist_jax.batching.tokenizer import Tokenizer
from assist_jax.batching.wording import letters_of
from assist_jax.config import ModelConfig
from assist_jax.corpus.dialogue import DONTCARE, NONE, State, Turn, canonical_value
from assist_jax.corpus.schema import Schema
from assist_jax.corpus.swaps import open_slots
from assist_jax.trackers.turn_by_turn.history_inputs import HistoryInputs
from assist_jax.trackers.turn_by_turn.interface import spoken_turns

COPY, KEEP = 0, 1
"""The two outputs' numbers, counted from the schema's width."""
_ALIKE = 0.9


class SpokenTokens(NamedTuple):
    """The fields of `TurnTokens`, and the text from which a copied value takes its spelling."""

    piece: np.ndarray
    system_length: int
    text: str


class OpenInputs(HistoryInputs):
    """Adds where each new value is said to the targets, and reads copied values out of the text."""

    def __init__(self, tokenizer: Tokenizer, schema: Schema, config: ModelConfig) -> None:
        super().__init__(tokenizer, schema, config)
        self.key += "-open"
        self._open = open_slots(schema)
        self._ids = lru_cache(maxsize=2**16)(lambda value: tokenizer.encode([value])[0])
        self._by_letters = {slot: {letters_of(v): v for v in reversed(schema.values[slot])} for slot in self._open}
        self._lower_case = {slot for slot, values in schema.values.items() if all(v == v.lower() for v in values)}

    def constants(self) -> Arrays:
        """Adds `is_open`, of shape [slots], which marks the slots that may copy a value."""
        return super().constants() | {"is_open": np.isin(self._schema.slots, self._open)}

    def tokenize(self, turns: Sequence[Turn]) -> list[SpokenTokens]:  # type: ignore[override]
        """Returns each turn's tokens and text."""
        pairs = zip(super().tokenize(turns), spoken_turns(turns, self._config), strict=True)
        return [SpokenTokens(*tokens, f"{turn.system}\n{turn.user}") for tokens, turn in pairs]

    def with_targets(self, examples: Examples, previous: Sequence[State], labels: Sequence[list[State]]) -> Examples:
        """Adds `targets` and `spans`, given every turn's state under each kind of label."""
        return self.with_spans(super().with_targets(examples, previous, labels), previous, *labels)

    def with_spans(self, examples: Examples, previous: Sequence[State], *labels: Sequence[State]) -> Examples:
        """Completes `targets`, and adds `spans` of shape [turns, labels, slots, 2].

        A span is the first and the last token of a new value in the input, or -1. A value that is no candidate is
        kept or copied. If it can be neither, its target stays -1, and it gives no loss.
        """
        targets, width = examples.per_turn["targets"].copy(), self._schema.width
        spans = np.full((*targets.shape, 2), -1, np.int16)
        columns = {slot: self._schema.slots.index(slot) for slot in self._open}
        said = np.where(is_spoken(examples.per_token["role"]), examples.per_token["token"], -1).astype(np.int32)
        for kind, states in enumerate(labels):
            for turn, (before, state) in enumerate(zip(previous, states, strict=True)):
                for slot in state.keys() & columns.keys():
                    cell, value = (turn, kind, columns[slot]), state[slot]
                    if before.get(slot) == value:
                        targets[cell] = width + KEEP if targets[cell] < 0 else targets[cell]
                    elif span := self._last_span(value, said[examples.starts[turn] :][: examples.lengths[turn]]):
                        spans[cell] = span
                        targets[cell] = width + COPY if targets[cell] < 0 else targets[cell]
        return examples.with_turn_fields(targets=targets, spans=spans)

    def value(self, outputs: Arrays, turn: int, slot: int, candidate: int) -> str | None:
        """Returns the value that a slot's output number `candidate` stands for, or None for the empty slot."""
        if candidate < self._schema.width:
            return super().value(outputs, turn, slot, candidate)
        context, name = outputs["contexts"][turn], self._schema.slots[slot]
        if candidate == self._schema.width + KEEP:
            return str(context.previous[name])
        words = self._words(context, *outputs["span"][turn, slot].tolist())
        words = self._known(name, words) or (words.lower() if name in self._lower_case else words)
        return canonical_value(words) if letters_of(words) and canonical_value(words) != NONE else None

    def _known(self, slot: str, words: str) -> str | None:
        """Returns the candidate that `words` spell. A name may have one slip in ten letters, and a number none."""
        letters, known = letters_of(words), self._by_letters[slot]
        near = get_close_matches(letters, known, 1, _ALIKE) if letters.isalpha() else [letters]
        return known.get(near[0]) if near else None

    def _last_span(self, value: str, said: np.ndarray) -> tuple[int, int] | None:
        """Returns the first and last token of the last stretch of `said` that spells the value, if any does."""
        ids, spelling = self._ids(value), self._tokenizer.spelling
        if not ids or value == DONTCARE:
            return None
        if self._tokenizer.is_cased or not spelling.is_wordpiece:
            return spelling.last_span(ids, said.tolist())
        # Uncased WordPiece gives a value the same tokens wherever it stands, and comparing those is quicker.
        start = said.tobytes().rfind(np.array(ids, np.int32).tobytes())
        return (start // 4, start // 4 + len(ids) - 1) if start >= 0 and start % 4 == 0 else None

    def _words(self, context: Context, first: int, last: int) -> str:
        """Returns the input's tokens from `first` to `last` as whole words, spelled as in the dialogue."""
        ids, spelling = self.examples([context]).per_token["token"].tolist(), self._tokenizer.spelling
        words = spelling.whole_words(ids, first, last)
        turns = context.tokens[max(0, context.turn - self._config.history_turns) : context.turn + 1]
        passage = self._tokenizer.passage(words, "\n".join(turn.text for turn in turns))
        return " ".join(spelling.trimmed(passage or "", words).split())


def history_inputs(tokenizer: Tokenizer, schema: Schema, config: ModelConfig) -> HistoryInputs:
    """Returns the host side of AUX-DST and STAR under these settings."""
    return (OpenInputs if config.open_values else HistoryInputs)(tokenizer, schema, config)
