"""Chat logs and their like: a list of messages, each with a speaker and a text, and a state on those of the user."""

import re
from collections.abc import Iterator
from itertools import count, dropwhile
from typing import Any

from assist_jax.corpus.files.fields import Fields, holds_text, is_user
from assist_jax.corpus.files.records import Malformed, Record, each, read_records
from assist_jax.corpus.files.sources import Source
from assist_jax.corpus.files.state_forms import arguments_in, flat_state
from assist_jax.corpus.layouts import base
from assist_jax.corpus.layouts.base import Message
from assist_jax.dialogue import Dialogue
from assist_jax.errors import some

_PROMPTS = ("system", "developer")
_THOUGHTS = re.compile(r"\A\s*<(think|thinking|thought|reasoning)>.*?</\1>\s*", re.DOTALL)
"""Open models write their reasoning into the text, before the answer."""
_SHAPE = (
    'a log looks like {"id": "d1", "messages": [{"role": "user", "content": "...", "state": {}}]}, '
    "and --columns=turns=KEY,speaker=KEY,text=KEY,state=KEY names other keys"
)


def fits(record: Record) -> bool:
    """Tells whether a record is a list of messages."""
    fields = Fields(record.options)
    spoken = any(_speaker(item, fields) and fields.key(item, "text") for item in base.first_turns(record))
    return spoken or ("messages" in record.content and "turns" not in record.content)


def is_named(record: Record) -> bool:
    """Tells whether `--columns` names a key of this record's messages, which overrides any published layout."""
    named = [name.split(".")[0] for role, name in record.options.titles.items() if role in ("speaker", "text", "state")]
    return any(name in item for name in named for item in base.first_turns(record)) and fits(record)


def read(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a file. One without an id is named after the file and its position in it."""
    fields, numbers, notes = Fields(source.options, source.notes), count(1), source.notes
    prompts = ("developer",) if _system_speaks(source) else _PROMPTS

    def dialogue(record: Record) -> Dialogue:
        number = next(numbers)
        name, items = record.id or f"{source.stem}-{number}", base.turns_of(record, fields)

        def message(item: Any) -> Message | None:
            if _is_tool_traffic(item, fields) or _speaker(item, fields) in prompts:
                notes.add("instruction(s) and tool message(s) left out", name, routine=True)
                return None
            if _is_silent_event(item, items, fields):
                notes.add("event(s) without text left out", name, routine=True)
                fields.note_unread(item, [fields.key(item, "speaker")])
                return None
            return _message(item, fields)

        read, turn = list(each("message", items, message)), -1
        for item, own in zip(items, read, strict=True):
            if own and own.by_user:
                turn += 1
            elif turn >= 0 and not _is_result(item, fields) and (arguments := arguments_in(item)):
                notes.tool_arguments.setdefault(name, {}).setdefault(turn, {}).update(arguments)
        messages = list(filter(None, read))
        if any(not message.by_user and message.state for message in messages):
            if any(message.by_user and message.state is not None for message in messages):
                notes.add("dialogue(s) with states on the system's messages too, which are left out", name)
            else:
                notes.add("dialogue(s) whose states are taken from the system's replies", name)
                messages = base.labelled_by_replies(name, messages, notes)
        return base.paired(name, messages, notes)

    return base.read_dialogues(source, dialogue, _SHAPE)


def _message(item: Any, fields: Fields) -> Message:
    if not (speaker := _speaker(item, fields)):
        raise Malformed('"role" is missing or not text')
    if (by_user := is_user(speaker, fields.options)) is None:
        raise Malformed(f"the role {speaker!r} is not known; use user or assistant, or pass --user_speaker=NAME")
    is_explained = any(map(base.TOOLS.search, item)) or (not by_user and fields.key(item, "state"))
    if not (key := fields.key(item, "text")) and not is_explained:
        raise Malformed(f'"content" is missing from its keys ({some(item, 10)})')
    said, state = base.spoken_text(fields.get(item, "text")), fields.get(item, "state")
    fields.note_unread(
        item, [key, fields.key(item, "speaker"), fields.key(item, "state")], any_word=by_user and not said
    )
    return Message(by_user, said if by_user else _THOUGHTS.sub("", said), None if state is None else flat_state(state))


def _speaker(item: Any, fields: Fields) -> str:
    speaker = fields.get(item, "speaker", str)
    if speaker is None and isinstance(item, dict) and isinstance(kind := item.get("type"), str):  # LangChain's logs.
        speaker = kind if is_user(kind, fields.options) is not None else None
    return (speaker or "").strip().lower()


def _is_tool_traffic(item: Any, fields: Fields) -> bool:
    """Tells whether an item is reasoning, or a tool's call or result. Some APIs send the result back as the user's."""
    if not isinstance(item, dict) or base.TOOLS.search(_speaker(item, fields) or str(item.get("type"))):
        return isinstance(item, dict)
    if base.is_reasoning(item) and fields.get(item, "state") is None:
        return True
    blocks = fields.get(item, "text", list) or []
    kinds = (str(block.get("type", list(block))) if isinstance(block, dict) else "" for block in blocks)
    return bool(blocks) and all(map(base.TOOLS.search, kinds)) and fields.get(item, "state") is None


def _is_result(item: Any, fields: Fields) -> bool:
    """Tells whether an item may be what a tool answered, which could look like a call."""
    speaker = _speaker(item, fields)
    return speaker in ("tool", "function", "observation") or bool(is_user(speaker, fields.options))


def _is_silent_event(item: Any, items: list[Any], fields: Fields) -> bool:
    """Tells whether an item is an event in which nobody speaks, such as a query to a database or its answer.

    It is not if its side never has a text, or if it is the user's and holds a phrase, since a key may be misnamed.
    """
    if fields.key(item, "text") or fields.key(item, "state") or not (speaker := _speaker(item, fields)):
        return False
    if (by_user := is_user(speaker, fields.options)) is not None and any(map(base.TOOLS.search, item)):
        return False
    has_phrase = any(map(holds_text, item.values()))
    speakers = {_speaker(other, fields) for other in items if fields.key(other, "text")}
    return not (has_phrase and by_user) and (speaker in speakers or (bool(speakers) and not has_phrase and not by_user))


def _system_speaks(source: Source) -> bool:
    """Tells whether `system` is the other speaker: the file has no assistant, and `system` answers a user."""
    fields, answers = Fields(source.options), False
    for record in read_records(source):
        try:
            speakers = [_speaker(item, fields) for item in base.turns_of(record, fields)]
        except Malformed:
            continue
        if any(is_user(name, source.options) is False for name in speakers if name and name not in _PROMPTS):
            return False
        answers = answers or "system" in dropwhile(lambda name: name in _PROMPTS, speakers)
    return answers
