"""What the readers of JSON layouts share."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from assist_jax.corpus.dialogue import Dialogue, Turn
from assist_jax.corpus.notes import Notes
from assist_jax.corpus.records import Malformed, Record, each, labelled_turn, read_records, text
from assist_jax.corpus.sources import Source
from assist_jax.errors import UserError


class Message(NamedTuple):
    """What one side said; for the user, perhaps with the state after it."""

    by_user: bool
    text: str
    state: dict[str, Any] | None = None


def read_dialogues(source: Source, read: Callable[[Record], Dialogue], advice: str) -> Iterator[Dialogue]:
    """`read` of each record. A malformed one is refused by file, line and dialogue."""
    for record in read_records(source):
        try:
            dialogue = read(record)
            if not text(dialogue.id):
                raise Malformed("the dialogue has no id")
        except Malformed as error:
            place = [source.name, f"line {record.line}", *([f"dialogue {record.id}"] if record.id else [])]
            inner = str(error).startswith(("turn ", "message "))
            raise UserError(f"{', '.join(place)}{', ' if inner else ': '}{error}; {advice}") from None
        yield dialogue


def paired(name: str, messages: Iterable[Message], notes: Notes) -> Dialogue:
    """Messages as turns: whatever the system said, then what the user said."""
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


def first_item(record: Record, key: str) -> dict[str, Any]:
    """The first entry of a record's list `key`, if it is an object."""
    items = record.content.get(key)
    return items[0] if isinstance(items, list) and items and isinstance(items[0], dict) else {}


def by_user(speaker: str) -> bool:
    """Whether `speaker`, as SGD and ConvLab name one, is the user."""
    if speaker.strip().lower() not in ("user", "system"):
        raise Malformed(f"the speaker is {speaker!r}, and not user or system")
    return speaker.strip().lower() == "user"
