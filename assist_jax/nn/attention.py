"""Attention over packed rows in plain JAX, also with scores that depend on how far apart two tokens are."""

from typing import Any

import jax
import jax.numpy as jnp

from assist_jax.nn.dropout import Dropout
from assist_jax.nn.precision import product

# Attention over packed rows, in plain JAX.
#
# A row holds several inputs end to end, called segments. `segment_ids` numbers each token's segment within its row, and
# is -1 for padding. No token ever attends to another segment.


def self_attention(
    q: jax.Array, k: jax.Array, v: jax.Array, segment_ids: jax.Array, dropout: Dropout, dtype: Any
) -> jax.Array:
    """Lets each token attend to the tokens of its own segment. The faster kernels are checked against this one.

    Args:
        q: The queries, [rows, tokens, heads, depth]. They are scaled here.
        k: The keys, of the same shape.
        v: The values, of the same shape.
        segment_ids: [rows, tokens].
        dropout: The source of masks for the attention weights.
        dtype: The type in which products are computed. The softmax is float32.

    Returns:
        The attended values, with the shape and type of `v`.
    """
    q, k, v = (jnp.swapaxes(x, 1, 2) for x in (q * q.shape[-1] ** -0.5, k, v))
    same_turn = segment_ids[:, None, :, None] == segment_ids[:, None, None, :]
    scores = jnp.where(same_turn, product("rhqd,rhkd->rhqk", q, k, dtype), -1e30)
    # The softmax's division comes after the weighted sum, where there are fewer numbers to divide.
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    summed = product("rhqk,rhkd->rhqd", dropout.attention(weights), v, dtype)
    return jnp.swapaxes(summed / weights.sum(-1, keepdims=True), 1, 2).astype(v.dtype)


def slot_attention(scores: jax.Array, v: jax.Array, segment_ids: jax.Array, turns: int, dtype: Any) -> jax.Array:
    """Lets each slot attend to the tokens of each turn in a row.

    Args:
        scores: [rows, tokens, heads, slots]. A token has one score for each slot, as it belongs to only one turn.
        v: The values, [rows, tokens, heads, depth].
        segment_ids: Each token's turn, [rows, tokens].
        turns: The most turns in a row.
        dtype: The type in which products are computed. The softmax is float32.

    Returns:
        The attended values in float32, [rows, turns, slots, heads, depth]. They are zero where a row has no turn.
    """
    segment = jnp.where(segment_ids < 0, turns, segment_ids)
    peak = jax.vmap(lambda s, i: jax.ops.segment_max(s, i, turns + 1)[i])(jax.lax.stop_gradient(scores), segment)
    weights = jnp.exp(scores - peak)
    own = jax.nn.one_hot(segment_ids, turns)
    totals = jnp.einsum("rkt,rkhs->rtsh", own, weights, precision=jax.lax.Precision.HIGHEST)
    summed = product("rkhs,rkhtd->rtshd", weights, own[:, :, None, :, None] * v[:, :, :, None], dtype)
    return summed / jnp.where(totals > 0, totals, 1)[..., None]  # A missing turn has no weights.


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
