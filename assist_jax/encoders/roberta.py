"""RoBERTa and XLM-R, which compute what `Bert` does once the first rows of their position table are left out."""

from dataclasses import replace
from typing import Any

from assist_jax.encoders import bert


def shape_of(config: dict[str, Any], name: str) -> bert.BertShape:
    """Reads the architecture from the complete config of the encoder called `name`."""
    return with_skipped_positions(replace(bert.shape_of(config, name), family="roberta"), config["pad_token_id"] + 1)


def with_skipped_positions(shape: bert.BertShape, count: int) -> bert.BertShape:
    """Returns the shape of a checkpoint whose first token has position `count`, so that 514 rows hold 512 tokens."""
    return replace(shape, max_position_embeddings=shape.max_position_embeddings - count, skipped_positions=count)
