"""The host side of the earlier copying tracker: its candidates, its examples and its rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from operator import or_
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from assist_jax.batching import Arrays, Examples, Layout, Role
from assist_jax.config import ModelConfig
from assist_jax.corpus.catalogue import Catalogue
from assist_jax.corpus.schema import Schema, service_of
from assist_jax.dialogue import DONTCARE, Dialogue, State, Turn
from assist_jax.earlier.choosing_inputs import BlockPacker
from assist_jax.earlier.copying_text import EMPTY, Utterance, hashed, letters, running_hashes, utterance, value_id
from assist_jax.storage import digest
from assist_jax.text.tokenizer import Tokenizer
from assist_jax.trackers.interface import Tokens
from assist_jax.trackers.paper.turn_by_turn import spoken_turns
from assist_jax.trackers.read_once.blocks import Limit
from assist_jax.trackers.read_once.candidates import CHUNK

_MOST_OPEN = 255
"""An open slot has entries for this many of its commonest candidates. The others must be spelled out."""


class Entries:
    """Each slot's entries. A slot that its schema declares open has only the empty value and `dontcare`."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._own_ids = schema, dict[tuple[str, str], int]()
        self._values: dict[tuple[str, int], str] = {}
        self._entries: list[list[tuple[int, int]]] = []
        for slot, values in schema.values.items():
            is_open, entries = slot in schema.open_slots, [(0, EMPTY)]
            most = len(values) if not is_open else 0 if schema.declares_open(slot) else _MOST_OPEN
            for number, value in enumerate(values, start=1):
                if (slot, value_id(value)) in self._values:
                    if is_open:
                        continue
                    self._own_ids[slot, value] = hashed(f"{letters(value)} {value}")  # As for C and C++.
                self._values[slot, self.id_of(slot, value)] = value
                entries += [(number, self.id_of(slot, value))] * (number <= most or value == DONTCARE)
            self._entries.append(entries)

    def id_of(self, slot: str, value: str) -> int:
        """Returns the id of a slot's value, which need not be a candidate."""
        return self._own_ids.get((slot, value)) or value_id(value)

    def candidate(self, slot: str, number: int) -> str | None:
        """Returns the slot's candidate that has this id, if it has one."""
        return self._values.get((slot, number))

    def arrays(self) -> Arrays:
        """Returns `entry_numbers` and `entry_ids`, [chunks, size], and each slot's `chunk_counts` and `is_open`."""
        padded = [[*own, *[(-1, EMPTY)] * (-len(own) % CHUNK)] for own in self._entries]
        numbers, ids = np.concatenate(padded).astype(np.int32).T.reshape(2, -1, CHUNK)
        return {
            "entry_numbers": numbers,
            "entry_ids": ids,
            "chunk_counts": np.array([len(own) // CHUNK for own in padded], np.int32),
            "is_open": np.isin(self._schema.slots, self._schema.open_slots),
        }


OF_DIALOGUE, OF_TURN = 1, 2
"""In `scope`: the slot belongs to a service of the dialogue, or of this very turn. Only the latter may change."""
_ROLES = np.array([Role.OPENING, Role.SYSTEM, Role.OPENING, Role.USER, Role.CLOSING], np.int32)

Mention = tuple[int, int, tuple[str, ...]]
"""A listed value's first token, its number of tokens, and the slots that list it."""


class CopyingTurn(NamedTuple):
    """One turn's whole input, which is `[CLS] system [SEP] user [SEP]`."""

    rows: np.ndarray
    """[tokens, 4]: each token's id, its word edges, its number of letters, and its role."""
    is_cut: bool
    said: tuple[Utterance, Utterance]
    mentions: list[Mention]
    spellings: dict[tuple[str, int], str]
    """How the catalogues write the values that are mentioned, by slot and id."""
    services: tuple[str, ...] | None

    def utterances(self) -> Iterator[tuple[int, Utterance]]:
        """Yields what the system and the user said, each after the place of its first token."""
        return zip((1, 2 + len(self.said[0].rows)), self.said, strict=True)


@dataclass(frozen=True)
class CopyingExamples(Examples):
    """Examples whose tokens have a `mention`, which is a row of `listed`."""

    listed: np.ndarray = field(default_factory=lambda: np.zeros((1, 0), np.int8))
    """[mentions, slots]: the number of tokens in each slot's longest listed value that starts at the token, or 0."""


class CopyingInputs:
    """Turns text into the encoder's inputs, and labels into value ids and the spans that spell them."""

    def __init__(self, tokenizer: Tokenizer, schema: Schema, config: ModelConfig) -> None:
        self._tokenizer, self._schema, self._config = tokenizer, schema, config
        self.entries, self._candidates = Entries(schema), Catalogue(schema.values, "the schema")
        self._columns = {slot: number for number, slot in enumerate(schema.slots)}
        self._cls, self._sep = (np.array([[token, 0, 0]], np.int32) for token in (tokenizer.cls_id, tokenizer.sep_id))
        self._scope = cache(self._slots_of)
        self.key = digest("copying", tokenizer.fingerprint, schema.fingerprint, config.max_length, config.multiwoz_text)

    def constants(self) -> Arrays:
        """Returns the table of entries."""
        return self.entries.arrays()

    def tokenize(self, turns: Sequence[Turn], catalogues: Sequence[Catalogue] = ()) -> list[CopyingTurn]:
        """Returns each turn's input, in which the candidates and the values of the `catalogues` are marked."""
        spoken, lists = spoken_turns(turns, self._config), (*catalogues, self._candidates)
        texts = list(dict.fromkeys(text for turn in spoken for text in (turn.system, turn.user)))
        said = {text: utterance(*own) for text, own in zip(texts, self._tokenizer.located(texts), strict=True)}
        pairs = zip(spoken, turns, strict=True)
        return [self._joined(said[own.system], said[own.user], lists, turn.services) for own, turn in pairs]

    def examples(self, tokens: Sequence[Sequence[CopyingTurn]]) -> CopyingExamples:
        """Returns the turns of some dialogues, each with its `turn_number` and the `scope` of every slot."""
        turns, counts = [turn for dialogue in tokens for turn in dialogue], np.array([len(d) for d in tokens])
        token, edges, sizes, role = np.concatenate([turn.rows for turn in turns]).T
        ends, text = np.cumsum(sizes), "".join(said.letters for turn in turns for said in turn.said)
        lengths, firsts = np.array([len(turn.rows) for turn in turns]), np.cumsum(counts) - counts
        mention, listed = self._mentions(turns, lengths)
        per_token = {"token": token, "edges": edges, "role": role, "mention": mention}
        own = np.stack([self._scope(turn.services) for turn in turns])
        scope = own.astype(np.int8) + np.repeat(np.logical_or.reduceat(own, firsts), counts, axis=0)
        per_turn = {"turn_number": np.arange(len(turns), dtype=np.int32) - np.repeat(firsts, counts), "scope": scope}
        per_token |= running_hashes(text, ends - sizes, ends)
        return CopyingExamples(lengths, per_token, per_turn, sum(turn.is_cut for turn in turns), counts, listed=listed)

    def training_examples(
        self, tokens: Tokens, labels: Sequence[Sequence[Dialogue]], shown: Sequence[Dialogue]
    ) -> Examples:
        """Returns the examples with the ids of their `targets` and `previous` states, and the spans of the labels.

        A token at which a label of its dialogue starts has that span's `label_length` and `label_id`.
        """
        examples, slots = self.examples(tokens), len(self._columns)
        states = np.zeros((len(examples), len(labels) + 1, slots), np.int32)
        marks, first = np.zeros((2, examples.lengths.sum()), np.int32), 0
        for turns, *kinds in zip(tokens, *labels, shown, strict=True):
            same = _spellings_of_one_value(kinds)
            for number, dialogue in enumerate(kinds):
                is_repeat = number > 0 and dialogue is kinds[0]
                own = states[first : first + len(turns)]
                own[:, number] = own[:, 0] if is_repeat else self.ids(dialogue.states, same)
            self._mark_labels(turns, kinds, same, marks, examples.starts[first : first + len(turns)].tolist())
            first += len(turns)
        is_first = (examples.per_turn["turn_number"] == 0)[:, None]
        previous = np.where(is_first, 0, np.roll(states[:, -1], 1, axis=0))
        changed = ~is_first & (previous != np.roll(previous, 1, axis=0))
        per_token = examples.per_token | dict(zip(("label_length", "label_id"), marks, strict=True))
        return replace(examples, per_token=per_token).with_turn_fields(
            targets=states[:, :-1], previous=previous, changed=changed
        )

    def ids(self, states: Sequence[State], same: dict[str, str] | None = None) -> np.ndarray:
        """Returns the id of each slot's value, [turns, slots]. `same` maps a spelling to the one that stands for it."""
        ids, same = np.zeros((len(states), len(self._columns)), np.int32), same or {}
        for row, state in zip(ids, states, strict=True):
            for slot, value in state.items():
                if slot in self._columns:
                    row[self._columns[slot]] = self.entries.id_of(slot, same.get(value, value))
        return ids

    def _joined(
        self, system: Utterance, user: Utterance, lists: Sequence[Catalogue], services: tuple[str, ...] | None
    ) -> CopyingTurn:
        lost = max(0, len(system.rows) + len(user.rows) + 3 - self._config.max_length)
        system, user = system.without_first(lost), user.without_first(max(0, lost - len(system.rows)))
        parts = (self._cls, system.rows[:, :3], self._sep, user.rows[:, :3], self._sep)
        rows = np.column_stack([np.concatenate(parts), np.repeat(_ROLES, [len(part) for part in parts])])
        turn = CopyingTurn(rows, lost > 0, (system, user), [], {}, services)
        for offset, said in turn.utterances():
            spans = said.spans()
            for known in lists:
                owners = _owners(known)
                for first, last, key in (span for span in spans if span[2] in owners):
                    turn.mentions.append((offset + first, last + 1 - first, tuple(owners[key])))
                    for slot, value in owners[key].items() if known is not self._candidates else ():
                        turn.spellings.setdefault((slot, value_id(value)), value)
        return turn

    def _mentions(self, turns: Sequence[CopyingTurn], lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns each token's `mention`, and the table `listed`."""
        found: dict[int, tuple[tuple[int, tuple[str, ...]], ...]] = {}
        for start, turn in zip((np.cumsum(lengths) - lengths).tolist(), turns, strict=True):
            for first, length, slots in turn.mentions:
                found[start + first] = (*found.get(start + first, ()), (length, slots))
        numbers = {kind: number for number, kind in enumerate(dict.fromkeys(found.values()), start=1)}
        mention, listed = np.zeros(lengths.sum(), np.int32), np.zeros((len(numbers) + 1, len(self._columns)), np.int8)
        mention[list(found)] = [numbers[kind] for kind in found.values()]
        for kind, number in numbers.items():
            for length, slots in sorted(kind):
                listed[number, [self._columns[slot] for slot in slots]] = length
        return mention, listed

    def _mark_labels(
        self,
        turns: Sequence[CopyingTurn],
        kinds: Sequence[Dialogue],
        same: dict[str, str],
        marks: np.ndarray,
        starts: list[int],
    ) -> None:
        """Fills in the marks of one dialogue, whose turns begin at the tokens `starts`. The longest label wins."""
        pairs = {pair for dialogue in kinds for state in dialogue.states for pair in state.items()}
        for key, value in sorted((letters(value), value) for value in {*same, *(value for _, value in pairs)}):
            usual = same.get(value, value)
            for start, turn in zip(starts, turns, strict=True):
                for offset, said in turn.utterances():
                    for first, last in said.places(key):
                        marks[:, start + offset + first] = last + 1 - first, value_id(usual)

    def _slots_of(self, services: tuple[str, ...] | None) -> np.ndarray:
        return np.array([services is None or service_of(slot) in services for slot in self._columns])


def _spellings_of_one_value(kinds: Sequence[Dialogue]) -> dict[str, str]:
    """Maps each spelling that a dialogue's labels list among others to the first that the dialogue gave that value."""
    same: dict[str, str] = {}
    for spellings in (own for d in kinds for turn in d.turns for own in (turn.alternatives or {}).values()):
        usual = next((same[spelling] for spelling in spellings if spelling in same), spellings[0])
        same = dict.fromkeys(spellings, usual) | same
    return same


_OWNERS = WeakKeyDictionary[Catalogue, dict[str, dict[str, str]]]()


def _owners(catalogue: Catalogue) -> dict[str, dict[str, str]]:
    """Returns, for the letters of each value of a catalogue, the slots that list it, with the spelling of each."""
    if catalogue not in _OWNERS:
        owners: dict[str, dict[str, str]] = {}
        for slot, values in catalogue.values.items():
            for value in values:
                owners.setdefault(letters(value), {}).setdefault(slot, value)
        _OWNERS[catalogue] = owners
    return _OWNERS[catalogue]


_BY_SLOT = ("scope", "targets", "previous", "changed", "given")
_HIDDEN_SHARES = (0.0, 0.0, 0.3, 0.3, 1.0)
"""A training row hides one of these shares of the open slots' candidates."""
_UNFRAMED_SHARE = 0.15
"""The share of training rows that are told only each dialogue's services, and not each turn's."""


def with_row_slots(batch: Arrays, examples: Examples, count: int) -> Arrays:
    """Returns a batch whose rows each have `count` slots.

    `slots`, [rows, count], says which they are. `listed`, [rows, blocks, tokens, count], replaces `mention`.
    """
    assert isinstance(examples, CopyingExamples)
    is_used = ((batch["scope"] > 0) & batch["real"][..., None]).any(1)
    slots = np.sort(np.argsort(~is_used, axis=1, kind="stable")[:, :count]).astype(np.int32)
    own = {name: values for name, values in batch.items() if name != "mention"}
    for name in own.keys() & _BY_SLOT:
        own[name] = np.take_along_axis(own[name], slots.reshape(len(slots), *[1] * (own[name].ndim - 2), -1), axis=-1)
    return own | {"slots": slots, "listed": examples.listed[batch["mention"][..., None], slots[:, None, None]]}


def slot_limit(examples: Examples, count: int) -> Limit | None:
    """Returns a test of whether some turns' dialogues have `count` slots at most, unless all turns would pass it."""
    if count >= (scope := examples.per_turn["scope"]).shape[1]:
        return None
    masks = [int.from_bytes(own.tobytes()) for own in np.packbits(scope > 0, axis=1)]
    return lambda turns: reduce(or_, map(masks.__getitem__, turns)).bit_count() <= count


class CopyingPacker(BlockPacker):
    """A `BlockPacker` whose rows have a few more slots than the dialogues of a full row have on average."""

    def _limit(self, examples: Examples) -> Limit | None:
        whole = examples.whole_run or examples
        used = (whole.per_turn["scope"][whole.per_turn["turn_number"] == 0] > 0).sum(1)
        wanted = max(used.max(), (examples.per_turn["scope"] > 0).sum(1).max())
        wanted = max(wanted, 1.1 * used.sum() * self.layout.tokens / whole.lengths.sum())
        self._slots = min(8 * math.ceil(wanted / 8), whole.per_turn["scope"].shape[1])
        return slot_limit(examples, self._slots)

    def build(self, plan: np.ndarray, layout: Layout) -> Arrays:
        """Builds the batch of some rows."""
        return with_row_slots(super().build(plan, layout), self._examples, self._slots)


def hide_candidates(batch: Arrays, config: ModelConfig, epoch: int, rng: np.random.Generator) -> Arrays:
    """Makes a training batch look as if some of its values had never been seen, so that only copying finds them.

    The network hides the candidates that each row's `salt` and `hidden_share` pick.
    """
    draws = rng.random((len(batch["real"]), 3))  # A row's draws do not depend on how many rows follow it.
    is_unframed = draws[:, 2, None, None] < _UNFRAMED_SHARE
    return batch | {
        "salt": (draws[:, 0] * 2**30).astype(np.int32) * 2 + 1,
        "hidden_share": np.array(_HIDDEN_SHARES, np.float32)[(draws[:, 1] * len(_HIDDEN_SHARES)).astype(int)],
        "scope": np.where(is_unframed & (batch["scope"] > 0), OF_TURN, batch["scope"]).astype(np.int8),
    }
