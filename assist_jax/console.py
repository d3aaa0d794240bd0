"""Messages and progress bars. Both go to standard error, which leaves standard output to results."""

import logging
import sys
from typing import Any

from tqdm import tqdm

log = logging.getLogger("assist_jax")


class _BarSafeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def show_messages() -> None:
    """Turns on messages and progress bars; as a library the package shows only warnings."""
    log.handlers = [_BarSafeHandler()]
    log.setLevel(logging.INFO)
    log.propagate = False


def progress_bar(title: str, turns: int, done: int = 0, unit: str = " turns") -> Any:
    """A bar of turns done, turns/s and time left; hidden without a title, and redrawn rarely in a log file."""
    return tqdm(
        desc=title,
        total=turns,
        initial=done,
        unit=unit,
        unit_scale=unit == "B",
        file=sys.stderr,
        disable=not (title and log.isEnabledFor(logging.INFO)),
        mininterval=0.2 if sys.stderr.isatty() else 20,
        maxinterval=60,
        dynamic_ncols=True,
        smoothing=0.1,
    )
