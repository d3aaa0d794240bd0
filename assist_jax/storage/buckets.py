"""Keeps a run folder in a bucket (`gs://`, or any URL that fsspec opens), by mirroring a local copy.

A bucket cannot rename a folder, so a model or a checkpoint is written by turns under two names, NAME and NAME.alt. A
copy counts once its `.complete` marker is there, and the other copy is deleted only then.
"""

import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import fsspec

from assist_jax.errors import UserError, in_brief
from assist_jax.storage import remove, replacing
from assist_jax.storage.leases import Lease

_BEGUN, _COMPLETE, _LEASES, _ALT = ".begun", ".complete", ".leases", ".alt"
_WHOLE = ("settings.json", "progress.json")
"""A folder that holds one of these is all or nothing."""


def is_url(location: str) -> bool:
    """Tells whether a flag names a bucket rather than a local folder."""
    return "://" in location


class Bucket:
    """A remote folder at `url`, and its copy in the folder `local`."""

    def __init__(self, url: str, local: Path) -> None:
        self.url, self.local = url.rstrip("/"), local
        with self._reaching():
            self._fs, self._root = fsspec.core.url_to_fs(self.url)
        self._mirrored: dict[str, Any] = {}
        """Each local file or whole folder that the bucket has, with its stamp at that time."""
        self._fetched: dict[str, Any] = {}
        self._busy = threading.Lock()
        self._lease: Lease | None = None

    def pull(self, only: str = "") -> None:
        """Fetches what is new in the bucket, or `only` one whole folder of it."""
        with self._busy, self._reaching():
            files = self._list(only)
            begun, complete, models = (
                {name.removesuffix(f"/{last}") for name in files if name.endswith(f"/{last}")}
                for last in (_BEGUN, _COMPLETE, "settings.json")
            )
            found: dict[str, tuple[Any, str]] = {}
            for copy in sorted(complete | (models - begun), key=self._generation):  # The latter were copied by hand.
                found[copy.removesuffix(_ALT)] = self._generation(copy), copy
            inside = tuple(f"{copy}/" for copy in begun | models)
            found |= {name: (str(files[name]), name) for name in files if not name.startswith((*inside, "."))}
            for name, (version, copy) in found.items():
                if self._fetched.get(name) != version:
                    with replacing(self.local / name) as draft:
                        for file in (f for f in files if f == copy or f.startswith(f"{copy}/")):
                            if not file.endswith((_BEGUN, _COMPLETE)):
                                target = draft / PurePosixPath(file).relative_to(copy)
                                target.parent.mkdir(parents=True, exist_ok=True)
                                self._fs.get_file(f"{self._root}/{file}", str(target))
                    self._fetched[name], self._mirrored[name] = version, _stamp(self.local / name)
            for name in self._fetched.keys() - found.keys():
                remove(self.local / name)
                del self._fetched[name], self._mirrored[name]

    def push(self) -> None:
        """Uploads what has changed here, and then deletes what has gone."""
        with self._busy, self._reaching():
            present = {path.relative_to(self.local).as_posix(): path for path in _entries(self.local)}
            # Pseudo labels must not stand without their record, whose name sorts first.
            for name, path in sorted(present.items()):
                if self._mirrored.get(name) != (stamp := _stamp(path)):
                    self._put_folder(name, path) if path.is_dir() else self._put(name, path)
                    self._mirrored[name] = stamp
            for name in self._mirrored.keys() - present.keys():
                self._delete(name + _ALT)
                self._delete(name)
                del self._mirrored[name]

    @contextmanager
    def lease(self) -> Iterator[None]:
        """Keeps other writers out during the block. If the lease is lost all the same, the next write is refused."""
        lease = Lease(self._fs, f"{self._root}/{_LEASES}")
        with self._reaching():
            if not lease.take(self.url):
                raise in_use(self.url)
        self._lease = lease
        try:
            yield
        finally:
            self._lease = None
            lease.release()

    def _write(self, change: Callable[..., object], *arguments: Any) -> None:
        if self._lease and not self._lease.is_held():
            raise UserError(
                f"another process took over {self.url} while this one was cut off from it, so nothing more is stored; "
                "wait for that process, or name another --run_dir"
            )
        change(*arguments)

    def _put_folder(self, name: str, folder: Path) -> None:
        (_, target), (newest, current) = sorted((self._generation(copy), copy) for copy in (name, name + _ALT))
        if not newest[0] and self._read(f"{self._root}/{name}/settings.json") is not None:
            target, current = current, target
        self._delete(target)
        self._fs.makedirs(f"{self._root}/{target}", exist_ok=True)
        self._write(self._fs.pipe_file, f"{self._root}/{target}/{_BEGUN}", b"")
        for file in folder.rglob("*"):
            if file.is_file():
                self._put(f"{target}/{file.relative_to(folder).as_posix()}", file)
        generation = f"{newest[0] + 1} {uuid.uuid4()}".encode()
        self._write(self._fs.pipe_file, f"{self._root}/{target}/{_COMPLETE}", generation)
        self._delete(current)

    def _put(self, name: str, file: Path) -> None:
        self._fs.makedirs(f"{self._root}/{name}".rpartition("/")[0], exist_ok=True)
        self._write(self._fs.put_file, str(file), f"{self._root}/{name}")

    def _delete(self, name: str) -> None:
        """Deletes a file or a folder. The files that make a folder count as whole are deleted first."""
        self._fs.invalidate_cache()
        order = {_COMPLETE: -2, "settings.json": -1, _BEGUN: 1}
        for file in sorted(self._fs.find(f"{self._root}/{name}"), key=lambda f: order.get(f.rpartition("/")[2], 0)):
            self._write(self._fs.rm_file, file)

    def _generation(self, copy: str) -> tuple[int, str]:
        number, _, unique = (self._read(f"{self._root}/{copy}/{_COMPLETE}") or b"0").decode().partition(" ")
        return int(number), unique

    def _read(self, path: str) -> bytes | None:
        try:
            return bytes(self._fs.cat_file(path))
        except FileNotFoundError:
            return None

    def _list(self, only: str) -> dict[str, Any]:
        self._fs.invalidate_cache()
        found: dict[str, Any] = {}
        for top in (f"{self._root}/{only}", f"{self._root}/{only}{_ALT}") if only else (self._root,):
            found |= self._fs.find(top, detail=True)
        names = {path.removeprefix(f"{self._root}/"): details for path, details in found.items()}
        return {name: details for name, details in names.items() if ".." not in name.split("/") and name[-1] != "/"}

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # Each of fsspec's stores raises its own kinds.
            reason = in_brief(error)
            raise UserError(
                f"{self.url} could not be read or written ({reason}); check the name, your rights and the network"
            ) from error


@contextmanager
def local_model(location: str) -> Iterator[Path]:
    """Yields a model's local folder. For a URL, that is a copy which lasts as long as the block."""
    if not is_url(location):
        yield Path(location).expanduser()
        return
    parent, _, name = location.rstrip("/").rpartition("/")
    with tempfile.TemporaryDirectory(prefix="assist-jax-") as copy:
        Bucket(parent, Path(copy)).pull(name)
        if not (Path(copy) / name).is_dir():
            raise UserError(f"{location} is not a model folder; give one such as RUN_DIR/primary")
        yield Path(copy) / name


def in_use(folder: object) -> UserError:
    """Returns the error for a process that finds its run folder held by another."""
    return UserError(f"another process is using {folder}; wait for it, or name another --run_dir")


def _entries(folder: Path) -> Iterator[Path]:
    for path in folder.glob("[!.]*"):
        if path.is_dir() and not any((path / name).exists() for name in _WHOLE):
            yield from _entries(path)
        else:
            yield path


def _stamp(path: Path) -> tuple[int, int, int]:
    """Returns a value that changes when the file or folder is replaced or grows."""
    status = path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size
