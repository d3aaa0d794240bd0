"""Chat logs: `messages` with a `role` and a `content`, and a `state` on those of the user."""

from collections.abc import Iterator
from typing import Any

from assist_jax.corpus.dialogue import Dialogue
from assist_jax.corpus.layouts.base import Message, paired, read_dialogues
from assist_jax.corpus.records import Malformed, Record, each, part, read_records
from assist_jax.corpus.sources import Source

_USERS = ("user", "human", "customer")
_ASSISTANTS = ("assistant", "agent", "bot", "model", "ai")
_UNSPOKEN = ("system", "developer", "tool", "function")
_SHAPE = 'a log looks like {"id": "d1", "messages": [{"role": "user", "content": "...", "state": {}}]}'


def fits(record: Record) -> bool:
    """Whether a record is a chat log."""
    return "messages" in record.content and "turns" not in record.content


def read(source: Source) -> Iterator[Dialogue]:
    """The dialogues of a file. One without an id is named by the file and its place in it."""
    speakers, count = _ASSISTANTS + (("system",) if _system_speaks(source) else ()), 0

    def dialogue(record: Record) -> Dialogue:
        nonlocal count
        count += 1
        name = record.id or f"{source.stem}-{count}"

        def message(entry: Any) -> Message | None:
            role = part(entry, "role", str).strip().lower()
            if role in _USERS:
                return Message(
                    True, _content(entry), None if entry.get("state") is None else part(entry, "state", dict)
                )
            if role not in speakers + _UNSPOKEN:
                raise Malformed(f"the role {role!r} is not known; use user or assistant")
            if entry.get("state"):
                source.notes.add("state(s) left out, as only a user's message has one", name)
            if role in speakers:
                return Message(False, _content(entry))
            source.notes.add("instruction(s) and tool message(s) left out", name, routine=True)
            return None

        return paired(
            name, filter(None, each("message", part(record.content, "messages", list), message)), source.notes
        )

    return read_dialogues(source, dialogue, _SHAPE)


def _system_speaks(source: Source) -> bool:
    """`system` is the other speaker in a file that has no assistant, and in which it ever answers."""
    answers = False
    for record in read_records(source):
        messages = record.content.get("messages") if isinstance(record.content, dict) else None
        entries = messages if isinstance(messages, list) else []
        roles = [str(entry.get("role")).strip().lower() for entry in entries if isinstance(entry, dict)]
        if set(roles) & set(_ASSISTANTS):
            return False
        answers = answers or "system" in roles[1:]
    return answers


def _content(entry: dict[str, Any]) -> str:
    if not isinstance(entry.get("content"), list):
        return part(entry, "content", str, "" if "content" in entry or "tool_calls" in entry else None)
    texts = (piece if isinstance(piece, str) else part(piece, "text", str, "") for piece in entry["content"])
    return " ".join(filter(None, texts))
