"""Messages and progress bars, which go to standard error, and the points at which long work can be held back."""

import logging
import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from tqdm.auto import tqdm

from assist_jax.errors import printable


def _make_printable(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), None
    return True


log = logging.getLogger("assist_jax")
log.addFilter(_make_printable)  # On the logger, it also covers the handlers of a program that calls us.

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class _BarSafeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def show_messages() -> None:
    """Turns on messages and progress bars for the rest of the process."""
    log.handlers = [_BarSafeHandler()]
    log.setLevel(logging.INFO)
    log.propagate = False


def shows_progress(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Turns on messages and progress bars during a call, unless the program has set the level of our logger."""

    @wraps(function)
    def showing(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        if log.level != logging.NOTSET:
            return function(*arguments, **named)
        handler = logging.NullHandler() if log.hasHandlers() else _BarSafeHandler()
        # absl gives the root logger a handler when Orbax first logs, and that would print our messages again.
        propagates, log.propagate = log.propagate, log.propagate and log.hasHandlers()
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        try:
            return function(*arguments, **named)
        finally:
            log.setLevel(logging.NOTSET)
            log.removeHandler(handler)
            log.propagate = propagates

    return showing


def progress_bar(title: str, turns: int, done: int = 0, unit: str = " turns") -> Any:
    """Returns a bar that shows the turns done, their rate and the time left.

    It is hidden if it has no title. It is a widget in a notebook, and is redrawn rarely in a log file.
    """
    return tqdm(
        desc=title,
        total=turns,
        initial=done,
        unit=unit,
        unit_scale=unit == "B",
        file=sys.stderr,
        disable=not (title and log.isEnabledFor(logging.INFO)),
        mininterval=0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 20,
        maxinterval=60,
        dynamic_ncols=True,
        smoothing=0.1,
    )


ON_PAUSE: ContextVar[Callable[[], None]] = ContextVar("on_pause", default=lambda: None)
"""What `pause` does in this thread. It may wait, or raise an exception that ends the work."""


def pause() -> None:
    """Lets whoever started the work under way delay it or end it. It is called before each batch is computed."""
    ON_PAUSE.get()()
