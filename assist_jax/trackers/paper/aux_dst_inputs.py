"""The host side of AUX-DST and STAR, whose input is `[CLS] history state [SEP] turn none [SEP]`."""

from collections.abc import Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from assist_jax.batching import Arrays, Context, Examples, Role, candidate_numbers, is_spoken
from assist_jax.config import ModelConfig
from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import DONTCARE, NONE, State, Turn, canonical_value
from assist_jax.storage import digest
from assist_jax.text.tokenizer import Tokenizer
from assist_jax.text.wording import letters_of, pair_words, slot_title
from assist_jax.trackers.interface import UNLIKELY, Ranking, Tracked
from assist_jax.trackers.paper.mentions import Mentions, pieces_of
from assist_jax.trackers.paper.swaps import open_slots
from assist_jax.trackers.paper.turn_by_turn import TurnInputs, spoken_turns

_ROLES = np.array([Role.OPENING, Role.HISTORY, Role.STATE, Role.OPENING, Role.SYSTEM, Role.USER, Role.CLOSING], np.int8)


class TurnTokens(NamedTuple):
    """A turn's system text and then its user text. `piece` has shape [tokens, 2], as `pieces_of` gives it."""

    piece: np.ndarray
    system_length: int


class HistoryInputs(TurnInputs):
    """Tokenises each utterance and each filled slot once, and makes inputs by joining the pieces."""

    def __init__(self, tokenizer: Tokenizer, schema: Schema, config: ModelConfig) -> None:
        self._tokenizer, self._schema, self._config = tokenizer, schema, config
        self._mentions = Mentions(tokenizer, schema) if config.mention_logit or config.token_tags else None
        self.key = digest("history", tokenizer.fingerprint, self._mentions and schema.fingerprint, config.multiwoz_text)
        self._cls = np.array([[tokenizer.cls_id, 0]], np.int32)
        self._sep = np.array([[tokenizer.sep_id, 0]], np.int32)
        self._closing = np.concatenate([self._pieces([NONE])[0], self._sep])
        self._nothing = np.zeros((0, 2), np.int32)
        self._pair = lru_cache(maxsize=2**16)(self._tokenize_pair)

    def constants(self) -> Arrays:
        """Returns the table of mentions, if the network reads mentions."""
        return {} if self._mentions is None else {"mention_table": self._mentions.table}

    def tokenize(self, turns: Sequence[Turn]) -> list[TurnTokens]:
        """Returns each turn's tokens. A text that occurs several times is tokenised once."""
        turns = spoken_turns(turns, self._config)
        texts = list(dict.fromkeys(text for turn in turns for text in (turn.system, turn.user)))
        pieces = dict(zip(texts, self._pieces(texts), strict=True))
        return [TurnTokens(np.concatenate([pieces[t.system], pieces[t.user]]), len(pieces[t.system])) for t in turns]

    def examples(self, contexts: Sequence[Context]) -> Examples:
        """Returns the input of each turn.

        What does not fit is cut from the oldest history first. If the state and the turn alone overflow, each is
        sure of half the window: the state loses its last slots and the turn its first words.
        """
        room = self._config.max_length - 2 - len(self._closing)
        pieces: list[np.ndarray] = []
        spans, cut = [], 0
        for tokens, index, previous in contexts:
            turn, system_length = tokens[index][:2]
            state = self._join([piece for _, piece in sorted((self._pair(*p) for p in previous.items()), key=_title)])
            if len(state) + len(turn) > room:
                cut += 1
                state = state[: max(room - len(turn), room // 2)]
                lost = max(0, len(state) + len(turn) - room)
                turn, system_length = turn[lost:], max(0, system_length - lost)
            history = self._join([t.piece for t in tokens[max(0, index - self._config.history_turns) : index]])
            history = history[max(0, len(history) + len(state) + len(turn) - room) :]
            pieces += (self._cls, history, state, self._sep, turn, self._closing)
            spans.append((1, len(history), len(state), 1, system_length, len(turn) - system_length, len(self._closing)))
        joined, lengths = np.concatenate(pieces), np.array(spans)
        per_token = {"token": joined[:, 0], "role": np.repeat(np.tile(_ROLES, len(spans)), lengths.ravel())}
        if self._mentions is not None:
            per_token["mention"] = joined[:, 1]
        per_turn = {"previous": candidate_numbers(self._schema, [context.previous for context in contexts])}
        return Examples(lengths.sum(axis=1), per_token, per_turn, cut)

    def targets(self, previous: Sequence[State], states: Sequence[State]) -> np.ndarray:
        """Returns the number of each slot's value among its candidates, with shape [turns, slots]."""
        return candidate_numbers(self._schema, states)

    def decode(self, outputs: Arrays, previous: Sequence[State]) -> list[Tracked]:
        """Returns the state that each turn's outputs stand for, and the probability of each of its values."""
        slots = self._schema.slots
        decoded: list[Tracked] = [({}, {}) for _ in previous]
        filled = np.nonzero(outputs["candidate"])
        columns = (*filled, outputs["candidate"][filled], outputs["probability"][filled])
        for turn, number, candidate, probability in zip(*(column.tolist() for column in columns), strict=True):
            if (value := self.value(outputs, turn, number, candidate)) is not None:
                decoded[turn][0][slots[number]] = value
                decoded[turn][1][slots[number]] = probability
        return decoded

    def rankings(self, outputs: Arrays, decoded: Sequence[Tracked]) -> list[dict[str, Ranking]]:
        """Returns each turn's likeliest values, for the slots that are filled or have a runner-up."""
        ranked, shares = outputs["ranked"], outputs["shares"]
        rankings: list[dict[str, Ranking]] = [{} for _ in decoded]
        listed = np.nonzero((ranked[..., 0] > 0) | (shares[..., 1] >= UNLIKELY))
        columns = (*listed, ranked[listed], shares[listed])
        for turn, slot, candidates, probabilities in zip(*(column.tolist() for column in columns), strict=True):
            values: dict[str | None, float] = {}
            for candidate, probability in zip(candidates, probabilities, strict=True):
                if probability >= UNLIKELY or not values:
                    value = self.value(outputs, turn, slot, candidate)  # A copied value may equal a candidate.
                    values[value] = values.get(value, 0.0) + probability
            best, *others = values.items()
            rankings[turn][self._schema.slots[slot]] = [best, *sorted(others, key=lambda pair: -pair[1])]
        return rankings

    def value(self, outputs: Arrays, turn: int, slot: int, candidate: int) -> str | None:
        """Returns the value that a slot's output number `candidate` stands for, or None for the empty slot."""
        return self._schema.values[self._schema.slots[slot]][candidate - 1] if candidate else None

    def _tokenize_pair(self, slot: str, value: str) -> tuple[str, np.ndarray]:
        return slot_title(slot), self._pieces([pair_words(slot, value)])[0]

    def _pieces(self, texts: Sequence[str]) -> list[np.ndarray]:
        return pieces_of(texts, self._tokenizer, self._mentions)

    def _join(self, pieces: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(pieces) if pieces else self._nothing


def _title(entry: tuple[str, np.ndarray]) -> str:
    return entry[0]


# `--open_values`: AUX-DST's input for a tracker that can also take a value from the dialogue's own words.
#
# Two outputs follow each slot's candidates: *copy* a stretch of what was said, and *keep* a value copied earlier.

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
