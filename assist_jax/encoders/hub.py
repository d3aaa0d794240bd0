"""Gets a model's files from the Hugging Face hub, or from the copy that an earlier run has left in its cache.

Files are asked for by name, as transformers does, because some mirrors of the hub cannot list a repository.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from assist_jax.errors import UserError

_TOKENIZER_FILES = (
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "tokenizer.json"),
    *("vocab.txt", "vocab.json", "merges.txt", "sentencepiece.bpe.model"),
)


def download(name: str, revision: str, check_config: Callable[[Path], object]) -> Path:
    """Returns the folder in the hub's cache that holds a model, and downloads the model if it is not there.

    Args:
        name: The model's name on the hub.
        revision: A commit, tag or branch, or nothing.
        check_config: It is given a folder with config.json before any weights are fetched, and may raise an error.
    """
    from huggingface_hub import hf_hub_download

    # A model that was downloaded before is used as it is: no network, and no change under a running study.
    with suppress(Exception):
        folder = Path(hf_hub_download(name, "config.json", revision=revision or None, local_files_only=True)).parent
        if all((folder / file).exists() for file in _weight_files(folder)) and any(folder.glob("[tv]o[kc]*")):
            return folder

    def fetch(file: str, at: str, is_optional: bool = False) -> Path:
        try:
            return Path(hf_hub_download(name, file, revision=at or None)).parent
        except Exception as error:  # The hub's client raises its own errors and those of its HTTP library.
            if is_optional and _is_absent(error):
                return folder
            pinned = f" at --encoder_revision={revision}" if revision else ""
            raise UserError(
                f"--encoder={name} is not a folder and could not be downloaded{pinned} ({type(error).__name__}); "
                f"check the name{', the revision' if revision else ''} and the network, or give a folder"
            ) from error

    folder = fetch("config.json", revision)
    check_config(folder)
    # The folder is named after its commit. The weights come last, so a folder that has them has everything.
    for file in (*_TOKENIZER_FILES, "model.safetensors.index.json"):
        fetch(file, folder.name, is_optional=True)
    for file in _weight_files(folder):
        fetch(file, folder.name, is_optional=file == "model.safetensors")
    return folder


def _weight_files(folder: Path) -> list[str]:
    if (index := folder / "model.safetensors.index.json").exists():
        return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    return ["model.safetensors"]


def _is_absent(error: BaseException) -> bool:
    """Tells whether the hub answered that it has no such file, which a failure of the network does not show."""
    return any(getattr(getattr(each, "response", None), "status_code", 0) == 404 for each in (error, error.__cause__))
