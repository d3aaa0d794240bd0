"""Measures what a read-once tracker loses when MultiWOZ's names are new to it, and what a catalogue costs.

    python benchmarks/new_values.py data/multiwoz24 runs/fast/primary [SPLIT]

The names of hotels, restaurants and attractions are replaced in text and label, once by nonsense words, most with an
ending such as `lodge`, and once by two ordinary words, such as `copper ridge`. Nothing marks the second kind as a name
but the words around it. Both are made here, by other rules than those of the names that training invents.
"""

import random
import re
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

from assist_jax.corpus.catalogue import Catalogue
from assist_jax.corpus.prepared import Prepared
from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import DONTCARE, Dialogue, Turn, labelled_pairs
from assist_jax.models.model import Model
from assist_jax.runtime.devices import keep_compilations
from assist_jax.scoring.scores import score
from assist_jax.serving.tracker import Tracker

ENDINGS = {
    "hotel-name": ("", "inn", "lodge", "hotel", "guest house"),
    "restaurant-name": ("", "kitchen", "grill", "bistro", "restaurant"),
    "attraction-name": ("", "hall", "gardens", "gallery", "museum"),
}
TAXI = ("taxi-departure", "taxi-destination")
FIRST_WORDS = """
    amber autumn birch black blue brass bright broken cedar copper crooked crystal distant dusty emerald falling frozen
    gentle granite green hidden hollow honey iron ivory lazy lemon lonely lucky maple marble misty morning narrow olive
    orange painted purple quiet rolling rusty scarlet silver sleepy stone summer twin velvet white wild willow winter
"""
SECOND_WORDS = """
    anchor apple arrow badger barrel basket bell brook candle canyon castle cloud compass creek crown dolphin eagle
    falcon feather field forest fountain fox harbor harvest hill horse island ladder lantern leaf meadow mirror moon
    mountain orchard owl pearl pepper pond rabbit ridge river saddle shadow spoon star thunder tiger valley wagon wheel
"""
Namer = Callable[[str, random.Random], str]


def nonsense_word(rng: random.Random) -> str:
    """Returns a word of two or three random syllables."""
    return "".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(rng.randint(2, 3)))


def nonsense_name(slot: str, rng: random.Random) -> str:
    """Returns one or two nonsense words, and usually an ending that suits the slot."""
    words = [nonsense_word(rng) for _ in range(rng.randint(1, 2))]
    return " ".join([*words, rng.choice(ENDINGS[slot])]).strip()


def ordinary_name(slot: str, rng: random.Random) -> str:
    """Returns two ordinary words, whatever the slot."""
    return f"{rng.choice(FIRST_WORDS.split())} {rng.choice(SECOND_WORDS.split())}"


def letters(text: str) -> str:
    """Returns a text's letters and digits, in small letters."""
    return "".join(filter(str.isalnum, text.casefold()))


def renamed(dialogues: Sequence[Dialogue], namer: Namer) -> tuple[list[Dialogue], list[tuple[str, str]]]:
    """Returns the dialogues with a new name for each labelled name that they spell out, and those with their slots."""
    rng, changed, made = random.Random(0), [], []
    for dialogue in dialogues:
        pairs = labelled_pairs([dialogue])
        slots = {value: slot for slot, value in pairs if slot in ENDINGS and value != DONTCARE and letters(value)}
        turns = dialogue.turns
        for old in sorted(slots, key=len, reverse=True):
            new = namer(slots[old], rng)
            pattern = re.compile(r"\b" + r"\W*".join(map(re.escape, letters(old))) + r"\b", re.IGNORECASE)
            if any(pattern.search(text) for turn in turns for text in (turn.system, turn.user)):
                turns = tuple(with_name(turn, pattern, old, new) for turn in turns)
                made.append((slots[old], new))
        changed.append(replace(dialogue, turns=turns))
    return changed, made


def with_name(turn: Turn, pattern: re.Pattern[str], old: str, new: str) -> Turn:
    """Returns a turn with a name replaced in its texts and in its label."""
    state = {slot: new if value == old else value for slot, value in (turn.state or {}).items()}
    others = {slot: own for slot, own in (turn.alternatives or {}).items() if state.get(slot) != new}
    system, user = pattern.sub(new, turn.system), pattern.sub(new, turn.user)
    return replace(turn, system=system, user=user, state=state, alternatives=others or None)


def catalogue_of(names: Sequence[tuple[str, str]], slots: Sequence[str]) -> Catalogue:
    """Lists each name for its own slot, and for a taxi's two ends."""
    return Catalogue({slot: [name for own, name in names if slot == own or slot in TAXI] for slot in slots})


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
    tracker, slots = Tracker(model), model.schema.slots

    def jga(truth: Sequence[Dialogue], found: Sequence[Dialogue]) -> float:
        return float(score(truth, found, slots).summary()["jga"])

    predicted = tracker.track(gold)
    print(f"JGA as it is: {(usual := jga(gold, predicted)):.2f}", flush=True)
    for kind, namer in (("nonsense words", nonsense_name), ("two ordinary words", ordinary_name)):
        dialogues, names = renamed(gold, namer)
        for how, catalogue in (("no catalogue", None), ("a catalogue of them", catalogue_of(names, slots))):
            own = jga(dialogues, tracker.track(dialogues, catalogue))
            print(f"JGA with {len(names)} names of {kind}, and {how}: {own:.2f}, a loss of {usual - own:.2f}")
    turns, right = unseen_values(model.schema, gold, predicted)
    print(f"turns with a value that is no candidate but is spelled out: {right} of {turns} right")
    rng = random.Random(1)
    many = {"hotel-name": [f"{nonsense_word(rng)} {nonsense_word(rng)} inn" for _ in range(100_000)]}
    began, large = time.perf_counter(), Catalogue(many)
    print(f"indexing 100,000 values: {time.perf_counter() - began:.2f} s")
    plain, listed = latencies(tracker, gold[:100], large)
    print(f"a live turn: {plain:.2f} ms, and {listed:.2f} ms with them ({listed / plain:.2f} times)")


if __name__ == "__main__":
    main(*sys.argv[1:])
