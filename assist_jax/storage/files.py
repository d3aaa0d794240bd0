"""Writes that leave a file or folder either whole or as it was."""

import os
import re
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from assist_jax.errors import Preempted

stops_cleanly = threading.Event()
"""Set by a command that has SIGTERM to itself, so that a write which is under way can remove its draft."""
_STAGE_DRAFT = re.compile(r"\.((?:aux|baseline|primary)(?:_start|-[0-9a-f]+)?)\.\d+\.(new|old)")


def cache_folder() -> Path:
    """Returns the user's cache folder, which holds only what can be made or fetched again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "assist-jax"


def remove(path: Path) -> None:
    """Deletes a file or a folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a hidden draft at which to write a file or a folder. It becomes `path` only if the block succeeds.

    Whatever ends the block early, the draft is deleted, and an `OSError` names `path` instead of the draft.
    """
    if path.exists() and not (path.is_file() or path.is_dir()):  # A pipe or a device, such as /dev/stdout.
        yield path
        return
    target = path.resolve()
    # A name of the greatest allowed length must leave room for the draft's ending.
    stem = f".{target.name if len(os.fsencode(target.name)) < 200 else target.name[:40]}.{os.getpid()}"
    draft, old = target.with_name(f"{stem}.new"), target.with_name(f"{stem}.old")
    try:
        with _unwinding_on_sigterm():
            target.parent.mkdir(parents=True, exist_ok=True)
            yield draft
            if draft.is_dir() and target.is_dir():
                target.rename(old)
            draft.replace(target)
    except OSError as error:
        if error.errno and (error.filename is None or stem in str(error.filename)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with suppress(OSError):  # It would hide the error that stopped the write.
            if old.exists() and not target.exists():
                old.rename(target)
            remove(draft)
            remove(old)


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Has SIGTERM raise `Preempted` where it would otherwise end the process on the spot, and leave a draft."""

    def stop(*_: object) -> None:
        raise Preempted

    if threading.current_thread() is not threading.main_thread() or not stops_cleanly.is_set():
        yield
        return
    before = signal.getsignal(signal.SIGTERM)
    if before == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        if before == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, before)


def clear_drafts(folder: Path) -> None:
    """Tidies up after a process that was killed while it replaced a stage's folder. No other may be at work."""
    for leftover in sorted(folder.glob(".*")):
        if leftover.is_dir() and (match := _STAGE_DRAFT.fullmatch(leftover.name)):
            if match[2] == "old" and not (folder / match[1]).exists():
                leftover.rename(folder / match[1])
            remove(leftover)
