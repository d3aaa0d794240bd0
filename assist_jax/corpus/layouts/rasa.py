"""Rasa's event logs: a tracker with its `events` for each conversation, single events, or the SQL table of events."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from assist_jax.corpus.files.fields import names_for, plain
from assist_jax.corpus.files.lists import VALUES
from assist_jax.corpus.files.notes import Notes
from assist_jax.corpus.files.records import (
    DECODER,
    Malformed,
    Record,
    each,
    is_json,
    part,
    read_records,
    text,
    value_text,
)
from assist_jax.corpus.files.sources import Source
from assist_jax.corpus.layouts.base import Message, first_item, paired
from assist_jax.corpus.layouts.rows import table_rows
from assist_jax.corpus.layouts.table_header import Header, turn_number
from assist_jax.dialogue import NONE, Dialogue
from assist_jax.errors import UserError
from assist_jax.options import TableOptions

_RASAS_OWN_SLOTS = ("requested_slot", "session_started_metadata", "flow_hashes", "knowledge_base_", "silence_timeout")


def fits(record: Record) -> bool:
    """Tells whether a record is one of Rasa's trackers or events, or a row of its table."""
    is_tracker = "event" in first_item(record, "events") or {"sender_id", "events"} <= record.content.keys()
    return is_tracker or _is_event(record.content)


def is_table(source: Source) -> bool:
    """Tells whether a CSV file or a workbook has an event in each row."""
    return any(_is_event(record.content) for record in islice(_records(source), 1))


def read(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a file. A turn's state is what the slots hold when the user next speaks."""
    senders: dict[str, list[tuple[int | None, Any]]] = {}
    where, source.notes.lists = source.name, VALUES
    try:
        for number, record in enumerate(_records(source), start=1):
            where, row = f"{source.name}, line {record.line}", record.content
            if isinstance(row, dict) and "events" not in row:
                sender, event = _sent_event(row, source.options)
                senders.setdefault(sender, []).append((turn_number(str(row.get("id"))), event))
            else:
                yield _dialogue(record.id or f"{source.stem}-{number}", part(row, "events", list), source.notes)
        for name, events in senders.items():
            where = f"{source.name}, dialogue {name}"
            if all(number is not None for number, _ in events):  # A database returns its rows in any order.
                events.sort(key=lambda numbered: numbered[0] or 0)
            yield _dialogue(name, [event for _, event in events], source.notes)
    except Malformed as error:
        raise UserError(f"{where}: {error}; export the conversations from Rasa again") from None


def _records(source: Source) -> Iterator[Record]:
    if not source.is_workbook and is_json(source.text(2**16)):
        yield from read_records(source)
        return
    for line, row in table_rows(source, _header):
        row = {title.lower(): cell for title, cell in row.items()}
        if re.search(r"[^\W\d]", row.get("data") or row.get("event") or ""):  # A row of totals holds no event.
            yield Record(line, row)


def _header(titles: list[str], options: TableOptions) -> Header | None:
    has_events = {"data", "event"} & set(map(plain, titles)) and names_for("id", tuple(titles), options)
    return Header(1, "", titles, {}) if has_events else None


def _is_event(row: dict[str, Any]) -> bool:
    with suppress(Malformed):
        return "event" in _data(row) or {"sender_id", "event"} <= row.keys()
    return False


def _data(row: dict[str, Any]) -> dict[str, Any]:
    """Returns the event that a row of the table keeps as JSON in its column `data`, or else an empty dict."""
    data = row.get("data")
    if isinstance(data, str) and "event" not in row:
        try:
            data = DECODER.decode(data)
        except (json.JSONDecodeError, RecursionError):
            raise Malformed('"data" is not valid JSON') from None
    return data if isinstance(data, dict) and "event" not in row else {}


def _sent_event(row: dict[str, Any], options: TableOptions) -> tuple[str, dict[str, Any]]:
    """Returns a single event with the id of its conversation. The column `id` numbers the events."""
    event = _data(row) or row
    named = [key for key in names_for("id", tuple(row), options) if key != "id"]
    if "sender_id" in event and "id" not in options.titles:
        return part(event, "sender_id", str), event
    return part(row, named[0] if named else "sender_id", str), event


class _Event(NamedTuple):
    """An event, with the name of its slot, action or form, and the slot's value or the message's text."""

    kind: str
    name: str = ""
    value: str = ""


def _event(event: Any, notes: Notes) -> _Event:
    kind = part(event, "event", str).strip().lower()
    if kind in ("user", "bot"):
        return _Event(kind, value=part(event, "text", str, ""))
    if kind != "slot":
        return _Event("active_loop" if kind == "form" else kind, str(event.get("name") or ""))
    slot, value = part(event, "name", str), event.get("value")
    values = value if isinstance(value, list) else [value]
    if slot.startswith(_RASAS_OWN_SLOTS) or any(isinstance(item, dict | list) for item in values):
        notes.add("event(s) left out, of Rasa's own slots or with an object as value", slot, routine=True)
        notes.left_out_slots.add(slot)
        return _Event("request", str(value)) if slot == "requested_slot" else _Event("")
    texts = (value_text(item, slot) for item in values)
    return _Event(kind, slot, "|".join(item for item in texts if item != NONE))


def _dialogue(name: str, stored: list[Any], notes: Notes) -> Dialogue:
    events = each("event", stored, lambda event: _event(event, notes))
    starts = [number for number, event in enumerate(events) if event.kind == "user"]
    history, messages = _History(events), list[Message]()
    for start, end in zip([0, *starts], [*starts, len(events)], strict=True):
        state = _state_of_turn(events[start:end], history)
        spoken = (event for event in events[start:end] if event.kind in ("user", "bot"))
        messages += (Message(event.kind == "user", event.value, state) for event in spoken)
    return paired(text(name), messages, notes)


def _state_of_turn(events: list[_Event], history: "_History") -> dict[str, str]:
    """Applies the events from one user message up to the next, and returns the turn's state.

    A bot that has done its task empties the slots. That counts from the next turn on, or the last answer of every
    form would be lost. A value that a form rejects, or that the user withdraws, is gone at once.
    """
    before, state, requested = dict(history.slots), None, ""
    emptied: dict[str, str] = {}
    has_answered = is_done = False
    for event in events:
        held = history.slots
        if event.kind in ("restart", "reset_slots"):
            emptied, is_done = emptied | held, is_done or (has_answered and event.kind == "reset_slots")
        elif event.kind == "slot" and not event.value and has_answered and event.name in held:
            emptied[event.name] = held[event.name]
        elif event.kind in ("undo", "rewind"):
            emptied, is_done = {}, False
        elif event.kind == "session_started" and state is None:
            state = dict(held)
        elif event.kind == "request":
            requested = event.name
        has_answered |= event.kind == "bot"
        history.add(event)
    state = dict(history.slots) if state is None else state
    lost = {slot for slot, _ in emptied.items() - before.items()} - state.keys() - {requested}
    return emptied | state if lost or (is_done and not state) else state


class _History:
    """The events that count, as in Rasa's `applied_events`, and the slots that they have filled."""

    def __init__(self, events: list[_Event]) -> None:
        self.slots: dict[str, str] = {}
        self._applied: list[_Event] = []
        self._forms = {event.name for event in events if event.kind == "active_loop" and event.name}
        self._has_actions = any(event.kind == "action" for event in events)

    def add(self, event: _Event) -> None:
        """Applies the next event."""
        if event.kind in ("restart", "session_started"):
            self._applied, self.slots = [], {}
        elif event.kind in ("undo", "rewind"):
            # A rewind takes back the user's last message, and then the action that listened for it.
            for kind in ["user"] * (event.kind == "rewind") + ["action"] * self._has_actions:
                while self._applied and self._applied.pop().kind != kind:
                    pass
            self.slots = {}
            for earlier in self._applied:
                self._set_slots(earlier)
        elif event.kind == "action" and (start := self._last_run(event.name)):
            # The runs of a form that goes well are one step, so a rewind takes back all of it.
            self._applied[start:] = [since for since in self._applied[start:] if since.kind not in ("action", "user")]
        else:
            self._applied.append(event)
            self._set_slots(event)

    def _set_slots(self, event: _Event) -> None:
        if event.kind == "reset_slots":
            self.slots = {}
        elif event.kind == "slot":
            self.slots = {slot: value for slot, value in (self.slots | {event.name: event.value}).items() if value}

    def _last_run(self, form: str) -> int:
        """Returns the place after the form's last run, or 0 if there is none or the form was interrupted since."""
        following = form
        for place in range(len(self._applied) if form in self._forms else 0, 0, -1):
            kind, name, _ = self._applied[place - 1]
            is_broken_off = (kind, name) in (("active_loop", ""), ("action_execution_rejected", form))
            if is_broken_off or (kind == "user" and following != form):
                break
            if kind == "action" and (following := name) == form:
                return place
        return 0
