"""A review, which is decisions on labels and marks on checked dialogues, and the lines of JSON that hold it."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from assist_jax.auditing import label_studio
from assist_jax.corpus.files.records import DECODER, Malformed, is_json, part, read_records, text, value_text
from assist_jax.corpus.readers import only_source
from assist_jax.dialogue import NONE, Dialogue
from assist_jax.errors import UserError
from assist_jax.storage import FORMAT_VERSIONS, check_version, digest

_SHAPE = 'a line looks like {"id": "d1", "turn": 0, "slot": "area", "label": null, "decision": "edit", "value": "east"}'
_VALUE_KEYS = {"accept": "suggestion", "reject": "label", "edit": "value"}


class Decision(NamedTuple):
    """The value that a slot should have in some turns of a dialogue.

    Attributes:
        where: The file and line that the decision came from, for messages.
        id: The dialogue.
        turn: The first of the turns, counted from 0.
        slot: The slot.
        label: The value that the audited corpus has in those turns.
        value: The value that it should have. A rejected suspect has the same `value` as `label`.
        last_turn: The last of the turns. If a line leaves it out, `fixes.with_last_turns` fills it in.
        under_fix: Whether this rejects a suspect at a turn that the same review fixes. It then gives no value at all.
        confirmed: Whether the reviewer has confirmed that the value or the slot may be new to the corpus.
        suggested: Whether the value was offered by `audit` or by its first review page, and not typed into a file.
        reviewed: Whether somebody decided on this label. A suspect that is applied as it stands was not reviewed.
        split: The split that the dialogue is in, if the file says so.
        text_digest: The `text_digest` of the dialogue, if the file gives it.
        serial: The name under which a later review can withdraw the decision.
    """

    where: str
    id: str
    turn: int
    slot: str
    label: str
    value: str
    last_turn: int | None = None
    under_fix: bool = False
    confirmed: bool = False
    suggested: bool = False
    reviewed: bool = True
    split: str = ""
    text_digest: str = ""
    serial: str = ""

    @property
    def turns(self) -> range:
        """The turns to which the decision gives its value."""
        return range(0) if self.under_fix else range(self.turn, (self.last_turn or self.turn) + 1)

    @property
    def is_fix(self) -> bool:
        """Whether the decision changes a label."""
        return self.value != self.label

    def holds_in(self, dialogue: Dialogue) -> bool:
        """Tells whether `dialogue` has the decision's value in all of its turns."""
        states = dialogue.states
        return all(turn < len(states) and states[turn].get(self.slot, NONE) == self.value for turn in self.turns)


class CheckedDialogue(NamedTuple):
    """A reviewer's word that all labels of a dialogue are right, once the review's fixes are applied.

    Attributes:
        where: The file and line that the mark came from, for messages.
        id: The dialogue.
        fingerprint: The `fingerprint` of the dialogue, before the fixes in an export and after them in a record.
        changed: How many of the dialogue's labels the review's fixes changed, if the file says so.
        split: The split that the dialogue is in, if the file says so.
        text_digest: The `text_digest` of the dialogue, if the file gives it.
        serial: The name under which a later review can withdraw the mark.
    """

    where: str
    id: str
    fingerprint: str = ""
    changed: int | None = None
    split: str = ""
    text_digest: str = ""
    serial: str = ""

    def holds_in(self, dialogue: Dialogue) -> bool:
        """Tells whether `dialogue` has the texts and labels that the reviewer saw."""
        return self.fingerprint in ("", fingerprint(dialogue))


Line = Decision | CheckedDialogue


@dataclass(frozen=True)
class Review:
    """Everything that one or more reviews decided.

    Attributes:
        decisions: The decisions on labels.
        checked: The marks on dialogues.
        withdrawn: The serial of each earlier line that a reviewer has taken back, with the id of its dialogue.
    """

    decisions: tuple[Decision, ...] = ()
    checked: tuple[CheckedDialogue, ...] = ()
    withdrawn: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, lines: Iterable[Line], withdrawn: Mapping[str, str] | None = None) -> "Review":
        """Sorts `lines` into decisions and marks."""
        lines = list(lines)
        decisions = tuple(line for line in lines if isinstance(line, Decision))
        return cls(decisions, tuple(line for line in lines if isinstance(line, CheckedDialogue)), withdrawn or {})

    @property
    def lines(self) -> tuple[Line, ...]:
        """The decisions and the marks."""
        return (*self.decisions, *self.checked)

    def __add__(self, other: "Review") -> "Review":
        return Review.of([*self.lines, *other.lines], {**self.withdrawn, **other.withdrawn})


def fingerprint(dialogue: Dialogue) -> str:
    """Returns a short digest of a dialogue's texts and labels."""
    return digest([(turn.system, turn.user, turn.state or {}) for turn in dialogue.turns])


def text_digest(dialogue: Dialogue) -> str:
    """Returns a short digest of a dialogue's texts, which tells it from another dialogue with the same id."""
    return digest([(turn.system, turn.user) for turn in dialogue.turns])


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


def records_of(review: Review) -> Iterator[dict[str, Any]]:
    """Yields the lines of a decisions file that holds `review`, as dicts."""
    version = {"format_version": FORMAT_VERSIONS["decisions"]}
    for line in review.lines:
        binding = {key: value for key in ("split", "text_digest", "serial") if (value := getattr(line, key))}
        own = _record(line) if isinstance(line, Decision) else {"decision": "checked", "fingerprint": line.fingerprint}
        yield {"id": line.id} | own | binding | version
    for serial, name in review.withdrawn.items():
        yield {"id": name, "decision": "withdrawn", "serial": serial} | version


def _record(decision: Decision) -> dict[str, Any]:
    label, value = (None if value == NONE else value for value in (decision.label, decision.value))
    record = {"turn": decision.turn, "last_turn": decision.turns[-1] if decision.turns else decision.turn}
    verdict: dict[str, Any] = {"decision": "edit", "value": value}
    if not decision.reviewed:
        verdict = {"suggestion": value}
    elif not decision.is_fix and len(decision.turns) < 2:
        verdict = {"decision": "reject"} | ({"under_fix": True} if decision.under_fix else {})
    return record | {"slot": decision.slot, "label": label} | verdict


def _review(records: Iterable[tuple[str, Any]]) -> Review:
    lines, withdrawn = dict[Line, Line](), dict[str, str]()
    for where, record in label_studio.as_decision_lines(records):
        try:
            version, name = _version(where, record), text(part(record, "id", str))
            # In a line that was written by hand, a key of this name is the writer's own.
            serial = part(record, "serial", str, "") if version >= 3 else ""
            if serial and record.get("decision") == "withdrawn":
                withdrawn[serial] = name
                continue
            line = _line(where, name, record, version)._replace(
                split=part(record, "split", str, ""), text_digest=part(record, "text_digest", str, ""), serial=serial
            )
        except Malformed as error:
            raise UserError(f"{where}: {error}; {_SHAPE}") from None
        lines.setdefault(line._replace(where=""), line)
    return Review.of((line for line in lines.values() if line.serial not in withdrawn), withdrawn)


def _version(where: str, record: Any) -> int:
    """Returns the version of a line's format, or 0 if it names none."""
    if not (version := part(record, "format_version", str, "").removesuffix(".0")):
        return 0
    check_version(where, "decisions", int(version) if version.isdecimal() and len(version) < 9 else version)
    return int(version)


def _count(record: Any, key: str) -> int | None:
    # A table library may have saved whole numbers as 2.0.
    if not (number := part(record, key, str, "").removesuffix(".0")):
        return None
    if not number.isdecimal() or len(number) > 9:
        raise Malformed(f'"{key}" must be a number from 0')
    return int(number)


def _line(where: str, name: str, record: Any, version: int) -> Line:
    verdict = part(record, "decision", str, "accept")
    if verdict == "checked":
        changed = _count(record, "changed") if version >= 3 else None
        return CheckedDialogue(where, name, part(record, "fingerprint", str, ""), changed)
    if verdict not in _VALUE_KEYS:
        raise Malformed(f'"decision" is {verdict!r}, not accept, reject or edit, nor checked for a whole dialogue')
    turn, last_turn, slot = _count(record, "turn"), _count(record, "last_turn"), text(part(record, "slot", str))
    if turn is None or not slot.strip():
        raise Malformed('"turn" must be a number from 0, and "slot" a name')
    if last_turn is not None and last_turn < turn:
        raise Malformed('"last_turn" comes before "turn"')
    if missing := [key for key in ("label", _VALUE_KEYS[verdict]) if key not in record]:
        raise Malformed(f'"{missing[0]}" is missing')
    return Decision(
        where,
        name,
        turn,
        slot,
        value_text(record["label"], slot),
        value_text(record[_VALUE_KEYS[verdict]], slot),
        last_turn=turn if last_turn is None and verdict == "reject" else last_turn,
        under_fix=verdict == "reject" and _is_set(record, "under_fix"),
        confirmed=_is_set(record, "new"),
        # Version 1 had no way to confirm a value, so its edits are trusted as far as suggestions are.
        suggested=version == 1 or (verdict == "accept" and record.get("score") is not None),
        reviewed=record.get("decision") is not None,
    )


def _is_set(record: dict[str, Any], key: str) -> bool:
    # In a column that has gaps, pandas turns true into 1.0.
    return record.get(key) in (True, "1.0")
