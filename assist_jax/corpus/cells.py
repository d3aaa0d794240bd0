"""Turns typed values, such as the cells of a DataFrame or a workbook, into the text that a person would have typed."""

import datetime
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

_EXACT_UP_TO = 2**53
"""A larger float may have lost digits. It keeps its exponent, by which a rounded id is recognised."""


def json_value(value: Any) -> Any:
    """Returns `value` as a JSON file gives it to the readers: numbers and times as text, and NaN as None."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, Mapping):
        return {str(key): json_value(item) for key, item in value.items()}
    if isinstance(value, bytes):  # Audio or an image, which no reader uses.
        return None
    if isinstance(value, Iterable):
        return list(map(json_value, sorted(value, key=str) if isinstance(value, set | frozenset) else value))
    if type(value).__name__ in ("NAType", "NaTType"):  # The missing values of pandas, which is not imported here.
        return None
    if isinstance(value, float | np.floating):
        # pandas turns a column of whole numbers into floats as soon as one cell is empty.
        whole = value.is_integer() and math.fabs(value) < _EXACT_UP_TO
        return None if math.isnan(value) else str(int(value) if whole else value)
    return _time_text(value) if isinstance(value, datetime.datetime | datetime.time) else str(value)


def _time_text(value: datetime.datetime | datetime.time) -> str:
    clock = value.strftime("%H:%M:%S" if value.second else "%H:%M")
    return clock if isinstance(value, datetime.time) else f"{value.date()} {clock}".removesuffix(" 00:00")
