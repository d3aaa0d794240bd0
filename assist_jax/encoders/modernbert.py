"""ModernBERT (Warner et al., 2024): rotary positions, gated feed-forward blocks, and mostly local attention."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from assist_jax.encoders import bert
from assist_jax.nn.attention import BARRED, biased_attention, offsets, self_attention
from assist_jax.nn.dropout import Dropout
from assist_jax.nn.kernels import PLAIN
from assist_jax.nn.precision import in_float32, product

TORCH_NAMES = {
    "words": "embeddings.tok_embeddings",
    "norm": "embeddings.norm",
    "attention_norm": "attn_norm",
    "attention_in": "attn.Wqkv",
    "attention_out": "attn.Wo",
    "feed_norm": "mlp_norm",
    "expand": "mlp.Wi",
    "contract": "mlp.Wo",
    **dict.fromkeys(("embedding", "kernel", "scale"), "weight"),
}


def shape_of(config: dict[str, Any], name: str) -> bert.BertShape:
    """Reads the architecture from the complete config of the encoder called `name`."""
    no_biases = dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias"), (False,))
    bert.check_settings(config, name, hidden_activation=bert.ACTIVATIONS, **no_biases)
    whole, local = (config["rope_parameters"][kind] for kind in ("full_attention", "sliding_attention"))
    for rotation in (whole, local):
        bert.check_settings(rotation, name, rope_type=("default",))
    renamed = {"type_vocab_size": 0, "layer_norm_eps": config["norm_eps"], "hidden_act": config["hidden_activation"]}
    return bert.BertShape(
        **{key: (config | renamed)[key] for key in bert.SETTINGS},
        family="modernbert",
        layer_kinds="".join("L" if kind == "sliding_attention" else "G" for kind in config["layer_types"]),
        local_reach=config["local_attention"] // 2,
        local_rotary_base=float(local["rope_theta"]),
        global_rotary_base=float(whole["rope_theta"]),
    )


def _norm(shape: bert.BertShape, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(shape.hidden_size, epsilon=shape.layer_norm_eps, use_bias=False, rngs=rngs)


def _rotated(x: jax.Array, position: jax.Array, base: float) -> jax.Array:
    """Turns each pair (i, i + depth / 2) of `x`, [rows, tokens, heads, depth], by position / base ** (2i / depth)."""
    depth = x.shape[-1]
    speeds = (base ** (-np.arange(0, depth, 2) / depth)).astype(np.float32)
    angles = position[:, :, None, None] * speeds
    (first, second), cos, sin = jnp.split(x, 2, axis=-1), jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1).astype(x.dtype)


class ModernBertLayer(nnx.Module):
    """Layer `number`: self-attention and a gated feed-forward block, each after a LayerNorm. Nothing has a bias."""

    def __init__(self, shape: bert.BertShape, number: int, dtype: Any, rngs: nnx.Rngs) -> None:
        linear, width = partial(nnx.Linear, use_bias=False, rngs=rngs), shape.hidden_size
        self.heads, self.activation, self.dtype = shape.num_attention_heads, shape.hidden_act, dtype
        self.is_local = shape.layer_kinds[number] == "L"
        self.attention_norm = _norm(shape, rngs) if number else None  # The embeddings have just been normalised.
        self.attention_in, self.attention_out = linear(width, 3 * width), linear(width, width)
        self.feed_norm = _norm(shape, rngs)
        self.expand, self.contract = linear(width, 2 * shape.intermediate_size), linear(shape.intermediate_size, width)

    def __call__(
        self, x: jax.Array, segment_ids: jax.Array, dropout: Dropout, kernel: bert.Attention, max_segments: int | None
    ) -> jax.Array:
        """Applies the layer, as `BertLayer` does. `x` is float32, and `kernel` comes from `ModernBert.attention`."""
        normed = x if self.attention_norm is None else self.attention_norm(x)
        projected = self._project(self.attention_in, normed).reshape(*segment_ids.shape, 3, self.heads, -1)
        attended = kernel(*jnp.unstack(projected, axis=2), segment_ids, dropout, self.dtype, self.is_local)
        x += dropout.hidden(self._project(self.attention_out, attended.reshape(x.shape)))
        halves = jnp.split(self._project(self.expand, self.feed_norm(x)), 2, axis=-1)
        gated = in_float32(lambda inputs, gate: bert.ACTIVATIONS[self.activation](inputs) * gate, *halves)
        return x + dropout.hidden(self._project(self.contract, gated))

    def _project(self, layer: nnx.Linear, x: jax.Array) -> jax.Array:
        return product("ni,io->no", x, layer.kernel[...], self.dtype, self.dtype)


class ModernBert(bert.Bert):
    """The embeddings and the layers of ModernBERT. It takes the arguments of `Bert`, and shares only its loop."""

    families = ("modernbert",)
    own_attention = True

    def __init__(self, shape: bert.BertShape, dtype: Any, rngs: nnx.Rngs) -> None:
        self.words = nnx.Embed(shape.vocab_size, shape.hidden_size, rngs=rngs)
        self.norm, self.final_norm = _norm(shape, rngs), _norm(shape, rngs)
        self.layers = nnx.List([ModernBertLayer(shape, n, dtype, rngs) for n in range(shape.num_hidden_layers)])
        # No LayerNorm resets the residual sum, so it stays float32, or late updates would be lost in its rounding.
        self.shape, self.dtype, self.execution = shape, jnp.float32, PLAIN

    def embed(self, token: jax.Array, position: jax.Array, segment: jax.Array) -> jax.Array:
        """Returns the words' vectors alone, since positions enter in the attention and there are no token types."""
        return self.words(token)

    def attention(self, position: jax.Array) -> bert.Attention:
        """Returns rotary attention at these positions. Its last argument says whether the layer is a local one."""
        shape = self.shape
        window = jnp.where(abs(offsets(position)) <= shape.local_reach, 0, BARRED)[:, None]

        def attend(
            q: jax.Array, k: jax.Array, v: jax.Array, segment_ids: jax.Array, dropout: Dropout, dtype: Any, local: bool
        ) -> jax.Array:
            base = shape.local_rotary_base if local else shape.global_rotary_base
            arguments = (_rotated(q, position, base), _rotated(k, position, base), v, segment_ids, dropout, dtype)
            return biased_attention(*arguments, window) if local else self_attention(*arguments)

        return attend

    def finish(self, x: jax.Array) -> jax.Array:
        """Normalises the last layer's output."""
        return self.final_norm(x)
