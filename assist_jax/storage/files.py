"""Writes that leave a file or folder either whole or as it was, and the versions of the stored formats."""

import json
import os
import re
import shutil
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from assist_jax.errors import Preempted, UserError, in_brief, some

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


# One version for each stored format. Raise it when a format changes, and migrate the older ones where it is read.
FORMAT_VERSIONS = {
    "schema": 1,
    "cache": 1,
    "model": 2,
    "pseudo_labels": 1,
    "progress": 1,
    "results": 1,
    "study": 1,
    "dialogue": 1,
    "decisions": 3,
    "export": 2,
    "choices": 1,
    "learned": 1,
    "base": 1,
}


def write_json(path: Path, kind: str, content: Mapping[str, Any]) -> None:
    """Stores `content` under the current version of the format `kind`."""
    record = {"format": kind, "format_version": FORMAT_VERSIONS[kind], **content}
    with replacing(path) as draft:
        draft.write_text(json.dumps(record, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def read_json(path: Path, kind: str, advice: str, keys: Sequence[str] = ()) -> dict[str, Any]:
    """Reads what `write_json` stored, and refuses a file that is missing, broken or from a later release.

    Args:
        path: The file.
        kind: The name of the format that it must have.
        advice: What an error's message tells the user to do.
        keys: The keys that it must hold.
    """
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(f"{path} does not exist; {advice}") from None
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}); {advice}") from None
    if not isinstance(record, dict) or record.get("format") != kind:
        raise UserError(f"{path} is not an assist-jax {kind} file; {advice}")
    check_version(path, kind, record.get("format_version"))
    if missing := [key for key in keys if key not in record]:
        raise UserError(f"{path} lacks {some(missing)}; {advice}")
    return record


def check_version(path: Path | str, kind: str, version: object) -> None:
    """Refuses a file of the format `kind` whose `version` is one that this release cannot read."""
    if not isinstance(version, int) or not 1 <= version <= FORMAT_VERSIONS[kind]:
        raise UserError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSIONS[kind]}; "
            "upgrade assist-jax"
        )


@contextmanager
def reading(path: Path, advice: str) -> Iterator[None]:
    """Turns whatever goes wrong while a stored file is decoded into an error that names it."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Orbax, tokenizers and safetensors raise many kinds, bare Exception included.
        raise UserError(f"{path} is damaged or incomplete ({in_brief(error)}); {advice}") from error


def require_model_folder(folder: Path) -> None:
    """Refuses a folder that holds no model. It needs no JAX, so a command can ask before it does anything slow."""
    if not (folder / "settings.json").is_file():
        raise UserError(f"{folder} is not a model folder (it has no settings.json); give one such as RUN_DIR/primary")
