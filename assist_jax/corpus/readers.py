"""Recognises a file's layout and reads it. A new layout is one module in `layouts` and one line in `FORMATS`."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from assist_jax.corpus import jsonl
from assist_jax.corpus.files.in_memory import source_of
from assist_jax.corpus.files.notes import Notes
from assist_jax.corpus.files.records import Record, container_of, first_record, is_json
from assist_jax.corpus.files.sources import Source, list_sources
from assist_jax.corpus.layouts import chat, exchanges, multiwoz_like, rasa, rows, schema_guided, table, workbook, woz
from assist_jax.corpus.layouts.table_header import find_header, missing_header, splits_of
from assist_jax.dialogue import Dialogue
from assist_jax.errors import UserError, some
from assist_jax.storage import file_digest


class Format(NamedTuple):
    """How to tell a layout from the start of a file, and how to read it.

    Attributes:
        name: What `prepare` calls it.
        recognises: Tells from the first characters of a file whether it may be in this layout.
        read: Yields the dialogues of a file.
        fits: For a JSON layout, tells whether the file's first record, which is an object, is in it.
        fields: Which keys are read, if they are fixed. Other readers record those that they find in `Notes.fields`.
    """

    name: str
    recognises: Callable[[str], bool]
    read: Callable[[Source], Iterator[Dialogue]]
    fits: Callable[[Record], bool] | None = None
    fields: str = ""


_OURS = "id=id, system=system, user=user, state=state"
_WOZ = "id=dialogue_idx, system=system_transcript, user=transcript, state="
_SGD = "id=dialogue_id, speaker=speaker, text=utterance, state="
_TABLE = Format("STAR TSV", table.recognises, table.read)
_RASA = Format(
    "Rasa events", is_json, rasa.read, rasa.fits, "id=sender_id, text=user and bot events, state=slot events"
)
_WORKBOOK = Format("workbook", lambda _: False, workbook.read)
FORMATS = (
    Format("chat log", is_json, chat.read, chat.is_named),
    Format("JSON turns", is_json, exchanges.read, exchanges.is_named),
    Format("JSON Lines", is_json, jsonl.read, jsonl.fits, _OURS),
    Format(
        "DialogStudio",
        is_json,
        schema_guided.read_dialogstudio,
        schema_guided.fits_dialogstudio,
        "user=user utterance, state=dst accumulated",
    ),
    Format(
        "raw MultiWOZ",
        is_json,
        multiwoz_like.read_raw_multiwoz,
        multiwoz_like.fits_raw_multiwoz,
        "text=text, state=the reply's metadata",
    ),
    Format(
        "RiSAWOZ",
        is_json,
        multiwoz_like.read_risawoz,
        multiwoz_like.fits_risawoz,
        "user=user_utterance, state=inform slot-values",
    ),
    Format("WOZ 2.0", is_json, woz.read_trade, woz.fits_woz, f"{_WOZ}the inform acts"),
    Format("ASSIST v2", is_json, woz.read_trade, woz.fits_v2, f"{_WOZ}turn_label, added up"),
    Format("TRADE", is_json, woz.read_trade, woz.fits_trade, f"{_WOZ}belief_state"),
    Format(
        "CamRest676", is_json, woz.read_camrest, woz.fits_camrest, "user=usr.transcript, system=sys.sent, state=usr.slu"
    ),
    Format(
        "DSTC2",
        is_json,
        woz.read_dstc2,
        woz.fits_dstc2,
        "user=transcription, system=output.transcript, state=goal-labels",
    ),
    Format("Hugging Face", is_json, schema_guided.read_hugging_face, schema_guided.fits_hugging_face, f"{_SGD}frames"),
    Format("MultiWOZ 2.2", is_json, schema_guided.read_sgd, schema_guided.fits_multiwoz, f"{_SGD}frames"),
    Format("SGD", is_json, schema_guided.read_sgd, schema_guided.fits_sgd, f"{_SGD}frames"),
    Format("ConvLab-3", is_json, schema_guided.read_convlab, schema_guided.fits_convlab, f"{_SGD}state"),
    Format(
        "CrossWOZ",
        is_json,
        multiwoz_like.read_crosswoz,
        multiwoz_like.fits_crosswoz,
        "text=content, state=the reply's sys_state_init",
    ),
    _RASA,
    Format("chat log", is_json, chat.read, chat.fits),
    Format("JSON turns", is_json, exchanges.read, exchanges.fits),
    Format("rows", is_json, rows.read, rows.fits),
    Format("JSON Lines", is_json, jsonl.read, jsonl.may_fit, _OURS),
    _TABLE,
)
"""The first that fits a file reads it. A name comes twice where flags or a loose test also lead to its reader."""
_REGISTERED: dict[str, Format] = {}


def register_corpus_format(
    name: str, recognises: Callable[[str], bool], read: Callable[[Source], Iterable[Dialogue | dict[str, Any]]]
) -> None:
    """Adds a reader for a text format of your own. Every command tries it before the built-in ones.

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


def registered_format(source: Source) -> Format | None:
    """Returns the format that a user has registered for this file, if there is one."""
    own = () if source.is_workbook else _REGISTERED.values()
    return next((layout for layout in own if layout.recognises(source.text(2**16))), None)


def recognise(source: Source) -> Format | None:
    """Returns the file's format, or None if it is not a known one."""
    if source.is_workbook:
        return _RASA if rasa.is_table(source) else _WORKBOOK
    head = source.text(2**16)
    if not head.strip():
        raise UserError(f"{source.name} is empty; give a file with dialogues")
    if own := registered_format(source):
        return own
    if not is_json(head):
        if rasa.is_table(source):
            return _RASA
        kind = table.kind_of(find_header(source.lines(), source.options))
        return _TABLE._replace(name=kind) if kind else None
    record = first_record(source)
    for layout in FORMATS if record and isinstance(record.content, dict) else ():
        if record and layout.fits and layout.fits(record):
            in_one_piece = layout.read is jsonl.read and container_of(source) != "lines"
            return layout._replace(name="JSON") if in_one_piece else layout
    return None


def required_format(source: Source) -> Format:
    """Returns the file's format. An unknown one is refused, with the flags that would make it readable."""
    if layout := recognise(source):
        return layout
    head = source.text(2**16).lstrip()
    if is_json(head):
        hint = _json_advice(first_record(source))
    elif is_json(head.partition("\n")[2] or "?"):
        hint = "its first line is not JSON, and must be removed"
    else:
        hint = missing_header(
            max((c for line in head.splitlines()[:9] for c in splits_of(line).values()), key=len, default=[])
        )
    raise UserError(f"{source.name} is in no known format; {hint} (see docs/data.md)")


def _json_advice(record: Record | None) -> str:
    if not (record and isinstance(record.content, dict)):
        return 'a dialogue in JSON is an object with "id" and "turns", or "messages"'
    for key, items in record.content.items():
        if isinstance(items, list) and items and isinstance(items[0], dict):
            return (
                f"its keys are {some(map(repr, record.content), 12)}, and those in {key!r} are "
                f"{some(map(repr, items[0]), 12)}; name the ones to read with "
                "--columns=id=KEY,turns=KEY,user=KEY,system=KEY,state=KEY, "
                "or for a list of messages with speaker=KEY,text=KEY in place of user and system"
            )
    return missing_header(list(map(repr, record.content)))


def read_source(source: Source, *, keep_empty: bool = False) -> list[Dialogue]:
    """Returns the dialogues of one file as they are stored, without the checks and merging of `intake.read_split`.

    Exact repeats are dropped with a warning, and so are dialogues without turns unless `keep_empty` is set.
    """
    source = replace(source, notes=Notes())
    with uncollected():
        dialogues = distinct(required_format(source).read(source), source.name, source.notes, keep_empty)
    source.notes.tell(source.name)
    return dialogues


def read_file(path: Path, *, keep_empty: bool = False, written_as: str | None = None) -> list[Dialogue]:
    """Returns what `read_source` makes of a file, or of the only file in a folder or zip.

    Args:
        path: The file.
        keep_empty: Whether to keep dialogues that have no turns.
        written_as: The digest that the file had when this project wrote it. If it still has it, it is in UTF-8.
    """
    encoding = "utf-8" if written_as and written_as == file_digest(path) else None
    return read_source(replace(only_source(path), encoding=encoding), keep_empty=keep_empty)


def only_source(path: Path) -> Source:
    """Returns the file at `path`, or the only file in the folder or zip there."""
    sources = list_sources(path)
    if len(sources) != 1:
        raise UserError(f"{path} holds {len(sources)} files; name the one to read")
    return sources[0]


def distinct(dialogues: Iterable[Dialogue], name: str, notes: Notes, keep_empty: bool = False) -> list[Dialogue]:
    """Drops exact repeats, and empty dialogues unless `keep_empty` is set. `name` is their file, for messages."""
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
