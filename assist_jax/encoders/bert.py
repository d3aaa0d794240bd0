"""BERT in Flax NNX, over packed rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from assist_jax.nn.dropout import NO_DROPOUT, Dropout
from assist_jax.nn.kernels import PLAIN, Kernel
from assist_jax.nn.products import Dense, together

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    # Exact, as BERT's is; JAX's default is the tanh form, and its exact one goes through the slower erfc.
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
    "gelu_new": partial(jax.nn.gelu, approximate=True),
    "gelu_pytorch_tanh": partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
}


@dataclass(frozen=True)
class BertShape:
    """The architecture, under the names that a Hugging Face config.json uses."""

    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    intermediate_size: int
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12
    hidden_act: str = "gelu"


def _norm(shape: BertShape, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(shape.hidden_size, epsilon=shape.layer_norm_eps, rngs=rngs)


class BertLayer(nnx.Module):
    """Self-attention and a feed-forward block, each followed by a residual sum and LayerNorm."""

    def __init__(self, shape: BertShape, dtype: Any, rngs: nnx.Rngs) -> None:
        linear = partial(Dense, dtype=dtype, rngs=rngs)
        width = shape.hidden_size
        self.heads, self.activation, self.dtype = shape.num_attention_heads, shape.hidden_act, dtype
        self.query, self.key, self.value = linear(width, width), linear(width, width), linear(width, width)
        self.attention_out = linear(width, width)
        self.attention_norm = _norm(shape, rngs)
        self.expand, self.contract = linear(width, shape.intermediate_size), linear(shape.intermediate_size, width)
        self.output_norm = _norm(shape, rngs)

    def __call__(
        self, x: jax.Array, segment_ids: jax.Array, dropout: Dropout, kernel: Kernel = PLAIN.kernel
    ) -> jax.Array:
        """x and the result: [rows * tokens, hidden]."""
        q, k, v = (
            part.reshape(*segment_ids.shape, self.heads, -1) for part in together(x, self.query, self.key, self.value)
        )
        attended = kernel(q, k, v, segment_ids, dropout, self.dtype).reshape(x.shape)
        x = self.attention_norm(x + dropout.hidden(self.attention_out(attended)))
        return self.output_norm(x + dropout.hidden(self.contract(ACTIVATIONS[self.activation](self.expand(x)))))


class Bert(nnx.Module):
    """The encoder. Matrix products run in `dtype`; weights, sums, softmax and LayerNorm are float32."""

    def __init__(self, shape: BertShape, dtype: Any, rngs: nnx.Rngs) -> None:
        embed = partial(nnx.Embed, features=shape.hidden_size, rngs=rngs)
        self.words = embed(shape.vocab_size)
        self.positions = embed(shape.max_position_embeddings)
        self.segments = embed(shape.type_vocab_size)
        self.norm = _norm(shape, rngs)
        self.layers = nnx.List([BertLayer(shape, dtype, rngs) for _ in range(shape.num_hidden_layers)])
        self.execution = PLAIN

    def __call__(
        self,
        token: jax.Array,
        position: jax.Array,
        segment: jax.Array,
        segment_ids: jax.Array,
        dropout: Dropout = NO_DROPOUT,
        extra: jax.Array | None = None,
    ) -> jax.Array:
        """Integer arrays of shape [rows, tokens] to [rows, tokens, hidden]. `extra` is added to the embeddings."""
        segments = self.segments.embedding[...]
        x = (
            self.words(token)
            + self.positions(position)
            + jnp.where(segment[..., None] > 0, segments[:2][-1], segments[0])
        )
        x = x if extra is None else x + extra
        x = dropout.hidden(self.norm(x.reshape(token.size, -1)))
        for layer in self.layers:
            apply = partial(layer, segment_ids=segment_ids, dropout=dropout, kernel=self.execution.kernel)
            x = (jax.checkpoint(apply) if self.execution.remat else apply)(x)
        return x.reshape(*token.shape, -1)
