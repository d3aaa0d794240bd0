"""An account of how a corpus was read, and of what reading dropped, merged or changed."""

import logging
from collections import Counter
from enum import StrEnum
from typing import Any

from assist_jax.console import log
from assist_jax.errors import printable, some

_EXAMPLES = 6
_UNREAD = "turn(s) hold text under a key that is not read (--columns=user=KEY or --columns=system=KEY reads it)"


class Tidying(StrEnum):
    """What a reader may do to labels. Scoring does the same to the other side."""

    NONE_AND_DONTCARE = "none and dontcare"
    BOOLEANS = "true and false"
    MULTIWOZ_BOOLEANS = "MultiWOZ's true and false"
    MULTIWOZ = "MultiWOZ's clean-up"
    BARRED_SPELLINGS = "the first spelling in a|b"
    NEAR_VALUES = "near values"


class Notes:
    """Counts each kind of event, and keeps its first few examples.

    Attributes:
        fields: The column or key that was read for each role, such as `user`, where the reader had to find it.
        has_slot_columns: Whether the file is a user's table, in which any column without a role was taken for a slot.
        encoding: The file's encoding, if it is none of Unicode's and so had to be guessed.
        lists: What a list in a state holds, if the layout or `--lists` says so.
        tidied: What the reader did to the labels.
        left_out_slots: The slots whose labels the reader dropped.
        marked_empty: The dialogues of a table in which a row says that it fills no slot, and is not merely blank.
        tool_arguments: For each dialogue of a chat log, the arguments of the tool calls that follow each turn.
    """

    def __init__(self) -> None:
        self.fields: dict[str, str] = {}
        self.has_slot_columns = False
        self.encoding = ""
        self.lists = ""
        self.tidied = {Tidying.NONE_AND_DONTCARE}
        self.left_out_slots: set[str] = set()
        self.marked_empty: set[str] = set()
        self.tool_arguments: dict[str, dict[int, dict[str, str]]] = {}
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, dict[str, None]] = {}
        self._routine: set[str] = set()

    def add(self, what: str, example: str, *, routine: bool = False) -> None:
        """Notes one event.

        Args:
            what: The kind of event, worded to follow a count, as in `row(s) left out`.
            example: The dialogue, line or value that it concerns.
            routine: Whether it is normal for the layout, so that it is reported without a warning.
        """
        self._counts[what] += 1
        if len(examples := self._examples.setdefault(what, {})) < _EXAMPLES:
            examples[printable(example)] = None
        if routine:
            self._routine.add(what)

    def add_unread(self, key: str) -> None:
        """Notes that a turn holds text under a key that the reader does not use."""
        self.add(_UNREAD, key)

    @property
    def unread(self) -> list[str]:
        """The first few keys that `add_unread` was given."""
        return list(self._examples.get(_UNREAD, ()))

    @property
    def named_fields(self) -> str:
        """`fields` as text, in the form that `--columns` takes."""
        return ", ".join(f"{role}={name}" for role, name in self.fields.items())

    def records(self) -> list[dict[str, Any]]:
        """Returns the events in a form that can be written as JSON."""
        return [{"what": what, "count": n, "examples": list(self._examples[what])} for what, n in self._counts.items()]

    def tell(self, name: str) -> None:
        """Logs a line for each kind of event in the file or split `name`."""
        for what, count in self._counts.items():
            level = logging.INFO if what in self._routine else logging.WARNING
            log.log(level, f"{name}: {count} {what}: {some(self._examples[what])}")
