"""The host side of the read-once tracker, which turns read turns into examples, and labels into value ids."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import compress
from typing import Any

import numpy as np

from assist_jax.batching import Arrays, Examples
from assist_jax.config import ModelConfig
from assist_jax.corpus.catalogue import Catalogue
from assist_jax.corpus.schema import Schema, service_of
from assist_jax.dialogue import Dialogue, State, Turn, labelled_pairs
from assist_jax.storage import digest
from assist_jax.text.tokenizer import Tokenizer
from assist_jax.trackers.interface import Tokens
from assist_jax.trackers.read_once.candidates import entry_arrays
from assist_jax.trackers.read_once.turns import Counts, ReadTurn, TurnReader, all_spans
from assist_jax.trackers.read_once.value_ids import EMPTY, value_id

OF_DIALOGUE, OF_TURN = 1, 2
"""In `scope`: the slot belongs to a service of the dialogue, or of this very turn. Only the latter may change."""
VIEWS = 4
"""A corrector's turn sees a slot's label at itself, at the turns before and after it, and at the dialogue's end."""
FIRST, LAST, SLOT, ID, LABELLED, SAID = range(6)
"""The columns of a mention."""
LABEL_SPAN = -1
"""In the column `SAID`: this is no listed value but a span that spells a label, which only the loss may see."""


@dataclass(frozen=True)
class ReadOnceExamples(Examples):
    """Pieces of turns. `turn_number` counts a dialogue's pieces, and `is_last` marks a turn's last."""

    mentions: np.ndarray = field(default_factory=lambda: np.zeros((0, 6), np.int32))
    """[all mentions, 6], in the order of their pieces. `FIRST` and `LAST` count from the piece's start."""
    mention_counts: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    """[pieces]"""
    inventor: Callable[[Arrays, np.random.Generator], None] | None = None
    """What puts invented names into each training batch, if anything does."""

    @cached_property
    def mention_starts(self) -> np.ndarray:
        """The index of each piece's first mention."""
        return np.cumsum(self.mention_counts) - self.mention_counts

    def take(self, pieces: np.ndarray) -> "ReadOnceExamples":
        """Returns these pieces, in this order."""
        tokens = ranges(self.starts[pieces], self.lengths[pieces])
        return replace(
            self,
            lengths=self.lengths[pieces],
            per_token={name: values[tokens] for name, values in self.per_token.items()},
            per_turn={name: values[pieces] for name, values in self.per_turn.items()},
            mentions=self.mentions[ranges(self.mention_starts[pieces], self.mention_counts[pieces])],
            mention_counts=self.mention_counts[pieces],
        )


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Returns `counts[i]` consecutive numbers from each `starts[i]`, end to end."""
    return np.asarray(np.arange(counts.sum()) + np.repeat(starts - np.cumsum(counts) + counts, counts))


class ReadOnceInputs:
    """Turns text into the encoder's inputs, which never depend on a state, and labels into value ids."""

    def __init__(self, tokenizer: Tokenizer, schema: Schema, config: ModelConfig) -> None:
        self.schema = schema
        values, closed = {s: schema.without_slips(s) for s in schema.slots}, set(filter(schema.is_closed, schema.slots))
        reading = (config.max_length, config.multiwoz_text, schema.types)
        declared_open = set(filter(schema.declares_open, schema.slots))
        self.reader = TurnReader(tokenizer, values, schema.counts, *reading, closed, declared_open)
        self._columns = {slot: number for number, slot in enumerate(schema.slots)}
        self._scope = cache(self._slots_of)
        self.key = digest("pieces", tokenizer.fingerprint, schema.fingerprint, schema.slips, *reading)

    def constants(self) -> Arrays:
        """Returns the table of entries."""
        return entry_arrays(self.schema)

    def tokenize(self, turns: Sequence[Turn], catalogues: Sequence[Catalogue] = ()) -> list[ReadTurn]:
        """Returns each turn's input, in which the candidates and the values of the `catalogues` are marked."""
        read = self.reader.read([(turn.system, turn.user) for turn in turns], catalogues)
        return [own._replace(services=turn.services) for own, turn in zip(read, turns, strict=True)]

    def tokenize_dialogues(self, dialogues: Sequence[Dialogue]) -> Tokens:
        """Returns the inputs of whole dialogues, in each of which only its own services' slots are marked."""
        groups: dict[tuple[str, ...] | None, list[int]] = {}
        for number, dialogue in enumerate(dialogues):
            named = [turn.services for turn in dialogue.turns]
            services = None if None in named else tuple(sorted({name for own in named for name in own or ()}))
            groups.setdefault(services, []).append(number)
        tokens: Tokens = [[] for _ in dialogues]
        for services, numbers in groups.items():
            slots = set(compress(self.schema.slots, self._scope(services)))
            turns = [(number, turn) for number in numbers for turn in dialogues[number].turns]
            read = self.reader.read([(turn.system, turn.user) for _, turn in turns], (), slots)
            for own, (number, turn) in zip(read, turns, strict=True):
                tokens[number].append(own._replace(services=turn.services))
        return tokens

    def show_labels(self, tokens: Tokens, dialogues: Sequence[Dialogue]) -> Tokens:
        """Returns the tokens with the dialogues' labels added. Tokenising never reads a label; only this does."""
        shown = []
        for turns, dialogue in zip(tokens, dialogues, strict=True):
            own = self._label_ids([{}, *dialogue.states, *dialogue.states[-1:]])
            views = np.stack(np.broadcast_arrays(own[1:-1], own[:-2], own[2:], own[-1]), axis=-1)
            values = tuple(dict.fromkeys(self._meant(*pair) for pair in labelled_pairs([dialogue])))
            shown.append([t._replace(shown=seen, shown_values=values) for t, seen in zip(turns, views, strict=True)])
        return shown

    def count(self, tokens: Tokens, dialogues: Sequence[Dialogue]) -> Counts:
        """Returns how many of the dialogues say each candidate, and how many of those label it."""
        said, labelled = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
        for turns, dialogue in zip(tokens, dialogues, strict=True):
            labels = {(slot, value_id(self._meant(slot, value))) for slot, value in _accepted(dialogue)}
            is_used = np.logical_or.reduce([self._scope(turn.services) for turn in turns])
            own = {(self.schema.slots[m.slot], m.value) for turn in turns for m in turn.mentions if is_used[m.slot]}
            said.update(own)
            labelled.update((slot, value) for slot, value in own if (slot, value_id(value)) in labels)
        counts: dict[str, dict[str, Sequence[int]]] = {}
        for (slot, value), count in sorted(said.items()):
            counts.setdefault(slot, {})[value] = [labelled[slot, value], count]
        return counts

    def examples(self, tokens: Sequence[Sequence[ReadTurn]], further: np.ndarray | bool = False) -> ReadOnceExamples:
        """Returns the pieces of some dialogues, each with the `scope` of every slot, and any labels that it is shown.

        `further`, [dialogues, slots], marks slots that count as a dialogue's although none of these turns is theirs.
        """
        turns = [turn for dialogue in tokens for turn in dialogue]
        lengths = np.array([length for turn in turns for length in turn.pieces])
        pieces, counts = np.array([len(turn.pieces) for turn in turns]), np.array([len(own) for own in tokens])
        firsts, own = np.cumsum(counts) - counts, np.stack([self._scope(turn.services) for turn in turns])
        of_dialogue = np.logical_or.reduceat(own, firsts) | further
        by_turn = {"scope": own.astype(np.int8) + np.repeat(of_dialogue, counts, axis=0)}
        if any(turn.shown is not None for turn in turns):
            hidden = np.zeros((len(self._columns), VIEWS), np.int32)
            by_turn["shown"] = np.stack([hidden if turn.shown is None else turn.shown for turn in turns])
            by_turn["is_shown"] = np.array([turn.shown is not None for turn in turns])
        counts = np.add.reduceat(pieces, firsts)
        per_turn = {name: np.repeat(values, pieces, axis=0) for name, values in by_turn.items()}
        per_turn["turn_number"] = ranges(0 * counts, counts).astype(np.int32)
        per_turn["is_last"] = ranges(1 - pieces, pieces) == 0
        examples = ReadOnceExamples(lengths, self.reader.token_arrays(turns), per_turn, 0, counts)
        rows = [self.reader.mention_rows(turn) for turn in turns]
        mentions = np.array([row for own in rows for row in own], np.int32).reshape(-1, 6)
        mentions[:, :2] += np.repeat(examples.starts[np.cumsum(pieces) - pieces], list(map(len, rows)))[:, None]
        return _with_mentions(examples, mentions)

    def training_examples(
        self, tokens: Tokens, labels: Sequence[Sequence[Dialogue]], shown: Sequence[Dialogue]
    ) -> ReadOnceExamples:
        """Returns the examples with the ids of their `targets` and `previous` states, and which slots just `changed`.

        The spans that spell a label join the mentions. A dialogue's own part in a candidate's counts is taken out, so
        a value that only this dialogue has is not listed, just as a new value is not when the tracker is used.
        """
        examples, first = self.examples(tokens), 0
        ends = np.cumsum([sum(len(turn.rows) for turn in turns) for turns in tokens])
        listed = examples.mentions.copy()
        listed[:, :2] += np.repeat(examples.starts, examples.mention_counts)[:, None]
        declared = {(self._columns[s], value_id(v)) for s, own in self.schema.declared.items() for v in own}
        states, mentions, is_typed = [], [], np.array([slot in self.schema.types for slot in self.schema.slots])
        for end, own, turns, *kinds in zip(
            ends, np.split(listed, np.searchsorted(listed[:, FIRST], ends[:-1])), tokens, *labels, shown, strict=True
        ):
            same = _spellings_of_one_value(kinds)
            ids = {key: self._label_ids(own.states, same) for key, own in {id(d): d for d in kinds}.items()}
            states.append(np.stack([ids[id(dialogue)] for dialogue in kinds], axis=1))
            spans = all_spans({name: values[first:end] for name, values in examples.per_token.items()})
            accepted = {(self._columns.get(s), value_id(self._meant(s, v))) for s, v in _accepted(kinds[0])}
            own = _left_out(own, accepted, declared, is_typed)
            for old, new in same.items():
                own[own[:, ID] == old, ID], spans[2][spans[2] == old] = new, new
            mentions += [own, np.add(_label_spans(turns, states[-1], *spans), (first, first, 0, 0, 0, 0))]
            first = end
        before = [np.concatenate([np.zeros_like(own[:2, -1], shape=(2, own.shape[2])), own[:, -1]]) for own in states]
        previous, earlier = (np.concatenate([own[part] for own in before]) for part in (np.s_[1:-1], np.s_[:-2]))
        by_turn = {"targets": np.concatenate(states)[:, :-1], "previous": previous, "changed": previous != earlier}
        turn = np.cumsum(examples.per_turn["is_last"]) - examples.per_turn["is_last"]
        per_turn = examples.per_turn | {name: values[turn] for name, values in by_turn.items()}
        return _with_mentions(replace(examples, per_turn=per_turn), np.concatenate(mentions, dtype=np.int32))

    def ids(self, states: Sequence[State], same: dict[int, int] | None = None) -> np.ndarray:
        """Returns the id of each slot's value, [turns, slots]. `same` maps an id to the one that stands for it."""
        ids, same = np.zeros((len(states), len(self._columns)), np.int32), same or {}
        for row, state in zip(ids, states, strict=True):
            for slot, value in state.items():
                if slot in self._columns:
                    row[self._columns[slot]] = same.get(number := value_id(value), number)
        return ids

    def _label_ids(self, states: Sequence[State], same: dict[int, int] | None = None) -> np.ndarray:
        return self.ids([{slot: self._meant(slot, value) for slot, value in own.items()} for own in states], same)

    def _meant(self, slot: str, label: str) -> str:
        """Returns the value that a label stands for, which is another only if the label is a slip."""
        return self.schema.slips.get(slot, {}).get(label, label)

    def _slots_of(self, services: tuple[str, ...] | None) -> np.ndarray:
        return np.array([services is None or service_of(slot) in services for slot in self._columns])


def with_counts(inputs: Any, dialogues: Sequence[Dialogue], tokens: Tokens) -> Schema:
    """Returns the schema of some inputs, with how often these dialogues say and label each candidate."""
    return replace(inputs.schema, counts=inputs.count(tokens, dialogues))


def _with_mentions(examples: ReadOnceExamples, mentions: np.ndarray) -> ReadOnceExamples:
    """Gives the examples those of the mentions whose slots are in scope. Their tokens count from the first piece."""
    mentions = mentions[np.argsort(mentions[:, FIRST], kind="stable")]
    pieces = np.searchsorted(examples.starts, mentions[:, FIRST], "right") - 1
    mentions[:, :2] -= examples.starts[pieces, None]
    is_used = examples.per_turn["scope"][pieces, mentions[:, SLOT]] > 0
    counts = np.bincount(pieces[is_used], minlength=len(examples))
    return replace(examples, mentions=mentions[is_used], mention_counts=counts)


def _left_out(
    mentions: np.ndarray, labels: set[tuple[int | None, int]], declared: set[tuple[int, int]], is_typed: np.ndarray
) -> np.ndarray:
    """Returns a dialogue's mentions as they would be if the dialogue had not been counted."""
    pairs = list(map(tuple, mentions[:, [SLOT, ID]].tolist()))
    is_label, is_declared = (np.array([pair in own for pair in pairs], bool) for own in (labels, declared))
    mentions[:, LABELLED:] = np.maximum(0, mentions[:, LABELLED:] - np.c_[is_label, np.ones_like(is_label)])
    return mentions[~is_label | is_declared | is_typed[mentions[:, SLOT]] | (mentions[:, LABELLED] > 0)]


def _label_spans(
    turns: Sequence[ReadTurn], states: np.ndarray, first: np.ndarray, last: np.ndarray, ids: np.ndarray
) -> np.ndarray:
    """Returns, as mentions, a dialogue's spans that spell a label of their own turn, the one before or a later one.

    `states` holds the labels' ids, [turns, kinds, slots].
    """
    chosen = np.flatnonzero(np.isin(ids, states) & (ids != EMPTY))
    is_label = (states[..., None] == ids[chosen]).any(1)
    number = np.searchsorted(np.cumsum([len(turn.rows) for turn in turns]), first[chosen], "right")
    slot, span = np.nonzero((is_label & (np.arange(len(turns))[:, None, None] >= number - 1)).any(0))
    span = chosen[span]
    return np.c_[first[span], last[span], slot, ids[span], 0 * span, np.full(len(span), LABEL_SPAN)]


def _accepted(dialogue: Dialogue) -> set[tuple[str, str]]:
    """Returns every slot and value that a dialogue's labels accept."""
    others = (
        (slot, value) for turn in dialogue.turns for slot, own in (turn.alternatives or {}).items() for value in own
    )
    return {*labelled_pairs([dialogue]), *others}


def _spellings_of_one_value(kinds: Sequence[Dialogue]) -> dict[int, int]:
    """Maps the id of each spelling that a label lists among others to that of the first which the dialogue gave it."""
    same: dict[int, int] = {}
    for spellings in (own for d in kinds for turn in d.turns for own in (turn.alternatives or {}).values()):
        ids = list(map(value_id, spellings))
        same = dict.fromkeys(ids, next((same[number] for number in ids if number in same), ids[0])) | same
    return same
