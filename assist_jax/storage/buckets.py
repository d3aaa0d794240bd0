"""Keeps a run folder in a bucket (`gs://`, or any URL that fsspec opens), by mirroring a local copy.

A bucket cannot rename a folder, so a model or a checkpoint is written by turns under two names, NAME and NAME.alt. A
copy counts once its `.complete` marker is there, and the other copy is deleted only then.
"""

import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

import fsspec

from assist_jax.console import log
from assist_jax.errors import UserError, in_brief
from assist_jax.storage import remove, replacing

# Keeps a second writer out of a folder in a bucket, where there are no locks.
#
# Each writer in turn creates the next numbered file, which only one can, and the highest number holds the lease. A
# writer rewrites only its own file, so a renewal that arrives late cannot undo a takeover. The last file stays when it
# is released, so the numbers only rise, and a writer that has stalled always finds that it was replaced.

LEASE_SECONDS = 120.0
"""How long a lease must stand still before it is taken over.

A write starts only within a sixth of this after a renewal. The rest covers what gcsfs may add to that write: 36 s of
pauses between its six tries, and one try that hangs for 60 s.
"""
_RELEASED = b"released"


class Lease:
    """The right to write to a folder. Its files are in `folder` of the fsspec file system `store`."""

    def __init__(self, store: Any, folder: str) -> None:
        self._store, self._folder = store, folder
        self._number, self._renewed = 0, 0.0
        self._stop, self._renewing = threading.Event(), threading.Lock()
        self._keeper = threading.Thread(target=self._keep, daemon=True)

    def take(self, name: str) -> bool:
        """Takes the lease and starts to renew it, or returns False if it is held. Messages call the folder `name`."""
        last = max(self._numbers(), default=0)
        seen = self._read(last)
        if last and seen != _RELEASED:
            log.info(f"{name} was left in use; watching for up to {LEASE_SECONDS:.0f} s whether it still is")
            for _ in range(60):
                time.sleep(LEASE_SECONDS / 60)
                if (now := self._read(last)) == _RELEASED:
                    break
                if now != seen:
                    return False
        self._number, self._renewed, own = last + 1, time.time(), uuid.uuid4().hex.encode()
        self._store.makedirs(self._folder, exist_ok=True)
        with suppress(FileExistsError):  # It may be our own, if the answer to a first try was lost.
            self._store.pipe_file(self._path(self._number), own, mode="create")
        if self._read(self._number) != own:
            return False
        # The holder writes and then looks for a higher number, and we do the reverse, so one of us sees the other.
        if self._read(last) not in (seen, _RELEASED) or max(numbers := self._numbers()) != self._number:
            self._delete(self._number)
            return False
        for number in numbers - {self._number}:
            self._delete(number)
        self._keeper.start()
        return True

    def is_held(self) -> bool:
        """Tells whether a write may start now. If the last renewal is too old to say so, it renews the lease first."""
        # This is the wall clock, because the monotonic one stands still while a machine is suspended.
        return 0 <= time.time() - self._renewed < LEASE_SECONDS / 6 or self._renew()

    def release(self) -> None:
        """Lets the next writer in at once."""
        self._stop.set()
        self._keeper.join()
        with suppress(Exception):  # It runs out by itself.
            self._store.pipe_file(self._path(self._number), _RELEASED)

    def _keep(self) -> None:
        while not self._stop.wait(LEASE_SECONDS / 24):
            with suppress(Exception):  # A passing fault of the network; `is_held` reports a lasting one.
                self._renew()

    def _renew(self) -> bool:
        with self._renewing:
            began = time.time()
            self._store.pipe_file(self._path(self._number), uuid.uuid4().hex.encode())
            is_ours = max(self._numbers(), default=0) == self._number
            self._renewed = began if is_ours else 0.0
            return is_ours

    def _numbers(self) -> set[int]:
        try:
            names = [path.rpartition("/")[2] for path in self._store.ls(self._folder, detail=False, refresh=True)]
        except FileNotFoundError:
            return set()
        return {int(name) for name in names if name.isdecimal()}

    def _read(self, number: int) -> bytes | None:
        try:
            return bytes(self._store.cat_file(self._path(number)))
        except FileNotFoundError:
            return None

    def _delete(self, number: int) -> None:
        with suppress(FileNotFoundError):
            self._store.rm_file(self._path(number))

    def _path(self, number: int) -> str:
        return f"{self._folder}/{number}"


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
