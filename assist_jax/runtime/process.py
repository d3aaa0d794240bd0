"""How a command's process handles its memory, and how it ends on SIGTERM."""

import ctypes
import gc
import os
import platform
import re
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NoReturn

from assist_jax.errors import Preempted

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_NO_THREAD_CACHE = "glibc.malloc.tcache_count=0"


def restart_without_thread_cache() -> None:
    """Starts a command again with glibc's cache of small blocks off, which only the environment can ask for.

    The cache pins the scraps beside each freed scratch buffer, so the next one never fits, and the heap grows with
    every step. A program that only calls a command, and one whose user has set GLIBC_TUNABLES, is left as it is.
    """
    is_command = re.match(r"-m assist_jax\b|[^-].*\bassist-jax( |$)", " ".join(sys.orig_argv[1:3]))
    if is_command and platform.libc_ver()[0] == "glibc" and "GLIBC_TUNABLES" not in os.environ:
        os.execve(
            sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"GLIBC_TUNABLES": _NO_THREAD_CACHE}
        )


def keep_freed_memory() -> None:
    """Tells glibc to keep freed memory for reuse. With another C library it does nothing.

    On a CPU, XLA allocates its scratch buffer anew in each step, and glibc would page-fault all of it in again. This
    changes the whole process, so only the commands call it, and they do so before JAX starts its threads.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_MAX, 0)
    mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    mallopt(_M_ARENA_MAX, 1)  # Only the main arena can hold on to large blocks.


def collect_garbage_seldom() -> None:
    """Keeps Python from going through a corpus again and again, which is millions of objects that live long."""
    gc.set_threshold(50_000)


def release_freed_memory() -> None:
    """Returns the freed memory that glibc has kept so far to the operating system."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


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
