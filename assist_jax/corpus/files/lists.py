"""A list in a state holds either spellings of one value, as in SGD, or several values at once, such as toppings."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import islice

from assist_jax.dialogue import Dialogue, Turn
from assist_jax.errors import UserError

SPELLINGS, VALUES = "spellings", "values"
SAMPLE = 2000
"""The number of lists by which a file is judged."""

_WORD = re.compile(r"[^\W\d_]{4,}")

Listed = tuple[str, tuple[str, ...]]
"""A slot with its list."""


def with_lists_joined(dialogue: Dialogue) -> Dialogue:
    """Returns the dialogue with each list as the one label `a|b`, which names several values."""

    def turn(old: Turn) -> Turn:
        joined = {slot: "|".join(values) for slot, values in (old.alternatives or {}).items()}
        return replace(old, state=(old.state or {}) | joined, alternatives=None) if joined else old

    return replace(dialogue, turns=tuple(map(turn, dialogue.turns)))


def lists_in(dialogues: Iterable[Dialogue]) -> Iterable[tuple[Listed, list[str]]]:
    """Yields the distinct lists of each dialogue, each with all that was said in that dialogue."""
    for dialogue in dialogues:
        for listed in dict.fromkeys(pair for turn in dialogue.turns for pair in (turn.alternatives or {}).items()):
            yield listed, [text for turn in dialogue.turns for text in (turn.system, turn.user)]


def doubtful_list(lists: Iterable[tuple[Listed, Sequence[str]]]) -> Listed | None:
    """Returns a list that may hold several values, or None if the lists look like spellings.

    Some spellings look nothing alike, so the majority decides: of all lists, or of those of one slot.
    """
    judged = [(listed, *_evidence(listed[1], said)) for listed, said in islice(lists, SAMPLE)]
    doubtful = [listed for listed, together, alike in judged if together or not alike]
    if doubtful and 2 * len(doubtful) >= len(judged):
        return doubtful[0]
    totals = Counter(slot for (slot, _), _, _ in judged)
    together = Counter(slot for (slot, _), is_together, _ in judged if is_together)
    return next((listed for listed in doubtful if 2 * together[listed[0]] > totals[listed[0]] > 1), None)


def refusal(name: str, listed: Listed) -> UserError:
    """Returns the error for the file `name`, whose list `listed` is doubtful."""
    return UserError(
        f"{name}: {listed[0]} holds the list {list(listed[1][:5])}, which may be several values or spellings of one; "
        "pass --lists=values if all are needed, or --lists=spellings if any one is right"
    )


def _evidence(items: tuple[str, ...], said: Sequence[str]) -> tuple[bool, bool]:
    """Tells whether one utterance names several of the items, and whether they look like spellings of one value.

    They do if they are alike, or if the dialogue has the words of only one of them.
    """
    items = tuple(sorted({item.casefold() for item in items}, key=len, reverse=True))
    pattern = re.compile(rf"(?<![a-z0-9])(?:{'|'.join(map(re.escape, items))})(?!\d)")
    named = [set(pattern.findall(text.casefold())) for text in said]
    alike = len(items) == 1 or all(any(_are_alike(a, b) for b in items if b != a) for a in items)
    words, heard = Counter(word for item in items for word in set(_WORD.findall(item))), " ".join(said).casefold()
    hinted = {item for item in items if any(words[word] == 1 and word in heard for word in _WORD.findall(item))}
    return any(len(own) > 1 for own in named), alike or len(hinted.union(*named)) == 1


def _are_alike(first: str, second: str) -> bool:
    """Several values have one form, as `18:30` and `20:30` do. Spellings differ in form, or one shortens the other."""
    digits = [re.findall(r"\d+", text) for text in (first, second)]
    if any(digits):
        forms = {re.sub(r"\d+", "0", re.sub(r"[^\W\d]+( [^\W\d]+)*", "a", text)) for text in (first, second)}
        return len(forms) > 1 or list(map(int, digits[0])) == list(map(int, digits[1]))
    short, long = sorted((first, second), key=len)
    initials = "".join(word[0] for word in long.split())
    is_shortened = short in long or (len(initials) > 1 and short.startswith(initials))
    return is_shortened or SequenceMatcher(None, short, long).ratio() > 0.8
