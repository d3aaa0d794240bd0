"""JSON with a list of turns that each hold both texts, under any names. The simulated M2M dialogues are like this."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from assist_jax.corpus import jsonl
from assist_jax.corpus.dialogue import Dialogue, Turn
from assist_jax.corpus.fields import Fields
from assist_jax.corpus.layouts import base
from assist_jax.corpus.records import Malformed, Record, each, labelled_turn
from assist_jax.corpus.sources import Source
from assist_jax.corpus.state_forms import flat_state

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
        return renamed or record.options.system_replies
    return fits(record) and any(record.options.titles.get("state", "").split(".")[0] in turn for turn in turns)


def read(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a file. One without an id is named after the file and its position in it."""
    fields, numbers = Fields(source.options, source.notes), count(1)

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
