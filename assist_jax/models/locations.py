"""Finds the model that a user names: a folder, a bucket's URL, a model on the Hugging Face hub, or a base tracker."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from assist_jax.encoders.hub import failure_cause
from assist_jax.errors import UserError
from assist_jax.storage import reading
from assist_jax.storage.buckets import is_url, local_model
from assist_jax.storage.files import require_model_folder
from assist_jax.storage.ownership import MODEL_CARD, MODEL_FILES

BASE = "base:english"
"""The name of the base tracker that comes with the package."""
BASE_FILE = Path(__file__).parents[1] / "base" / "english.safetensors"
HUB_ID = re.compile(r"(?P<name>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(?:@(?P<revision>[\w./-]+))?", re.ASCII)


@contextmanager
def model_folder(location: str) -> Iterator[Path]:
    """Yields a model's local folder. For a bucket's URL, that is a copy which lasts as long as the block."""
    if is_url(location):
        with local_model(location) as folder:
            yield folder
    else:
        yield _folder(location)


def start_folder(location: str) -> Path:
    """Returns the folder of `--init_model`. The hub is asked once, so that all stages start from one commit."""
    return _asked_once(location) if _is_on_hub(location) else _folder(location)


def check_location(location: str) -> None:
    """Refuses a path that holds no model. It needs no JAX, so a command can ask before it does anything slow."""
    if not (is_url(location) or _is_on_hub(location) or _base_file(location)):
        require_model_folder(Path(location).expanduser())


def _folder(location: str) -> Path:
    if path := _base_file(location):
        from assist_jax.models.base_file import unpacked

        return unpacked(path)
    return _downloaded(location) if _is_on_hub(location) else Path(location).expanduser()


def _base_file(location: str) -> Path | None:
    path = BASE_FILE if location == BASE else Path(location).expanduser()
    return path if path.suffix == ".safetensors" and path.is_file() else None


def _is_on_hub(location: str) -> bool:
    """Tells whether a name is `OWNER/MODEL`, and cannot be a path, as there is no folder called OWNER."""
    named = HUB_ID.fullmatch(location)
    return bool(named and not Path(named["owner"]).exists())


def _downloaded(location: str) -> Path:
    """Returns a model's folder in the hub's cache. Its files are asked for by name, all at one commit."""
    from huggingface_hub import hf_hub_download

    name, _, revision = location.partition("@")

    def fetch(file: str, at: str) -> Path:
        try:
            return Path(hf_hub_download(name, file, revision=at or None))
        except Exception as error:  # The hub's client raises its own errors and those of its HTTP library.
            cause = failure_cause(error, file)
            raise UserError(f"{location} is not a model folder, and could not be downloaded: {cause}") from error

    settings = fetch("settings.json", revision)
    with reading(settings, "name a model that assist-jax push has sent"):
        record = json.loads(settings.read_bytes())
        files = [*MODEL_FILES, *(f"checkpoint/{own}" for own in record["checkpoint_files"])]
    for file in files + [MODEL_CARD] * ("card" in record):
        fetch(file, settings.parent.name)
    return settings.parent


_asked_once = cache(_downloaded)
