"""Finds the turns in which users refer to other services, as in `a taxi from the hotel to the museum`.

Such turns are few, and each has to teach both which service a noun means and which slot it is meant for. So they are
retold in other dialogues, with the nouns and the values of the services that those have.
"""

import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from assist_jax.corpus.schema import service_of
from assist_jax.dialogue import DONTCARE, Dialogue, State, Turn

_NOUN, _WORD = re.compile(r"\b(?:the|my|our) ([a-z]+)"), re.compile(r"\w+")
_FEWEST = 3
"""A noun, or a pair of slots, counts once this many turns have used it."""


class _Reference(NamedTuple):
    """A turn that opens a service by referring to others."""

    turn: Turn
    nouns: dict[str, str]
    """The service that each of its nouns stands for."""
    taken: dict[str, str]
    """For each slot that takes another's value: that other slot."""
    spelled: State
    """The values that the user spells out."""

    @property
    def sources(self) -> list[str]:
        """The services that it refers to."""
        return sorted(set(map(service_of, self.taken.values())))


class References:
    """The references of some dialogues, which can be retold in any state that has something to refer to."""

    def __init__(self, dialogues: Sequence[Dialogue]) -> None:
        turns = (pair for d in dialogues for pair in zip(d.turns[1:], d.states, strict=False))
        found = [own for turn, before in turns if (own := _reference(turn, before))]
        self._nouns = _usual(pair for own in found for pair in own.nouns.items())
        self._links = _usual(pair for own in found for pair in own.taken.items())
        self._found = list(filter(self._is_plain, found))
        # A turn that refers to two services is much the hardest, as it must tell them apart.
        self._weights = list(accumulate(len(own.sources) ** 2 for own in self._found))

    def retold(self, state: State, rng: random.Random) -> Turn | None:
        """Draws a reference, and returns it as a turn whose state holds only what it sets, if it suits `state`."""
        if not self._found:
            return None
        own = rng.choices(self._found, cum_weights=self._weights)[0]
        held = sorted({service_of(source) for slot, source in self._links if slot in own.taken and source in state})
        # A service that no noun names, as in `between the two places`, must be the only one that is left.
        is_unnamed = len(set(own.nouns.values())) < len(own.sources)
        if len(held) < len(own.sources) or (is_unnamed and len(held) > len(own.sources)):
            return None
        instead, values = dict(zip(own.sources, rng.sample(held, len(own.sources)), strict=True)), dict(own.spelled)
        for slot, source in own.taken.items():
            other = instead[service_of(source)] + source.removeprefix(service_of(source))
            if (slot, other) not in self._links or state.get(other, DONTCARE) == DONTCARE:
                return None
            values[slot] = state[other]
        others = (v for slot, v in state.items() if slot not in values and service_of(slot) in map(service_of, values))
        choices = {old: [w for w in _words_for(new, state) if (w, new) in self._nouns] for old, new in instead.items()}
        if not (all(choices.values()) and set(others).isdisjoint(values[slot] for slot in own.taken)):
            return None
        words = {service: rng.choice(choices[service]) for service in own.sources}
        nouns = {old: words[service] for old, service in own.nouns.items()}
        user = _WORD.sub(lambda word: nouns.get(word[0].lower(), word[0]), own.turn.user)
        return Turn(system="", user=user, state=values, services=own.turn.services)

    def _is_plain(self, own: _Reference) -> bool:
        """Tells whether a reference is of a usual kind, and has no noun that its labels leave unexplained."""
        words, opened = set(_WORD.findall(own.turn.user.lower())), service_of(min(own.taken))
        nouns = {(word, service) for word, service in self._nouns if word in words and service != opened}
        return own.taken.items() <= self._links and own.nouns.items() == nouns


def _reference(turn: Turn, before: State) -> _Reference | None:
    """Returns a turn as a reference, if it opens one service, each of whose values it spells out or refers to."""
    changes, said = sorted((turn.state or {}).items() - before.items()), turn.user.lower()
    services = {service_of(slot) for slot, _ in changes}
    if len(services) != 1 or not services.isdisjoint(map(service_of, before)):
        return None
    spelled = {slot: value for slot, value in changes if value.lower() in said}
    taken: dict[str, str] = {}
    for slot, value in (pair for pair in changes if pair[0] not in spelled):
        holders = [other for other, own in before.items() if own == value != DONTCARE]
        if len(holders) != 1 or holders[0] in taken.values():
            return None
        taken[slot] = holders[0]
    sources = sorted(set(map(service_of, taken.values())))
    nouns = {word: own for word in _NOUN.findall(said) for own in sources if word in _words_for(own, before)}
    return _Reference(turn, nouns, taken, spelled) if nouns else None


def _words_for(service: str, state: State) -> Iterator[str]:
    """Yields the words that might stand for a service: its name, and its values' last words, such as `museum`."""
    yield service.lower()
    for slot, value in sorted(state.items()):
        yield from value.lower().split()[-1:] if service_of(slot) == service else ()


def _usual(pairs: Iterable[tuple[str, str]]) -> set[tuple[str, str]]:
    return {pair for pair, count in Counter(pairs).items() if count >= _FEWEST}
