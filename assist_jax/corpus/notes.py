"""An account of what reading a corpus dropped, merged or changed."""

import logging
from collections import Counter
from typing import Any

from assist_jax.errors import some
from assist_jax.runtime.console import log

_EXAMPLES = 6


class Notes:
    """For each kind of event, how often it happened and its first few examples."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, dict[str, None]] = {}
        self._routine: set[str] = set()

    def add(self, what: str, example: str, *, routine: bool = False) -> None:
        """Notes one event. `what` follows a count, as in `row(s) left out`; a `routine` event is no warning."""
        self._counts[what] += 1
        if len(examples := self._examples.setdefault(what, {})) < _EXAMPLES:
            examples[example] = None
        if routine:
            self._routine.add(what)

    def records(self) -> list[dict[str, Any]]:
        """As JSON."""
        return [{"what": what, "count": n, "examples": list(self._examples[what])} for what, n in self._counts.items()]

    def tell(self, name: str) -> None:
        """Logs a line for each kind of event in the file or split `name`."""
        for what, count in self._counts.items():
            level = logging.INFO if what in self._routine else logging.WARNING
            log.log(level, f"{name}: {count} {what}: {some(self._examples[what])}")
