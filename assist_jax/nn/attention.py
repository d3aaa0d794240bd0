"""Attention over packed rows. `segment_ids` says whose token each one is, and no turn ever sees another."""

from typing import Any

import jax
import jax.numpy as jnp

from assist_jax.nn.dropout import Dropout
from assist_jax.nn.products import product


def self_attention(
    q: jax.Array, k: jax.Array, v: jax.Array, segment_ids: jax.Array, dropout: Dropout, dtype: Any
) -> jax.Array:
    """Tokens attend to their own turn. q, k, v and the result: [rows, tokens, heads, depth]."""
    q, k, v = (jnp.swapaxes(x, 1, 2) for x in (q * q.shape[-1] ** -0.5, k, v))
    same_turn = segment_ids[:, None, :, None] == segment_ids[:, None, None, :]
    scores = jnp.where(same_turn, product("rhqd,rhkd->rhqk", q, k, dtype), -1e30)
    # The softmax divides after the weighted sum, where there is a number a depth instead of a number a key.
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    summed = product("rhqk,rhkd->rhqd", dropout.attention(weights), v, dtype)
    return jnp.swapaxes(summed / weights.sum(-1, keepdims=True), 1, 2)


def slot_attention(scores: jax.Array, v: jax.Array, segment_ids: jax.Array, turns: int, dtype: Any) -> jax.Array:
    """Each slot attends to each turn of a row.

    Args:
        scores: [rows, tokens, heads, slots]. A token has one score a slot, as it belongs to one turn.
        v: [rows, tokens, heads, depth].
        segment_ids: [rows, tokens].
        turns: the places in a row.
        dtype: what products are computed in.

    Returns:
        [rows, turns, slots, heads, depth].
    """
    segment = jnp.where(segment_ids < 0, turns, segment_ids)
    peak = jax.vmap(lambda s, i: jax.ops.segment_max(s, i, turns + 1)[i])(jax.lax.stop_gradient(scores), segment)
    weights = jnp.exp(scores - peak)
    own = jax.nn.one_hot(segment_ids, turns)
    totals = jnp.einsum("rkt,rkhs->rtsh", own, weights)
    summed = product("rkhs,rkhtd->rtshd", weights, own[:, :, None, :, None] * v[:, :, :, None], dtype)
    return summed / jnp.where(totals > 0, totals, 1)[..., None]  # An empty place has no weights.
