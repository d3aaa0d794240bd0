"""STAR's table, which `layouts.table` reads along with its kin."""

from assist_jax.corpus.layouts.table import read
from assist_jax.corpus.layouts.table_rows import find_header
from assist_jax.corpus.options import TableOptions

__all__ = ["read", "recognises"]


def recognises(head: str) -> bool:
    """Tells whether `head`, the start of a file, holds a table's header."""
    return find_header(enumerate(head.splitlines(), start=1), TableOptions()) is not None
