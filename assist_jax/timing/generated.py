"""Dialogues of random words with MultiWOZ's sizes: its lengths of text, and its numbers of slots and candidates."""

import itertools
import random
from collections.abc import Sequence

from assist_jax.corpus.dialogue import Dialogue, State, Turn
from assist_jax.corpus.schema import Schema

_FEW = (3, 3, 4, 6, 7, 7, 8, 8, 8, 9, 9, 9, 10, 10, 11, 13, 19, 21, 26)
_MANY = (65, 68, 94, 104, 108, 113, 131, 148, 160, 244, 248)
_WORDS = 4000


def plain_words(vocabulary: Sequence[str] = ()) -> list[str]:
    """Returns words that are one token each in `vocabulary`, or made-up words if there is none."""
    made_up = ("".join(letters) for letters in itertools.product("bdfgklmnprstvz", "aeiou", repeat=2))
    words = [word for word in vocabulary if word.isalpha() and word.islower() and word.isascii()] or made_up
    return list(itertools.islice(words, _WORDS))


def generate(dialogues: int, words: Sequence[str], candidates_times: int = 1) -> tuple[list[Dialogue], Schema]:
    """Returns labelled dialogues and their schema. The labels cannot be learned; only their sizes mean anything."""
    rng = random.Random(0)

    def text(mean: float) -> str:
        return " ".join(rng.choices(words, k=max(1, round(rng.gammavariate(5, mean / 5)))))

    values = {
        f"{words[number // 6]}-{words[10 + number]}": tuple(
            dict.fromkeys(text(1.6) for _ in range(count * candidates_times))
        )
        for number, count in enumerate(_FEW + _MANY)
    }
    schema, made = Schema(dict(sorted(values.items()))), []
    for number in range(dialogues):
        state: State = {}
        turns = []
        for index in range(min(22, max(1, round(rng.gammavariate(7.5, 0.93))))):
            slots = rng.sample(schema.slots, rng.choice((0, 1, 1, 2, 3) if index < 6 else (0, 0, 1, 2)))
            state = state | {slot: rng.choice(values[slot]) for slot in slots}
            turns.append(Turn(text(20.5) if index else "", text(15), state))
        made.append(Dialogue(f"generated-{number}", tuple(turns)))
    return made, schema
