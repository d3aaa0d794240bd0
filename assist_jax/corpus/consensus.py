"""Lets a corpus's dialogues agree on where each name begins and ends.

A tracker that has learned from few dialogues often copies a word too many or too few, as in `Try Adam Pollock` or
`Adam`. It errs differently in each dialogue, so the form that it gives most often is usually the right one.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import DONTCARE, Dialogue, State, labelled_pairs
from assist_jax.text.words import key_of, words_of

Name = tuple[str, str]
"""A slot, and the key of one of its values."""
_RARE, _TURNS_BACK = 2, 2
"""Only a value that this few dialogues have is shortened. The better one must have been said this few turns ago."""


def with_usual_names(tracked: Sequence[Dialogue], clean: Sequence[Dialogue], schema: Schema) -> list[Dialogue]:
    """Returns a tracker's dialogues, in which each value has given way to a more usual one that overlaps it.

    Args:
        tracked: Dialogues with a tracker's states.
        clean: Dialogues with checked labels, which count too. A value of theirs, or of the schema, is never shortened.
        schema: The slots. Those that have a type are left alone.
    """
    uses, spellings = Counter[Name](), dict[Name, str]()
    for dialogue in (*clean, *tracked):
        pairs = sorted(set(labelled_pairs([dialogue])))
        own = {(slot, key_of(v)): v for slot, v in pairs if v != DONTCARE and slot not in schema.types}
        uses.update(own.keys())
        for name, value in own.items():
            spellings.setdefault(name, value)
    declared = ((slot, value) for slot, values in schema.declared.items() for value in values)
    checked = {(slot, key_of(value)) for slot, value in (*labelled_pairs(clean), *declared)}
    better: dict[Name, list[Name]] = {}
    for whole, value in spellings.items():
        for part in [name for key in _parts(value) if (name := (whole[0], key)) in uses]:
            if uses[whole] >= uses[part]:
                better.setdefault(part, []).append(whole)
            elif uses[whole] <= _RARE and whole not in checked:
                better.setdefault(whole, []).append(part)

    def usual(dialogue: Dialogue, number: int, slot: str, value: str) -> str:
        if not (others := better.get((slot, key_of(value)))):
            return value
        turns = dialogue.turns[max(0, number - _TURNS_BACK) : number + 1]
        heard = [key_of(text) for turn in turns for text in (turn.system, turn.user)]
        said = [name for name in others if any(name[1] in text for text in heard)]
        return spellings[max(said, key=lambda name: (uses[name], len(name[1])))] if said else value

    def mended(dialogue: Dialogue) -> Dialogue:
        states: list[State] = [{}]
        for number, (before, state) in enumerate(zip([{}, *dialogue.states], dialogue.states, strict=False)):
            new = {slot: usual(dialogue, number, slot, value) for slot, value in state.items() - before.items()}
            states.append({slot: new[slot] if slot in new else states[-1][slot] for slot in state})
        turns = zip(dialogue.turns, states[1:], strict=True)
        return replace(dialogue, turns=tuple(replace(turn, state=state) for turn, state in turns))

    return list(map(mended, tracked))


def _parts(value: str) -> Iterator[str]:
    """Yields the key of each run of a value's words, except that of all of them."""
    words = words_of(value)
    for first, start in enumerate(words.key_starts):
        yield from (words.key[start:end] for end in words.key_ends[first:] if end - start < len(words.key))
