"""Handles SIGTERM during training. Schedulers send it shortly before they take a machine away."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import jax
from jax.experimental import multihost_utils

from assist_jax.errors import Preempted

_STEPS = count()
"""JAX wants step numbers that rise through all the stages of a process."""


class Preemption:
    """A context in which SIGTERM only sets a flag, so that the step under way can be finished and saved."""

    def __init__(self) -> None:
        self._signalled = False
        self._at_once: Callable[[], None] | None = None
        # Among several hosts JAX takes the signal itself, and has all of them stop after the same step.
        self._listens = jax.process_count() == 1 and threading.current_thread() is threading.main_thread()

    def __enter__(self) -> "Preemption":
        self._before = signal.signal(signal.SIGTERM, self._note) if self._listens else None
        return self

    def __exit__(self, kind: Any, *_: Any) -> None:
        if self._listens:
            signal.signal(signal.SIGTERM, signal.SIG_DFL if self._before is None else self._before)

    def due(self) -> bool:
        """Tells whether training should stop now. Every host must call this once in each step."""
        if jax.process_count() > 1:
            return bool(multihost_utils.reached_preemption_sync_point(next(_STEPS)))
        return self._signalled

    @contextmanager
    def at_once(self, save: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Opens a block in which SIGTERM raises `Preempted` immediately, if this is the only host.

        It is meant for long work that can simply be done again, such as validation.

        Args:
            save: What to do first. While the main thread is compiling, a command calls it from another thread.
        """
        self._at_once = save
        try:
            if self._signalled:
                raise Preempted
            yield
        finally:
            self._at_once = None
        if self._signalled:  # The other thread has taken the signal, and the state must stay as it is.
            raise Preempted

    def _note(self, *_: Any) -> None:
        self._signalled = True
        save, self._at_once = self._at_once, None
        if save:
            save()
            raise Preempted
