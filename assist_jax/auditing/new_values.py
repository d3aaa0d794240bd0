"""Keeps a typing mistake in a review from becoming a new value or slot of the corpus."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from assist_jax.auditing.corpora import Audited
from assist_jax.auditing.decisions import Decision, Review
from assist_jax.batching.wording import letters_of
from assist_jax.corpus.dialogue import DONTCARE, NONE, Dialogue
from assist_jax.corpus.schema import Values
from assist_jax.errors import UserError, some
from assist_jax.runtime.console import log


def check_new_values(audited: Audited, decisions: Sequence[Decision], earlier: Review, allow_new: bool) -> None:
    """Refuses a value or slot that the corpus lacks unless it is confirmed, and names those that are added.

    A tracker may know more values than the audited file uses, so its suggestions need no confirmation. The exception
    is a suggestion that looks like a misspelling, since the file of suspects may have been edited.

    Args:
        audited: The corpus that the decisions are applied to.
        decisions: The review's decisions. Each must name a dialogue of the corpus.
        earlier: The reviews that made the corrected copy. What they added is no longer new.
        allow_new: Whether every new value and slot counts as confirmed.
    """
    known, dialogues = audited.values, {dialogue.id: dialogue for dialogue in audited.dialogues}
    in_copy = {(d.slot, d.value) for d in earlier.decisions}
    new = [d for d in decisions if d.is_fix and not _is_known(d, known) and (d.slot, d.value) not in in_copy]
    confirmed = {(d.slot, d.value) for d in new if d.confirmed or allow_new}
    for decision in new:
        if (decision.slot, decision.value) not in confirmed:
            _refuse_if_doubtful(decision, known, dialogues[decision.id], bool(audited.schema))
    if added := dict.fromkeys(f"{decision.slot}={decision.value}" for decision in new):
        log.warning(f"the review adds {len(added)} value(s) that the corpus did not have: {some(added)}")


def _is_known(decision: Decision, known: Values) -> bool:
    return decision.slot in known and decision.value in (NONE, DONTCARE, *known[decision.slot])


def _refuse_if_doubtful(decision: Decision, known: Values, dialogue: Dialogue, has_schema: bool) -> None:
    if decision.slot not in known:
        problem, near = f"the corpus has no slot {decision.slot!r}", _nearest(decision.slot, known)
        doubtful = has_schema or near is not None
    else:
        problem = f"{decision.slot} has no value {decision.value!r}"
        near = _nearest(decision.value, known[decision.slot])
        said = letters_of(" ".join(f"{turn.system} {turn.user}" for turn in dialogue.turns))
        # Two times or numbers are alike in most of their characters without being misspellings of each other.
        is_word = not any(map(str.isdigit, decision.value))
        doubtful = near is not None and is_word and letters_of(decision.value) not in said
    if doubtful or not decision.suggested:
        guess = f"did you mean {near!r}? " if near else ""
        raise UserError(f'{decision.where}: {problem}; {guess}to add it, pass --allow_new or give it "new": true')


def _nearest(name: str, names: Iterable[str]) -> str | None:
    spellings = {other.casefold(): other for other in names}
    return next((spellings[near] for near in get_close_matches(name.casefold(), spellings, 1, 0.75)), None)
