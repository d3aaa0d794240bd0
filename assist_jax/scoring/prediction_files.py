"""Reads the layouts in which trackers publish their output, and any corpus, as states to score."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from assist_jax.corpus import collection, jsonl
from assist_jax.corpus.checks import other_columns, with_usual_spellings, without_other_columns
from assist_jax.corpus.collection import Part, lists_of
from assist_jax.corpus.files.fields import Fields, names_for
from assist_jax.corpus.files.lists import SAMPLE, VALUES
from assist_jax.corpus.files.notes import Notes, Tidying
from assist_jax.corpus.files.records import Malformed, container_of, json_items
from assist_jax.corpus.files.sources import Source, list_sources
from assist_jax.corpus.files.splits import split_named
from assist_jax.corpus.layouts import rasa, workbook
from assist_jax.corpus.layouts.table_header import header_of
from assist_jax.corpus.readers import recognise, registered_format
from assist_jax.corpus.schema import Schema, service_of
from assist_jax.corpus.schema_files import read_described, schema_files
from assist_jax.errors import UserError, some
from assist_jax.options import TableOptions
from assist_jax.scoring import prediction_rows
from assist_jax.scoring.frames import Services
from assist_jax.scoring.prediction_rows import note_other_states, sides_of
from assist_jax.scoring.states import BadState, States
from assist_jax.storage.ownership import stored_record

_GOLD_KEYS = ("gt", "turn_belief")
# The key of a turn's prediction, and the layout that it stands for.
_PREDICTION_KEYS = {"pr": "FGA/GCA", "pred_belief": "T5DST", "pred_bs_ptr": "TRADE", "state": "MultiWOZ_Evaluation"}
_KNOWN = f"{prediction_rows.ADVICE}, or see docs/scoring.md for the other layouts"
_SAMPLE = 100
_TURN_NUMBER = re.compile(r"\s*[0-9]{1,9}\s*")


@dataclass
class StateFile:
    """What a file holds. A file of one side holds `states` alone, which may serve as gold or as predictions."""

    name: str
    layout: str = ""
    states: States = field(default_factory=States)
    gold: States | None = None
    slots: tuple[str, ...] | None = None
    """The schema, if the file came from a prepared folder."""
    fields: str = ""
    """The columns or keys that were read, in words, where the reader had to find them."""
    services: Services | None = None
    """What the corpus's schema says of its services, if there is one."""
    tidied: frozenset[Tidying] = frozenset()
    """What the reader did to the labels, or has left for scoring to do."""
    may_merge: bool = False
    """Whether it is a table whose near values are one value, unless they are compared as typed."""
    left_out_slots: Collection[str] = ()
    """The slots whose labels the reader dropped."""
    other_columns: Collection[str] = ()
    """The columns that are still among the slots, but cannot be any."""
    text_columns: Collection[str] = ()
    """The columns that were taken for texts, in a table whose other columns are slots."""
    lists: str = ""
    """What a list in a state holds, if the layout or `--lists` says so."""
    has_final_states: bool = False
    """Whether each dialogue may have just one state, without a turn's number."""
    is_by_position: bool = False
    """Whether the file has no ids, so that only their order tells whose the states are."""
    row_ids: dict[tuple[str, int], str] = field(default_factory=dict)
    """The ids like `d1_3` that were read as a dialogue and a turn, under those two."""


def read_states(
    path: Path | Source,
    split: str = "test",
    keep_text: bool = False,
    options: TableOptions | None = None,
    merges: bool = True,
) -> StateFile:
    """Reads a tracker's output, or the labels of a corpus.

    Args:
        path: A file, or a folder or zip that holds a corpus.
        split: The split to take from a corpus that holds several.
        keep_text: Whether to keep what was said too, for a report.
        options: The flags that say how files are read.
        merges: Whether to merge a table's near values and drop the columns that are no slots, as `prepare` does.
            Scoring does that itself, since it must treat both sides alike.
    """
    options = options or TableOptions()
    corpus = collection.Collection(path, options)
    source, is_merged = corpus.lone_file(split), options.near_values == "merge"
    if source and not registered_format(source) and prediction_rows.marks_predictions(source):
        found = _read_keyed(source) if prediction_rows.is_keyed_by_dialogue(source) else _read_rows(source, keep_text)
    elif source and not (layout := recognise(source)):
        found = _read_without_texts(source, keep_text)
    elif source and layout and layout.read is jsonl.read and not (merges and is_merged):
        found = _read_json_lines(source, keep_text)
    elif source and source.is_workbook and not _has_dialogues(source):
        found = _read_without_texts(source, keep_text)
    else:
        found = _read_corpus(corpus.choose(split), keep_text, options, merges)
    if not found.states.keys and not (found.gold and found.gold.keys):
        raise UserError(f"{found.name} holds no states; {_KNOWN}")
    found.lists = found.lists or (lists_of(source) if source else "")
    if found.lists == VALUES:
        found.states, found.gold = found.states.with_lists_joined(), found.gold and found.gold.with_lists_joined()
    found.tidied |= {Tidying.NEAR_VALUES} if is_merged else set()
    if not isinstance(path, Source):
        _add_schema(found, corpus.path)
    return found


def _has_dialogues(source: Source) -> bool:
    return rasa.is_table(source) or any(sheet.header(header_of) for sheet in workbook.sheets(source))


def _add_schema(found: StateFile, path: Path) -> None:
    """Adds what a schema.json says: the one in the corpus, or the one beside its file."""
    schema = (path if path.is_dir() else path.parent).resolve() / "schema.json"
    is_ours = schema.is_file() if path.is_dir() else found.states.services and stored_record(schema, "schema")
    if found.layout == "JSON Lines" and is_ours:
        prepared = Schema.load(schema, "prepare the folder again")
        found.slots, found.services = prepared.slots if path.is_dir() else None, Services.of(prepared)
    elif found.states.services:
        files = schema_files(path) or _files_at(schema)
        of_train = [file for file in files if file.path.parent.name == "train"]
        if not of_train and split_named(schema.parent.name):
            of_train = _files_at(schema.parent.with_name("train") / schema.name)
        (declared, about), seen = read_described(files), read_described(of_train)[0]
        if declared.keys() & found.states.slots:
            found.services = Services.of(Schema({}, about=about, seen_services=tuple(set(map(service_of, seen)))))


def _files_at(path: Path) -> list[Source]:
    return list_sources(path) if path.is_file() else []


def _read_corpus(part: Part, keep_text: bool, options: TableOptions, merges: bool) -> StateFile:
    notes, others = part.notes, list[str]()
    if merges:
        parts = without_other_columns({"": part}, options)
        # Matching ignores letter case, so near values are worth a word only where they are merged.
        is_merged = notes.has_slot_columns or options.near_values == "merge"
        [part] = (with_usual_spellings(parts, options) if is_merged else parts).values()
    else:
        others = other_columns(part, options)
    notes.tell(part.name)
    found = StateFile(part.name, part.layout, States.of(part.dialogues, keep_text), fields=part.fields)
    found.tidied, found.other_columns, found.lists = frozenset(notes.tidied), others, notes.lists
    found.may_merge = notes.has_slot_columns and not options.near_values
    return _with_columns(found, notes)


def _with_columns(found: StateFile, notes: Notes) -> StateFile:
    found.left_out_slots = notes.left_out_slots
    if "slots" in notes.fields:
        found.text_columns = [title for role, title in notes.fields.items() if role in ("user", "system")]
    return found


def _read_json_lines(source: Source, keep_text: bool) -> StateFile:
    """Skips the `Turn` objects of the corpus reader, which would take longer than all the scoring."""
    found = StateFile(source.name, "JSON Lines")
    for where, name, turns in jsonl.records(source):
        try:
            if turns and "services" in turns[0]:
                found.states.name_services([jsonl.services_of(turn) for turn in turns if turn.get("state") is not None])
            found.states.add(name, [turn.get("state") for turn in turns])
        except (AttributeError, TypeError):
            raise UserError(f'{where}: a turn is not an object; write it as {{"state": {{...}}}}') from None
        except BadState as error:
            raise UserError(f"{where}, {error}") from None
        if turns and len(found.states.ids) <= _SAMPLE:
            note_other_states(turns[-1], "state", source.notes)
        shows_lists = found.states.has_lists and len(found.states.texts) < SAMPLE
        if (keep_text or shows_lists) and any("user" in turn for turn in turns):
            found.states.texts[name] = [(str(turn.get("system") or ""), str(turn.get("user") or "")) for turn in turns]
    source.notes.tell(source.name)
    return found


def _read_without_texts(source: Source, keep_text: bool) -> StateFile:
    """Reads a file that is no corpus and marks no predictions in rows: plain rows of states, or keyed dialogues."""
    if prediction_rows.is_keyed_by_dialogue(source):
        return _read_keyed(source)
    keys = prediction_rows.first_keys(source)
    roles = {role for role in ("id", "turn", "gold") if names_for(role, tuple(keys), source.options)}
    if len(roles) > 1 or prediction_rows.is_keyed_by_row(source):
        return _read_rows(source, keep_text)
    if roles == {"id"} and prediction_rows.has_a_row_for_each_id(source):
        return _read_rows(source, keep_text)
    if (
        not roles
        and (states := prediction_rows.bare_states(source))
        and (len(states) > 1 or container_of(source) == "array")
    ):
        return _by_position(source, states)
    if not roles and not source.is_workbook and source.text(2**16).lstrip().startswith("{"):
        return _read_keyed(source)
    has = f"its fields are {some(map(repr, keys), 12)}; " if keys else ""
    raise UserError(f"{source.name} is in no known layout; {has}{_KNOWN}")


def _by_position(source: Source, states: list[dict[str, Any]]) -> StateFile:
    """Makes a dialogue of each state. As in DSTC10, a list holds several values."""
    found = StateFile(source.name, "bare states", lists=source.options.lists or VALUES)
    found.is_by_position = found.has_final_states = True
    for number, state in enumerate(states, start=1):
        try:
            found.states.add(f"#{number}", [state])
        except BadState as error:
            raise UserError(f"{source.name}, state {number}, {error}") from None
    return found


def _read_rows(source: Source, keep_text: bool) -> StateFile:
    found, gold = StateFile(source.name, "rows", has_final_states=True), States()
    for name, turns in prediction_rows.read_dialogues(source, keep_text).items():
        found.has_final_states &= all(row.turn is None or row.whole_id for row in turns.values())
        found.row_ids |= {(name, turn): row.whole_id for turn, row in turns.items() if row.whole_id}
        try:
            for side, states in enumerate((found.states, gold)):
                own = [row.sides[side] for row in turns.values()]
                states.add(name, _added_up(own) if source.options.only_changes else own, list(turns))
        except BadState as error:
            raise UserError(f"{source.name}, dialogue {name}, {error}") from None
        if any(row.texts and row.texts[1] for row in turns.values()):
            found.states.texts[name] = [row.texts or ("", "") for row in turns.values()]
    source.notes.tell(source.name)
    found.gold, found.fields = gold if gold.keys else None, source.notes.named_fields
    return _with_columns(found, source.notes)


def _added_up(changes: list[Any]) -> list[Any]:
    """Returns the whole state after each turn, given what each turn changed."""
    held: dict[str, Any] = {}
    return [None if new is None else (held := held | {s: v for s, v in new.items() if v}) for new in changes]


def _read_keyed(source: Source) -> StateFile:
    """Reads `{dialogue: turns}`, where each turn holds a prediction and perhaps its gold."""
    found, gold, fields = StateFile(source.name), States(), Fields(source.options)
    for name, turns in _dialogues(source, found):
        where = f"{source.name}, dialogue {name}"
        if isinstance(turns, dict) and "turns" in turns:
            turns = turns["turns"]
        keys, turns = _in_order(turns, where)
        try:
            used = set().union(*map(dict.keys, turns))
        except TypeError:
            raise UserError(f"{where}: a turn is not an object; {_KNOWN}") from None
        predicted_key, gold_key = (
            next((k for k in names if k in used), None) for names in (_PREDICTION_KEYS, _GOLD_KEYS)
        )
        try:
            if (predicted_key in (None, "state") or source.options.columns) and any(
                sides_of(t, fields) for t in turns[:2]
            ):
                sides, layout = [sides_of(turn, fields) or (None, None) for turn in turns], "rows"
            elif turns and not predicted_key and not gold_key and not found.layout:
                raise Malformed(f"no turn has {', '.join(_PREDICTION_KEYS)} or a gold state; {_KNOWN}")
            else:
                sides = [(turn.get(predicted_key), turn.get(gold_key)) for turn in turns]
                layout = _PREDICTION_KEYS.get(predicted_key or "", "gold only" if gold_key else "")
            found.layout = found.layout or layout
            found.states.add(name, [state for state, _ in sides], keys)
            gold.add(name, [state for _, state in sides], keys)
        except Malformed as error:
            raise UserError(f"{where}: {error}") from None
        except BadState as error:
            raise UserError(f"{where}, {error}") from None
    fields.notes.tell(source.name)
    found.fields = fields.notes.named_fields
    found.gold = gold if gold.keys else None
    return found


def _dialogues(source: Source, found: StateFile) -> Iterator[tuple[str, Any]]:
    """Yields each dialogue's id and turns. SOM-DST's `"DIALOGUE_TURN": [predicted, gold]` is gathered so too."""
    current, turns = "", dict[str, Any]()
    for key, value in json_items(source):
        key = key.strip().encode(errors="backslashreplace").decode()
        name, _, turn = key.rpartition("_")
        if not (isinstance(value, list) and len(value) == 2 and isinstance(value[0], list) and name):
            yield key, value
            continue
        found.layout = "SOM-DST"
        if name != current and turns:
            yield current, turns
            turns = {}
        current, turns[turn] = name, {"pr": value[0], "gt": value[1]}
    if turns:
        yield current, turns


def _in_order(turns: Any, where: str) -> tuple[list[int], list[Any]]:
    if isinstance(turns, list):
        return list(range(len(turns))), turns
    if not isinstance(turns, dict):
        raise UserError(f"{where}: the turns are neither a list nor an object; {_KNOWN}")
    for key in turns:
        if not _TURN_NUMBER.fullmatch(key):
            raise UserError(f"{where}: {key!r} is not a turn number; {_KNOWN}")
    by_number = {int(key): turn for key, turn in turns.items()}
    if len(by_number) < len(turns):
        raise UserError(f"{where}: a turn number comes twice; give each turn its own")
    keys = sorted(by_number)
    return keys, [by_number[key] for key in keys]
