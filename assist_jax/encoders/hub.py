"""Gets an encoder's files from the Hugging Face hub, its config first."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from assist_jax.errors import UserError

_FILES = ["config.json", "model*.safetensors", "vocab.*", "merges.txt", "*token*.json", "sentencepiece*.model"]


def download(name: str, revision: str, check_config: Callable[[Path], object]) -> Path:
    """Returns the folder in the hub's cache that holds a model, and downloads the model if it is not there.

    Args:
        name: The model's name on the hub.
        revision: A commit, tag or branch, or nothing.
        check_config: It is given a folder with config.json before any weights are fetched, and may raise an error.
    """
    from huggingface_hub import snapshot_download

    snapshot = partial(snapshot_download, name, revision=revision or None)

    def fetch(files: list[str]) -> Path:
        try:
            return Path(snapshot(allow_patterns=files))
        except Exception as error:  # The hub's client raises its own errors and those of its HTTP library.
            pinned = f" at --encoder_revision={revision}" if revision else ""
            raise UserError(
                f"--encoder={name} is not a folder and could not be downloaded{pinned} ({type(error).__name__}); "
                f"check the name{', the revision' if revision else ''} and the network, or give a folder"
            ) from error

    # A model that was downloaded before is used as it is: no network, and no change under a running study.
    with suppress(Exception):
        folder = Path(snapshot(allow_patterns=_FILES, local_files_only=True))
        if all(any(folder.glob(files)) for files in ("config.json", "*.safetensors", "[tv]o[kc]*")):
            return folder
    check_config(fetch(["config.json"]))
    return fetch(_FILES)
