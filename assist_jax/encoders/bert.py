"""BERT in Flax NNX. It reads packed rows, each of which holds several inputs end to end."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from assist_jax.nn.dropout import NO_DROPOUT, Dropout
from assist_jax.nn.kernels import PLAIN, Kernel
from assist_jax.nn.products import Dense, in_float32, together

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    # BERT's GELU is exact. JAX's default is the tanh form, and its exact one goes through the slower erfc.
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
    "gelu_new": partial(jax.nn.gelu, approximate=True),
    "gelu_pytorch_tanh": partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
}
_ALWAYS_DESCRIBED = {
    *("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"),
    *("max_position_embeddings", "type_vocab_size", "layer_norm_eps", "hidden_act"),
}


@dataclass(frozen=True)
class BertShape:
    """BERT's architecture, under the names that a Hugging Face config.json uses."""

    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    intermediate_size: int
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12
    hidden_act: str = "gelu"

    def described(self) -> dict[str, Any]:
        """Returns the part of a model's id that stands for this architecture, in version 1 of that description.

        A field that is added later is in it only while it differs from its default, so it changes no stored id.
        """
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {
            field.name: value for field, value in values if field.name in _ALWAYS_DESCRIBED or value != field.default
        }


def _norm(shape: BertShape, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(shape.hidden_size, epsilon=shape.layer_norm_eps, rngs=rngs)


def _add_and_norm(norm: nnx.LayerNorm, x: jax.Array, update: jax.Array, dropout: Dropout) -> jax.Array:
    return in_float32(lambda x, update: norm(x + dropout.hidden(update)), x, update)


class BertLayer(nnx.Module):
    """One layer: self-attention and a feed-forward block, each followed by a residual sum and LayerNorm."""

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
        self,
        x: jax.Array,
        segment_ids: jax.Array,
        dropout: Dropout,
        kernel: Kernel = PLAIN.kernel,
        max_segments: int | None = None,
    ) -> jax.Array:
        """Applies the layer.

        Args:
            x: The hidden states, [rows * tokens, hidden].
            segment_ids: Which input each token belongs to, [rows, tokens].
            dropout: The source of dropout masks.
            kernel: The implementation of attention.
            max_segments: The most inputs in a row, if that is known.

        Returns:
            The next hidden states, with the shape and type of `x`.
        """
        q, k, v = (
            part.reshape(*segment_ids.shape, self.heads, -1) for part in together(x, self.query, self.key, self.value)
        )
        attended = kernel(q, k, v, segment_ids, dropout, self.dtype, max_segments).reshape(x.shape)
        x = _add_and_norm(self.attention_norm, x, self.attention_out(attended), dropout)
        expanded = in_float32(ACTIVATIONS[self.activation], self.expand(x))
        return _add_and_norm(self.output_norm, x, self.contract(expanded), dropout)


class Bert(nnx.Module):
    """The embeddings and the layers of BERT, without its pooler.

    Args:
        shape: The architecture.
        dtype: The type of the activations between operations, and of the operands of matrix products. Weights are
            float32, and so is the arithmetic of residual sums, softmax, LayerNorm and the activation function.
        rngs: The source of initial weights.
    """

    def __init__(self, shape: BertShape, dtype: Any, rngs: nnx.Rngs) -> None:
        embed = partial(nnx.Embed, features=shape.hidden_size, rngs=rngs)
        self.words = embed(shape.vocab_size)
        self.positions = embed(shape.max_position_embeddings)
        self.segments = embed(shape.type_vocab_size)
        self.norm = _norm(shape, rngs)
        self.layers = nnx.List([BertLayer(shape, dtype, rngs) for _ in range(shape.num_hidden_layers)])
        self.dtype, self.execution = dtype, PLAIN

    def __call__(
        self,
        token: jax.Array,
        position: jax.Array,
        segment: jax.Array,
        segment_ids: jax.Array,
        dropout: Dropout = NO_DROPOUT,
        extra: jax.Array | None = None,
        max_segments: int | None = None,
    ) -> jax.Array:
        """Encodes a batch of packed rows.

        Args:
            token: The token ids, [rows, tokens].
            position: Each token's position within its own input, [rows, tokens].
            segment: BERT's token type, 0 or 1, [rows, tokens].
            segment_ids: Which input of its row each token belongs to, [rows, tokens], with -1 for padding.
            dropout: The source of dropout masks.
            extra: Vectors that are added to the embeddings, [rows, tokens, hidden].
            max_segments: The most inputs in a row. With it, cuDNN can skip the scores between different inputs.

        Returns:
            The last layer's output in float32, [rows, tokens, hidden].
        """
        segments = self.segments.embedding[...]
        x = (
            self.words(token)
            + self.positions(position)
            + jnp.where(segment[..., None] > 0, segments[:2][-1], segments[0])
        )
        x = x if extra is None else x + extra
        x = dropout.hidden(self.norm(x.reshape(token.size, -1))).astype(self.dtype)
        kernel = self.execution.kernel
        for layer in self.layers:
            apply = partial(layer, segment_ids=segment_ids, dropout=dropout, kernel=kernel, max_segments=max_segments)
            x = (jax.checkpoint(apply) if self.execution.remat else apply)(x)
        return x.astype(jnp.float32).reshape(*token.shape, -1)
