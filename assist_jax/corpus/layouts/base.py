"""What the readers of JSON layouts share."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from assist_jax.corpus.files.fields import Fields, holds_text
from assist_jax.corpus.files.notes import Notes
from assist_jax.corpus.files.records import Malformed, Record, each, labelled_turn, read_records, text
from assist_jax.corpus.files.sources import Source
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.errors import UserError

PUBLISHED = "the file differs from the published layout, so get it again or name its fields with --columns"
"""The advice for a malformed file of a public corpus."""
TOOLS = re.compile(r"tool|function|observation|reasoning|_call|^mcp_", re.IGNORECASE)
"""Matches the roles, and the types of items and blocks, under which the chat APIs log a tool's call or result."""
_REASONING = re.compile(r"reasoning|thinking|thought", re.IGNORECASE)
_MEDIA = re.compile(r"image|audio|video|file|document|attachment|result")
_KIND_KEYS = ("type", "content_type", "kind")
_TEXT_KINDS = re.compile(r"text|markdown|paragraph|message|refusal")
_TEXT_KEYS = ("text", "value", "content", "parts", "body", "message", "refusal", "transcript")


class Message(NamedTuple):
    """What one side said, perhaps with the state after it."""

    by_user: bool
    text: str
    state: dict[str, Any] | None = None


def read_dialogues(source: Source, read: Callable[[Record], Dialogue], advice: str) -> Iterator[Dialogue]:
    """Yields the dialogue that `read` makes of each record.

    A malformed record is refused by file, line and dialogue, and the message ends with `advice`.
    """
    for record in read_records(source):
        try:
            dialogue = read(record)
            if not text(dialogue.id):
                raise Malformed("the dialogue has no id")
        except Malformed as error:
            where = [source.name, f"line {record.line}", *([f"dialogue {record.id}"] if record.id else [])]
            inner = str(error).startswith(("turn ", "message "))
            raise UserError(f"{', '.join(where)}{', ' if inner else ': '}{error}; {advice}") from None
        yield dialogue


def paired(name: str, messages: Iterable[Message], notes: Notes) -> Dialogue:
    """Makes a dialogue of messages. Each turn is whatever the system said, followed by what the user said."""
    turns: list[tuple[list[str], list[str], dict[str, Any] | None]] = []
    system: list[str] = []
    for message in messages:
        if not message.by_user:
            if system:
                notes.add("system message(s) joined to the one before", name, routine=True)
            system.append(message.text)
            continue
        user = [message.text]
        while turns and not system and turns[-1][2] is None and message.state is not None:
            notes.add("user message(s) without a state joined to the next", name, routine=True)
            system, earlier, _ = turns.pop()
            user = earlier + user
        turns.append((system, user, message.state))
        system = []
    if system:
        notes.add("closing system message(s) left out, as no user turn follows", name, routine=True)
    return Dialogue(name, tuple(each("turn", turns, _joined)))


def _joined(turn: tuple[list[str], list[str], dict[str, Any] | None]) -> Turn:
    system, user, state = turn
    return labelled_turn(" ".join(filter(None, system)), " ".join(filter(None, user)), state)


def labelled_by_replies(name: str, messages: Sequence[Message], notes: Notes) -> list[Message]:
    """Gives each user message the state of the system's reply, for corpora in which the system's side is labelled."""
    moved = [
        message._replace(state=None if reply.by_user else reply.state) if message.by_user else message
        for message, reply in pairwise([*messages, Message(True, "")])
    ]
    while moved and moved[-1].by_user:
        notes.add("closing user message(s) left out, as no state follows", name)
        moved.pop()
    return moved


def in_speaking_order(dialogue: Dialogue, source: Source, system_stands_last: bool) -> Dialogue:
    """Applies `--system_replies`, and warns where the order of a row's two texts suggests that it was forgotten."""
    if source.options.system_replies:
        return with_replies_moved(dialogue)
    if system_stands_last and dialogue.turns and dialogue.turns[0].system:
        source.notes.add(
            "dialogue(s) open with system text, which is read as said before the user's although it stands after it "
            "(if it is the reply, pass --system_replies)",
            dialogue.id,
        )
    return dialogue


def with_replies_moved(dialogue: Dialogue) -> Dialogue:
    """Moves each turn's system text to the next turn, for layouts in which it is the reply to the user's."""
    replies = ["", *(turn.system for turn in dialogue.turns)]
    turns = (replace(turn, system=reply) for turn, reply in zip(dialogue.turns, replies, strict=False))
    return replace(dialogue, turns=tuple(turns))


def as_rows(items: Any) -> list[Any] | None:
    """Returns a list as it is, and an object of parallel lists (as Hugging Face stores one) as a list of objects."""
    if isinstance(items, dict) and items and all(isinstance(column, list) for column in items.values()):
        if len(set(map(len, items.values()))) > 1:
            raise Malformed(f"the lists {', '.join(items)} differ in length")
        return [dict(zip(items, row, strict=True)) for row in zip(*items.values(), strict=True)]
    return items if isinstance(items, list) else None


def turns_of(record: Record, fields: Fields) -> list[Any]:
    """Returns a dialogue's turns or messages, under whichever name it holds them."""
    if (
        items := as_rows(fields.get(record.content, "turns", list) or fields.get(record.content, "turns", list | dict))
    ) is None:
        raise Malformed('an object with a list of "turns" or "messages" is expected here')
    return items


def first_turns(record: Record) -> list[dict[str, Any]]:
    """Returns the first few turns or messages of a record, by which its layout is told. There may be none."""
    try:
        return [item for item in turns_of(record, Fields(record.options))[:10] if isinstance(item, dict)]
    except Malformed:
        return []


def first_item(record: Record, key: str) -> dict[str, Any]:
    """Returns the first entry of a record's list `key`, or an empty dict if that is not an object."""
    items = record.content.get(key)
    return items[0] if isinstance(items, list) and items and isinstance(items[0], dict) else {}


def by_user(speaker: str) -> bool:
    """Tells whether `speaker`, as SGD and ConvLab name one, is the user."""
    if speaker.strip().lower() not in ("user", "system"):
        raise Malformed(f"the speaker is {speaker!r}, and not user or system")
    return speaker.strip().lower() == "user"


def spoken_text(content: Any) -> str:
    """Returns the words in a text, in a block that holds one, in a list of such, or in a text followed by its spans."""
    match content:
        case None | str():
            return content or ""
        case [str(said), dict() | list() as spans] if "text" not in _kind(spans):
            return said
        case list():
            texts = (spoken_text(block) for block in content if not isinstance(block, list))
            joined = " ".join(filter(None, texts))
            if not joined and (kind := next(filter(None, map(_unknown_kind, content)), "")):
                raise Malformed(f'the only text is in a block of the unknown type {kind!r}; call it "text"')
            return joined
        case dict():
            return _block_text(content)
    raise Malformed(f"{str(content)[:40]} is not text")


def is_reasoning(item: Any) -> bool:
    """Tells whether a message or a block is a model's reasoning, which the user never saw."""
    is_marked = isinstance(item, dict) and (item.get("thought") is True or item.get("channel") == "analysis")
    return is_marked or _REASONING.search(_kind(item)) is not None


def _block_text(block: dict[str, Any]) -> str:
    if is_reasoning(block) or TOOLS.search(kind := _kind(block)):
        return ""
    is_text = not kind or _TEXT_KINDS.search(kind)
    for key in _TEXT_KEYS if is_text else ("text", "transcript"):  # The `value` of an image is its address.
        if block.get(key) is not None:
            return spoken_text(block[key])
    others = (key for key in block if key not in _KIND_KEYS and not _REASONING.search(key))
    if is_text and (unread := [key for key in others if holds_text(block[key], any_word=bool(kind))]):
        raise Malformed(f'a block has its text under {unread[0]!r}, and not under "text"')
    return ""


def _unknown_kind(block: Any) -> str:
    """Returns the type of a block that holds a phrase, unless that type is known not to be speech."""
    is_known = not (kind := _kind(block)) or is_reasoning(block) or TOOLS.search(kind) or _MEDIA.search(kind)
    return "" if is_known or not any(holds_text(block.get(key)) for key in _TEXT_KEYS) else kind


def _kind(block: Any) -> str:
    return next((str(block[key]).lower() for key in _KIND_KEYS if key in block), "") if isinstance(block, dict) else ""
