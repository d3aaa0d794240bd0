"""Label noise: what kinds there are, how often a corpus has each, and how to put them into clean labels."""

import random
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from assist_jax.corpus.files.notes import Notes
from assist_jax.dialogue import NONE, Dialogue, State, Turn, labelled_pairs
from assist_jax.text.words import form_of

MISSED, LATE, WRONG, REWORDED, MADE_UP = "missed", "late", "wrong", "reworded", "made up"
Values = Mapping[str, Sequence[str]]


class Noise(NamedTuple):
    """How labels go wrong. A fault stays in the state until its slot next changes."""

    share: float
    """The share of a slot's changes that have a fault."""
    faults: Sequence[str] = (MISSED, LATE, WRONG)
    """What a fault is drawn from. A wrong value is another of the slot's, and a reworded one is in no list or text."""
    made_up: float = 0.0
    """The share of turns that fill a slot for no reason."""

    def added_to(self, dialogue: Dialogue, values: Values, seed: str = "", notes: Notes | None = None) -> Dialogue:
        """Returns a dialogue with this noise. It depends on the `seed` and the dialogue's id."""
        rng, turns = random.Random(f"noise {seed}{dialogue.id}"), []
        true: State = {}
        state: State = {}
        late: State = {}
        for turn, now in zip(dialogue.turns, dialogue.states, strict=True):
            state, late = state | late, {}
            for slot in sorted({slot for slot, _ in true.items() ^ now.items()}):
                value = now.get(slot, NONE)
                fault = rng.choice(self.faults) if rng.random() < self.share else ""
                if fault and notes is not None:
                    notes.add(f"label(s) made {fault} on purpose, by --label_noise", dialogue.id)
                if fault == WRONG:
                    state[slot] = rng.choice([other for other in values[slot] if other != value] or [NONE])
                elif fault == REWORDED:
                    state[slot] = value if value == NONE else f"{value} or so"
                elif fault != MISSED:
                    (late if fault else state)[slot] = value
            if self.made_up and rng.random() < self.made_up and now:
                domain = rng.choice(sorted(now)).rpartition("-")[0]
                empty = [slot for slot in values if slot.rpartition("-")[0] == domain and slot not in now | state]
                state |= {slot: rng.choice(values[slot]) for slot in rng.sample(empty, len(empty[:1]))}
            true, state = now, {slot: value for slot, value in state.items() if value != NONE}
            turns.append(Turn(turn.system, turn.user, state, services=turn.services))
        return Dialogue(dialogue.id, tuple(turns))


def values_of(dialogues: Sequence[Dialogue]) -> dict[str, list[str]]:
    """Returns the values that the labels give each slot, in sorted order."""
    values: dict[str, list[str]] = {}
    for slot, value in sorted(set(labelled_pairs(dialogues))):
        values.setdefault(slot, []).append(value)
    return values


def with_noise(dialogues: Sequence[Dialogue], share: float, notes: Notes) -> list[Dialogue]:
    """Applies `--label_noise`: each change of a slot is, with chance `share`, missed, late by a turn or wrong."""
    values = values_of(dialogues)
    return [Noise(share).added_to(dialogue, values, notes=notes) for dialogue in dialogues]


def estimated_noise(labelled: Sequence[Dialogue], tracked: Sequence[Dialogue]) -> Noise:
    """Returns the noise that would turn a tracker's states into the labels of the same dialogues.

    The tracker's own errors count too, so this is somewhat more than the labels have. Unlabelled turns are passed over.
    """
    faults, changes, turns = list[str](), 0, 0
    listed = set(labelled_pairs(tracked))
    for labels, states in zip(labelled, tracked, strict=True):
        known = [number for number, turn in enumerate(labels.turns) if turn.state is not None]
        written, found = ([own[number] for number in known] for own in (labels.states, states.states))
        noisy, true = ([{s: form_of(v) for s, v in state.items()} for state in own] for own in (written, found))
        turns += len(true)
        for number, (now, label) in enumerate(zip(true, noisy, strict=True)):
            before, earlier = (own[number - 1] if number else {} for own in (true, noisy))
            for slot, value in sorted(now.items() - before.items()):
                changes += 1
                if label.get(slot) == earlier.get(slot) != value:
                    faults.append(LATE if any(own.get(slot) == value for own in noisy[number:]) else MISSED)
                elif label.get(slot) != value:
                    faults.append(WRONG if (slot, written[number].get(slot)) in listed else REWORDED)
            faults += [MADE_UP] * len(label.keys() - earlier.keys() - now.keys())
    of_changes = [fault for fault in faults if fault != MADE_UP]
    return Noise(len(of_changes) / max(1, changes), of_changes or (MISSED,), faults.count(MADE_UP) / max(1, turns))
