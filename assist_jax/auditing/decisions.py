"""Reads a review: the decisions on single labels, and the dialogues that were checked in full."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from assist_jax.auditing import label_studio
from assist_jax.corpus.dialogue import Dialogue
from assist_jax.corpus.json_stream import DECODER
from assist_jax.corpus.readers import only_source
from assist_jax.corpus.records import Malformed, is_json, part, read_records, text, value_text
from assist_jax.errors import UserError
from assist_jax.storage import check_version, digest

_SHAPE = 'a line looks like {"id": "d1", "turn": 0, "slot": "area", "label": null, "decision": "edit", "value": "east"}'
_VALUE_KEYS = {"accept": "suggestion", "reject": "label", "edit": "value"}


class Decision(NamedTuple):
    """The value that a slot should have from one turn on.

    Attributes:
        where: The file and line that the decision came from, for messages.
        id: The dialogue.
        turn: The first turn that the decision concerns, counted from 0.
        slot: The slot.
        label: The value that the audited corpus has there.
        value: The value that it should have. A rejected suspect has the same `value` as `label`.
        confirmed: Whether the reviewer has confirmed that the value or the slot may be new to the corpus.
        suggested: Whether the value was offered by `audit` or by its first review page, and not typed into a file.
        reviewed: Whether somebody decided on this label. A suspect that is applied as it stands was not reviewed.
        split: The split that the dialogue is in, if the file says so.
    """

    where: str
    id: str
    turn: int
    slot: str
    label: str
    value: str
    confirmed: bool = False
    suggested: bool = False
    reviewed: bool = True
    split: str = ""


class CheckedDialogue(NamedTuple):
    """A reviewer's word that all labels of a dialogue are right, once the review's fixes are applied.

    Attributes:
        where: The file and line that the mark came from, for messages.
        id: The dialogue.
        fingerprint: The `fingerprint` of the dialogue as it was audited. A line written by hand may leave it out.
    """

    where: str
    id: str
    fingerprint: str = ""

    def concerns(self, dialogue: Dialogue) -> bool:
        """Tells whether `dialogue` is the one that the reviewer saw."""
        return self.id == dialogue.id and self.fingerprint in ("", fingerprint(dialogue))


@dataclass(frozen=True)
class Review:
    """Everything that a review decided, with each label and each dialogue listed once."""

    decisions: tuple[Decision, ...] = ()
    checked: tuple[CheckedDialogue, ...] = ()


def fingerprint(dialogue: Dialogue) -> str:
    """Returns a short digest of a dialogue's texts and labels."""
    return digest([(turn.system, turn.user, turn.state) for turn in dialogue.turns])


def read_review(path: Path) -> Review:
    """Reads the export of the review page or of Label Studio, or lines of `audit --out`, which count as accepted."""
    source = only_source(path)
    if (head := source.text(2**16).strip()) and not is_json(head):
        raise UserError(f"{source.name} does not begin as JSON; give the page's export, or Label Studio's as JSON")
    records = read_records(source) if head else ()
    return _review((f"{source.name}, line {record.line}", record.content) for record in records)


def review_of(records: Iterable[Any]) -> Review:
    """Reads a review from dicts, each with the keys of one line of a decisions file."""
    # Going through JSON gives numbers and missing values the same meaning that they have in a file.
    lines = (DECODER.decode(json.dumps(record, default=str)) for record in records)
    return _review((f"decisions[{index}]", line) for index, line in enumerate(lines))


def _review(lines: Iterable[tuple[str, Any]]) -> Review:
    decisions, checked = dict[tuple[str, str, int, str], Decision](), dict[tuple[str, str], CheckedDialogue]()
    for where, line in label_studio.as_decision_lines(lines):
        try:
            entry = _entry(where, line)
        except Malformed as error:
            raise UserError(f"{where}: {error}; {_SHAPE}") from None
        if isinstance(entry, CheckedDialogue):
            checked[entry.id, entry.fingerprint] = entry
            continue
        earlier = decisions.setdefault((entry.split, entry.id, entry.turn, entry.slot), entry)
        if earlier.value != entry.value:
            raise UserError(f"{where} contradicts {earlier.where}; keep one of them")
    return Review(tuple(decisions.values()), tuple(checked.values()))


def _entry(where: str, line: Any) -> Decision | CheckedDialogue:
    # A table library may have saved whole numbers as 2.0.
    version = part(line, "format_version", str, "").removesuffix(".0")
    if version:
        check_version(where, "decisions", int(version) if version.isdecimal() and len(version) < 9 else version)
    name, verdict = text(part(line, "id", str)), part(line, "decision", str, "accept")
    if verdict == "checked":
        return CheckedDialogue(where, name, part(line, "fingerprint", str, ""))
    turn, slot = part(line, "turn", str).removesuffix(".0"), text(part(line, "slot", str))
    if not turn.isdecimal() or len(turn) > 9 or not slot.strip():
        raise Malformed('"turn" must be a number from 0, and "slot" a name')
    if verdict not in _VALUE_KEYS:
        raise Malformed(f'"decision" is {verdict!r}, not accept, reject or edit, nor checked for a whole dialogue')
    if missing := [key for key in ("label", _VALUE_KEYS[verdict]) if key not in line]:
        raise Malformed(f'"{missing[0]}" is missing')
    return Decision(
        where,
        name,
        int(turn),
        slot,
        value_text(line["label"], slot),
        value_text(line[_VALUE_KEYS[verdict]], slot),
        confirmed=line.get("new") is True,
        # Version 1 had no way to confirm a value, so its edits are trusted as far as suggestions are.
        suggested=version == "1" or (verdict == "accept" and line.get("score") is not None),
        reviewed=line.get("decision") is not None,
        split=part(line, "split", str, ""),
    )
