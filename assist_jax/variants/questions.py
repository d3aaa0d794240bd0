"""Finds the questions with which a corpus's system asks for each slot, such as `What kind of food would you like?`."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from assist_jax.dialogue import Dialogue

_QUESTION = re.compile(r"[^.!?]*\?")
_FEWEST, _ANSWERED = 4, 0.6
"""A word is a cue for a slot if this many questions have it, and this share of their answers fill the slot."""


def questions_by_slot(dialogues: Sequence[Dialogue], domain_of: Callable[[str], str]) -> dict[str, list[str]]:
    """Returns the system's turns that ask for one slot alone, since they have a cue for it and none for another.

    A question is taken to be about the domain that the dialogue last changed, as `Which area?` may suit several.
    """
    turns, asked, answered = [], Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for dialogue in dialogues:
        domain = None
        for turn, before, state in zip(dialogue.turns, [{}, *dialogue.states], dialogue.states, strict=False):
            filled = sorted(slot for slot, _ in state.items() - before.items())
            words = set(re.findall(r"\w+", " ".join(_QUESTION.findall(turn.system)).lower()))
            if words and domain is not None:
                turns.append((turn.system, domain, words, filled))
                asked.update((domain, word) for word in words)
                answered.update((slot, word) for word in words for slot in filled if domain_of(slot) == domain)
            domain = domain_of(filled[0]) if filled else domain
    cues: dict[tuple[str, str], set[str]] = {}
    for (slot, word), count in answered.items():
        if (total := asked[domain_of(slot), word]) >= _FEWEST and count >= _ANSWERED * total:
            cues.setdefault((domain_of(slot), word), set()).add(slot)
    questions: dict[str, list[str]] = {}
    for text, domain, words, filled in turns:
        cued = set[str]().union(*(cues.get((domain, word), ()) for word in words))
        if len(cued) == 1 and cued == set(filled):
            questions.setdefault(filled[0], []).append(text)
    return questions
