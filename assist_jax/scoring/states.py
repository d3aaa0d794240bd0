"""The states of many dialogues in little memory: each distinct (slot, value) is stored once, and turns list numbers."""

import copy
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, repeat
from typing import Any

from assist_jax.corpus.files.records import Malformed
from assist_jax.corpus.files.state_forms import flat_state, nested_pairs
from assist_jax.dialogue import NONE, Dialogue, canonical_value

Pair = tuple[str, tuple[str, ...]]
"""A slot and its spellings, as typed."""

_LISTS = (list, tuple, set, frozenset)


class BadState(ValueError):
    """A state of no known form. Whoever is reading adds where it stands."""

    def __init__(self, turn: int, problem: str) -> None:
        super().__init__(f"turn {turn}: {problem}")


class _Memo(dict[Any, Any]):
    """Computes a missing entry once. Looking up the others stays in C, which is what makes reading fast."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute = compute

    def __missing__(self, key: Any) -> Any:
        self[key] = value = self._compute(key)
        return value


class States:
    """One side of a comparison, gold or predicted."""

    def __init__(self) -> None:
        self.ids: list[str] = []
        self.lengths = array("i")
        """For each dialogue, its turns."""
        self.keys = array("i")
        """For each turn, the number that its file gave it."""
        self.sizes = array("i")
        """For each turn, its cells."""
        self.cells = array("i")
        """Numbers into `pairs`."""
        self.pairs: list[Pair] = [("", ())]
        """Pair 0 stands for an unfilled slot."""
        self.texts: dict[str, list[tuple[str, str]]] = {}
        """For a report: what the system and the user said, by dialogue."""
        self.services: dict[int, Sequence[str]] = {}
        """For each turn that names them, by its number among all turns: the services that it is about."""
        self.has_lists = False
        """Whether some pair has more than one text."""
        self._flat = _Memo(lambda item: self._number(str(item[0]), item[1])).__getitem__
        self._domains = _Memo(
            lambda domain: _Memo(lambda item: self._flat((f"{domain}-{item[0]}", item[1]))).__getitem__
        )
        self._listed = _Memo(_listed_pair).__getitem__

    @classmethod
    def of(cls, dialogues: Iterable[Dialogue], keep_text: bool = False) -> "States":
        """Returns the states of dialogues, and what was said in all with `keep_text`, or else in those with lists."""
        states = cls()
        for dialogue in dialogues:
            turns = dialogue.turns
            states.name_services([turn.services for turn in turns if turn.state is not None])
            states.add(
                dialogue.id, [{**t.state, **t.alternatives} if t.state and t.alternatives else t.state for t in turns]
            )
            if keep_text or any(turn.alternatives for turn in turns):
                states.texts[dialogue.id] = [(turn.system, turn.user) for turn in turns]
        return states

    def add(self, name: str, states: Sequence[Any], keys: Sequence[int] | None = None) -> None:
        """Appends a dialogue. A state is `{slot: value}`, `{domain: {slot: value}}` or `["domain-slot-value"]`.

        A turn whose state is None is left out, and so shows as missing.
        """
        before: Any = None
        numbers: list[int] = []
        start = len(self.keys)
        for key, state in zip(range(len(states)) if keys is None else keys, states, strict=True):
            if state is None:
                continue
            if state != before:
                try:
                    before, numbers = state, self._numbers(state)
                except (TypeError, ValueError, RecursionError, Malformed) as error:
                    raise BadState(key, str(error)) from None
            self.cells.fromlist(numbers)
            self.sizes.append(len(numbers))
            self.keys.append(key)
        self.ids.append(name)
        self.lengths.append(len(self.keys) - start)

    def name_services(self, services: Sequence[Sequence[str] | None]) -> None:
        """Records the services of the turns that are about to be added."""
        if any(services):
            self.services |= {turn: own for turn, own in enumerate(services, start=len(self.sizes)) if own}

    def drop_empty(self) -> None:
        """Forgets the dialogues that have no turns."""
        self.ids = [name for name, length in zip(self.ids, self.lengths, strict=True) if length]
        self.lengths = array("i", filter(None, self.lengths))

    @property
    def slots(self) -> list[str]:
        """The slots that some turn names."""
        return list(dict.fromkeys(slot for slot, _ in self.pairs[1:]))

    def turns(self) -> Iterator[list[Pair]]:
        """Yields the pairs of each turn."""
        for end, size in zip(accumulate(self.sizes), self.sizes, strict=True):
            yield [self.pairs[cell] for cell in self.cells[end - size : end]]

    def without(self, slots: Collection[str]) -> "States":
        """Returns the states with these slots unfilled."""
        return self._with(pairs=[(s, () if s in slots else texts) for s, texts in self.pairs]) if slots else self

    def with_lists_joined(self) -> "States":
        """Returns the states with each list as the one label `a|b`, which names several values."""

        def joined(texts: tuple[str, ...]) -> tuple[str, ...]:
            return ("|".join(text for text in texts if canonical_value(text) != NONE),) if texts[1:] else texts

        return self._with(pairs=[(s, joined(t)) for s, t in self.pairs], has_lists=False) if self.has_lists else self

    def regrouped(self, ids: Sequence[str], lengths: Sequence[int]) -> "States":
        """Returns the same turns, divided into other dialogues."""
        keys = array("i", (key for length in lengths for key in range(length)))
        return self._with(ids=list(ids), lengths=array("i", lengths), keys=keys, texts={})

    def last_turns(self) -> "States":
        """Returns the last turn of each dialogue."""
        last = [end - 1 for end, length in zip(accumulate(self.lengths), self.lengths, strict=True) if length]
        starts = list(accumulate(self.sizes, initial=0))
        return self.regrouped(self.ids, [min(length, 1) for length in self.lengths])._with(
            sizes=array("i", (self.sizes[turn] for turn in last)),
            cells=array("i", (cell for turn in last for cell in self.cells[starts[turn] : starts[turn + 1]])),
            texts={name: texts[-1:] for name, texts in self.texts.items()},
            services={new: self.services[old] for new, old in enumerate(last) if old in self.services},
        )

    def _with(self, **changes: Any) -> "States":
        """Returns a copy that shares all other attributes, and so must not be added to."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def _numbers(self, state: Any) -> list[int]:
        if type(state) is not dict and not isinstance(state, Mapping):  # The first test is the quick one.
            if not isinstance(state, _LISTS):
                raise ValueError('the state is not an object; write it as {"hotel-area": "east"}')
            if not all(map(isinstance, state, repeat(str))):
                raise ValueError('a state that is a list must hold texts like "hotel-area-east"')
            pairs = list(map(self._listed, state))
            state = flat if len(flat := dict(pairs)) == len(pairs) else flat_state(list(map(list, pairs)))
        try:
            if type(next(iter(state.values()), None)) is not dict:
                return list(map(self._flat, state.items()))
            numbers: list[int] = []
            for domain, slots in state.items():
                if "value" in slots:  # It may be no domain, but a slot's value with its relation or confidence.
                    break
                numbers += map(self._domains[domain], slots.items())
            else:
                return numbers
        except (TypeError, AttributeError):  # Lists, or deeper nesting.
            pass
        return list(map(self._flat, _flattened(state)))

    def _number(self, slot: str, value: Any) -> int:
        values = value if isinstance(value, tuple) else (value,)
        spellings = tuple(str(v).lower() if isinstance(v, bool) else str(v) for v in values if v is not None and v == v)
        # Half a surrogate pair could be neither printed nor stored.
        slot, *texts = (text.encode(errors="backslashreplace").decode() for text in (slot, *spellings))
        self.pairs.append((slot, tuple(texts)))
        self.has_lists |= len(texts) > 1
        return len(self.pairs) - 1


def _listed_pair(text: str) -> tuple[str, str]:
    parts = text.split("-", 2)
    if len(parts) < 3:
        raise ValueError(f'{text!r} is not domain-slot-value; write it like "hotel-area-east"')
    return f"{parts[0]}-{parts[1]}", parts[2]


def _flattened(state: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    for slot, value in nested_pairs(state):
        if not isinstance(value, list | set):
            yield slot, value
        elif any(isinstance(spelling, list | dict) for spelling in value):
            raise ValueError(f"the value of {slot} is nested; give text, a number, or a list of spellings")
        else:
            yield slot, tuple(value)
