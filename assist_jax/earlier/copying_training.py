"""Decides which slots the earlier copying tracker may copy into, and puts invented names into its training set."""

import random
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from assist_jax.corpus.catalogue import Catalogue
from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import DONTCARE, Dialogue, Turn, labelled_pairs
from assist_jax.earlier.copying_inputs import CopyingInputs
from assist_jax.earlier.copying_text import letters
from assist_jax.trackers.interface import ModelLike, Tokens

_RARE, _OPEN = 0.01, 0.02
"""A value is rare below the first share of its slot's uses. A slot is open if rare ones make up the second share."""
_ALIKE = 0.08
"""A slot is also open if two dialogues give it the same value less often than this."""


def with_open_slots(schema: Schema, dialogues: Sequence[Dialogue]) -> Schema:
    """Returns the schema with its `open_slots`: those that it declares open, and those whose values seldom recur.

    A value counts once for each dialogue, and only if the dialogue spells it out, so that label noise opens no slot.
    """
    uses: dict[str, Counter[str]] = {slot: Counter() for slot in schema.slots}
    for dialogue in dialogues:
        said = letters(" ".join(f"{turn.system} {turn.user}" for turn in dialogue.turns))
        for slot, value in set(labelled_pairs([dialogue])):
            if slot in uses and (key := letters(value)) and key in said:
                uses[slot][key] += 1

    def is_open(slot: str) -> bool:
        if slot in schema.about and (declared := schema.about[slot].is_open) is not None:
            return declared
        total = uses[slot].total()
        rare = sum(count for count in uses[slot].values() if count == 1 or count < _RARE * total)
        alike = sum(count * (count - 1) for count in uses[slot].values())
        return not schema.values[slot] or rare > _OPEN * total or alike < _ALIKE * total * (total - 1)

    return replace(schema, open_slots=tuple(filter(is_open, schema.slots)))


Names = dict[str, str]
"""The invented name that takes the place of each of a dialogue's values."""
_USUAL_USES = 3
"""A word is usual for a slot, as `hotel` is, if this many of its candidates have it."""
_NUMBER = re.compile(r"(\d\W?){2,}\d")
"""A value such as `17:15`. One with fewer digits is too often said of something else to be replaced in a text."""


class Inventor:
    """Makes up names from pieces of the candidates' words, around the words that a slot's names usually have.

    A time or another long number counts as a name, and gets another last digit.
    """

    def __init__(self, schema: Schema, seed: int) -> None:
        self._rng = random.Random(seed)
        self._words = {
            slot: Counter(word for value in schema.values[slot] if _is_name(value) for word in value.split())
            for slot in schema.open_slots
        }
        self._pieces = sorted(
            {
                word[i : i + 2]
                for own in self._words.values()
                for word in own
                if word.isalpha()
                for i in range(len(word))
            }
        )

    def choose(self, dialogue: Dialogue, share: float) -> Names:
        """Picks a `share` of the names that the dialogue spells out, and that only open slots have, in one spelling."""
        pairs = sorted(set(labelled_pairs([dialogue])))
        fixed = {
            own for turn in dialogue.turns for spellings in (turn.alternatives or {}).values() for own in spellings
        }
        fixed |= {value for slot, value in pairs if slot not in self._words}
        fixed |= {value for _, value in pairs if not (_is_name(value) or _NUMBER.fullmatch(value))}
        text, keys, names = (
            "\n".join(f"{t.system}\n{t.user}" for t in dialogue.turns),
            {v: letters(v) for _, v in pairs},
            {},
        )
        for value, slot in {value: slot for slot, value in reversed(pairs) if value not in fixed}.items():
            is_alone = not any(value != other and keys[value] in key for other, key in keys.items())
            if self._rng.random() < share and is_alone and _pattern(value).search(text):
                names[value] = self._name(value, slot)
        return names

    def _name(self, old: str, slot: str) -> str:
        rng, words = self._rng, old.split()
        if _NUMBER.fullmatch(old):
            return old[:-1] + rng.choice("0123456789".replace(old[-1], ""))
        kept = [word if self._words[slot][word] >= _USUAL_USES and rng.random() < 0.7 else "" for word in words]
        if all(kept):
            kept[0] = ""
        if rng.random() < 0.25:
            kept.insert(kept.index(""), "")
        new = [word or "".join(rng.choices(self._pieces or words, k=rng.randint(2, 4))).lower() for word in kept]
        return " ".join(new).title() if old[0].isupper() else " ".join(new)


def with_names(dialogue: Dialogue, names: Names) -> Dialogue:
    """Returns the dialogue with these names in its text and its states."""
    patterns = [(_pattern(old), new) for old, new in names.items()]

    def text(said: str) -> str:
        for pattern, new in patterns:
            said = pattern.sub(new.replace("\\", r"\\"), said)
        return said

    def turn(old: Turn) -> Turn:
        state = {slot: names.get(value, value) for slot, value in (old.state or {}).items()}
        return replace(old, system=text(old.system), user=text(old.user), state=state)

    return replace(dialogue, turns=tuple(map(turn, dialogue.turns)))


def _is_name(value: str) -> bool:
    return value != DONTCARE and "|" not in value and letters(value).isalpha()


def _pattern(value: str) -> re.Pattern[str]:
    # Scripts that are written without spaces have no word boundaries to ask for.
    return re.compile(r"(?<![a-z0-9])" + r"\W*".join(map(re.escape, letters(value))) + r"(?![a-z0-9])", re.IGNORECASE)


def invent_names(
    model: ModelLike, share: float, seed: int, dialogues: list[Dialogue], pseudo: list[Dialogue], tokens: Tokens
) -> None:
    """Replaces names in the three lists, in place. Every third dialogue is given its new names as a catalogue."""
    inventor, inputs = Inventor(model.schema, seed), cast(CopyingInputs, model.inputs)
    for number, dialogue in enumerate(dialogues if share else ()):
        if names := inventor.choose(dialogue, share):
            dialogues[number], pseudo[number] = (with_names(d[number], names) for d in (dialogues, pseudo))
            listed: dict[str, set[str]] = {}
            for slot, value in labelled_pairs([dialogue] if number % 3 == 0 else []):
                listed.setdefault(slot, set()).update([names[value]] if value in names else [])
            tokens[number] = inputs.tokenize(
                dialogues[number].turns, [Catalogue({s: sorted(v) for s, v in listed.items()})]
            )
