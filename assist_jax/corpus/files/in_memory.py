"""Presents Python objects as JSON files, so that one set of readers serves files, lists and DataFrames alike."""

import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from assist_jax.corpus import jsonl
from assist_jax.corpus.files.cells import is_binary, json_value
from assist_jax.corpus.files.sources import Source
from assist_jax.dialogue import Dialogue
from assist_jax.errors import UserError

Data: TypeAlias = str | os.PathLike[str] | Iterable[Any] | Source
"""A path or a corpus's name; or a DataFrame, a list of dicts or of `Dialogue`, or whatever else a JSON file holds."""


def is_in_memory(data: Any) -> bool:
    """Tells whether `data` is the content itself, as opposed to a path, a corpus's name or None."""
    return data is not None and not isinstance(data, str | os.PathLike)


def take_in_memory(flags: Mapping[str, Any], *names: str) -> tuple[dict[str, Any], dict[str, Source]]:
    """Takes in-memory data out of keyword arguments, because `Settings` turns every value into text.

    Args:
        flags: The keyword arguments of a call.
        *names: The flags that may hold data.

    Returns:
        The flags, with a name such as `<train>` in place of the data, and the data of each such flag.
    """
    held = {name: source_of(flags[name], name) for name in names if is_in_memory(flags.get(name))}
    return {**flags, **{name: source.name for name, source in held.items()}}, held


def source_of(data: Any, name: str) -> Source:
    """Returns in-memory data as a JSON file that messages call `<name>`."""
    if isinstance(data, Source):
        return data
    if isinstance(data, bytes | io.IOBase) or not isinstance(data, Iterable):
        raise UserError(f"{name} is of type {type(data).__name__}; give a path, a list of dicts or a DataFrame")
    try:
        if isinstance(data, Mapping):
            text = json.dumps(json_value(data))
        else:
            items = _rows(data, name) if hasattr(data, "columns") and hasattr(data, "iloc") else map(_record, data)
            # An item a line makes the line number in a message the number of the item.
            text = "[" + ",\n".join(json.dumps(json_value(item)) for item in items) + "]"
    except RecursionError:
        raise UserError(f"{name} is nested too deeply; flatten it") from None
    if text in ("[]", "{}"):
        raise UserError(f"{name} is empty; give at least one item")
    return Source(f"<{name}>", len(text), partial(io.BytesIO, text.encode()))


def _record(item: Any) -> Any:
    return jsonl.dialogue_record(item) if isinstance(item, Dialogue) else item


def _rows(frame: Any, name: str) -> Iterator[dict[str, Any]]:
    """Yields a DataFrame's rows. The levels of its index count as columns if they have names."""
    titles = ["-".join(filter(None, map(str, t))) if isinstance(t, tuple) else str(t) for t in frame.columns]
    if repeated := [title for title in titles if titles.count(title) > 1]:
        raise UserError(f"{name}: the column {repeated[0]!r} comes twice; remove or rename one")
    levels = {str(level): frame.index.get_level_values(level) for level in frame.index.names if level is not None}
    columns = levels | {title: _cells(frame.iloc[:, number]) for number, title in enumerate(titles)}
    columns = {
        t: cells for t, cells in columns.items() if cells.dtype.kind not in "OS" or not is_binary(cells, t, name)
    }
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _cells(column: Any) -> Any:
    """Returns a column's cells. pandas would widen a float32 that is categorical or Arrow's, which adds digits."""
    as_numpy = np.asarray(column)
    return as_numpy if as_numpy.dtype in (np.float16, np.float32) else column.array
