"""The one rule for a user's files: a command replaces or deletes only what this project wrote, and never what it read.

A folder of ours holds a JSON file that names its format and lists the other files. A single file is known by a record
of its digest in the user's cache folder; one from another machine or release is known by how it begins.
"""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from assist_jax.errors import UserError, some
from assist_jax.storage.digests import file_digest
from assist_jax.storage.files import cache_folder

_HEAD_BYTES = 2**16
_BEGINNINGS = {
    "predictions": r'(\{"id": .*, "turns": \[\]\}\n)*\{"id": .*?, "turns": \[\{"system": .*?\}, "confidence": \{',
    "suspects": r'\{"id": .*, "turn": \d+, "slot": .*, "label": .*, "suggestion": .*, "score": [\d.e-]+'
    r'(, "split": "\w*", "text_digest": "\w+")?\}\n',
    "page": r"\s*<!doctype html>(?s:.{,400})default-src 'none'.*\n<title>(Dialogue state scores|Review of )",
    "table": r"(\\begin.*\n\\hline\n|\| )?(system|rank|first|95\\?% interval)[ ,|&]+"
    r"(JGA[ ,|&]+JTA|(domain|slot|turn|dialogue)[ ,|&]+[A-Z]{2}|trait[ ,|&]+r with|second[ ,|&]+metric|correct)",
}
_OURS = re.compile("|".join(_BEGINNINGS.values()))
_NEVER_READ = (".html", ".md", ".tex", ".csv")
"""What we write under these endings is no corpus, so lying in a folder that is read does not make it an input."""
MODEL_FILES = ("settings.json", "schema.json", "tokenizer.json", "cache.safetensors", "learned.json")
MODEL_CARD = "MODEL_CARD.md"
_PREPARED_FILES = ("train.jsonl", "dev.jsonl", "test.jsonl")

Outputs = Mapping[str, Path | list[Path] | None]
"""The file or files that each of a command's flags names, such as `{"out": path}`."""
Inputs = Iterable[Any]
"""What a command reads. Items that are not paths, such as None or a DataFrame, are passed over."""


def check_outputs(outputs: Outputs, inputs: Inputs = ()) -> list[Path]:
    """Refuses a command's output files if writing any of them would lose something, and otherwise returns them."""
    listed = {flag: own if isinstance(own, list) else [own] for flag, own in outputs.items() if own}
    paths, inputs = [path for own in listed.values() for path in own], list(inputs)
    if len({path.resolve() for path in paths}) < len(paths):
        raise UserError(f"{' and '.join(f'--{flag}' for flag in listed)} must each name a file of its own")
    for flag, own in listed.items():
        for path in own:
            check_file(path, inputs, f"--{flag}={path}")
    return paths


@contextmanager
def writing_outputs(outputs: Outputs, inputs: Inputs = ()) -> Iterator[None]:
    """Checks a command's output files before its work begins, and records them as ours when it has succeeded."""
    paths = check_outputs(outputs, inputs)
    yield
    for path in paths:
        if path.is_file():
            with suppress(OSError):  # Without the record, the file is still known by its beginning.
                _record_of(path).parent.mkdir(parents=True, exist_ok=True)
                _record_of(path).touch()


def check_file(path: Path, inputs: Inputs = (), shown: str = "", kind: str = "") -> None:
    """Refuses to write a file at `path` if that would lose anything.

    Args:
        path: The file that is about to be written.
        inputs: The files and folders that the command reads.
        shown: How the refusal names the file, if not by its path.
        kind: For a JSON file, the stored format that it must have to be ours.
    """
    if path.is_dir():
        raise UserError(f"{shown or path} is a folder; name a file")
    if not path.is_file():
        return
    for read in _paths(inputs):
        if path.samefile(read) or (path.suffix.lower() not in _NEVER_READ and _is_within(path, read)):
            raise UserError(f"{shown or path} is the input, or one of the inputs; name a new file")
    if path.stat().st_size and not (_has_format(path, kind) if kind else _is_our_output(path)):
        advice = "name a new file, or move that one away" if shown else "move it away"
        raise UserError(f"{shown or path} exists, and assist-jax did not write it; {advice}")


def check_prepared_folder(folder: Path, inputs: Inputs = ()) -> None:
    """Refuses to replace `folder` with a prepared corpus, unless it holds only the files that `prepare` wrote."""
    if not folder.exists():
        return
    if folder.is_dir():
        manifest = stored_record(folder / "schema.json", "schema")
        # The first release listed no digests, so there the names have to do.
        own = {"schema.json": None, **manifest.get("files", dict.fromkeys(_PREPARED_FILES))} if manifest else {}
        others = [
            name
            for name in _files_in(folder)
            if name != ".DS_Store" and (name not in own or own[name] not in (None, file_digest(folder / name)))
        ]
    if not folder.is_dir() or others:
        found = f" ({some(others)}, which assist-jax did not write)" if folder.is_dir() else ""
        raise UserError(f"{folder} holds something other than a prepared corpus{found}; name a new folder with --out")
    for read in _paths(inputs):
        if _is_within(read, folder):
            raise UserError(f"{folder} holds the input, or one of the inputs; name a new folder with --out")


def check_model_folder(folder: Path) -> list[str]:
    """Refuses to put a model at `folder` if that is the user's own.

    Returns:
        The files that the user has added to the model that is there now. They must be kept when it is replaced.
    """
    if not folder.exists():
        return []
    settings = stored_record(folder / "settings.json", "model")
    # A model that has lost its settings is still ours to rebuild.
    if settings or (_has_format(folder / "schema.json", "schema") and (folder / "checkpoint").is_dir()):
        saved = [f"checkpoint/{name}" for name in settings.get("checkpoint_files") or _files_in(folder / "checkpoint")]
        if (card := folder / MODEL_CARD).is_file() and file_digest(card) == settings.get("card"):
            saved.append(MODEL_CARD)  # One that the user has edited is theirs.
        return [name for name in _files_in(folder) if name not in (*MODEL_FILES, *saved)]
    if not folder.is_dir() or _files_in(folder):
        raise UserError(f"{folder} is not a model folder, and is in the way of one; move it, or name another --run_dir")
    return []


def check_export_folder(folder: Path) -> None:
    """Refuses to replace `folder` with an exported tracker, unless it holds only the files that `export` wrote."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"--out={folder} is a file; name a new folder")
    own = stored_record(folder / "export.json", "export").get("files", {})
    others = [
        name
        for name in _files_in(folder)
        if not (own and re.fullmatch(r"export\.json|(.*/)?(\.DS_Store|__pycache__/.*\.pyc)", name))
        and not (name in own and (folder / name).is_file() and own[name] == file_digest(folder / name))
    ]
    if others:
        raise UserError(f"--out={folder} holds {some(others)}, which export did not write; name a new folder")


def check_study_folder(folder: Path) -> None:
    """Refuses to write a study's table and plot over files of the user's. They are ours if table.json is."""
    listed = stored_record(folder / "table.json", "study").get("files", ())  # The first release wrote none of these.
    for path in study_exports(folder):
        if path.name not in listed:
            check_file(path, kind="study")
    if not _has_format(folder / "table.json", "study"):
        for name in ("table.json", "table.md", "plot.svg"):
            check_file(folder / name, kind="study")


def study_exports(folder: Path) -> list[Path]:
    """Returns the files in a study's folder that have the names of its CSV and LaTeX tables."""
    return [path for pattern in ("table.csv", "table-[2-9].csv", "table.tex") for path in folder.glob(pattern)]


def check_cache_file(path: Path) -> None:
    """Refuses to put a slot/value cache where the user has tensors of their own. A damaged file holds none."""
    with suppress(OSError, SafetensorError), safe_open(path, "numpy") as file:
        if "format_version" not in (file.metadata() or {}):
            raise UserError(f"{path} exists, and assist-jax did not write it; move it, or name another --run_dir")


def copy_files(names: Iterable[str], source: Path, target: Path) -> None:
    """Copies the files with these relative names from one folder to another. A link stays a link."""
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source / name, target / name, follow_symlinks=False)


def stored_record(path: Path, kind: str) -> dict[str, Any]:
    """Returns the content of one of our JSON files, or nothing if the file is missing, broken or not ours."""
    with suppress(OSError, ValueError):
        if isinstance(record := json.loads(path.read_bytes()), dict) and record.get("format") == kind:
            return record
    return {}


def _is_our_output(path: Path) -> bool:
    return _record_of(path).exists() or _OURS.match(_head(path)) is not None


def _record_of(path: Path) -> Path:
    return cache_folder() / "written" / file_digest(path)


def _head(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(_HEAD_BYTES)


def _has_format(path: Path, kind: str) -> bool:
    return path.is_file() and re.match(rf'\s*\{{\s*"format":\s*"{kind}"', _head(path)) is not None


def _files_in(folder: Path) -> list[str]:
    found = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in found)


def _paths(inputs: Inputs) -> list[Path]:
    paths = (Path(item).expanduser() for item in inputs if isinstance(item, str | os.PathLike) and item)
    return [path for path in paths if path.exists()]


def _is_within(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())
