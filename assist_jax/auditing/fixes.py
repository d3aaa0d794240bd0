"""Applies decisions to dialogues, and carries each fix through the turns that inherit the error.

The review page previews the same rule in reports/page/review/labels.js, and a test holds the two to one result.
"""

from collections.abc import Sequence
from dataclasses import replace

from assist_jax.auditing.decisions import CheckedDialogue, Decision
from assist_jax.corpus.dialogue import NONE, Dialogue, Turn
from assist_jax.errors import UserError

_ADVICE = "apply the decisions to the corpus as it was audited"


def apply_fixes(dialogues: Sequence[Dialogue], decisions: Sequence[Decision]) -> tuple[list[Dialogue], int]:
    """Returns the corrected dialogues, and the number of labels that changed.

    A fix lasts until the slot's own label changes, or until another decision on that slot, even a rejection.

    Args:
        dialogues: The dialogues as they were audited.
        decisions: The decisions, in any order. One whose `label` is not what the dialogue has is refused.
    """
    original, changed = {dialogue.id: dialogue for dialogue in dialogues}, 0
    decided = {(decision.id, decision.turn, decision.slot) for decision in decisions}
    corrected: dict[str, list[Turn]] = {}
    for where, name, first, slot, label, value, *_ in decisions:
        if name not in original or first >= len(original[name].turns):
            raise UserError(f"{where}: the corpus has no turn {first} in dialogue {name}; {_ADVICE}")
        labels = [state.get(slot, NONE) for state in original[name].states]
        if labels[first] != label:
            raise UserError(
                f"{where}: dialogue {name}, turn {first} has {slot}={labels[first]}, not {label}; {_ADVICE}"
            )
        turns = corrected.setdefault(name, list(original[name].turns))
        for turn in range(first, len(turns)):
            if value == label or labels[turn] != label or (turn > first and (name, turn, slot) in decided):
                break
            turns[turn], changed = _with_value(turns[turn], slot, value), changed + 1
    return [replace(d, turns=tuple(corrected[d.id])) if d.id in corrected else d for d in dialogues], changed


def require_checked(dialogues: Sequence[Dialogue], checked: Sequence[CheckedDialogue]) -> None:
    """Refuses a mark in `checked` that was made on another dialogue than the one of that id in `dialogues`."""
    by_id = {dialogue.id: dialogue for dialogue in dialogues}
    for mark in checked:
        if mark.id not in by_id:
            raise UserError(f"{mark.where}: the corpus has no dialogue {mark.id}; {_ADVICE}")
        if not mark.concerns(by_id[mark.id]):
            raise UserError(f"{mark.where}: dialogue {mark.id} has changed since it was checked; {_ADVICE}")


def _with_value(turn: Turn, slot: str, value: str) -> Turn:
    state = {name: old for name, old in (turn.state or {}).items() if name != slot}
    spellings = {name: old for name, old in (turn.alternatives or {}).items() if name != slot}
    return replace(turn, state=state | ({} if value == NONE else {slot: value}), alternatives=spellings or None)
