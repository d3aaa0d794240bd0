"""Ends a command promptly on SIGTERM, even while XLA is compiling."""

import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NoReturn

from assist_jax.errors import Preempted

_GRACE_SECONDS = 1.0
_ENDING = threading.Lock()


@contextmanager
def ending_on_sigterm() -> Iterator[None]:
    """Opens a block in which SIGTERM raises `Preempted`, which unwinds the block and ends the process with 143.

    Python runs a signal's handler only when the main thread comes back from native code, and a compilation can take
    minutes. So a second thread hears the signal too, and shortly afterwards calls whichever handler is installed then.
    """
    listener, notifier = socket.socketpair()
    notifier.setblocking(False)
    left = threading.Event()
    threading.Thread(target=_watch, args=(listener, left), name="sigterm", daemon=True).start()
    wakeup, handler = signal.set_wakeup_fd(notifier.fileno()), signal.signal(signal.SIGTERM, _stop)
    try:
        yield
    except Preempted as stop:
        _end(stop)
    finally:
        left.set()
        signal.signal(signal.SIGTERM, handler)
        signal.set_wakeup_fd(wakeup)
        notifier.close()


def farewell(stop: Preempted) -> str:
    """Returns the last line of a command that SIGTERM has stopped."""
    saved = f"{stop}, and the same command goes on from there" if stop.args else "the same command goes on"
    return f"stopped by SIGTERM; {saved}"


def _stop(*_: object) -> NoReturn:
    raise Preempted


def _watch(listener: socket.socket, left: threading.Event) -> None:
    with closing(listener):
        while numbers := listener.recv(64):
            if signal.SIGTERM in numbers and not left.wait(_GRACE_SECONDS):
                try:
                    if callable(handler := signal.getsignal(signal.SIGTERM)):
                        handler(signal.SIGTERM, None)
                except Preempted as stop:
                    _end(stop)


def _end(stop: Preempted) -> NoReturn:
    """Exits without shutting Python down, which is not safe while XLA's threads are still at work."""
    with _ENDING:
        try:
            print(farewell(stop), file=sys.stderr, flush=True)
            sys.stdout.flush()
        finally:
            os._exit(143)
