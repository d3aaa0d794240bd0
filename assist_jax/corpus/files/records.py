"""The records of a JSON file, one a dialogue, however they are wrapped; and checked access to their parts."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TextIO, TypeVar

from assist_jax.corpus.files.fields import Fields, names_for, plain
from assist_jax.corpus.files.sources import Source
from assist_jax.dialogue import NONE, State, Turn, canonical_value
from assist_jax.errors import UserError
from assist_jax.options import TableOptions

MAX_ENTRY_CHARACTERS = 2**26
_CHUNK = 2**22
_SPACE = re.compile(r"[\s\x1a\ufeff]*")

# Numbers stay as written, so that 2 equals "2" and 12.50 does not become 12.5.
DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)


def json_items(source: Source) -> Iterator[tuple[str, Any]]:
    """Yields the keys and values of a file that is one JSON object, repeated keys included."""
    with source.open() as file:
        stream = Stream(file, source.name)
        for key in stream.entries("{}"):
            yield key, stream.value()
        stream.finish()


class Stream:
    """A position in a JSON text, which is read only as far as it is needed."""

    def __init__(self, file: TextIO, name: str) -> None:
        self._file, self._name = file, name
        self._text, self._at, self._line = "", 0, 1
        self._counted = 0

    def entries(self, brackets: str) -> Iterator[str]:
        """Stops before each value of the object (`{}`) or array (`[]`) that starts here, and gives its key, if any."""
        self.expect(brackets[0])
        ended = self.peek() == brackets[1] and bool(self.expect(brackets[1]))
        while not ended:
            key = ""
            if brackets == "{}":
                if self.peek() != '"':
                    raise self.error("expecting a name in double quotes")
                key = self.value()
                self.expect(":")
            self.peek()
            yield key
            ended = self.expect("," + brackets[1]) == brackets[1]

    def finish(self) -> None:
        """Refuses any text that follows the current position."""
        if self.peek():
            raise self.error("more text follows the closing bracket")

    @property
    def line(self) -> int:
        """The line of the current position."""
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def peek(self) -> str:
        """Returns the next character that is not a space, or an empty text at the end."""
        while True:
            spaces = _SPACE.match(self._text, self._at)
            self._at = spaces.end() if spaces else self._at
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def expect(self, characters: str) -> str:
        """Reads one of `characters` and returns it. Any other is refused."""
        found = self.peek()
        if not found or found not in characters:
            raise self.error(f"expecting {' or '.join(characters)}")
        self._at += 1
        return found

    def value(self) -> Any:
        """Reads a whole JSON value and returns it."""
        self.peek()
        while True:
            try:
                value, self._at = DECODER.raw_decode(self._text, self._at)
            except RecursionError:
                raise self.error("nested too deeply") from None
            except json.JSONDecodeError as error:
                # Only an error at the very end of what has been read may go away on reading on.
                cut_off = error.pos > len(self._text) - 16 or error.msg.startswith("Unterminated")
                if cut_off and len(self._text) - self._at > MAX_ENTRY_CHARACTERS:
                    raise self.error(
                        f"one entry is longer than the limit of {MAX_ENTRY_CHARACTERS} characters"
                    ) from None
                if not (cut_off and self._read_more()):
                    self._at = error.pos
                    raise self.error(error.msg) from None
            else:
                return value

    def error(self, problem: str) -> UserError:
        """Returns the error for a `problem` at the current position."""
        return UserError(f"{self._name}, line {self.line}: not valid JSON ({problem}); correct it or write it again")

    def _read_more(self) -> bool:
        more = self._file.read(max(_CHUNK, len(self._text) - self._at))
        if more:
            self._line = self.line
            self._text, self._at, self._counted = self._text[self._at :] + more, 0, 0
        return bool(more)


T = TypeVar("T")

_WRAPPERS = ("dialogues", "dialogs", "conversations", "data", "sessions", "records", "rows", "results", "predictions")
_IDS = ("id", "dialogue_id", "conversation_id", "dialogue_idx")
_KIND_NAMES: dict[type, str] = {str: "text", list: "a list", dict: "an object"}
_SURROGATE = re.compile("[\ud800-\udfff]")


class Record(NamedTuple):
    """The JSON of one dialogue, or of one row.

    Attributes:
        line: The line on which it starts.
        content: The parsed JSON, with numbers as they were written.
        key: Its name, in a file that is one object of dialogues.
        options: The flags that name its fields.
    """

    line: int
    content: Any
    key: str = ""
    options: TableOptions = TableOptions()

    @property
    def id(self) -> str:
        """The dialogue's id, which is empty if it has none."""
        content = self.content if isinstance(self.content, dict) else {}
        usual = names_for("id", tuple(content), self.options)
        named = [key for key in usual[:1] if plain(key) == plain(self.options.titles.get("id", ""))]
        names = (*map(content.get, named), self.key, *map(content.get, (*_IDS, *usual)))
        return next((name.strip() for name in names if isinstance(name, str) and name.strip()), "")


class Malformed(Exception):
    """A record is not as its layout wants it. Whoever catches this adds the file, line and dialogue."""


def is_json(head: str) -> bool:
    """Tells whether a file that starts with `head` is JSON. A title such as `[draft]` above a table is not."""
    return re.match(r'[\s\ufeff]*(\{|\[\s*([{\["\]]|$))', head) is not None


def read_records(source: Source) -> Iterator[Record]:
    """Yields the records of JSON Lines, an array, `{"dialogues": [...]}`, `{id: dialogue}`, or a series of objects."""
    for line, content, key, _ in _records(source):
        yield Record(line, {"turns": content} if key and isinstance(content, list) else content, key, source.options)


def _records(source: Source) -> Iterator[Record]:
    container = container_of(source)
    if container == "lines":
        yield from _lines(source)
        return
    with source.open() as file:
        stream = Stream(file, source.name)
        while container == "objects" and stream.peek():
            yield Record(stream.line, stream.value())
        for key in stream.entries("{}") if container in ("keyed", "wrapped") else ():
            if container == "keyed":
                yield Record(stream.line, stream.value(), key)
            elif key in _WRAPPERS and stream.peek() == "[":
                yield from (Record(stream.line, stream.value()) for _ in stream.entries("[]"))
            else:
                stream.value()
        if container == "array":
            yield from (Record(stream.line, stream.value()) for _ in stream.entries("[]"))
        stream.finish()


def first_record(source: Source) -> Record | None:
    """Returns the record by which a file's layout is told, which is the first that is not an empty dialogue."""
    record = None
    for record in islice(read_records(source), 100):
        if not (isinstance(record.content, dict) and record.content.get("turns") == []):
            break
    return record


def container_of(source: Source) -> str:
    """Returns how the records are wrapped: `lines`, `array`, `wrapped`, `keyed` or `objects`."""
    with source.open() as file:
        stream, fields = Stream(file, source.name), Fields(source.options)
        if stream.peek() == "[":
            return "array"
        first_line, keys, only_lists = stream.line, set[str](), True
        for key in stream.entries("{}"):
            may_wrap = key in _WRAPPERS and stream.peek() == "[" and not keys & set(_IDS)
            if may_wrap and _lists_records(stream, fields):
                return "wrapped"
            value = [] if may_wrap else stream.value()
            if not keys and isinstance(value, dict) and _is_dialogue(value, fields):
                return "keyed"
            keys.add(key)
            only_lists = only_lists and isinstance(value, list) and not fields.key({key: value}, "turns")
            if len(keys) > 100 and isinstance(value, dict | list):  # No dialogue has so many fields of these kinds.
                return "keyed"
        last_line, is_alone = stream.line, not stream.peek()
        if is_alone and only_lists and keys - {"events", "dial"}:
            return "keyed"
        return "lines" if last_line == first_line and (is_alone or stream.line > last_line) else "objects"


def _lists_records(stream: Stream, fields: Fields) -> bool:
    """Tells whether the list that starts here holds dialogues or rows. Any other list is read to its end."""
    items = (stream.value() for _ in stream.entries("[]"))
    return any(fields.key(item, role) for item in items for role in ("id", "turn", "turns"))


def _is_dialogue(value: dict[str, Any], fields: Fields) -> bool:
    turns = fields.get(value, "turns", list)
    return bool(value.keys() & {"log", "turns", "messages", "0"} or (turns and isinstance(turns[0], dict)))


def part(owner: Any, key: str, kind: type[T], default: T | None = None) -> T:
    """Returns `owner[key]`, which must be of this `kind`. If it is missing or null, a `default` is required."""
    if not isinstance(owner, dict):
        raise Malformed(f'an object with "{key}" is expected here')
    value = owner.get(key)
    value = default if value is None else value
    if not isinstance(value, kind):
        raise Malformed(f'"{key}" is {"missing or " * (default is None)}not {_KIND_NAMES[kind]}')
    return value


def each(title: str, items: list[Any], read: Callable[[Any], T]) -> list[T]:
    """Applies `read` to every item. An error is prefixed with `title` and the item's number, as in `turn 3`."""
    results: list[T] = []
    try:
        for item in items:
            results.append(read(item))
    except Malformed as error:
        raise Malformed(f"{title} {len(results)}: {error}") from None
    return results


def text(value: str) -> str:
    """Returns a text unchanged, after checking that it can be stored as UTF-8."""
    if not value.isascii() and _SURROGATE.search(value):
        raise Malformed("holds half of a \\u surrogate pair; correct or remove that character")
    return value


def labelled_turn(system: str, user: str, labels: dict[str, Any] | None) -> Turn:
    """Makes a turn. The values of `labels` may be text, numbers, booleans, null, or lists of spellings."""
    if labels is None:
        return Turn(text(system), text(user))
    state: State = {}
    alternatives = {}
    for slot, value in labels.items():
        slot = sys.intern(text(slot).strip())
        if not slot:
            raise Malformed("a slot has an empty name; name it")
        if isinstance(value, list):
            spellings = tuple(dict.fromkeys(v for v in (value_text(v, slot) for v in value) if v != NONE))
            if len(spellings) > 1:
                alternatives[slot] = spellings
            value = spellings[0] if spellings else NONE
        value = value_text(value, slot)
        if value != NONE:
            state[slot] = value
    return Turn(text(system), text(user), state, alternatives or None)


def value_text(value: Any, slot: str) -> str:
    """Returns one JSON value as the text of a label. `slot` is for the message if it is refused."""
    if isinstance(value, str):
        return sys.intern(canonical_value(text(value)))
    if value is None:
        return NONE
    if isinstance(value, bool):
        return str(value).lower()
    raise Malformed(f"the value of {slot} is nested; give text, a number, or a list of spellings")


def _lines(source: Source) -> Iterator[Record]:
    for number, line in source.lines():
        try:
            yield Record(number, DECODER.decode(line))
        except json.JSONDecodeError as error:
            named = re.match(r'\s*\{\s*"(?:dialogue_|conversation_)?id"\s*:\s*"?([^",\\]{1,80})[",]', line)
            raise UserError(
                f"{source.name}, line {number}: not valid JSON ({error.msg}, column {error.colno})"
                f"{f' in dialogue {named[1]}' if named else ''}; write one whole dialogue a line"
            ) from None
        except RecursionError:
            raise UserError(f"{source.name}, line {number}: nested too deeply; flatten it") from None
