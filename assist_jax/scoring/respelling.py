"""Gives the states of any file in a schema's own spelling, matching slots and values as `score` does."""

from collections.abc import Iterable
from itertools import accumulate, pairwise

from assist_jax.corpus import multiwoz
from assist_jax.corpus.dialogue import NONE, State, canonical_value
from assist_jax.corpus.schema import Schema
from assist_jax.metrics.states import States
from assist_jax.metrics.values import Spelling
from assist_jax.scoring.matching import SlotNames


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
