"""Schema-Guided Dialogue and MultiWOZ 2.2, and the layouts of Hugging Face, ConvLab-3 and DialogStudio."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from assist_jax.corpus import multiwoz
from assist_jax.corpus.files.fields import Fields
from assist_jax.corpus.files.lists import SPELLINGS
from assist_jax.corpus.files.notes import Notes, Tidying
from assist_jax.corpus.files.records import Malformed, Record, each, labelled_turn, part
from assist_jax.corpus.files.sources import Source
from assist_jax.corpus.files.state_forms import flat_state
from assist_jax.corpus.layouts.base import (
    PUBLISHED,
    Message,
    as_rows,
    by_user,
    first_item,
    first_turns,
    paired,
    read_dialogues,
    turns_of,
    with_replies_moved,
)
from assist_jax.corpus.multiwoz import cleaned
from assist_jax.dialogue import Dialogue, Turn


def fits_sgd(record: Record) -> bool:
    """Tells whether a record is a dialogue of either corpus."""
    return "frames" in first_item(record, "turns")


def fits_multiwoz(record: Record) -> bool:
    """Tells whether a record is a dialogue of MultiWOZ 2.2."""
    return fits_sgd(record) and multiwoz.are_its_ids([record.id])


def read_sgd(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a file."""
    return read_dialogues(
        source, lambda record: from_frames(record.id, part(record.content, "turns", list), source.notes), PUBLISHED
    )


def from_frames(name: str, turns: list[Any], notes: Notes) -> Dialogue:
    """Makes a dialogue of SGD's turns. A slot is named `SERVICE-SLOT`, and an inactive service keeps its state."""
    services: dict[str, dict[str, Any]] = {}
    framed: list[tuple[str, ...]] = []
    notes.lists = SPELLINGS

    def message(turn: Any) -> Message:
        if not by_user(part(turn, "speaker", str)):
            return Message(False, part(turn, "utterance", str))
        for frame in part(turn, "frames", list):
            service = part(frame, "service", str).strip()
            values = part(part(frame, "state", dict, {}), "slot_values", dict, {})
            named = {f"{service}-{slot.removeprefix(f'{service}-')}": value for slot, value in values.items()}
            before = services.get(service, {})
            services[service] = {slot: steady(value, before.get(slot)) for slot, value in named.items()}
        framed.append(tuple(frame["service"].strip() for frame in turn["frames"]))
        state = {slot: value for own in services.values() for slot, value in own.items()}
        return Message(True, part(turn, "utterance", str), state)

    dialogue = paired(name, each("message", turns, message), notes)
    with_frames = (replace(turn, services=own) for turn, own in zip(dialogue.turns, framed, strict=True))
    return cleaned(Dialogue(name, tuple(with_frames)), notes)


def steady(spellings: Any, before: Any) -> Any:
    """Keeps a value's first spelling in front while its list grows, or training would take that for a change."""
    if isinstance(spellings, list) and isinstance(before, list) and before and before[0] in spellings:
        return [before[0], *(spelling for spelling in spellings if spelling != before[0])]
    return spellings


_SPEAKERS = {"0": "user", "1": "system"}


def fits_hugging_face(record: Record) -> bool:
    """Tells whether a record has SGD's frames, stored by column or with numbered speakers."""
    turns = first_turns(record)
    is_stored_so = isinstance(record.content.get("turns"), dict) or any(turn.get("speaker") == "0" for turn in turns)
    return is_stored_so and any("frames" in turn for turn in turns)


def read_hugging_face(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a file, as the corpus's own files give them."""

    def dialogue(record: Record) -> Dialogue:
        turns = each("message", turns_of(record, Fields(source.options)), _turn)
        return from_frames(record.id, turns, source.notes)

    return read_dialogues(source, dialogue, PUBLISHED)


def _turn(turn: Any) -> dict[str, Any]:
    speaker = part(turn, "speaker", str)
    frames = list(map(_frame, as_rows(turn.get("frames")) or ()))
    return turn | {"speaker": _SPEAKERS.get(speaker, speaker), "frames": frames}


def _frame(frame: Any) -> dict[str, Any]:
    state = part(frame, "state", dict, {})
    values = {}
    for row in as_rows(state.get("slots_values") or state.get("slot_values")) or ():
        match row:
            case {"slots_values_name": str(slot), "slots_values_list": listed} | {
                "slot_name": str(slot),
                "slot_value_list": listed,
            }:
                values[slot] = listed
            case _:
                raise Malformed("a frame's state does not list the names and the values of its slots")
    return frame | {"state": {"slot_values": values}}


def fits_convlab(record: Record) -> bool:
    """Tells whether a record is in the unified format."""
    turn = first_item(record, "turns")
    marked = "utt_idx" in turn or "data_split" in record.content or multiwoz.are_its_ids([record.id])
    return {"speaker", "utterance"} <= turn.keys() and marked


def read_convlab(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a file, each with the split that it names. MultiWOZ's take their original ids."""

    def dialogue(record: Record) -> Dialogue:
        # In SGD `a|b` lists spellings of one value, whereas in MultiWOZ it is one label that names two values.
        lists_spellings, before = part(record.content, "dataset", str, "").startswith("sgd"), dict[str, Any]()

        def message(turn: Any) -> Message:
            nonlocal before
            user, utterance = by_user(part(turn, "speaker", str)), part(turn, "utterance", str)
            if not user or turn.get("state") is None:
                return Message(user, utterance)
            state = flat_state(part(turn, "state", dict))
            if lists_spellings:
                source.notes.lists = SPELLINGS
                source.notes.tidied.add(Tidying.BARRED_SPELLINGS)
                listed = {slot: value.split("|") for slot, value in state.items() if isinstance(value, str)}
                before = state = state | {slot: steady(value, before.get(slot)) for slot, value in listed.items()}
            return Message(True, utterance, state)

        messages = each("message", part(record.content, "turns", list), message)
        original = str(record.content.get("original_id"))
        made = paired(original if multiwoz.are_its_ids([original]) else record.id, messages, source.notes)
        return replace(cleaned(made, source.notes), split=part(record.content, "data_split", str, ""))

    return read_dialogues(source, dialogue, PUBLISHED)


_WHOLE, _CHANGES = "dst accumulated", "dst"
_KNOWN_NAME = re.compile(r"[(|] ([^()|:]{1,60}) : \(")
"""Finds the domains and slots in `dst knowledge`, which reads like `( hotel : ( area : ( east | west ) ) )`."""


def fits_dialogstudio(record: Record) -> bool:
    """Tells whether a record is a dialogue of DialogStudio."""
    return "user utterance" in first_item(record, "log")


def read_dialogstudio(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a file, each with the split that its id names. MultiWOZ's take their original ids."""

    def dialogue(record: Record) -> Dialogue:
        log, state = part(record.content, "log", list), dict[str, str]()
        written = each("turn", log, lambda entry: [part(entry, key, str, "") for key in (_WHOLE, _CHANGES)])
        names = {text.split()[0] for texts in written for text in texts if text.strip()}
        names |= {"price range", *_KNOWN_NAME.findall(part(record.content, "dst knowledge", str, ""))}
        key = _WHOLE if any(whole for whole, _ in written) else _CHANGES

        def turn(entry: Any) -> Turn:
            if key == _WHOLE:
                state.clear()
            state.update(_pairs(entry.get(key) or "", names))
            return labelled_turn(part(entry, "system response", str, ""), part(entry, "user utterance", str), state)

        name = record.key or part(record.content, "new dialog id", str, record.id)
        original = str(record.content.get("original dialog id"))
        made = Dialogue(original if multiwoz.are_its_ids([original]) else name, tuple(each("turn", log, turn)))
        turns = with_replies_moved(made).turns
        # Where the system speaks first, the log opens with a turn in which the user says nothing.
        made = cleaned(replace(made, turns=turns[1:] if turns and not turns[0].user else turns), source.notes)
        return replace(made, split=name.split("--")[-2] if name.count("--") > 1 else "")

    return read_dialogues(source, dialogue, PUBLISHED)


def _pairs(text: str, names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Reads `hotel area east, hotel stars 4`. A comma that no domain follows is part of a value."""
    domains = "|".join(re.escape(name) for name in names if " " not in name)
    for label in re.split(rf", (?=(?:{domains}) \S+ )|(?<= ), ", text) if text.strip() else ():
        domain, _, rest = label.strip().partition(" ")
        slot = max((name for name in names if rest.startswith(f"{name} ")), key=len, default=rest.partition(" ")[0])
        if not slot:
            raise Malformed(f"{label[:60]!r} in the state is not a domain, a slot and a value")
        yield f"{domain}-{slot}", rest.removeprefix(slot)
