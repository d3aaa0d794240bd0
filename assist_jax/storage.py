"""Writes that are all or nothing, versioned JSON, and content digests."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from assist_jax.errors import UserError, in_brief, some

# One version for each stored format. Raise it when a format changes, and migrate the older ones where it is read.
FORMAT_VERSIONS = {
    "schema": 1,
    "cache": 1,
    "model": 1,
    "pseudo_labels": 1,
    "progress": 1,
    "results": 1,
    "study": 1,
    "dialogue": 1,
    "decisions": 1,
}


def cache_folder() -> Path:
    """The user's folder for what can be made or fetched again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "assist-jax"


def remove(path: Path) -> None:
    """Deletes a file or a folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write a file or folder at. It becomes `path` only if the block succeeds."""
    if path.exists() and not (path.is_file() or path.is_dir()):  # A pipe or a device, such as /dev/stdout.
        yield path
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.new")
    old = path.with_name(f".{path.name}.{os.getpid()}.old")
    try:
        yield draft
        if draft.is_dir() and path.is_dir():
            path.rename(old)
        draft.replace(path)
        remove(old)
    finally:
        remove(draft)


def clear_drafts(folder: Path) -> None:
    """Tidies up after a process that was killed while `replacing` a folder in `folder`. No other may be at work."""
    for leftover in sorted(folder.glob(".*")):
        if leftover.is_dir() and (match := re.fullmatch(r"\.(.+)\.\d+\.(new|old)", leftover.name)):
            if match[2] == "old" and not (folder / match[1]).exists():
                leftover.rename(folder / match[1])
            remove(leftover)


def write_json(path: Path, kind: str, content: Mapping[str, Any]) -> None:
    """Stores `content` under the current version of the format `kind`."""
    record = {"format": kind, "format_version": FORMAT_VERSIONS[kind], **content}
    with replacing(path) as draft:
        draft.write_text(json.dumps(record, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def read_json(path: Path, kind: str, cure: str, keys: Sequence[str] = ()) -> dict[str, Any]:
    """Reads what `write_json` stored. `cure` ends the message if the file is missing, broken or without `keys`."""
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(f"{path} does not exist; {cure}") from None
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}); {cure}") from None
    if not isinstance(record, dict) or record.get("format") != kind:
        raise UserError(f"{path} is not an assist-jax {kind} file; {cure}")
    check_version(path, kind, record.get("format_version"))
    if missing := [key for key in keys if key not in record]:
        raise UserError(f"{path} lacks {some(missing)}; {cure}")
    return record


def check_version(path: Path | str, kind: str, version: object) -> None:
    """Refuses a file from a later release."""
    if not isinstance(version, int) or not 1 <= version <= FORMAT_VERSIONS[kind]:
        raise UserError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSIONS[kind]}; "
            "upgrade assist-jax"
        )


@contextmanager
def reading(path: Path, cure: str) -> Iterator[None]:
    """Turns whatever goes wrong while a stored file is decoded into an error that names it."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Orbax, tokenizers and safetensors raise many kinds, bare Exception included.
        raise UserError(f"{path} is damaged or incomplete ({in_brief(error)}); {cure}") from error


def digest(*parts: Any) -> str:
    """A short fingerprint of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    """A short fingerprint of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
