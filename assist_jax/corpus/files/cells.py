"""Turns typed values, such as the cells of a DataFrame or a workbook, into the text that a person would have typed."""

import datetime
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from assist_jax.errors import UserError

_EXACT_UP_TO = 2**53
"""A larger float may have lost digits. It keeps its exponent, by which a rounded id is recognised."""
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1f]")


def json_value(value: Any) -> Any:
    """Returns `value` as a JSON file gives it to the readers: numbers and times as text, and NaN as None."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, Mapping):
        return {str(key): json_value(item) for key, item in value.items()}
    if isinstance(value, bytes | bytearray):
        return _text_in(value)
    if isinstance(value, Iterable):
        return list(map(json_value, sorted(value, key=str) if isinstance(value, set | frozenset) else value))
    if type(value).__name__ in ("NAType", "NaTType"):  # The missing values of pandas, which is not imported here.
        return None
    if isinstance(value, float | np.floating):
        # pandas turns a column of whole numbers into floats as soon as one cell is empty.
        whole = value.is_integer() and math.fabs(value) < _EXACT_UP_TO
        return None if math.isnan(value) else str(int(value) if whole else value)
    return _time_text(value) if isinstance(value, datetime.datetime | datetime.time) else str(value)


def is_binary(cells: Iterable[Any], title: str, name: str) -> bool:
    """Tells whether the column `title` of the table `name` holds audio, images or the like, which no reader uses.

    Older programs store text as bytes too. Such a column is refused if it is not in UTF-8.
    """
    stored = [cell for cell in cells if isinstance(cell, bytes | bytearray)]
    if any(map(_BINARY.search, stored)):
        return True
    if unread := [cell for cell in stored if _text_in(cell) is None]:
        raise UserError(f"{name}: the column {title!r} holds {unread[0][:40]!r}, which is not UTF-8; decode or drop it")
    return False


def _text_in(stored: bytes | bytearray) -> str | None:
    try:
        return None if _BINARY.search(stored) else stored.decode()
    except UnicodeDecodeError:
        return None


def _time_text(value: datetime.datetime | datetime.time) -> str:
    clock = value.strftime("%H:%M:%S" if value.second else "%H:%M")
    return clock if isinstance(value, datetime.time) else f"{value.date()} {clock}".removesuffix(" 00:00")
