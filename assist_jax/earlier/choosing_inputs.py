"""The host side of the earlier tracker that chooses among candidates only."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from assist_jax.batching import Arrays, Examples, Layout, Role, candidate_numbers
from assist_jax.config import ModelConfig
from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.storage import digest
from assist_jax.text.tokenizer import Tokenizer
from assist_jax.trackers.interface import Tokens
from assist_jax.trackers.paper.mentions import Mentions, pieces_of
from assist_jax.trackers.paper.turn_by_turn import spoken_turns
from assist_jax.trackers.read_once.blocks import Limit, build_blocks, pack_blocks, training_layout

_ROLES = np.array([Role.OPENING, Role.SYSTEM, Role.OPENING, Role.USER, Role.CLOSING], np.int32)


class EncoderInput(NamedTuple):
    """One turn's whole input."""

    rows: np.ndarray
    """[tokens, 3]: each token's id, the mention that starts at it, and its role."""
    is_cut: bool
    """Whether the turn lost its first words to fit the window."""


class ReadOnceInputs:
    """Turns text into the encoder's inputs, which never depend on a state, and labels into candidate numbers."""

    def __init__(self, tokenizer: Tokenizer, schema: Schema, config: ModelConfig) -> None:
        self._tokenizer, self._schema, self._config = tokenizer, schema, config
        self._mentions = Mentions(tokenizer, schema)
        self._cls, self._sep = (np.array([[token, 0]], np.int32) for token in (tokenizer.cls_id, tokenizer.sep_id))
        self.key = digest(
            "read_once", tokenizer.fingerprint, schema.fingerprint, config.max_length, config.multiwoz_text
        )

    def constants(self) -> Arrays:
        """Returns the table that tells each slot's candidate from a mention."""
        return {"mention_table": self._mentions.table}

    def tokenize(self, turns: Sequence[Turn]) -> list[EncoderInput]:
        """Returns each turn's input. One that is too long for `--max_length` loses its first words."""
        turns = spoken_turns(turns, self._config)
        texts = list(dict.fromkeys(text for turn in turns for text in (turn.system, turn.user)))
        pieces = dict(zip(texts, pieces_of(texts, self._tokenizer, self._mentions), strict=True))
        return [self._joined(pieces[turn.system], pieces[turn.user]) for turn in turns]

    def examples(self, tokens: Sequence[Sequence[EncoderInput]]) -> Examples:
        """Returns the turns of some dialogues, each with its `turn_number`."""
        turns, counts = [turn for dialogue in tokens for turn in dialogue], np.array([len(d) for d in tokens])
        per_token = dict(
            zip(("token", "mention", "role"), np.concatenate([turn.rows for turn in turns]).T, strict=True)
        )
        numbers = np.arange(len(turns), dtype=np.int32) - np.repeat(np.cumsum(counts) - counts, counts)
        lengths, cut = np.array([len(turn.rows) for turn in turns]), sum(turn.is_cut for turn in turns)
        return Examples(lengths, per_token, {"turn_number": numbers}, cut, counts)

    def training_examples(
        self, tokens: Tokens, labels: Sequence[Sequence[Dialogue]], shown: Sequence[Dialogue]
    ) -> Examples:
        """Returns the examples with their `targets`, their `previous` states, and which slots had just `changed`."""
        examples = self.examples(tokens)
        is_first = (examples.per_turn["turn_number"] == 0)[:, None]
        previous = np.where(is_first, 0, np.roll(self._numbers(shown), 1, axis=0))
        changed = ~is_first & (previous != np.roll(previous, 1, axis=0))
        targets = np.stack([self._numbers(kind) for kind in labels], axis=1)
        return examples.with_turn_fields(targets=targets, previous=previous, changed=changed)

    def _numbers(self, dialogues: Sequence[Dialogue]) -> np.ndarray:
        return candidate_numbers(self._schema, [state for dialogue in dialogues for state in dialogue.states])

    def _joined(self, system: np.ndarray, user: np.ndarray) -> EncoderInput:
        lost = max(0, len(system) + len(user) + 3 - self._config.max_length)
        parts = (self._cls, system[lost:], self._sep, user[max(0, lost - len(system)) :], self._sep)
        roles = np.repeat(_ROLES, [len(part) for part in parts])
        return EncoderInput(np.column_stack([np.concatenate(parts), roles]), lost > 0)


class BlockPacker:
    """Packs a training set into rows once. Each epoch then takes the rows in another order."""

    def __init__(self, examples: Examples, batch_size: int, row_tokens: int | None, seed: int) -> None:
        assert examples.dialogue_turns is not None
        self._examples, lengths, counts = examples, examples.lengths, examples.dialogue_turns
        whole = (examples.whole_run or examples).lengths
        self.layout = training_layout(whole, lengths.max(), batch_size, row_tokens)
        order = np.random.default_rng(seed).permutation(len(counts))
        self._plan = pack_blocks(lengths, counts, self.layout, order, self._limit(examples))

    def _limit(self, examples: Examples) -> Limit | None:
        """Returns a further test that a row's turns must pass, if there is one."""
        return None

    def plan(self, rng: np.random.Generator | None = None) -> np.ndarray:
        """Returns the numbers of the rows, in the order of an epoch."""
        return np.arange(len(self._plan.order)) if rng is None else rng.permutation(len(self._plan.order))

    def turns(self, plan: np.ndarray) -> int:
        """Returns how many turns some rows hold."""
        return int((self._plan.order[plan] >= 0).sum())

    def build(self, plan: np.ndarray, layout: Layout) -> Arrays:
        """Builds the batch of some rows."""
        return build_blocks(self._examples, self._plan.take(plan), layout)
