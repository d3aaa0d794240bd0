"""Reads a large JSON object or array one entry at a time, since parsing it whole takes ten times its size in memory."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from assist_jax.corpus.sources import Source
from assist_jax.errors import UserError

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
