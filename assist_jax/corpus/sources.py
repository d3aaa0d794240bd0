"""Finds the text files in a path (a file, a folder or a zip) and decodes them."""

import codecs
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from assist_jax.console import log
from assist_jax.errors import UserError

MAX_FILE_BYTES = 2 * 2**30

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


@dataclass(frozen=True)
class Source:
    """A file on disk or inside a zip. Nothing is ever unpacked to disk."""

    name: str
    size: int
    read_bytes: Callable[[], bytes]

    @property
    def stem(self) -> str:
        """The lower-case file name up to its first dot."""
        return PurePosixPath(self.name.replace("\\", "/")).name.split(".")[0].lower()

    def text(self) -> str:
        """The content, whatever its encoding and line ends."""
        if self.size > MAX_FILE_BYTES:
            raise UserError(f"{self.name} is larger than the limit of {MAX_FILE_BYTES // 2**30} GiB; use a part of it")
        text = _decode(self.read_bytes(), self.name).lstrip("\ufeff")
        return re.sub(r"\r+\n?", "\n", text) if "\r" in text else text


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, counted from 1. Unlike `splitlines`, only a line feed ends one."""
    for number, line in enumerate(io.StringIO(text), start=1):
        if line.strip(" \t\n\x1a"):
            yield number, line.rstrip("\n")


def list_sources(path: Path) -> list[Source]:
    """The files at `path`, without hidden ones and macOS litter."""
    if not path.exists():
        raise UserError(f"{path} does not exist; check the path")
    if path.is_dir():
        files = (file for file in sorted(path.rglob("*")) if file.is_file())
        return [_on_disk(file) for file in files if not _is_litter(file.relative_to(path).parts)]
    if path.suffix.lower() != ".zip" and not (path.is_file() and zipfile.is_zipfile(path)):
        return [_on_disk(path)]
    try:
        with zipfile.ZipFile(path) as archive:
            members = [m for m in archive.infolist() if not m.is_dir() and not _is_litter(Path(m.filename).parts)]
    except zipfile.BadZipFile:
        raise UserError(f"{path} is not a whole zip file; copy or download it again") from None
    return [Source(f"{path}/{m.filename}", m.file_size, partial(_read_member, path, m.filename)) for m in members]


def _on_disk(path: Path) -> Source:
    return Source(str(path), path.stat().st_size, path.read_bytes)


def _is_litter(parts: tuple[str, ...]) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in parts)


def _read_member(path: Path, member: str) -> bytes:
    try:
        with zipfile.ZipFile(path) as archive, archive.open(member) as file:
            return file.read(MAX_FILE_BYTES)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UserError(f"{path}/{member} cannot be unpacked ({error}); unzip it yourself or copy it again") from None


def _decode(data: bytes, name: str) -> str:
    encoding = next((codec for mark, codec in _BYTE_ORDER_MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and len(data) > 1 and data[:2].count(0) == 1:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        # Windows-1252 decodes nearly anything, so take it only for Western text: few high bytes, none of them UTF-8.
        rest = data.decode("utf-8", errors="ignore")
        if encoding == "utf-8" and rest.isascii() and len(rest) > 0.9 * len(data) and 0 not in data:
            try:
                text = data.decode("cp1252")
            except UnicodeDecodeError:
                pass
            else:
                log.warning(f"{name}, line {line}: not UTF-8, so the file is read as Windows-1252")
                return text
        raise UserError(f"{name}, line {line}: not valid {encoding.upper()} text; save the file as UTF-8") from None
