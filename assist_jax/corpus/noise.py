"""Corrupts labels on purpose, for experiments on a corpus whose own labels are clean."""

import random
from collections.abc import Sequence

from assist_jax.corpus.dialogue import NONE, Dialogue, State, Turn, labelled_pairs
from assist_jax.corpus.notes import Notes


def with_noise(dialogues: Sequence[Dialogue], share: float, notes: Notes) -> list[Dialogue]:
    """Makes each change of a slot, with chance `share`, missed, late by a turn or wrong, in equal parts.

    The fault stays in the state until the slot next changes. It depends on the dialogue's id, and on no seed.
    """
    values: dict[str, list[str]] = {}
    for slot, value in sorted(set(labelled_pairs(dialogues))):
        values.setdefault(slot, []).append(value)
    return [_corrupted(dialogue, share, values, notes) for dialogue in dialogues]


def _corrupted(dialogue: Dialogue, share: float, values: dict[str, list[str]], notes: Notes) -> Dialogue:
    rng, turns = random.Random(f"noise {dialogue.id}"), []
    true: State = {}
    state: State = {}
    late: State = {}
    for turn, now in zip(dialogue.turns, dialogue.states, strict=True):
        state, late = state | late, {}
        for slot in sorted({slot for slot, _ in true.items() ^ now.items()}):
            value = now.get(slot, NONE)
            fault = rng.choice(("missed", "late", "wrong")) if rng.random() < share else ""
            if fault:
                notes.add(f"label(s) made {fault} on purpose, by --label_noise", dialogue.id)
            if fault == "wrong":
                state[slot] = rng.choice([other for other in values[slot] if other != value] or [NONE])
            elif fault != "missed":
                (late if fault else state)[slot] = value
        true, state = now, {slot: value for slot, value in state.items() if value != NONE}
        turns.append(Turn(turn.system, turn.user, state, services=turn.services))
    return Dialogue(dialogue.id, tuple(turns))
