"""Finds the predicted and the gold state in one turn of a tracker's output, under their usual names."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from assist_jax.corpus.fields import Fields, names_for
from assist_jax.corpus.notes import Notes
from assist_jax.corpus.records import Malformed
from assist_jax.corpus.state_forms import flat_state

_COLUMN = re.compile(
    r"(?:slot_)?(?P<before>pred|predicted|prediction|gold|gt|true|groundtruth|label)[_:. ](?P<slot>.+)"
    r"|(?P<stem>.+)[_:. ](?P<after>pred|predicted|prediction|gold|gt|true|label)",
    re.IGNORECASE,
)
"""A column for one side of one slot, such as TripPy's `slot_prediction_hotel-area`, or `area_gold`."""
_COPIED = "§§"
"""TripPy puts this before a value that it took from the system's words."""

Sides = tuple[Any, Any]
"""The predicted and the gold state of a turn. Either is None if the turn lacks it."""


def sides_of(turn: Mapping[str, Any], fields: Fields) -> Sides | None:
    """Returns a turn's states, or None if nothing in it is marked as a prediction."""
    if key := fields.key(turn, "predicted"):
        has_gold = fields.key(turn, "gold") not in (None, key)
        gold = state_in(fields.get(turn, "gold") or {}, fields) if has_gold else None
        try:
            return state_in(fields.get(turn, "predicted"), fields), gold
        except Malformed as error:  # A language model's answer may be anything.
            fields.notes.add("prediction(s) that are no state count as missing", str(error).partition(";")[0])
            return None, gold
    if turn and all(fields.key(cell, "predicted", str | None) for cell in turn.values()):  # ASSIST's and STAR's files.
        predicted = {slot: fields.get(cell, "predicted") for slot, cell in turn.items()}
        gold = {slot: fields.get(cell, "gold") for slot, cell in turn.items() if fields.key(cell, "gold")}
        return predicted, gold or None
    if columns := slot_columns(tuple(turn)):
        fields.notes.fields.setdefault("predicted and gold", f"{' and '.join(next(iter(columns.values())))}, ...")
        predicted, gold = ({slot: _unmarked(turn[keys[side]]) for slot, keys in columns.items()} for side in (0, 1))
        return predicted, gold
    return None


def state_in(value: Any, fields: Fields) -> Any:
    """Returns a field's value in a form that `States.add` takes. ConvLab-3 wraps it as `{"state": {...}}`."""
    if isinstance(value, dict) and (inner := names_for("state", tuple(value), fields.options)):
        value = value[inner[0]] if isinstance(value[inner[0]], dict | list) else value
    return None if value is None else flat_state(value)


def note_other_states(turn: Mapping[str, Any], read: str | None, notes: Notes) -> None:
    """Notes the objects beside a turn's only known state, `read`, since one of them may be the real prediction."""
    for key, value in turn.items():
        if key not in (read, "confidence", "value_confidence") and value and isinstance(value, dict):
            notes.add(
                f"turn(s) hold an object beside {read!r} (if it is the prediction, pass --columns=predicted=NAME)", key
            )


@lru_cache(maxsize=64)
def slot_columns(keys: tuple[str, ...]) -> dict[str, tuple[str, str]]:
    """Returns the predicted and the gold column of each slot that has both among `keys`."""
    predicted, gold = dict[str, str](), dict[str, str]()
    for key in keys:
        if column := _COLUMN.fullmatch(key):
            side = predicted if (column["before"] or column["after"]).lower().startswith("pred") else gold
            side[column["slot"] or column["stem"]] = key
    return {slot: (key, gold[slot]) for slot, key in predicted.items() if slot in gold}


def _unmarked(value: Any) -> Any:
    return value.removeprefix(_COPIED).strip() if isinstance(value, str) else value
