"""Presents a Parquet file as JSON Lines, so that it may hold any layout that JSON may."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from assist_jax.corpus.cells import is_binary, json_value
from assist_jax.errors import UserError, in_brief


def json_lines(content: bytes, name: str) -> Iterator[bytes]:
    """Yields a line for each row of the Parquet file `name`, given its bytes."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise UserError(f'{name} is a Parquet file, which needs pyarrow: pip install ".[parquet]"') from None
    left_out = {"__index_level_0__"}  # pandas stores an unnamed index under this name.
    try:
        for batch in pyarrow.parquet.ParquetFile(io.BytesIO(content)).iter_batches(batch_size=256, use_threads=False):
            rows, kinds = batch.to_pylist(), {field.name: field.type for field in batch.schema}
            for title, kind in kinds.items():
                if title not in left_out and is_binary((row[title] for row in rows), title, name):
                    left_out.add(title)
                if re.search("float|map", str(kind)):
                    rows = [row | {title: _as_stored(row[title], kind)} for row in rows]
            for row in rows:
                kept = {title: cell for title, cell in row.items() if title not in left_out}
                yield json.dumps(json_value(kept)).encode() + b"\n"
    except UserError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise UserError(f"{name} is not a whole Parquet file ({in_brief(error)}); copy or download it again") from None


def _as_stored(value: Any, kind: Any) -> Any:
    """Undoes what pyarrow does to a value of this type. It widens a float32 `4.1` to `4.099999904632568`."""
    from pyarrow import types

    if value is None:
        return None
    if types.is_floating(kind):
        return np.dtype(f"float{kind.bit_width}").type(value)
    if types.is_struct(kind):
        return {field.name: _as_stored(value[field.name], field.type) for field in kind}
    if types.is_map(kind):
        return {json_value(key): _as_stored(item, kind.item_type) for key, item in value}
    if types.is_dictionary(kind):
        return _as_stored(value, kind.value_type)
    return [_as_stored(item, kind.value_type) for item in value] if types.is_nested(kind) else value
