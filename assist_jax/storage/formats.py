"""The stored formats: their versions, and JSON files that name their format."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from assist_jax.errors import UserError, in_brief, some
from assist_jax.storage.files import replacing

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
