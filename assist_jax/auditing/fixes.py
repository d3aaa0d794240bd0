"""`audit --apply`: reads a review's decisions, and carries each fix through the turns that inherit the error."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from assist_jax.corpus.dialogue import NONE, Dialogue, Turn
from assist_jax.corpus.readers import only_source
from assist_jax.corpus.records import Malformed, part, read_records, text, value_text
from assist_jax.errors import UserError
from assist_jax.storage import check_version

_SHAPE = 'a line looks like {"id": "d1", "turn": 0, "slot": "area", "label": null, "decision": "edit", "value": "east"}'


class Decision(NamedTuple):
    """The `value` that a slot should have from `turn` on, where it has `label`. A rejection has the two equal."""

    where: str
    id: str
    turn: int
    slot: str
    label: str
    value: str


def read_decisions(path: Path) -> list[Decision]:
    """The review page's export; or lines of `audit --out`, each of which counts as accepted."""
    source, decisions = only_source(path), dict[tuple[str, int, str], Decision]()
    for record in read_records(source):
        where = f"{source.name}, line {record.line}"
        try:
            decision = _decision(where, record.content)
        except Malformed as error:
            raise UserError(f"{where}: {error}; {_SHAPE}") from None
        earlier = decisions.setdefault((decision.id, decision.turn, decision.slot), decision)
        if earlier.value != decision.value:
            raise UserError(f"{where} contradicts {earlier.where}; keep one of them")
    if not decisions:
        raise UserError(f"{path} holds no decision; review some suspects, and export again")
    return list(decisions.values())


def apply_fixes(dialogues: Sequence[Dialogue], decisions: Sequence[Decision]) -> tuple[list[Dialogue], int]:
    """The dialogues with the fixes, and the number of labels that they change.

    A fix lasts until the slot's own label changes, or until another decision on that slot, even a rejection.
    """
    original, changed = {dialogue.id: dialogue for dialogue in dialogues}, 0
    decided = {(decision.id, decision.turn, decision.slot) for decision in decisions}
    corrected: dict[str, list[Turn]] = {}
    for where, name, first, slot, label, value in decisions:
        if name not in original or first >= len(original[name].turns):
            raise UserError(
                f"{where}: the corpus has no turn {first} in dialogue {name}; name the one that was audited"
            )
        labels = [state.get(slot, NONE) for state in original[name].states]
        if labels[first] != label:
            raise UserError(
                f"{where}: dialogue {name}, turn {first} has {slot}={labels[first]}, not {label}; "
                "apply the decisions to the corpus as it was audited"
            )
        turns = corrected.setdefault(name, list(original[name].turns))
        for turn in range(first, len(turns)):
            if value == label or labels[turn] != label or (turn > first and (name, turn, slot) in decided):
                break
            turns[turn], changed = _with_value(turns[turn], slot, value), changed + 1
    return [replace(d, turns=tuple(corrected[d.id])) if d.id in corrected else d for d in dialogues], changed


def _decision(where: str, line: dict[str, Any]) -> Decision:
    name, turn, slot = (text(part(line, key, str)) for key in ("id", "turn", "slot"))
    # A table library may have saved the numbers as 2.0.
    turn, version = turn.removesuffix(".0"), part(line, "format_version", str, "1").removesuffix(".0")
    check_version(where, "decisions", int(version) if version.isdecimal() and len(version) < 9 else version)
    if not turn.isdecimal() or len(turn) > 9 or not slot.strip():
        raise Malformed('"turn" must be a number from 0, and "slot" a name')
    verdict = part(line, "decision", str, "accept")
    source = {"accept": "suggestion", "reject": "label", "edit": "value"}.get(verdict)
    if source is None:
        raise Malformed(f'"decision" is {verdict!r}, not accept, reject or edit')
    if missing := [key for key in ("label", source) if key not in line]:
        raise Malformed(f'"{missing[0]}" is missing')
    return Decision(where, name, int(turn), slot, value_text(line["label"], slot), value_text(line[source], slot))


def _with_value(turn: Turn, slot: str, value: str) -> Turn:
    state = {name: old for name, old in (turn.state or {}).items() if name != slot}
    spellings = {name: old for name, old in (turn.alternatives or {}).items() if name != slot}
    return replace(turn, state=state | ({} if value == NONE else {slot: value}), alternatives=spellings or None)
