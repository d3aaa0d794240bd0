"""Recognises a file's format and reads it. A new format is one module and one line in `FORMATS`."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from assist_jax.console import log
from assist_jax.corpus import jsonl, star_tsv
from assist_jax.corpus.dialogue import Dialogue
from assist_jax.corpus.sources import Source, list_sources
from assist_jax.errors import UserError, some


class Format(NamedTuple):
    """How to tell a layout from the start of a file, and how to parse it."""

    name: str
    recognises: Callable[[str], bool]
    read: Callable[[Source], Iterator[Dialogue]]


FORMATS = (
    Format("JSON Lines", jsonl.recognises, jsonl.read),
    Format("STAR TSV", star_tsv.recognises, star_tsv.read),
)

_SPLIT_STEMS = {"train": ("train",), "dev": ("dev", "val", "valid", "validation"), "test": ("test",)}


def recognise(source: Source) -> Format | None:
    """The file's format, if it is a known one."""
    head = source.text(2**16)
    if not head.strip():
        raise UserError(f"{source.name} is empty; give a file with dialogues")
    return next((layout for layout in FORMATS if layout.recognises(head)), None)


def read_source(source: Source, *, keep_empty: bool = False) -> list[Dialogue]:
    """The dialogues of one file. Repeated ones, and by default empty ones, are dropped with a warning."""
    layout = recognise(source)
    if layout is None:
        known = " or ".join(layout.name for layout in FORMATS)
        raise UserError(f"{source.name} is in no known format; give {known} (see docs/data.md)")
    dialogues = _distinct(layout.read(source), source.name)
    if empty := [dialogue.id for dialogue in dialogues if not dialogue.turns]:
        log.warning(
            f"{source.name}: {len(empty)} dialogue(s) without turns{'' if keep_empty else ' left out'}: {some(empty)}"
        )
    if len(empty) == len(dialogues):
        raise UserError(f"{source.name} holds no turns; give a file with dialogues")
    return [dialogue for dialogue in dialogues if dialogue.turns or keep_empty]


def read_file(path: Path, *, keep_empty: bool = False) -> list[Dialogue]:
    """The dialogues of a file, or of the only file in a folder or zip."""
    return read_source(only_source(path), keep_empty=keep_empty)


def only_source(path: Path) -> Source:
    """The file at `path`, or the only file in the folder or zip there."""
    sources = list_sources(path)
    if len(sources) != 1:
        raise UserError(f"{path} holds {len(sources)} files; name the one to read")
    return sources[0]


def find_splits(path: Path) -> dict[str, Source]:
    """The train, dev and test files in a folder or zip, found by name."""
    sources = list_sources(path)
    found = {}
    for split, stems in _SPLIT_STEMS.items():
        matches = [source for source in sources if source.stem in stems]
        if len(matches) > 1:
            raise UserError(
                f"{path} holds several {split} files ({some(s.name for s in matches)}); "
                "name each split with --train, --dev and --test"
            )
        if matches:
            found[split] = matches[0]
    return found


def _distinct(dialogues: Iterable[Dialogue], name: str) -> list[Dialogue]:
    by_id: dict[str, Dialogue] = {}
    repeated = []
    for dialogue in dialogues:
        if dialogue.id not in by_id:
            by_id[dialogue.id] = dialogue
        elif by_id[dialogue.id] == dialogue:
            repeated.append(dialogue.id)
        else:
            raise UserError(f"{name}: two different dialogues have the id {dialogue.id}; give each its own")
    if repeated:
        log.warning(f"{name}: {len(repeated)} exact repeat(s) left out: {some(repeated)}")
    return list(by_id.values())
