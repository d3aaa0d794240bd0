"""Finds the text files in a path (a file, a folder or a zip) and decodes them as they are read."""

import codecs
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any, TextIO

from assist_jax.corpus.notes import Notes
from assist_jax.corpus.options import TableOptions
from assist_jax.errors import UserError
from assist_jax.runtime.console import log

MAX_FILE_BYTES = 2 * 2**30
MAX_ARCHIVE_BYTES = 16 * 2**30
MAX_FILES = 20_000
MAX_LINE_CHARACTERS = 2**26
_CHUNK = 2**20
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")

_DAMAGE = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, UnicodeError)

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
    options: TableOptions = field(default_factory=TableOptions)
    notes: Notes = field(default_factory=Notes, compare=False)
    """Where a reader accounts for what it drops or changes."""

    @property
    def path(self) -> PurePosixPath:
        """The name in parts."""
        return PurePosixPath(self.name.replace("\\", "/"))

    @property
    def stem(self) -> str:
        """The lower-case file name up to its first dot."""
        return self.path.name.split(".")[0].lower()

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
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS + 1), ""), start=1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise UserError(
                        f"{self.name}, line {number}: longer than the limit of {MAX_LINE_CHARACTERS} characters; "
                        "write a dialogue or a turn a line"
                    )
                # Files that were joined have byte order marks inside, and old ones end with Ctrl-Z.
                line = line.lstrip("\ufeff").rstrip("\n\x1a")
                if line and not line.isspace():
                    yield number, line

    @cached_property
    def _encoding(self) -> str:
        """An encoding in which the whole file has been found to decode."""
        self._check_size(self.size)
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
                for count, chunk in enumerate(iter(partial(file.read, _CHUNK), b"")):
                    self._check_size(count * _CHUNK + len(chunk))  # A gzip does not say what it unpacks to.
                    yield chunk
        except _DAMAGE as error:
            raise UserError(f"{self.name} cannot be unpacked ({error}); unzip it yourself or copy it again") from None

    def _check_size(self, size: int) -> None:
        if size > MAX_FILE_BYTES:
            raise UserError(f"{self.name} is larger than the limit of {MAX_FILE_BYTES // 2**30} GiB; use a part of it")


def list_sources(path: Path) -> list[Source]:
    """The files at `path`, without hidden ones and macOS litter."""
    path = path.expanduser()
    if not path.exists():
        raise UserError(f"{path} does not exist; check the path")
    if path.is_dir():
        visible = (file for file in path.rglob("*") if not _is_litter(file.relative_to(path).parts) and file.is_file())
        files = sorted(islice(visible, MAX_FILES + 1))
        _check_count(path, len(files))
        return list_sources(files[0]) if len(files) == 1 else list(map(_on_disk, files))
    if path.suffix.lower() in _WORKBOOKS:
        raise UserError(f"{path} is a workbook; save its sheet as CSV UTF-8, and give that")
    if not path.is_file():  # A pipe can be read only once.
        with path.open("rb") as pipe:
            content = b"".join(islice(iter(partial(pipe.read, _CHUNK), b""), MAX_FILE_BYTES // _CHUNK + 1))
        return [Source(str(path), len(content), partial(io.BytesIO, content))]
    if path.suffix.lower() != ".zip" and not zipfile.is_zipfile(path):
        return [_on_disk(path)]
    try:
        with zipfile.ZipFile(path) as archive:
            members = [m for m in archive.infolist() if not m.is_dir() and not _is_litter(Path(m.filename).parts)]
    except (*_DAMAGE, ValueError):
        raise UserError(f"{path} is not a whole zip file; copy or download it again") from None
    _check_count(path, len(members))
    if sum(member.file_size for member in members) > MAX_ARCHIVE_BYTES:
        raise UserError(f"{path} unpacks to more than the limit of {MAX_ARCHIVE_BYTES // 2**30} GiB; use a part of it")
    return [Source(f"{path}/{m.filename}", m.file_size, partial(_open_member, path, m.filename)) for m in members]


def _on_disk(path: Path) -> Source:
    opener: Callable[..., Any] = gzip.open if path.suffix.lower() == ".gz" else open
    return Source(str(path), path.stat().st_size, partial(opener, path, "rb"))


def _check_count(path: Path, files: int) -> None:
    if files > MAX_FILES:
        raise UserError(f"{path} holds more than the limit of {MAX_FILES} files; name the corpus's own folder")


def _is_litter(parts: tuple[str, ...]) -> bool:
    return any((part.startswith((".", "~$")) and part != "..") or part == "__MACOSX" for part in parts)


def _open_member(path: Path, member: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        return archive.open(member)  # The archive's file stays open until the member is closed.


def _looks_western(chunk: bytes) -> bool:
    """Windows-1252 decodes nearly anything, so it is taken only where high bytes are few and none of them is UTF-8."""
    rest = chunk.decode("utf-8", errors="ignore")
    return rest.isascii() and len(rest) > 0.9 * len(chunk) and 0 not in chunk
