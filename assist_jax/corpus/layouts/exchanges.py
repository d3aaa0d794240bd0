"""JSON with a list of turns that each hold both texts, under any names. The simulated M2M dialogues are like this."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice
from typing import Any

from assist_jax.corpus import jsonl
from assist_jax.corpus.files.fields import Fields, names_for
from assist_jax.corpus.files.records import Malformed, Record, each, labelled_turn, read_records
from assist_jax.corpus.files.sources import Source
from assist_jax.corpus.files.state_forms import flat_state
from assist_jax.corpus.layouts import base
from assist_jax.corpus.layouts.table_header import text_among
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.options import TableOptions

_ROLES = ("system", "user", "state")
_ADVICE = "--columns=turns=KEY,user=KEY,system=KEY,state=KEY names the keys to read"


def fits(record: Record) -> bool:
    """Tells whether a record has turns with the user's text."""
    return any(Fields(record.options).key(turn, "user") for turn in base.first_turns(record))


def is_named(record: Record) -> bool:
    """Tells whether a record needs this reader although another fits: it has other keys, or flags name some."""
    fields, turns = Fields(record.options), base.first_turns(record)
    renamed = any(
        fields.key(turn, role) not in (None, role) and (role not in turn or role in record.options.titles)
        for turn in turns
        for role in _ROLES
    )
    if jsonl.fits(record):
        has_spans = any(isinstance(turn.get("user"), list) for turn in turns)
        has_objects = any(_has_value_objects(turn.get("state")) for turn in turns)
        return (
            renamed
            or has_spans
            or has_objects
            or record.options.system_replies
            or _with_text_keys([record]) != record.options
        )
    return fits(record) and any(record.options.titles.get("state", "").split(".")[0] in turn for turn in turns)


def read(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a file. One without an id is named after the file and its position in it."""
    fields, numbers = Fields(_with_text_keys(list(islice(read_records(source), 100))), source.notes), count(1)

    def dialogue(record: Record) -> Dialogue:
        number, held = next(numbers), dict[str, Any]()

        def turn(item: Any) -> Turn:
            if not isinstance(item, dict):
                raise Malformed("the turn is not an object")
            system, user, state = (fields.get(item, role) for role in _ROLES)
            fields.note_unread(item, (fields.key(item, role) for role in _ROLES), any_word=user is None)
            if state is not None:
                state = flat_state(state)
                if source.options.only_changes:
                    held.update(state)
                    state = held
            return labelled_turn(base.spoken_text(system), base.spoken_text(user), state)

        items = base.turns_of(record, fields)
        made = Dialogue(record.id or f"{source.stem}-{number}", tuple(each("turn", items, turn)))
        keys = [fields.key(items[0], role) for role in ("user", "system")] if items else []
        return base.in_speaking_order(made, source, bool(keys) and [key for key in items[0] if key in keys] == keys)

    return base.read_dialogues(source, dialogue, _ADVICE)


def _has_value_objects(state: Any) -> bool:
    return isinstance(state, dict) and any(isinstance(value, dict) and "value" in value for value in state.values())


def _with_text_keys(records: list[Record]) -> TableOptions:
    """Returns the options with the key of each text, where a likelier name such as `customer` holds a mere label."""
    options = records[0].options
    turns = [(str(number), turn) for number, record in enumerate(records) for turn in base.first_turns(record)]
    ids, keys = [name for name, _ in turns], tuple(dict.fromkeys(key for _, turn in turns for key in turn))
    for role in ("user", "system"):
        names = [name for name in names_for(role, keys, options) if name not in options.ignored]
        columns = {name: [turn.get(name) or "" for _, turn in turns] for name in names}
        are_texts = all(isinstance(cell, str) for cells in columns.values() for cell in cells)
        if len(names) > 1 and are_texts and role not in options.titles:
            key = text_among(columns, [""] * len(turns), ids)
            if key and key != names[0] and any(columns[key]):
                options = replace(options, columns=f"{options.columns},{role}={key}")
    return options
