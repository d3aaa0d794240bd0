"""Judges each slot's type from its labels, and finds the labels' own slips, such as `4 people` beside `4`."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from rapidfuzz import process
from rapidfuzz.distance import OSA

from assist_jax.corpus.schema import Schema
from assist_jax.corpus.schema_files import About
from assist_jax.dialogue import DONTCARE, Dialogue, labelled_pairs
from assist_jax.text.value_types import ValueType, phrase_in, type_of
from assist_jax.text.wording import slot_title
from assist_jax.text.words import form_of, key_of

_COMMONER = 2
"""A label can be a slip for a value that this many times as many dialogues have."""
_CHOICE = re.compile(r"\b(or|and|to|more|less|plus|over|under|before|after)\b|[|<>]", re.IGNORECASE)


def with_types(schema: Schema, dialogues: Sequence[Dialogue] = ()) -> Schema:
    """Returns the schema with `types` and `slips`, from these dialogues' labels. A slot that has a type keeps it."""
    users: dict[str, dict[str, list[Dialogue]]] = {slot: {} for slot in schema.slots}
    for dialogue in dialogues:
        for slot, value in sorted(set(labelled_pairs([dialogue]))):
            users.get(slot, {}).setdefault(value, []).append(dialogue)
    types, slips = dict(schema.types), dict(schema.slips)
    for slot, values in schema.values.items():
        uses = Counter({value: len(users[slot].get(value, ())) or 1 for value in values})
        if own := types.get(slot) or type_of(slot_title(slot), uses, schema.about.get(slot, About()).type):
            types[slot] = own
        suspects = [value for value in users[slot] if value not in (DONTCARE, *schema.declared.get(slot, ()))]
        meant = partial(_meant, slot, own, uses, partial(_is_said, users[slot]))
        if found := {value: other for value in suspects if form_of(other := meant(value)) != form_of(value)}:
            slips[slot] = {value: found.get(other, other) for value, other in found.items()}
    return replace(schema, types=types, slips=slips)


def _meant(slot: str, own: ValueType | None, uses: Counter[str], is_said: Callable[[str], bool], value: str) -> str:
    """Returns the value for which a label is a slip, or else the label."""
    phrase = phrase_in(value, own.kind) if own and own.pattern and not _CHOICE.search(value) else None
    if own and phrase and not own.takes_spans and len(f"{value[: phrase.start]} {value[phrase.end :]}".split()) <= 1:
        return own._replace(pm_hours=()).written(phrase, value)

    def is_commoner(other: str) -> bool:
        return uses[other] >= _COMMONER * uses[value]

    # The slot's own name after a value, as in `north area`, adds nothing, unless people say the name so: `Union City`.
    rest, _, last = value.rpartition(" ")
    if rest and last.lower() in re.findall(r"\w+", slot_title(slot).rpartition("-")[2].lower()):
        return rest if is_commoner(rest) or not is_said(value) else value
    if is_commoner(head := value.partition(",")[0]) and not is_said(value):
        return head
    if uses[value] <= 2 and len(value) >= 5 and value.replace(" ", "").isalpha() and not is_said(value):
        near = process.extract(value, list(uses), scorer=OSA.distance, processor=str.lower, score_cutoff=1)
        return next((other for other, _, _ in near if is_commoner(other)), value)
    return value


def _is_said(users: Mapping[str, Sequence[Dialogue]], value: str) -> bool:
    """Tells whether one of the first few dialogues that have a label spells it out."""
    key = key_of(value)
    return any(key in key_of(f"{turn.system} {turn.user}") for dialogue in users[value][:5] for turn in dialogue.turns)
