"""The host side of SOM-DST, whose input is `[CLS] previous turn [SEP] turn [SEP]` and then every slot."""

from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from assist_jax.batching import Arrays, Context, Examples, Role, candidate_numbers
from assist_jax.config import ModelConfig
from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import DONTCARE, NONE, State, Turn, canonical_value
from assist_jax.errors import UserError
from assist_jax.storage import digest
from assist_jax.text.tokenizer import Tokenizer
from assist_jax.text.wording import slot_title, value_words
from assist_jax.trackers.paper.mentions import Mentions, pieces_of
from assist_jax.trackers.paper.turn_by_turn import TurnInputs, spoken_turns

NEW_TOKENS = ("[SLOT]", "[NULL]", "[EOS]")
MOST_VALUE_TOKENS = 15
_LEAST_TURN_TOKENS = 16
_COLUMNS = ("token", "mention", "role", "slot")
_ROLE, _SLOT = _COLUMNS.index("role"), _COLUMNS.index("slot")


class Operation(IntEnum):
    """What a turn does to a slot."""

    CARRY = 0
    DELETE = 1
    DONTCARE = 2
    UPDATE = 3


class MemoryTurn(NamedTuple):
    """The tokens of `system ; user` as rows of `_COLUMNS`, and the texts that a copied value is spelled from."""

    rows: np.ndarray
    system: str
    user: str


class MemoryInputs(TurnInputs):
    """Tokenises each utterance, slot name and value once, and makes inputs by joining the pieces."""

    def __init__(self, tokenizer: Tokenizer, schema: Schema, config: ModelConfig) -> None:
        self._tokenizer, self._schema, self._config = tokenizer, schema, config
        self._mentions = Mentions(tokenizer, schema) if config.token_tags else None
        self.key = digest("memory", tokenizer.fingerprint, self._mentions and schema.fingerprint, config.multiwoz_text)
        marker, null, self._eos = range(tokenizer.first_free_id, tokenizer.first_free_id + len(NEW_TOKENS))
        self._cls, self._sep = _row(tokenizer.cls_id, Role.OPENING), _row(tokenizer.sep_id, Role.OPENING)
        self._last_sep, self._semicolon = _row(tokenizer.sep_id, Role.CLOSING), self._rows([";"], Role.CLOSING)[0]
        names = ["" if config.short_slots else f"{slot_title(slot).replace('-', ' ')} -" for slot in schema.slots]
        self._heads = [np.concatenate([_row(marker, Role.STATE), name]) for name in self._rows(names, Role.STATE)]
        self._null = _row(null, Role.STATE)[: 0 if config.short_slots else 1]
        self._value = lru_cache(maxsize=2**16)(self._tokenize_value)
        self._room = config.max_length - 3 - sum(map(len, self._heads))
        if (lacking := _LEAST_TURN_TOKENS + len(self._heads) - self._room) > 0:
            raise UserError(
                f"SOM-DST's input lists all {len(names)} slots, and needs {config.max_length + lacking} tokens or more "
                f"where it has {config.max_length}; raise --som_dst_length (the encoder's window caps it), "
                + ("or use another tracker" if config.short_slots else "or pass --short_slots")
            )
        self._candidates = {pair: tuple(self._value(pair[1])[:, 0].tolist()) for pair in schema.index}
        # Of two candidates with the same tokens, the commoner wins, and a slot's own before another's.
        self._spellings = {
            (owner, ids): value
            for (slot, value), ids in reversed(self._candidates.items())
            for owner in (slot, "")
            if tokenizer.unk_id not in ids
        }
        self._any_case = {(slot, value.casefold()): value for slot, value in reversed(self._candidates)}
        self._lower_case = {slot for slot, values in schema.values.items() if all(v == v.lower() for v in values)}

    def constants(self) -> Arrays:
        """Returns each candidate's tokens, padded with [EOS], and the tokens that the decoder may generate."""
        longest = max(map(len, self._candidates.values()))
        tokens = np.full((len(self._schema.slots), self._schema.width, longest + 1), self._eos, np.int32)
        dontcare = np.full(len(self._schema.slots), -1, np.int32)
        for pair, (slot, candidate) in self._schema.index.items():
            tokens[slot, candidate, : len(self._candidates[pair])] = self._candidates[pair]
            dontcare[slot] = candidate if pair[1] == DONTCARE else dontcare[slot]
        everything = np.arange(self._eos + 1, dtype=np.int32)
        return {
            "candidate_token": tokens,
            "writable_token": np.unique(tokens) if self._config.write_from == "candidates" else everything,
            "end_token": np.int32(self._eos),
            "dontcare": dontcare,
        } | ({"mention_table": self._mentions.table} if self._mentions else {})

    def tokenize(self, turns: Sequence[Turn]) -> list[MemoryTurn]:
        """Returns each turn's tokens and texts."""
        turns = spoken_turns(turns, self._config)
        systems = self._rows([turn.system for turn in turns], Role.SYSTEM)
        users = self._rows([turn.user for turn in turns], Role.USER)
        return [
            MemoryTurn(np.concatenate([system, self._semicolon, user]), turn.system, turn.user)
            for turn, system, user in zip(turns, systems, users, strict=True)
        ]

    def examples(self, contexts: Sequence[Context]) -> Examples:
        """Returns the input of each turn.

        What does not fit is cut from the previous turn first. If the values and the turn alone overflow, each is
        sure of half the room: the longest values lose their last tokens and the turn its first words.
        """
        inputs, cut = [], 0
        for tokens, index, previous in contexts:
            turn = tokens[index].rows
            values = [self._value(previous[slot]) if slot in previous else self._null for slot in self._schema.slots]
            if len(turn) + sum(map(len, values)) > self._room:
                cut += 1
                values = _trimmed(values, max(self._room - len(turn), self._room // 2))
                turn = turn[-(self._room - sum(map(len, values))) :]
            memory = np.concatenate([part for pair in zip(self._heads, values, strict=True) for part in pair])
            sizes = [len(head) + len(value) for head, value in zip(self._heads, values, strict=True)]
            memory[:, _SLOT] = np.repeat(np.arange(1, len(sizes) + 1), sizes)
            history = tokens[index - 1].rows if index and self._config.history_turns else turn[:0]
            history = history[max(0, len(history) + len(turn) + sum(map(len, values)) - self._room) :].copy()
            history[:, _ROLE] = Role.HISTORY
            inputs.append(np.concatenate([self._cls, history, self._sep, turn, self._last_sep, memory]))
        per_token = dict(zip(_COLUMNS, np.concatenate(inputs).T, strict=True))
        per_turn = {"previous": candidate_numbers(self._schema, [context.previous for context in contexts])}
        return Examples(np.array([len(rows) for rows in inputs]), per_token, per_turn, cut)

    def targets(self, previous: Sequence[State], states: Sequence[State]) -> np.ndarray:
        """Returns candidate numbers of shape [turns, slots]. The network works out the operations from them."""
        return candidate_numbers(self._schema, states)

    def decode(self, outputs: Arrays, previous: Sequence[State]) -> list[tuple[State, dict[str, float]]]:
        """Applies each turn's operations to its previous state, and returns the states with probabilities.

        A value's probability is that of its operation, times that of its written tokens.
        """
        decoded = []
        for turn, before in enumerate(previous):
            state, confidence = {}, {}
            columns = (outputs["operation"][turn].tolist(), outputs["probability"][turn].tolist())
            for number, (slot, operation, probability) in enumerate(zip(self._schema.slots, *columns, strict=True)):
                if operation == Operation.UPDATE:
                    ids = [*outputs["written"][turn, number].tolist(), self._eos]
                    value = self._spell(slot, tuple(ids[: ids.index(self._eos)]), outputs["contexts"][turn])
                else:
                    value = (before.get(slot, NONE), NONE, DONTCARE)[operation]
                if value != NONE:
                    state[slot], confidence[slot] = value, probability
            decoded.append((state, confidence))
        return decoded

    def _spell(self, slot: str, ids: tuple[int, ...], context: Context) -> str:
        """Returns tokens as a candidate spells them, or else as the input does: `co-op`, and not `co - op`."""
        if not ids:
            return NONE
        if known := self._spellings.get((slot, ids)) or self._spellings.get(("", ids)):
            return known
        turns = context.tokens[max(0, context.turn - 1) : context.turn + 1]
        texts = [*(text for turn in reversed(turns) for text in (turn.user, turn.system)), *context.previous.values()]
        passages = (self._tokenizer.passage(ids, text) for text in texts)
        passage = next(filter(None, passages), None) or self._tokenizer.join(ids)
        value = canonical_value(self._tokenizer.spelling.trimmed(passage, ids))
        if not self._tokenizer.is_cased:
            return value
        # `Acorn` in the text has other tokens than the candidate `acorn`, which it stands for.
        return self._any_case.get((slot, value.casefold()), value.lower() if slot in self._lower_case else value)

    def _tokenize_value(self, value: str) -> np.ndarray:
        return self._rows([value_words(value)], Role.STATE)[0][:MOST_VALUE_TOKENS]

    def _rows(self, texts: Sequence[str], role: Role) -> list[np.ndarray]:
        rest = np.array([[role, 0]], np.int32)
        pieces = pieces_of(texts, self._tokenizer, self._mentions)
        return [np.concatenate([piece, rest.repeat(len(piece), axis=0)], axis=1) for piece in pieces]


def shuffle_slots(batch: Arrays, config: ModelConfig, epoch: int, rng: np.random.Generator) -> Arrays:
    """Reorders the slots of each input in every other epoch.

    Attention knows the order of tokens by their positions alone, so only the batch's `position` changes.
    """
    if not config.shuffle_slots or epoch % 2:
        return batch
    inside = batch["slot"] > 0
    owner = (np.nonzero(inside)[0], batch["segment_ids"][inside], batch["slot"][inside] - 1)
    sizes = np.zeros_like(batch["previous"])
    np.add.at(sizes, owner, 1)
    order = rng.random(sizes.shape).argsort(-1)
    ends = np.take_along_axis(np.take_along_axis(sizes, order, -1).cumsum(-1), order.argsort(-1), -1)
    position = batch["position"].copy()
    position[inside] += (ends - sizes.cumsum(-1))[owner]
    return batch | {"position": position}


def _row(token: int, role: Role) -> np.ndarray:
    return np.array([[token, 0, role, 0]], np.int32)


def _trimmed(values: list[np.ndarray], room: int) -> list[np.ndarray]:
    """Returns the values cut to the greatest length at which they fit `room` tokens, or else to one token each."""
    most = MOST_VALUE_TOKENS
    while most > 1 and sum(min(len(value), most) for value in values) > room:
        most -= 1
    return [value[:most] for value in values]
