"""Attention whose scores depend on how far apart two tokens are, which none of the faster kernels can compute."""

from typing import Any

import jax
import jax.numpy as jnp

from assist_jax.nn.dropout import Dropout
from assist_jax.nn.products import product

BARRED = -1e30
"""The score of a key that a query must not see."""


def offsets(position: jax.Array) -> jax.Array:
    """Returns how far each key lies after each query, [rows, queries, keys], from positions of shape [rows, tokens]."""
    return position[:, None, :] - position[:, :, None]


def biased_attention(
    q: jax.Array, k: jax.Array, v: jax.Array, segment_ids: jax.Array, dropout: Dropout, dtype: Any, bias: jax.Array
) -> jax.Array:
    """Computes `nn.attention.self_attention`, with `bias`, [rows, heads or 1, queries, keys], added to the scores."""
    q, k, v = (jnp.swapaxes(x, 1, 2) for x in (q * q.shape[-1] ** -0.5, k, v))
    same_input = segment_ids[:, None, :, None] == segment_ids[:, None, None, :]
    scores = jnp.where(same_input, product("rhqd,rhkd->rhqk", q, k, dtype) + bias, BARRED)
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    summed = product("rhqk,rhkd->rhqd", dropout.attention(weights), v, dtype)
    return jnp.swapaxes(summed / weights.sum(-1, keepdims=True), 1, 2).astype(v.dtype)
