"""The host side of AUX-DST and STAR, whose input is `[CLS] history state [SEP] turn none [SEP]`."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from assist_jax.batching.examples import Arrays, Context, Examples, Role, candidate_numbers
from assist_jax.batching.mentions import Mentions, pieces_of
from assist_jax.batching.tokenizer import Tokenizer
from assist_jax.batching.wording import pair_words, slot_title
from assist_jax.config import ModelConfig
from assist_jax.corpus.dialogue import NONE, State, Turn
from assist_jax.corpus.schema import Schema
from assist_jax.storage import digest
from assist_jax.trackers.predictor import UNLIKELY, Ranking, Tracked
from assist_jax.trackers.turn_by_turn.interface import TurnInputs, spoken_turns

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
