"""Corpora by name: fetched once from their makers' repositories, checked, and kept in the user's cache folder."""

import hashlib
import http.client
import os
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from assist_jax.console import log, progress_bar
from assist_jax.corpus.files.sources import MAX_FILE_BYTES
from assist_jax.errors import UserError
from assist_jax.storage import cache_folder, replacing

HOST = "https://raw.githubusercontent.com"
TIMEOUT_SECONDS = 30.0
PAUSES = (1.0, 4.0)
"""Seconds before each further try."""


class Download(NamedTuple):
    """Where a file is under `HOST`, and its git blob id."""

    path: str
    blob_id: str


CORPORA = {
    "multiwoz2.4": Download(
        "smartyfh/MultiWOZ2.4/6807c1d85f547fcaae10494d26991d2d37c90a63/data/MULTIWOZ2.4.zip",
        "e031162b461bddebc9c00ae83234387edde6d449",
    ),
    "multiwoz2.0": Download(
        "smartyfh/DST-ASSIST/3d979f3744ee2cf6d0331b7e738627fe555593df/data/MULTIWOZ2.0.zip",
        "7076aeec7ae9ef91d023bddb663484d50a2cb085",
    ),
    "multiwoz2.1": Download(
        "smartyfh/DST-STAR/0ce04f5b77a8c853c5de625a1efb755f1854c1e4/data/mwz2.1.zip",
        "b8a43dd9efb23df14ccb9da90b063e077000f40f",
    ),
}


def locate(corpus: str) -> Path:
    """Returns the path of a corpus, after downloading it if it is given by name. A file of that name comes first."""
    path = Path(corpus).expanduser()
    if path.exists():
        return path
    if corpus.lower() in CORPORA:
        return fetch(corpus.lower())
    if corpus.lower().startswith("multiwoz") and path.suffix[1:].isdigit():
        raise UserError(f"{corpus} is neither a path nor a known corpus; the names are {', '.join(CORPORA)} and demo")
    return path


def fetch(name: str) -> Path:
    """Returns the path of a corpus's zip in the cache, and downloads it if it is missing or damaged."""
    download, path = CORPORA[name], cache_folder() / "corpora" / f"{name}.zip"
    if path.is_file() and blob_id(path) == download.blob_id:
        return path
    url = f"{os.environ.get('ASSIST_JAX_MIRROR', HOST).rstrip('/')}/{download.path}"
    for pause in (*PAUSES, None):
        try:
            with replacing(path) as draft:
                _save(url, draft, name)
                if blob_id(draft) != download.blob_id:
                    raise _Failed("what arrived does not have the expected hash")
            return path
        except _Failed as failure:
            if pause is None or failure.final:
                raise UserError(
                    f"{name} could not be downloaded ({failure}); get {url} some other way, "
                    f"and pass its path in place of the name, as in --input={Path(download.path).name}"
                ) from None
            log.warning(f"{name}: {failure}; trying again")
            time.sleep(pause)
    raise AssertionError("the last try returns or raises")


def blob_id(path: Path) -> str:
    """Returns the hash under which git stores a file's bytes."""
    header = f"blob {path.stat().st_size}\0".encode()
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha1(header)).hexdigest()


class _Failed(Exception):
    def __init__(self, reason: str, final: bool = False) -> None:
        super().__init__(reason)
        self.final = final


def _save(url: str, path: Path, title: str) -> None:
    with path.open("wb") as file, progress_bar(title, 0, unit="B") as bar:
        for chunk in _chunks(url, bar):
            file.write(chunk)  # Outside `_chunks`, so that a full disk is not taken for a fault of the network.
            bar.update(len(chunk))
            if file.tell() > MAX_FILE_BYTES:
                raise _Failed("it is far larger than the corpus", final=True)


def _chunks(url: str, bar: Any) -> Iterator[bytes]:
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            bar.total = response.length
            yield from iter(lambda: response.read(2**16), b"")
    except urllib.error.HTTPError as error:
        raise _Failed(
            f"the server answered {error.code}", final=error.code < 500 and error.code not in (408, 429)
        ) from None
    except (OSError, http.client.HTTPException, ValueError) as error:
        raise _Failed(str(getattr(error, "reason", error)) or type(error).__name__) from None
