"""`--swap_share`: replaces a value in a dialogue's text and in its labels together."""

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import DONTCARE, Dialogue, Turn, labelled_pairs

OPEN_ENDED = 15
"""A slot with this many candidates is taken to have more values than any list could hold."""


def open_slots(schema: Schema) -> list[str]:
    """Returns the slots whose values no list could hold, such as names and times."""
    return [slot for slot, values in schema.values.items() if len(values) >= OPEN_ENDED]


def choose_swaps(
    dialogues: Sequence[Dialogue], schema: Schema, share: float, invent: bool, seed: int
) -> Iterator[dict[str, str]]:
    """Yields, for each dialogue, a dict from some of its values to those that will replace them.

    A value is eligible if its slots are open-ended and the dialogue spells it out. One that is part of another, as
    `cambridge` is of `cambridge belfry`, stays.

    Args:
        dialogues: The labelled dialogues.
        schema: The slots and their candidates.
        share: The probability that an eligible value is replaced.
        invent: Whether the new value is an invented one, rather than another candidate.
        seed: The seed of the choices.
    """
    rng, eligible = random.Random(seed), set(open_slots(schema))
    for dialogue in dialogues:
        owners: dict[str, set[str]] = {}
        for slot, value in labelled_pairs([dialogue]):
            owners.setdefault(value, set()).add(slot)
        swaps = {}
        for value, slots in sorted(owners.items()):
            if value == DONTCARE or not slots <= eligible or rng.random() >= share:
                continue
            said = _pattern([value]).search("\n".join(f"{turn.system}\n{turn.user}" for turn in dialogue.turns))
            if not said or any(value != other and (value in other or other in value) for other in owners):
                continue
            pool = [v for v in schema.values[min(slots)] if v != DONTCARE and "|" not in v] or [value]
            new = _invented(rng.choice(pool), rng.choice(pool), rng) if invent else rng.choice(pool)
            if new not in owners and (invent or all((slot, new) in schema.index for slot in slots)):
                swaps[value] = new
        yield swaps


def swapped(dialogue: Dialogue, swaps: dict[str, str], schema: Schema, invent: bool) -> Dialogue:
    """Returns the dialogue with these `swaps` made in its text and its states, or itself if there are none."""
    if not swaps:
        return dialogue
    pattern, lowered = _pattern(list(swaps)), {old.lower(): new for old, new in swaps.items()}

    def text(said: str) -> str:
        return pattern.sub(lambda match: lowered.get(match.group().lower(), match.group()), said)

    def label(slot: str, value: str) -> str:
        new = swaps.get(value, value)
        return new if invent or (slot, new) in schema.index else value

    turns = (
        Turn(text(turn.system), text(turn.user), {s: label(s, v) for s, v in state.items()}, services=turn.services)
        for turn, state in zip(dialogue.turns, dialogue.states, strict=True)
    )
    return replace(dialogue, turns=tuple(turns))


def _pattern(values: list[str]) -> re.Pattern[str]:
    # Scripts that are written without spaces have no word boundaries to ask for.
    return re.compile(rf"(?<![a-z0-9])(?:{'|'.join(map(re.escape, values))})(?![a-z0-9])", re.IGNORECASE)


def _invented(first: str, second: str, rng: random.Random) -> str:
    """Makes up a value from two of a slot's, by redrawing a last digit, or by joining a start to an end."""
    if digits := [match.start() for match in re.finditer(r"\d", first)]:
        return first[: digits[-1]] + str(rng.randrange(10)) + first[digits[-1] + 1 :]
    if " " in first and rng.random() < 0.5:
        return " ".join([*first.split()[: rng.randrange(1, len(first.split()))], second.split()[-1]])
    return " ".join((first[: rng.randint(1, len(first))] + second[rng.randrange(len(second)) :]).split())
