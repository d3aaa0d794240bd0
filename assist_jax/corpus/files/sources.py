"""Finds the files at a path (a file, a folder or a zip), and opens them as text."""

import codecs
import gzip
import io
import json
import lzma
import re
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any, TextIO

import numpy as np

from assist_jax.console import log
from assist_jax.corpus.files.cells import is_binary, json_value
from assist_jax.corpus.files.notes import Notes
from assist_jax.errors import UserError, in_brief
from assist_jax.options import TableOptions


def json_lines(content: bytes, name: str) -> Iterator[bytes]:
    """Yields a line for each row of the Parquet file `name`, given its bytes."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise UserError(f'{name} is a Parquet file, which needs pyarrow: pip install ".[parquet]"') from None
    left_out = {"__index_level_0__"}  # pandas stores an unnamed index under this name.
    try:
        for batch in pyarrow.parquet.ParquetFile(io.BytesIO(content)).iter_batches(batch_size=256, use_threads=False):
            rows, kinds = batch.to_pylist(), {field.name: field.type for field in batch.schema}
            for title, kind in kinds.items():
                if title not in left_out and is_binary((row[title] for row in rows), title, name):
                    left_out.add(title)
                if re.search("float|map", str(kind)):
                    rows = [row | {title: _as_stored(row[title], kind)} for row in rows]
            for row in rows:
                kept = {title: cell for title, cell in row.items() if title not in left_out}
                yield json.dumps(json_value(kept)).encode() + b"\n"
    except UserError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise UserError(f"{name} is not a whole Parquet file ({in_brief(error)}); copy or download it again") from None


def _as_stored(value: Any, kind: Any) -> Any:
    """Undoes what pyarrow does to a value of this type. It widens a float32 `4.1` to `4.099999904632568`."""
    from pyarrow import types

    if value is None:
        return None
    if types.is_floating(kind):
        return np.dtype(f"float{kind.bit_width}").type(value)
    if types.is_struct(kind):
        return {field.name: _as_stored(value[field.name], field.type) for field in kind}
    if types.is_map(kind):
        return {json_value(key): _as_stored(item, kind.item_type) for key, item in value}
    if types.is_dictionary(kind):
        return _as_stored(value, kind.value_type)
    return [_as_stored(item, kind.value_type) for item in value] if types.is_nested(kind) else value


MAX_FILE_BYTES = 2 * 2**30
MAX_ARCHIVE_BYTES = 16 * 2**30
MAX_FILES = 20_000
MAX_LINE_CHARACTERS = 2**26
WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_WORKBOOKS = (".xls", ".ods", ".numbers")
_CHUNK = 2**20
_DAMAGE = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, UnicodeError)
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_ENCODINGS = (*_UNICODE, "cp1252", "cp1251", "gb18030", "cp932", "cp949")


@dataclass(frozen=True)
class Source:
    """A file on disk, inside a zip or in memory. It is never unpacked to disk.

    Attributes:
        name: What messages call it, which is its path if it has one.
        size: Its size in bytes, as far as that is known without unpacking it.
        open_bytes: Opens it anew.
        options: The flags that say how it is read.
        notes: Where a reader accounts for what it drops or changes.
        encoding: Its encoding, if that is known because this project wrote it.
    """

    name: str
    size: int
    open_bytes: Callable[[], IO[bytes]]
    options: TableOptions = field(default_factory=TableOptions)
    notes: Notes = field(default_factory=Notes, compare=False)
    encoding: str | None = None

    @property
    def path(self) -> PurePosixPath:
        """The name as a path."""
        return PurePosixPath(self.name.replace("\\", "/"))

    @property
    def stem(self) -> str:
        """The file's name in lower case, up to its first dot."""
        return self.path.name.split(".")[0].lower().strip("<>")

    @property
    def is_workbook(self) -> bool:
        """Whether it is an Excel workbook, which cannot be opened as text."""
        return self.path.suffix.lower() in WORKBOOKS

    def content(self) -> bytes:
        """Returns all of the bytes."""
        check_size(self.name, self.size)
        try:
            with self.open_bytes() as file:
                return _gathered(self.name, iter(partial(file.read, _CHUNK), b""))
        except _DAMAGE as error:
            raise UserError(f"{self.name} cannot be unpacked ({error}); unzip it yourself or copy it again") from None

    def open(self) -> TextIO:
        """Opens the file as text, whatever its encoding and line ends."""
        encoding = self.encoding or self._encoding
        return io.TextIOWrapper(self.open_bytes(), encoding)

    def text(self, limit: int = -1) -> str:
        """Returns the whole text, or its first `limit` characters."""
        with self.open() as file:
            return file.read(limit)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yields each line that is not blank with its number, counted from 1."""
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
        import chardet  # A stock GPU image lacks it, and can still train on what this project wrote.

        content = self.content()
        found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)
        encoding = found["encoding"] or "utf-8"
        try:
            deque(codecs.iterdecode(iter(partial(io.BytesIO(content).read, _CHUNK), b""), encoding), maxlen=0)
        except UnicodeError:
            raise UserError(f"{self.name} is not valid text; save it as CSV or JSON in UTF-8") from None
        if codecs.lookup(encoding).name not in _UNICODE:
            self.notes.encoding = codecs.lookup(encoding).name
            log.warning(f"{self.name} is not UTF-8, so it is read as {encoding}; if that garbles it, save it as UTF-8")
        return encoding


def list_sources(path: Path) -> list[Source]:
    """Returns the files at `path`, without hidden ones and those that macOS and Excel leave behind."""
    return list(map(_as_text, _files(path.expanduser())))


def check_size(name: str, size: int) -> None:
    """Refuses the file `name` if `size`, in bytes, is past the limit."""
    if size > MAX_FILE_BYTES:
        raise UserError(f"{name} is larger than the limit of {MAX_FILE_BYTES // 2**30} GiB; use a part of it")


def _files(path: Path) -> list[Source]:
    if not path.exists():
        raise UserError(f"{path} does not exist; check the path")
    if path.is_dir():
        visible = (file for file in path.rglob("*") if not _is_litter(file.relative_to(path).parts) and file.is_file())
        files = sorted(islice(visible, MAX_FILES + 1))
        _check_count(path, len(files))
        return _files(files[0]) if len(files) == 1 else list(map(_on_disk, files))
    if path.suffix.lower() in _OTHER_WORKBOOKS:
        raise UserError(f"{path} is a kind of workbook that cannot be read; save it as .xlsx or as CSV, and give that")
    if not path.is_file():  # A pipe can be read only once.
        content = Source(str(path), 0, lambda: path.open("rb")).content()
        return [Source(str(path), len(content), partial(io.BytesIO, content))]
    if path.suffix.lower() in WORKBOOKS or (path.suffix.lower() != ".zip" and not zipfile.is_zipfile(path)):
        return [_on_disk(path)]
    try:
        with zipfile.ZipFile(path) as archive:
            members = [m for m in archive.infolist() if not m.is_dir() and not _is_litter(Path(m.filename).parts)]
    except (*_DAMAGE, ValueError):
        raise UserError(f"{path} is not a whole zip file; copy or download it again") from None
    _check_count(path, len(members))
    if sum(member.file_size for member in members) > MAX_ARCHIVE_BYTES:
        raise UserError(f"{path} unpacks to more than the limit of {MAX_ARCHIVE_BYTES // 2**30} GiB; use a part of it")
    archive_of = cache(partial(zipfile.ZipFile, path))  # Opening it for each member would list all members each time.
    return [Source(f"{path}/{m.filename}", m.file_size, partial(_open_member, archive_of, m)) for m in members]


def _as_text(source: Source) -> Source:
    """Returns a Parquet file as JSON Lines, which are made when they are first read, and any other file as it is."""
    if source.path.suffix.lower() not in (".parquet", ".pq"):
        return source
    content = cache(lambda: _gathered(source.name, json_lines(source.content(), source.name)))
    return replace(source, open_bytes=lambda: io.BytesIO(content()))


def _gathered(name: str, chunks: Iterable[bytes]) -> bytes:
    """Joins chunks, and stops at the limit, because a compressed file need not say what it unpacks to."""
    buffer = io.BytesIO()
    for chunk in chunks:
        check_size(name, buffer.tell() + buffer.write(chunk))
    return buffer.getvalue()


def _on_disk(path: Path) -> Source:
    opener: Callable[..., Any] = gzip.open if path.suffix.lower() == ".gz" else open
    return Source(str(path), path.stat().st_size, partial(opener, path, "rb"))


def _check_count(path: Path, files: int) -> None:
    if files > MAX_FILES:
        raise UserError(f"{path} holds more than the limit of {MAX_FILES} files; name the corpus's own folder")


def _is_litter(parts: tuple[str, ...]) -> bool:
    return any((part.startswith((".", "~$")) and part != "..") or part == "__MACOSX" for part in parts)


def _open_member(archive_of: Callable[[], zipfile.ZipFile], member: zipfile.ZipInfo) -> IO[bytes]:
    return archive_of().open(member.filename)
