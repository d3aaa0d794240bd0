"""Keeps a second writer out of a folder in a bucket, where there are no locks.

Each writer in turn creates the next numbered file, which only one can, and the highest number holds the lease. A writer
rewrites only its own file, so a renewal that arrives late cannot undo a takeover. The last file stays when it is
released, so the numbers only rise, and a writer that has stalled always finds that it was replaced.
"""

import threading
import time
import uuid
from contextlib import suppress
from typing import Any

from assist_jax.runtime.console import log

LEASE_SECONDS = 120.0
"""How long a lease must stand still before it is taken over.

A write starts only within a sixth of this after a renewal. The rest covers what gcsfs may add to that write: 36 s of
pauses between its six tries, and one try that hangs for 60 s.
"""
_RELEASED = b"released"


class Lease:
    """The right to write to a folder. Its files are in `folder` of the fsspec file system `store`."""

    def __init__(self, store: Any, folder: str) -> None:
        self._store, self._folder = store, folder
        self._number, self._renewed = 0, 0.0
        self._stop, self._renewing = threading.Event(), threading.Lock()
        self._keeper = threading.Thread(target=self._keep, daemon=True)

    def take(self, name: str) -> bool:
        """Takes the lease and starts to renew it, or returns False if it is held. Messages call the folder `name`."""
        last = max(self._numbers(), default=0)
        seen = self._read(last)
        if last and seen != _RELEASED:
            log.info(f"{name} was left in use; watching for up to {LEASE_SECONDS:.0f} s whether it still is")
            for _ in range(60):
                time.sleep(LEASE_SECONDS / 60)
                if (now := self._read(last)) == _RELEASED:
                    break
                if now != seen:
                    return False
        self._number, self._renewed, own = last + 1, time.time(), uuid.uuid4().hex.encode()
        self._store.makedirs(self._folder, exist_ok=True)
        with suppress(FileExistsError):  # It may be our own, if the answer to a first try was lost.
            self._store.pipe_file(self._path(self._number), own, mode="create")
        if self._read(self._number) != own:
            return False
        # The holder writes and then looks for a higher number, and we do the reverse, so one of us sees the other.
        if self._read(last) not in (seen, _RELEASED) or max(numbers := self._numbers()) != self._number:
            self._delete(self._number)
            return False
        for number in numbers - {self._number}:
            self._delete(number)
        self._keeper.start()
        return True

    def is_held(self) -> bool:
        """Tells whether a write may start now. If the last renewal is too old to say so, it renews the lease first."""
        # This is the wall clock, because the monotonic one stands still while a machine is suspended.
        return 0 <= time.time() - self._renewed < LEASE_SECONDS / 6 or self._renew()

    def release(self) -> None:
        """Lets the next writer in at once."""
        self._stop.set()
        self._keeper.join()
        with suppress(Exception):  # It runs out by itself.
            self._store.pipe_file(self._path(self._number), _RELEASED)

    def _keep(self) -> None:
        while not self._stop.wait(LEASE_SECONDS / 24):
            with suppress(Exception):  # A passing fault of the network; `is_held` reports a lasting one.
                self._renew()

    def _renew(self) -> bool:
        with self._renewing:
            began = time.time()
            self._store.pipe_file(self._path(self._number), uuid.uuid4().hex.encode())
            is_ours = max(self._numbers(), default=0) == self._number
            self._renewed = began if is_ours else 0.0
            return is_ours

    def _numbers(self) -> set[int]:
        try:
            names = [path.rpartition("/")[2] for path in self._store.ls(self._folder, detail=False, refresh=True)]
        except FileNotFoundError:
            return set()
        return {int(name) for name in names if name.isdecimal()}

    def _read(self, number: int) -> bytes | None:
        try:
            return bytes(self._store.cat_file(self._path(number)))
        except FileNotFoundError:
            return None

    def _delete(self, number: int) -> None:
        with suppress(FileNotFoundError):
            self._store.rm_file(self._path(number))

    def _path(self, number: int) -> str:
        return f"{self._folder}/{number}"
