"""The points at which long work on the devices can be held back or ended, without the tracker's knowing of it."""

from collections.abc import Callable
from contextvars import ContextVar

ON_PAUSE: ContextVar[Callable[[], None]] = ContextVar("on_pause", default=lambda: None)
"""What `pause` does in this thread. It may wait, or raise an exception that ends the work."""


def pause() -> None:
    """Lets whoever started the work under way delay it or end it. It is called before each batch is computed."""
    ON_PAUSE.get()()
