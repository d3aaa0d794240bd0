"""Presents a Parquet file as JSON Lines, so that it may hold any layout that JSON may."""

import io
import json
from collections.abc import Iterator

from assist_jax.corpus.cells import json_value
from assist_jax.errors import UserError, in_brief


def json_lines(content: bytes, name: str) -> Iterator[bytes]:
    """Yields a line for each row of the Parquet file `name`, given its bytes."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise UserError(f'{name} is a Parquet file, which needs pyarrow: pip install ".[parquet]"') from None
    try:
        for batch in pyarrow.parquet.ParquetFile(io.BytesIO(content)).iter_batches(batch_size=256, use_threads=False):
            for row in batch.to_pylist():
                row.pop("__index_level_0__", None)  # pandas stores an unnamed index under this name.
                yield json.dumps(json_value(row)).encode() + b"\n"
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise UserError(f"{name} is not a whole Parquet file ({in_brief(error)}); copy or download it again") from None
