"""The exceptions that end a command without a traceback."""

from collections.abc import Iterable
from itertools import islice


class UserError(ValueError):
    """Bad input. The message names the cause and what to do about it; a command prints it and exits with 2."""


class Preempted(BaseException):
    """SIGTERM has stopped a stage. Like KeyboardInterrupt, it passes through `except Exception`."""


def in_brief(error: BaseException) -> str:
    """Returns a library's exception as a short text, for a message that must stay on one line."""
    return f"{type(error).__name__}: {error}".splitlines()[0][:160]


def some(names: Iterable[str], limit: int = 5) -> str:
    """Returns the first few names with commas between them, for a message that must stay on one line."""
    head = list(islice(names, limit + 1))
    return ", ".join(head[:limit]) + (", ..." if len(head) > limit else "")
