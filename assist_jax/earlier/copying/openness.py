"""Decides which slots are open, which means that they will meet values that no list holds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from assist_jax.corpus.dialogue import Dialogue, labelled_pairs
from assist_jax.corpus.schema import Schema
from assist_jax.earlier.copying.letters import letters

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
