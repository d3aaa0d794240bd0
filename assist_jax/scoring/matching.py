"""Pairs predictions with gold, by id, turn and slot, and gives the states of any file in a schema's spelling."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import numpy as np

from assist_jax.corpus import multiwoz
from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import NONE, State, canonical_value
from assist_jax.errors import UserError, some
from assist_jax.scoring.states import States
from assist_jax.scoring.values import Spelling


@dataclass
class Alignment:
    """Each gold turn's predicted turn (-1 if it has none), and what did not pair up."""

    rows: np.ndarray
    missing: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    respelled_ids: int = 0


def align(gold: States, predicted: States, name: str, missing_as_empty: bool) -> Alignment:
    """Pairs each gold turn with a predicted one.

    Args:
        gold: The true states.
        predicted: The tracker's states.
        name: What messages call the predictions.
        missing_as_empty: Whether to accept predictions that lack a dialogue or a turn.
    """
    partners = partners_of(gold.ids, predicted, name)
    if max(partners) < 0:
        raise UserError(
            f"{name} shares no dialogue with the gold (it has {some(predicted.ids, 2)}; the gold has "
            f"{some(gold.ids, 2)}); check --gold and --split"
        )
    partner, lengths = np.array(partners), np.asarray(gold.lengths)
    gold_starts, starts = (np.cumsum(side.lengths) - side.lengths for side in (gold, predicted))
    rows = np.arange(lengths.sum()) + np.repeat(starts[partner] - gold_starts, lengths)
    paired = set(partners)
    alignment = Alignment(
        rows,
        left_out=[dialogue for number, dialogue in enumerate(predicted.ids) if number not in paired],
        respelled_ids=sum(p >= 0 and predicted.ids[p] != d for d, p in zip(gold.ids, partners, strict=True)),
    )
    complete = (partner >= 0) & (np.asarray(predicted.lengths)[partner] == lengths)
    # A complete dialogue shows how the file numbers its turns (0, 1, 2 or 0, 2, 4), and so which ones others lack.
    samples = np.flatnonzero(complete & (lengths > 1))
    numbering = _numbering(predicted, starts[partner[samples[0]]]) if len(samples) else None
    for number in np.flatnonzero(~complete).tolist():
        dialogue, p, own = (
            gold.ids[number],
            partners[number],
            np.s_[gold_starts[number] : gold_starts[number] + lengths[number]],
        )
        rows[own] = -1
        if p < 0:
            alignment.missing.append(f"dialogue {dialogue}")
            continue
        keys = list(predicted.keys[starts[p] : starts[p] + predicted.lengths[p]])
        expected = list(gold.keys[own])
        if numbering and numbering != _numbering(gold, gold_starts[samples[0]]):
            expected = [numbering[0] + numbering[1] * turn for turn in range(lengths[number])]
        if not set(keys) <= set(expected):
            raise UserError(
                f"{name}, dialogue {dialogue}: its {len(keys)} turns do not fit the gold's {lengths[number]}; "
                "predict one state for each user turn, and check that the gold has them all"
            )
        found = {key: starts[p] + turn for turn, key in enumerate(keys)}
        rows[own] = [found.get(key, -1) for key in expected]
        alignment.missing += [f"turn {key} of dialogue {dialogue}" for key in expected if key not in found]
    if alignment.missing and not missing_as_empty:
        raise UserError(
            f"{name} lacks {some(alignment.missing, 3)}; add --missing_as_empty to score what is missing as empty"
        )
    return alignment


def partners_of(ids: Sequence[str], states: States, name: str) -> list[int]:
    """Returns for each of the `ids` the number of its dialogue among the `states` of the file `name`, or else -1."""
    exact, loose, wanted = index_ids(states, name), dict[str, int](), set(ids)
    for dialogue, number in exact.items():
        if dialogue not in wanted and loose.setdefault(_id_key(dialogue), number) != number:
            loose[_id_key(dialogue)] = -1  # Two ids that differ only in spelling match nothing loosely.
    return [exact[d] if d in exact else loose.pop(_id_key(d), -1) for d in ids]


def index_ids(states: States, name: str) -> dict[str, int]:
    """Returns each dialogue's number by its id. An id that comes twice in the file `name` is refused."""
    numbers: dict[str, int] = {}
    for number, dialogue in enumerate(states.ids):
        if numbers.setdefault(dialogue, number) != number:
            raise UserError(f"{name}: dialogue {dialogue} comes twice; keep one, or give each its own id")
    return numbers


class SlotNames:
    """Maps any spelling of a slot to the schema's, and remembers what it changed."""

    def __init__(self, schema: Sequence[str], is_multiwoz: bool) -> None:
        self._schema, self._is_multiwoz = set(schema), is_multiwoz
        self._by_key: dict[str, list[str]] = {}
        for slot in schema:
            self._by_key.setdefault(self._key(slot), []).append(slot)
        self.renamed: dict[str, str] = {}

    def __call__(self, slot: str) -> str:
        """Returns the schema's name for `slot`, or `slot` itself if the schema has no such slot or several."""
        matches = [] if slot in self._schema else self._by_key.get(self._key(slot), [])
        return self.renamed.setdefault(slot, matches[0]) if len(matches) == 1 else slot

    def _key(self, slot: str) -> str:
        standard = multiwoz.standard_slot(slot) if self._is_multiwoz else None
        return "".join(c for c in (standard or slot).casefold() if c not in "-_" and not c.isspace())


def _id_key(dialogue: str) -> str:
    return dialogue.casefold().removesuffix(".json")


def _numbering(states: States, start: int) -> tuple[int, int]:
    """Returns the first turn number of the dialogue at `start`, and the step to the second."""
    return states.keys[start], states.keys[start + 1] - states.keys[start]


class Respelling:
    """The turns of a file as states. A slot or a value that the schema lacks stays as the file has it.

    Args:
        states: What the file holds.
        schema: The slots and candidates whose spelling is wanted.
        ids: The ids of the schema's dialogues, which show whether they are MultiWOZ's.
    """

    def __init__(self, states: States, schema: Schema, ids: Iterable[str]) -> None:
        is_multiwoz = multiwoz.is_its_corpus(ids, schema.slots)
        names, spelling = SlotNames(schema.slots, is_multiwoz), Spelling(multiwoz=is_multiwoz)
        self._cells, self._spans = states.cells, list(pairwise(accumulate(states.sizes, initial=0)))
        self._forms = {(slot, value): spelling.normalise(slot, value)[0] for slot, value in schema.index}
        # Of several candidates with one form, the most used comes first in the schema, and wins.
        usual = {(slot, form): value for (slot, value), form in reversed(self._forms.items())}
        self._pairs: dict[int, tuple[str, str, str]] = {}
        for number, (typed_slot, texts) in enumerate(states.pairs):
            slot = names(typed_slot)
            forms = ((text, spelling.normalise(slot, text)[0]) for text in texts)
            if first := next(((text, form) for text, form in forms if form != NONE), None):
                text, form = first
                self._pairs[number] = slot, usual.get((slot, form)) or canonical_value(text), form

    def state(self, row: int, own: State) -> State:
        """Returns the state of the file's turn number `row`. A value that `own` has too is spelled as it is there."""
        values: dict[str, dict[str, str]] = {}
        for number in self._cells[slice(*self._spans[row])]:
            if number in self._pairs:
                slot, value, form = self._pairs[number]
                is_own = self._forms.get((slot, own.get(slot, NONE))) == form
                values.setdefault(slot, {})[form] = own[slot] if is_own else value
        # A slot that is given two values holds neither of them.
        return {slot: " / ".join(given.values()) for slot, given in values.items()}
