"""The exceptions that end a command without a traceback."""

import re
from collections.abc import Iterable
from itertools import islice

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""Characters that a terminal obeys, that break or reorder a line, or that cannot be encoded."""


class UserError(ValueError):
    """Bad input. The message names the cause and what to do about it; a command prints it and exits with 2."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class Preempted(BaseException):
    """SIGTERM has stopped a stage. Like KeyboardInterrupt, it passes through `except Exception`."""


def printable(message: str) -> str:
    r"""Returns a message with its control characters written out, as in `\x1b`, since it may quote a user's file."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], message)


def in_brief(error: BaseException) -> str:
    """Returns a library's exception as a short text, for a message that must stay on one line."""
    return f"{type(error).__name__}: {error}".splitlines()[0][:160]


def some(names: Iterable[str], limit: int = 5) -> str:
    """Returns the first few names with commas between them, for a message that must stay on one line."""
    head = list(islice(names, limit + 1))
    return ", ".join(head[:limit]) + (", ..." if len(head) > limit else "")
