"""Recognises a file's format and reads it. A new format is one module and one line in `FORMATS`."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from assist_jax.corpus import jsonl, star_tsv
from assist_jax.corpus.dialogue import Dialogue
from assist_jax.corpus.discovery import by_name
from assist_jax.corpus.in_memory import source_of
from assist_jax.corpus.layouts import chat, convlab, raw_multiwoz, rows, sgd, table, trade
from assist_jax.corpus.layouts.table_rows import find_header
from assist_jax.corpus.notes import Notes
from assist_jax.corpus.records import Record, container_of, first_record, is_json
from assist_jax.corpus.sources import Source, list_sources
from assist_jax.errors import UserError, some


class Format(NamedTuple):
    """How to tell a layout from the start of a file, and how to parse it."""

    name: str
    recognises: Callable[[str], bool]
    read: Callable[[Source], Iterator[Dialogue]]
    fits: Callable[[Record], bool] | None = None
    """For a JSON layout: whether the file's first record, which is an object, is of it."""


_TABLE = Format("STAR TSV", star_tsv.recognises, table.read)
FORMATS = (
    Format("JSON Lines", is_json, jsonl.read, jsonl.fits),
    Format("raw MultiWOZ", is_json, raw_multiwoz.read, raw_multiwoz.fits),
    Format("ASSIST v2", is_json, trade.read, trade.fits_v2),
    Format("TRADE", is_json, trade.read, trade.fits),
    Format("MultiWOZ 2.2", is_json, sgd.read, sgd.fits_multiwoz),
    Format("SGD", is_json, sgd.read, sgd.fits),
    Format("ConvLab-3", is_json, convlab.read, convlab.fits),
    Format("chat log", is_json, chat.read, chat.fits),
    Format("rows", is_json, rows.read, rows.fits),
    Format("JSON Lines", is_json, jsonl.read, jsonl.may_fit),
    _TABLE,
)
_REGISTERED: dict[str, Format] = {}


def register_corpus_format(
    name: str, recognises: Callable[[str], bool], read: Callable[[Source], Iterable[Dialogue | dict[str, Any]]]
) -> None:
    """Adds a reader for a file format of your own. It is tried before the built-in ones, by every command.

    Args:
        name: What `prepare` calls the format. Registering a name again replaces its reader.
        recognises: Given the first 65,536 characters of a file, tells whether the file is in this format.
        read: Given the file, yields its dialogues, each a `Dialogue` or a dict like
            `{"id": "d1", "turns": [{"system": "", "user": "...", "state": {}}]}`. The file has a `name`, and gives
            its content as `text()`, or as `lines()` with their numbers. Raise `UserError` for bad input.
    """

    def checked(source: Source) -> Iterator[Dialogue]:
        if dialogues := list(read(source)):
            yield from jsonl.read(replace(source_of(dialogues, f"{source.name} as {name}"), notes=source.notes))

    _REGISTERED[name] = Format(name, recognises, checked)


def recognise(source: Source) -> Format | None:
    """The file's format, if it is a known one."""
    head = source.text(2**16)
    if not head.strip():
        raise UserError(f"{source.name} is empty; give a file with dialogues")
    if own := next((layout for layout in _REGISTERED.values() if layout.recognises(head)), None):
        return own
    record = first_record(source) if is_json(head) else None
    for layout in FORMATS:
        if layout is _TABLE:
            if not is_json(head) and (kind := table.kind_of(find_header(source.lines(), source.options))):
                return layout._replace(name=kind)
        elif layout.recognises(head) and (
            layout.fits is None or (record and isinstance(record.content, dict) and layout.fits(record))
        ):
            in_one_piece = layout.read is jsonl.read and container_of(source) != "lines"
            return layout._replace(name="JSON") if in_one_piece else layout
    return None


def required_format(source: Source) -> Format:
    """The file's format."""
    if layout := recognise(source):
        return layout
    head = source.text(2**16).lstrip()
    if is_json(head):
        hint = 'a dialogue in JSON has "id" and "turns", or "messages"'
    elif is_json(head.partition("\n")[2] or "?"):
        hint = "its first line is not JSON, and must be removed"
    else:
        hint = "a table needs a header with a column of dialogue ids and one of user text, which --columns can name"
    raise UserError(f"{source.name} is in no known format; {hint} (see docs/data.md)")


def read_source(source: Source, *, keep_empty: bool = False) -> list[Dialogue]:
    """The dialogues of one file. Repeated ones, and by default empty ones, are dropped with a warning."""
    source = replace(source, notes=Notes())
    with uncollected():
        dialogues = distinct(required_format(source).read(source), source.name, source.notes, keep_empty)
    source.notes.tell(source.name)
    return dialogues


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
    """The train, dev and test files in a folder or zip that has one file for each, found by name."""
    found = by_name(list_sources(path), path)
    for split, sources in found.items():
        if split and len(sources) > 1:
            raise UserError(f"{path} holds several {split} files ({some(s.name for s in sources)}); name one")
    return {split: sources[0] for split, sources in found.items() if split}


def distinct(dialogues: Iterable[Dialogue], name: str, notes: Notes, keep_empty: bool = False) -> list[Dialogue]:
    """The dialogues without exact repeats, and by default without empty ones. `name` is their file or split."""
    by_id: dict[tuple[str, str], Dialogue] = {}
    for dialogue in dialogues:
        if (earlier := by_id.setdefault((dialogue.split, dialogue.id), dialogue)) is dialogue:
            if not dialogue.turns:
                notes.add(f"dialogue(s) without turns{'' if keep_empty else ' left out'}", dialogue.id)
        elif earlier == dialogue:
            notes.add("exact repeat(s) left out", dialogue.id)
        else:
            raise UserError(f"{name}: two different dialogues have the id {dialogue.id}; give each its own")
    if not any(dialogue.turns for dialogue in by_id.values()):
        raise UserError(f"{name} holds no turns; give a file with dialogues")
    return [dialogue for dialogue in by_id.values() if dialogue.turns or keep_empty]


@contextmanager
def uncollected() -> Iterator[None]:
    """Pauses the garbage collector, which would walk all that has been read again and again, and free nothing."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
