"""Fits one review to the dialogues that it was made on, checks its new values, and applies its decisions.

A decision gives one slot one value from its `turn` to its `last_turn`, whatever the other decisions are. Two that give
a label different values contradict each other.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches

from assist_jax.auditing.audited import Audited
from assist_jax.auditing.decisions import CheckedDialogue, Decision, Line, Review, fingerprint, text_digest
from assist_jax.console import log
from assist_jax.corpus.prepared import SPLITS
from assist_jax.corpus.schema import Values
from assist_jax.dialogue import DONTCARE, NONE, Dialogue, Turn
from assist_jax.errors import UserError, some
from assist_jax.text.wording import letters_of

_ADVICE = "apply the decisions to the corpus as it was audited"


def fitted(review: Review, dialogues: Sequence[Dialogue], split: str = "") -> Review:
    """Refuses a review that was made on other dialogues or contradicts itself, and fills in what its lines leave out.

    Args:
        review: The review.
        dialogues: The dialogues as they were audited.
        split: The name of their split, if they have one.

    Returns:
        The review with each decision's last turn, each line's text digest, and in each mark the fingerprint of the
        dialogue as the reviewer saw it, which is with the review's fixes.
    """
    by_id = {dialogue.id: dialogue for dialogue in dialogues}
    for line in review.lines:
        if split and line.split in SPLITS and line.split != split:
            raise UserError(f"{line.where} was made on the {line.split} split, not {split}; add --split={line.split}")
        if problem := misfit(line, by_id.get(line.id)):
            raise UserError(f"{line.where}: {problem}; {_ADVICE}")
    decisions = with_last_turns(review.decisions, dialogues)
    given: dict[tuple[str, str, int], Decision] = {}
    for decision in decisions:
        for turn in decision.turns:
            if (other := given.setdefault((decision.id, decision.slot, turn), decision)).value != decision.value:
                raise UserError(
                    f"{decision.where} contradicts {other.where} on {decision.slot} in dialogue {decision.id}, "
                    f"turn {turn}; keep one of them"
                )
    seen = {dialogue.id: dialogue for dialogue in apply_fixes(dialogues, decisions)}
    marks = [_fitted_mark(mark, by_id[mark.id], seen[mark.id]) for mark in review.checked]
    lines: list[Line] = [*decisions, *marks]
    return Review.of((line._replace(text_digest=text_digest(by_id[line.id])) for line in lines), review.withdrawn)


def misfit(line: Line, dialogue: Dialogue | None) -> str:
    """Says why a line cannot have been made on `dialogue`, which has its id. The answer is empty if it can."""
    if dialogue is None:
        return f"the corpus has no dialogue {line.id}"
    if line.text_digest not in ("", text_digest(dialogue)):
        return f"it was made on a dialogue {line.id} with another text than this one has"
    if isinstance(line, Decision):
        states = dialogue.states
        for turn in line.turns or [line.turn]:
            if turn >= len(states):
                return f"the corpus has no turn {turn} in dialogue {line.id}"
            if (label := states[turn].get(line.slot, NONE)) != line.label:
                return f"dialogue {line.id}, turn {turn} has {line.slot}={label}, not {line.label}"
    return ""


def with_last_turns(decisions: Sequence[Decision], dialogues: Sequence[Dialogue]) -> list[Decision]:
    """Gives a last turn to the decisions of one file that name none.

    Such a decision lasts until the slot's own label changes, or until the file's next decision on that slot. The
    review page reads an imported file by the same rule, in page/review/merging.js.
    """
    by_id = {dialogue.id: dialogue for dialogue in dialogues}
    beginnings = {(d.id, d.slot, d.turn) for d in decisions if not d.under_fix}

    def last_turn(decision: Decision) -> int:
        states = by_id[decision.id].states
        for turn in range(decision.turn + 1, len(states)):
            if states[turn].get(decision.slot, NONE) != decision.label:
                return turn - 1
            if (decision.id, decision.slot, turn) in beginnings:
                return turn - 1
        return len(states) - 1

    return [d._replace(last_turn=last_turn(d)) if d.last_turn is None else d for d in decisions]


def apply_fixes(dialogues: Sequence[Dialogue], decisions: Iterable[Decision]) -> list[Dialogue]:
    """Returns the dialogues with the values that some `fitted` decisions give them."""
    original, corrected = {dialogue.id: dialogue for dialogue in dialogues}, dict[str, list[Turn]]()
    for decision in (decision for decision in decisions if decision.is_fix):
        turns = corrected.setdefault(decision.id, list(original[decision.id].turns))
        for turn in decision.turns:
            turns[turn] = _with_value(turns[turn], decision.slot, decision.value)
    return [replace(d, turns=tuple(corrected[d.id])) if d.id in corrected else d for d in dialogues]


def _fitted_mark(mark: CheckedDialogue, audited: Dialogue, seen: Dialogue) -> CheckedDialogue:
    if not (mark.holds_in(audited) or mark.holds_in(seen)):
        raise UserError(f"{mark.where}: dialogue {mark.id} has changed since it was checked; {_ADVICE}")
    pairs = zip(audited.states, seen.states, strict=True)
    changed = sum(before.get(slot) != after.get(slot) for before, after in pairs for slot in before | after)
    if mark.changed not in (None, changed):
        raise UserError(
            f"{mark.where}: dialogue {mark.id} was checked with {mark.changed} label(s) changed, but these decisions "
            f"change {changed}; remove that line, or apply each export by itself"
        )
    return mark._replace(fingerprint=fingerprint(seen), changed=None)


def _with_value(turn: Turn, slot: str, value: str) -> Turn:
    if (turn.state or {}).get(slot, NONE) == value:
        return turn
    state = {name: old for name, old in (turn.state or {}).items() if name != slot}
    spellings = {name: old for name, old in (turn.alternatives or {}).items() if name != slot}
    return replace(turn, state=state | ({} if value == NONE else {slot: value}), alternatives=spellings or None)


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
