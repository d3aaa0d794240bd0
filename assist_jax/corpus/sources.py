"""Finds the text files in a path (a file, a folder or a zip) and decodes them as they are read."""

import codecs
import io
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, TextIO

from assist_jax.console import log
from assist_jax.errors import UserError

MAX_FILE_BYTES = 2 * 2**30
_CHUNK = 2**20

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


@dataclass(frozen=True)
class Source:
    """A file on disk or inside a zip. It is never held whole in memory, nor unpacked to disk."""

    name: str
    size: int
    open_bytes: Callable[[], IO[bytes]]

    @property
    def stem(self) -> str:
        """The lower-case file name up to its first dot."""
        return PurePosixPath(self.name.replace("\\", "/")).name.split(".")[0].lower()

    def open(self) -> TextIO:
        """The text, whatever its encoding and line ends."""
        encoding = self._encoding
        return io.TextIOWrapper(self.open_bytes(), encoding)

    def text(self, limit: int = -1) -> str:
        """The whole text, or its first `limit` characters."""
        with self.open() as file:
            return file.read(limit)

    def lines(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, counted from 1."""
        with self.open() as file:
            for number, line in enumerate(file, start=1):
                # Files that were joined have byte order marks inside, and old ones end with Ctrl-Z.
                line = line.lstrip("\ufeff").rstrip("\n\x1a")
                if line and not line.isspace():
                    yield number, line

    @cached_property
    def _encoding(self) -> str:
        """An encoding in which the whole file has been found to decode."""
        if self.size > MAX_FILE_BYTES:
            raise UserError(f"{self.name} is larger than the limit of {MAX_FILE_BYTES // 2**30} GiB; use a part of it")
        start = next(self._chunks(), b"")
        encoding = next((codec for mark, codec in _BYTE_ORDER_MARKS if start.startswith(mark)), "utf-8-sig")
        if encoding == "utf-8-sig" and len(start) > 1 and start[:2].count(0) == 1:
            encoding = "utf-16-be" if start[0] == 0 else "utf-16-le"
        line = self._first_bad_line(encoding)
        if line is None:
            return encoding
        if encoding == "utf-8-sig" and all(map(_looks_western, self._chunks())) and not self._first_bad_line("cp1252"):
            log.warning(f"{self.name}, line {line}: not UTF-8, so the file is read as Windows-1252")
            return "cp1252"
        name = encoding.removesuffix("-sig").upper()
        raise UserError(f"{self.name}, line {line}: not valid {name} text; save the file as UTF-8")

    def _first_bad_line(self, encoding: str) -> int | None:
        decoder, line = codecs.getincrementaldecoder(encoding)(), 1
        try:
            for chunk in self._chunks():
                line += decoder.decode(chunk).count("\n")
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            return line + error.object.count(b"\n", 0, error.start)
        return None

    def _chunks(self) -> Iterator[bytes]:
        try:
            with self.open_bytes() as file:
                yield from iter(partial(file.read, _CHUNK), b"")
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise UserError(f"{self.name} cannot be unpacked ({error}); unzip it yourself or copy it again") from None


def list_sources(path: Path) -> list[Source]:
    """The files at `path`, without hidden ones and macOS litter."""
    path = path.expanduser()
    if not path.exists():
        raise UserError(f"{path} does not exist; check the path")
    if path.is_dir():
        files = (file for file in sorted(path.rglob("*")) if file.is_file())
        return [_on_disk(file) for file in files if not _is_litter(file.relative_to(path).parts)]
    if not path.is_file():  # A pipe can be read only once.
        with path.open("rb") as pipe:
            content = b"".join(islice(iter(partial(pipe.read, _CHUNK), b""), MAX_FILE_BYTES // _CHUNK + 1))
        return [Source(str(path), len(content), partial(io.BytesIO, content))]
    if path.suffix.lower() != ".zip" and not zipfile.is_zipfile(path):
        return [_on_disk(path)]
    try:
        with zipfile.ZipFile(path) as archive:
            members = [m for m in archive.infolist() if not m.is_dir() and not _is_litter(Path(m.filename).parts)]
    except zipfile.BadZipFile:
        raise UserError(f"{path} is not a whole zip file; copy or download it again") from None
    return [Source(f"{path}/{m.filename}", m.file_size, partial(_open_member, path, m.filename)) for m in members]


def _on_disk(path: Path) -> Source:
    return Source(str(path), path.stat().st_size, lambda: path.open("rb"))


def _is_litter(parts: tuple[str, ...]) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in parts)


def _open_member(path: Path, member: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        return archive.open(member)  # The archive's file stays open until the member is closed.


def _looks_western(chunk: bytes) -> bool:
    """Windows-1252 decodes nearly anything, so it is taken only where high bytes are few and none of them is UTF-8."""
    rest = chunk.decode("utf-8", errors="ignore")
    return rest.isascii() and len(rest) > 0.9 * len(chunk) and 0 not in chunk
