"""Turns without a label, and a first guess at their states from the labels around them.

A turn whose `state` is None is unlabelled. Where a later turn has a label, such as the booking that ends a dialogue,
each of its new values is put at the turn that most likely brought it. These guesses are noisy labels like any others.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from assist_jax.dialogue import Dialogue, State, Turn
from assist_jax.text.phrases import Clock, phrases_of
from assist_jax.text.wording import slot_title
from assist_jax.text.words import ValueIndex, form_of, words_of

_SHORTEST_CUE = 4
"""A word of a slot's name is looked for by this many of its first letters, so `parking` is found in `park`."""


def has_gaps(dialogue: Dialogue) -> bool:
    """Tells whether any turn of a dialogue is unlabelled."""
    return any(turn.state is None for turn in dialogue.turns)


def has_labels(dialogue: Dialogue) -> bool:
    """Tells whether any turn of a dialogue is labelled."""
    return any(turn.state is not None for turn in dialogue.turns)


def labelled_part(dialogue: Dialogue) -> Dialogue:
    """Returns a dialogue up to its last labelled turn, with a guess in each gap. It has no turns if it has no label."""
    if not has_gaps(dialogue):
        return dialogue
    turns: list[Turn] = []
    for start, end in gaps(dialogue):
        own, before = dialogue.turns[start : end + 1], (turns[-1].state if turns else None) or {}
        places = _places(own, dict((own[-1].state or {}).items() - before.items()))
        for number, turn in enumerate(own[:-1]):
            placed = {slot: value for slot, value in (own[-1].state or {}).items() if places.get(slot, end) <= number}
            turns.append(replace(turn, state=before | placed))
        turns.append(own[-1])
    return replace(dialogue, turns=tuple(turns))


def labelled_parts(dialogues: Sequence[Dialogue]) -> list[Dialogue]:
    """Returns the `labelled_part` of each dialogue that has any label."""
    return [part for part in map(labelled_part, dialogues) if part.turns]


def on_labelled_turns(
    dialogues: Sequence[Dialogue], tracked: Sequence[Dialogue]
) -> tuple[list[Dialogue], list[Dialogue]]:
    """Returns two lists of the same dialogues, with only the turns that the first has labels for."""

    def kept(own: Dialogue, labels: Dialogue) -> Dialogue:
        pairs = zip(own.turns, labels.turns, strict=True)
        return replace(own, turns=tuple(turn for turn, label in pairs if label.state is not None))

    labels, states = ([part for part in map(kept, own, dialogues) if part.turns] for own in (dialogues, tracked))
    return labels, states


def held_to_labels(tracked: Dialogue, dialogue: Dialogue) -> Dialogue:
    """Returns a dialogue with a tracker's states in its gaps, changed as far as it takes to agree with its labels.

    The labels say which values there are, and the tracker says when each was given. After the last label, the
    tracker's changes count.
    """
    guessed, own, states = labelled_part(dialogue).states, tracked.states, list[State]()
    for start, end in gaps(dialogue):
        before = own[start - 1] if start else {}
        slots = sorted(set().union(*own[start:end], *guessed[start : end + 1]))
        courses = {
            slot: _course(
                [state.get(slot) for state in (before, *own[start : end + 1])],
                [state.get(slot) for state in (states[-1] if states else {}, *guessed[start : end + 1])],
            )[1:]
            for slot in slots
        }
        states += [{s: value for s in slots if (value := courses[s][n]) is not None} for n in range(end - start)]
        states.append(guessed[end])
    for before, now in list(zip([{}, *own], own, strict=False))[len(states) :]:
        kept = {slot: value for slot, value in (states or [{}])[-1].items() if before.get(slot) == now.get(slot)}
        states.append(kept | dict(now.items() - before.items()))
    turns = zip(dialogue.turns, states, strict=True)
    return replace(dialogue, turns=tuple(t if t.state is not None else replace(t, state=state) for t, state in turns))


def _course(tracked: list[str | None], guessed: list[str | None]) -> list[str | None]:
    """Returns a slot's values from the turn before a gap to the label after it, which both stand in `guessed`."""
    label, forms = guessed[-1], [value and form_of(value) for value in tracked]
    changes = [number for number in range(1, len(forms)) if forms[number] != forms[number - 1]]
    if label is None or not changes:
        return guessed
    last = ([number for number in changes if forms[number] == form_of(label)] or changes)[-1]
    return [*guessed[:1] * changes[0], *tracked[changes[0] : last], *[label] * (len(forms) - last)]


def gaps(dialogue: Dialogue) -> Iterator[tuple[int, int]]:
    """Yields, for each labelled turn, the number of the turn after the label before it, and its own."""
    labelled = [number for number, turn in enumerate(dialogue.turns) if turn.state is not None]
    return zip([0, *(number + 1 for number in labelled)], labelled, strict=False)


def with_gaps_of(dialogue: Dialogue, model: Dialogue) -> Dialogue:
    """Returns a labelled dialogue without the labels that `model` lacks, counting turns from the ends of both."""
    count = len(dialogue.turns)
    is_kept = [model.turns[-1 - back % len(model.turns)].state is not None for back in range(count)][::-1]
    if not any(turn.state is not None for turn in model.turns[:-1]):
        is_kept[:-1] = [False] * (count - 1)
    turns = (
        turn if keeps else replace(turn, state=None, alternatives=None)
        for turn, keeps in zip(dialogue.turns, is_kept, strict=True)
    )
    return replace(dialogue, turns=tuple(turns))


def _places(turns: Sequence[Turn], new: State) -> dict[str, int]:
    """Returns the turn at which each of the `new` values was probably given.

    That is its first mention once the talk has turned to its slot's domain. A value that nobody spells out goes where
    the slot is named, or else where the domain comes up.
    """
    if len(turns) == 1:
        return dict.fromkeys(new, 0)
    index, meanings = ValueIndex(), {slot: _meanings(value) for slot, value in new.items()}
    for slot, value in new.items():
        if value.lower() not in ("yes", "no"):  # These answer any question.
            index.add(slot, value)
    by_user, by_system = ([_said(getattr(t, who), index, meanings) for t in turns] for who in ("user", "system"))
    domains = {slot: slot.partition("-")[0] if "-" in slot else "" for slot in new}

    def first(turn_has: Sequence[object], start: int) -> int | None:
        return next((number for number in range(start, len(turns)) if turn_has[number]), None)

    starts = {}
    for domain in set(domains.values()):
        others = {new[slot] for slot in new if domains[slot] != domain}
        telling = {slot for slot in new if domains[slot] == domain and new[slot] not in others}
        named = [own & telling or _names(turn.user, domain) for own, turn in zip(by_user, turns, strict=True)]
        starts[domain] = first(named, 0) or 0
    places = {}
    for slot in new:
        name, start = slot_title(slot).rpartition("-")[2], starts[domains[slot]]
        ways = (
            [slot in own for own in by_user],
            [slot in own for own in by_system],
            [_names(turn.user, name) for turn in turns],
            [_names(turn.system, name) for turn in turns],
        )
        places[slot] = next((place for way in ways if (place := first(way, start)) is not None), start)
    return places


def _said(text: str, index: ValueIndex, meanings: Mapping[str, set[object]]) -> set[str]:
    """Returns the slots whose values a text spells out, or says in other words, as `7pm` does for `19:00`."""
    words = words_of(text)
    meant = _meanings(text) if any(meanings.values()) else set()
    return {slot for _, _, slot, _ in index.find(words)} | {slot for slot, own in meanings.items() if own & meant}


def _meanings(text: str) -> set[object]:
    found = (phrase.meaning for phrase in phrases_of(words_of(text)))
    return {(own.hour % 12, own.minute) if isinstance(own, Clock) else own for own in found if any(own)}


def _names(text: str, name: str) -> bool:
    """Tells whether a text has a word of a slot's or a domain's name."""
    cues = [word[:_SHORTEST_CUE] for word in re.findall(rf"[^\W\d]{{{_SHORTEST_CUE},}}", name.lower())]
    return any(word.startswith(tuple(cues)) for word in re.findall(r"\w+", text.lower()))
