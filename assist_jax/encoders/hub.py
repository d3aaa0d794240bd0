"""Gets a model's files from the Hugging Face hub, or from the copy that an earlier run has left in its cache.

Files are asked for by name, as transformers does, because some mirrors of the hub cannot list a repository.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from assist_jax.console import log
from assist_jax.errors import UserError, in_brief
from assist_jax.storage import cache_folder, digest

VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "sentencepiece.bpe.model")
_TOKENIZER_FILES = (
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *(*VOCABULARIES, "merges.txt"),
)


def download(name: str, revision: str, check_config: Callable[[Path], object]) -> Path:
    """Returns the folder in the hub's cache that holds a model, and downloads whatever it lacks.

    A model that was downloaded before stays at its commit, so that it cannot change under a running study.

    Args:
        name: The model's name on the hub.
        revision: A commit, tag or branch, or nothing.
        check_config: It is given a folder with config.json before any weights are fetched, and may raise an error.
    """
    from huggingface_hub import hf_hub_download

    def fetch(file: str, at: str, is_optional: bool = False) -> Path | None:
        try:
            return Path(hf_hub_download(name, file, revision=at or None)).parent
        except Exception as error:  # The hub's client raises its own errors and those of its HTTP library.
            if is_optional and _is_absent(error):
                return None
            pinned = f" at --encoder_revision={revision}" if revision else ""
            raise UserError(
                f"--encoder={name} is not a folder and could not be downloaded{pinned}: {failure_cause(error, file)}"
            ) from error

    folder = None
    with suppress(Exception):
        folder = Path(hf_hub_download(name, "config.json", revision=revision or None, local_files_only=True)).parent
    has_weights = folder is not None and all((folder / file).exists() for file in _weight_files(folder))
    folder = folder if has_weights else fetch("config.json", revision)
    assert folder is not None
    check_config(folder)
    try:
        for file in _unknown_files(name, folder):
            if not fetch(file, folder.name, is_optional=True):  # The folder is named after its commit.
                _note_absence(folder, file)
    except UserError:
        if not (has_weights and any((folder / file).exists() for file in VOCABULARIES)):
            raise
        log.warning(
            f"the hub could not be asked whether {name} has a {file}, so its tokenizer is made from the cached files"
        )
    if not has_weights:
        fetch("model.safetensors.index.json", folder.name, is_optional=True)
        for file in _weight_files(folder):
            fetch(file, folder.name, is_optional=file == "model.safetensors")
    return folder


def _unknown_files(name: str, folder: Path) -> list[str]:
    """Returns the tokenizer's files that the model may have and the cache lacks, as other programs fetch only some."""
    from huggingface_hub import try_to_load_from_cache

    if (folder / "tokenizer.json").exists() and (folder / "tokenizer_config.json").exists():
        return []
    lacking = (
        file for file in _TOKENIZER_FILES if not (folder / file).exists() and not _absence(folder, file).exists()
    )
    return [file for file in lacking if try_to_load_from_cache(name, file, revision=folder.name) is None]


def _absence(folder: Path, file: str) -> Path:
    """Returns our record that a commit has no such file. The hub's client keeps none if a mirror said so."""
    return cache_folder() / "absent" / digest(str(folder), file)


def _note_absence(folder: Path, file: str) -> None:
    with suppress(OSError):  # Without the record, the hub is only asked again.
        _absence(folder, file).parent.mkdir(parents=True, exist_ok=True)
        _absence(folder, file).touch()


def _weight_files(folder: Path) -> list[str]:
    if (index := folder / "model.safetensors.index.json").exists():
        return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    return ["model.safetensors"]


def _status(error: BaseException) -> int:
    """Returns the HTTP status of the hub's answer, which the client may have wrapped, or 0 if none came."""
    return max(getattr(getattr(each, "response", None), "status_code", 0) for each in (error, error.__cause__))


def _is_absent(error: BaseException) -> bool:
    """Tells whether the hub answered that it has the commit but no such file."""
    from huggingface_hub import errors

    return _status(error) == 404 and not isinstance(
        error, errors.RepositoryNotFoundError | errors.RevisionNotFoundError
    )


def failure_cause(error: BaseException, file: str) -> str:
    """Returns why a file did not come, and the cure."""
    from huggingface_hub import constants, errors

    log_in = "log in with `hf auth login` or set HF_TOKEN"
    if isinstance(error, errors.GatedRepoError):
        return f"the model is gated; accept its terms on its page of the hub, and {log_in}"
    if isinstance(error, errors.RevisionNotFoundError):
        return "the hub has no such revision; name a commit, a tag or a branch of the model"
    if isinstance(error, errors.HFValidationError):
        return "the hub has no names of this form; check the path, or write OWNER/MODEL"
    if isinstance(error, errors.RepositoryNotFoundError) or _status(error) in (401, 403):
        return f"the hub has no such model, or does not let you read it; check the name, or {log_in}"
    if _status(error) == 404:
        return f"the hub has no {file} under this name; check the name"
    if constants.HF_HUB_OFFLINE:
        return f"its {file} is not in the cache, and HF_HUB_OFFLINE is set; unset that, or give a folder"
    return f"{in_brief(error.__cause__ or error)}; check the network and the disk, or give a folder"
