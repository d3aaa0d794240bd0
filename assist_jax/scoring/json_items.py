"""The entries of a large JSON object, one at a time."""

from assist_jax.corpus.json_stream import MAX_ENTRY_CHARACTERS, json_items

__all__ = ["MAX_ENTRY_CHARACTERS", "json_items"]
