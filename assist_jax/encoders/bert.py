"""BERT in Flax NNX, on which the other families build. It reads packed rows of several inputs end to end."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import nnx

from assist_jax.errors import UserError
from assist_jax.nn import precision
from assist_jax.nn.dropout import NO_DROPOUT, Dropout
from assist_jax.nn.kernels import PLAIN
from assist_jax.nn.precision import Dense, in_float32, together

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    # BERT's GELU is exact. JAX's default is the tanh form, and its exact one goes through the slower erfc.
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
    "gelu_new": partial(jax.nn.gelu, approximate=True),
    "gelu_pytorch_tanh": partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
}
SETTINGS = (
    *("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"),
    *("max_position_embeddings", "type_vocab_size", "layer_norm_eps", "hidden_act"),
)
"""The fields of `BertShape` that BERT's config.json has."""
TORCH_NAMES = {
    "words": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "segments": "embeddings.token_type_embeddings",
    "norm": "embeddings.LayerNorm",
    "layers": "encoder.layer",
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "attention_out": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "output_norm": "output.LayerNorm",
    "embedding": "weight",
    "kernel": "weight",
    "scale": "weight",
}
Attention = Callable[..., jax.Array]
"""What a layer attends with: a `Kernel`, or a family's own function."""


@dataclass(frozen=True)
class BertShape:
    """The architecture of an encoder of any family. The first nine fields are named as in BERT's config.json."""

    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    intermediate_size: int
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12
    hidden_act: str = "gelu"
    family: str = "bert"
    """A key of `families.FAMILIES`."""
    skipped_positions: int = 0
    """The leading rows of a checkpoint's position table that no token has. `max_position_embeddings` omits them."""
    layer_kinds: str = ""
    """With rotary positions, a letter for each layer: G if its attention is global, and L if it is local."""
    local_reach: int = 0
    """How many tokens a local layer sees on either side."""
    local_rotary_base: float = 0.0
    global_rotary_base: float = 0.0

    def described(self) -> dict[str, Any]:
        """Returns the part of a model's id that stands for this architecture, in version 1 of that description.

        A field that is added later is in it only while it differs from its default, so it changes no stored id.
        """
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.name: value for field, value in values if field.name in SETTINGS or value != field.default}


def check_settings(config: dict[str, Any], name: str, **supported: Collection[Any]) -> None:
    """Refuses the encoder called `name` if its config gives one of these settings a value that is not listed."""
    for key, values in supported.items():
        if config.get(key) is not None and config[key] not in values:
            raise UserError(
                f"--encoder={name} has {key} {config[key]!r}, which is not supported; "
                f"use an encoder whose {key} is {'one of ' * (len(values) > 1)}{', '.join(map(str, values))}"
            )


def shape_of(config: dict[str, Any], name: str) -> BertShape:
    """Reads the architecture from the complete config of the encoder called `name`."""
    check_settings(config, name, hidden_act=ACTIVATIONS, position_embedding_type=("absolute",), is_decoder=(False,))
    return BertShape(**{key: config[key] for key in SETTINGS})


def _norm(shape: BertShape, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(shape.hidden_size, epsilon=shape.layer_norm_eps, rngs=rngs)


@jax.named_scope("add_and_norm")
def _add_and_norm(norm: nnx.LayerNorm, x: jax.Array, update: jax.Array, dropout: Dropout) -> jax.Array:
    if x.dtype == jnp.float32:
        return norm(x + dropout.hidden(update))
    assert norm.scale is not None and norm.bias is not None
    return precision.layer_norm(
        x + dropout.unstored(update.astype(jnp.float32)), norm.scale[...], norm.bias[...], norm.epsilon, x.dtype
    )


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
        kernel: Attention = PLAIN.kernel,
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
        x, *parts = together(x, self.query, self.key, self.value)
        q, k, v = (part.reshape(*segment_ids.shape, self.heads, -1) for part in parts)
        with jax.named_scope("attention"):
            attended = kernel(q, k, v, segment_ids, dropout, self.dtype, max_segments).reshape(x.shape)
        x = _add_and_norm(self.attention_norm, x, self.attention_out(attended), dropout)
        with jax.named_scope("activation"):
            if x.dtype != jnp.float32 and self.activation.startswith("gelu"):
                expanded = precision.gelu(self.expand.rounded(x))
            else:
                expanded = in_float32(ACTIVATIONS[self.activation], self.expand(x))
        return _add_and_norm(self.output_norm, x, self.contract(expanded), dropout)


class Bert(nnx.Module):
    """The embeddings and the layers of BERT, without its pooler.

    Every family is called as this one is. One that computes something else overrides `embed`, `attention` or `finish`.

    Args:
        shape: The architecture.
        dtype: The type of the activations between operations, and of the operands of matrix products. Weights are
            float32, and so is the arithmetic of residual sums, softmax, LayerNorm and the activation function.
        rngs: The source of initial weights.
    """

    families: ClassVar[tuple[str, ...]] = ("bert", "roberta", "distilbert")
    """The families that this class computes."""
    own_attention: ClassVar[bool] = False
    """Whether it attends in a way that the kernels of `--attention` cannot."""

    def __init__(self, shape: BertShape, dtype: Any, rngs: nnx.Rngs) -> None:
        if shape.family not in self.families:
            raise UserError(
                f"{type(self).__name__} cannot compute a {shape.family} encoder; call build_encoder instead"
            )
        embed = partial(nnx.Embed, features=shape.hidden_size, rngs=rngs)
        self.words = embed(shape.vocab_size)
        self.positions = embed(shape.max_position_embeddings)
        self.segments = embed(shape.type_vocab_size) if shape.type_vocab_size else None
        self.norm = _norm(shape, rngs)
        self.layers: nnx.List[Any] = nnx.List([BertLayer(shape, dtype, rngs) for _ in range(shape.num_hidden_layers)])
        self.dtype, self.execution = dtype, PLAIN

    @jax.named_scope("encoder")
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
            segment: BERT's token type, 0 or 1, [rows, tokens]. A family with one type or none ignores it.
            segment_ids: Which input of its row each token belongs to, [rows, tokens], with -1 for padding.
            dropout: The source of dropout masks.
            extra: Vectors that are added to the embeddings, [rows, tokens, hidden].
            max_segments: The most inputs in a row. With it, cuDNN can skip the scores between different inputs.

        Returns:
            The last layer's output in float32, [rows, tokens, hidden].
        """
        x = self.embed(token, position, segment)
        x = x if extra is None else x + extra
        x = dropout.hidden(self.norm(x.reshape(token.size, -1))).astype(self.dtype)
        kernel = self.attention(position)
        for layer in self.layers:
            apply = partial(layer, segment_ids=segment_ids, dropout=dropout, kernel=kernel, max_segments=max_segments)
            x = (jax.checkpoint(apply) if self.execution.remat else apply)(x)
        return self.finish(x.astype(jnp.float32)).reshape(*token.shape, -1)

    def embed(self, token: jax.Array, position: jax.Array, segment: jax.Array) -> jax.Array:
        """Returns the sum of each token's embeddings, [rows, tokens, hidden]."""
        x = self.words(token) + self.positions(position)
        if self.segments is None:
            return x
        segments = self.segments.embedding[...]
        return x + jnp.where(segment[..., None] > 0, segments[:2][-1], segments[0])

    def attention(self, position: jax.Array) -> Attention:
        """Returns what all the layers attend with, given the tokens' positions."""
        return self.execution.kernel

    def finish(self, x: jax.Array) -> jax.Array:
        """Returns the encoder's output, given the last layer's, [rows * tokens, hidden]."""
        return x
