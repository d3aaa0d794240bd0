"""MPNet (Song et al., 2020): BERT's layers, whose attention scores share one learned bias for each distance."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from assist_jax.encoders import bert
from assist_jax.encoders.roberta import with_skipped_positions
from assist_jax.nn.attention import biased_attention, offsets

TORCH_NAMES = bert.TORCH_NAMES | {
    "distance_bias": "encoder.relative_attention_bias",
    "query": "attention.attn.q",
    "key": "attention.attn.k",
    "value": "attention.attn.v",
    "attention_out": "attention.attn.o",
    "attention_norm": "attention.LayerNorm",
}
_BUCKET_STARTS = np.array([*range(9), 12, 16, 23, 32, 46, 64, 91])
"""The least distance in each bucket. From 8 on they grow by a factor of the root of 2, rounded up."""
_BUCKETS = 2 * len(_BUCKET_STARTS)
"""Keys before the query have the first half of the buckets, and keys after it the second."""


def shape_of(config: dict[str, Any], name: str) -> bert.BertShape:
    """Reads the architecture from the complete config of the encoder called `name`."""
    bert.check_settings(config, name, relative_attention_num_buckets=(_BUCKETS,))
    shape = bert.shape_of(config | {"type_vocab_size": 0}, name)
    return with_skipped_positions(replace(shape, family="mpnet"), 2)


class MpNet(bert.Bert):
    """The embeddings and the layers of MPNet. It takes the arguments of `Bert`."""

    families = ("mpnet",)
    own_attention = True

    def __init__(self, shape: bert.BertShape, dtype: Any, rngs: nnx.Rngs) -> None:
        super().__init__(shape, dtype, rngs)
        self.distance_bias = nnx.Embed(_BUCKETS, shape.num_attention_heads, rngs=rngs)

    def attention(self, position: jax.Array) -> bert.Attention:
        """Returns attention with the bias of these positions, which is computed once for all the layers."""
        offset = offsets(position)
        bucket = (abs(offset)[..., None] >= _BUCKET_STARTS[1:]).sum(-1) + _BUCKETS // 2 * (offset > 0)
        # The gradient of a lookup would scatter a number for every pair of tokens into the same 32 rows.
        chosen, table = jax.nn.one_hot(bucket, _BUCKETS), self.distance_bias.embedding[...]
        bias = jnp.einsum("rqkb,bh->rhqk", chosen, table, precision=jax.lax.Precision.HIGHEST)
        return lambda q, k, v, segment_ids, dropout, dtype, _: biased_attention(
            q, k, v, segment_ids, dropout, dtype, bias
        )
