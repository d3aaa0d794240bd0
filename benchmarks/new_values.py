"""Measures how a copying tracker does on MultiWOZ's values that are no candidates, and on names that are invented.

python benchmarks/new_values.py data/multiwoz24 runs/open/primary [SPLIT]
"""

import random
import re
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

from assist_jax.corpus.catalogue import Catalogue
from assist_jax.corpus.dialogue import DONTCARE, Dialogue, Turn, labelled_pairs
from assist_jax.corpus.prepared import Prepared
from assist_jax.corpus.schema import Schema
from assist_jax.earlier.copying.letters import letters
from assist_jax.inference.tracker import Tracker
from assist_jax.metrics.scores import score
from assist_jax.runtime.devices import keep_compilations
from assist_jax.trackers.model import Model

NAMED = ("hotel-name", "restaurant-name", "attraction-name")
ENDINGS = {
    "hotel-name": ("", "inn", "lodge", "hotel", "guest house"),
    "restaurant-name": ("", "kitchen", "grill", "bistro", "restaurant"),
    "attraction-name": ("", "hall", "gardens", "gallery", "museum"),
}


def invented_word(rng: random.Random) -> str:
    """Returns a word of two or three random syllables."""
    return "".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(rng.randint(2, 3)))


def renamed(dialogues: Sequence[Dialogue]) -> tuple[list[Dialogue], dict[str, list[str]]]:
    """Returns the dialogues with an invented name for each labelled name that they spell out, and those names."""
    rng, changed, catalogue = random.Random(0), [], dict[str, list[str]]()
    for dialogue in dialogues:
        turns = dialogue.turns
        names = {value: slot for slot, value in labelled_pairs([dialogue]) if slot in NAMED and value != DONTCARE}
        for old in sorted(names, key=len, reverse=True):
            words = [invented_word(rng) for _ in range(rng.randint(1, 2))]
            new = " ".join([*words, rng.choice(ENDINGS[names[old]])]).strip()
            pattern = re.compile(r"\b" + r"\W*".join(map(re.escape, letters(old))) + r"\b", re.IGNORECASE)
            if any(pattern.search(text) for turn in turns for text in (turn.system, turn.user)):
                turns = tuple(with_name(turn, pattern, old, new) for turn in turns)
                for slot in (names[old], "taxi-departure", "taxi-destination"):
                    catalogue.setdefault(slot, []).append(new)
        changed.append(replace(dialogue, turns=turns))
    return changed, catalogue


def with_name(turn: Turn, pattern: re.Pattern[str], old: str, new: str) -> Turn:
    """Returns a turn with a name replaced in its texts and in its label."""
    state = {slot: new if value == old else value for slot, value in (turn.state or {}).items()}
    return Turn(pattern.sub(new, turn.system), pattern.sub(new, turn.user), state)


def unseen_values(schema: Schema, gold: Sequence[Dialogue], predicted: Sequence[Dialogue]) -> tuple[int, int]:
    """Counts the turns with a value that is no candidate but has been spelled out, and those with all such right."""
    known, turns, right = {(slot, letters(value)) for slot, value in schema.index}, 0, 0
    for dialogue, states in zip(gold, (own.states for own in predicted), strict=True):
        said = ""
        for turn, state in zip(dialogue.turns, states, strict=True):
            said += f" {letters(turn.system)} {letters(turn.user)}"
            pairs = {(slot, letters(value)) for slot, value in (turn.state or {}).items()}
            if new := {pair for pair in pairs - known if pair[1] in said}:
                turns += 1
                right += new <= {(slot, letters(value)) for slot, value in state.items()}
    return turns, right


def latencies(tracker: Tracker, dialogues: Sequence[Dialogue], catalogue: Catalogue) -> list[float]:
    """Returns the median milliseconds of a live turn without the catalogue and with it, taken in turns."""
    times: tuple[list[float], list[float]] = ([], [])
    for dialogue in dialogues:
        for own, live in zip(times, (tracker.start(), tracker.start(catalogue=catalogue)), strict=True):
            for turn in dialogue.turns:
                began = time.perf_counter()
                live.update(turn.system, turn.user)
                own.append(1000 * (time.perf_counter() - began))
    return [median(own) for own in times]


def main(data: str, folder: str, split: str = "test") -> None:
    """Prints the figures."""
    keep_compilations()
    model, gold = Model.load(Path(folder)), Prepared(Path(data)).split(split)
    tracker, (invented, names) = Tracker(model), renamed(gold)
    predicted = tracker.track(gold)
    turns, right = unseen_values(model.schema, gold, predicted)
    print(f"turns with a value that is no candidate but is spelled out: {right} of {turns} right ({right / turns:.0%})")
    for title, truth, found in (
        ("as it is", gold, predicted),
        (f"with {len(names['taxi-departure'])} invented names", invented, tracker.track(invented)),
        ("with those as a catalogue", invented, tracker.track(invented, catalogue=names)),
    ):
        print(f"JGA {title}: {score(truth, found, model.schema.slots).summary()['jga']:.2f}")
    rng = random.Random(1)
    many = {"hotel-name": [f"{invented_word(rng)} {invented_word(rng)} inn" for _ in range(100_000)]}
    began, catalogue = time.perf_counter(), Catalogue(many)
    print(f"indexing 100,000 values: {time.perf_counter() - began:.2f} s")
    plain, large = latencies(tracker, gold[:100], catalogue)
    print(f"a live turn: {plain:.2f} ms, and {large:.2f} ms with them ({large / plain:.2f} times)")


if __name__ == "__main__":
    main(*sys.argv[1:])
