"""Attention one turn at a time, for CPUs.

The plain form scores every pair of tokens in a row, though only those of one turn count, and keeps the scores for the
backward pass. Here a loop visits each turn through the smallest of a few windows that holds it. A turn's scores stay in
the processor's cache, and are computed again for the gradient. Dropout drops the same weights as in the plain form.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from assist_jax.nn.dropout import is_dropped

WINDOWS = (64, 128, 192, 256, 352, 512)
"""The window sizes, in tokens. Each is compiled separately."""


class _Window(NamedTuple):
    """A stretch of `size` tokens that contains one whole turn, when the rows are laid end to end."""

    start: jax.Array
    """The index of the window's first token."""
    own: jax.Array
    """Marks the tokens that belong to the turn, [size]."""
    mask: jax.Array
    """What is added to the score of each key, [size]. It is hugely negative outside the turn."""
    query_index: jax.Array
    """[heads, size, 1]. Its sum with `key_index` is each weight's flat index in the plain form."""
    key_index: jax.Array

    def read(self, x: jax.Array) -> jax.Array:
        """Cuts the window out of `x`, [all tokens, heads, depth], and returns it as [heads, size, depth]."""
        return jnp.swapaxes(jax.lax.dynamic_slice_in_dim(x, self.start, len(self.own)), 0, 1)

    def write(self, x: jax.Array, part: jax.Array) -> jax.Array:
        """Returns `x` with the turn's own tokens replaced by those of `part`, which is [heads, size, depth]."""
        old = jax.lax.dynamic_slice_in_dim(x, self.start, len(self.own))
        new = jnp.where(self.own[:, None, None], jnp.swapaxes(part, 0, 1), old)
        return jax.lax.dynamic_update_slice_in_dim(x, new, self.start, 0)

    def drop(self, weights: jax.Array, salts: jax.Array, rate: float) -> jax.Array:
        """Applies dropout to `weights`, [heads, size, size], with the mask that the plain kernel would use."""
        if not rate:
            return weights
        return jnp.where(is_dropped(self.query_index + self.key_index, salts, rate), 0, weights / (1 - rate))


def turnwise_attention(
    q: jax.Array, k: jax.Array, v: jax.Array, segment_ids: jax.Array, row: jax.Array, salts: jax.Array, rate: float
) -> jax.Array:
    """Computes `self_attention` in float32, one turn at a time.

    Args:
        q: The queries, [rows, tokens, heads, depth].
        k: The keys, of the same shape.
        v: The values, of the same shape.
        segment_ids: [rows, tokens].
        row: Each row's index in the whole batch, [rows], so that sharding does not change the dropout mask.
        salts: The dropout mask's key, from `Dropout.next_salts`.
        rate: The share of attention weights to drop.

    Returns:
        The attended values, in the shape of `q`. Those of padding are zero.
    """
    flat = (x.astype(jnp.float32).reshape(-1, *x.shape[2:]) for x in (q * q.shape[-1] ** -0.5, k, v))
    return _attend(rate, *flat, segment_ids, row, salts).reshape(q.shape)


def _for_each_turn(
    load: Callable[[_Window], Any], visit: Callable[..., Any], results: Any, segment_ids: jax.Array, row: jax.Array
) -> Any:
    """Replaces `results` by `visit(window, results, *load(window))` once for each turn, and returns the last."""
    tokens, flat, heads = segment_ids.shape[1], segment_ids.ravel(), results[0].shape[1]
    begins = jnp.pad(segment_ids[:, 1:] != segment_ids[:, :-1], ((0, 0), (1, 0)), constant_values=True).ravel()
    position = jnp.arange(flat.size)
    ends = jax.lax.cummin(jnp.where(jnp.roll(begins, -1), position + 1, flat.size), reverse=True)
    lengths = jnp.where(begins & (flat >= 0), ends - position, 0)

    def visit_all(fits: jax.Array, size: int, results: Any) -> Any:
        def fetch(after: jax.Array | int) -> Any:
            first = jnp.where(fits & (position > after), position, flat.size - 1).min()
            start = jnp.minimum(first, flat.size - size)
            token = start + jnp.arange(size)
            own, column = (token >= first) & (token < ends[first]), token - first // tokens * tokens
            query = ((row[first // tokens] * heads + jnp.arange(heads))[:, None] * tokens + column) * tokens
            indices = (index.astype(jnp.uint32) for index in (query[..., None], column))
            window = _Window(start, own, jnp.where(own, 0.0, -1e30), *indices)
            return first, window, load(window)

        # A turn is fetched one round ahead. Else XLA fuses the slicing into the loops over scores, ten times slower.
        def one_turn(_: Any, carry: Any) -> Any:
            (first, window, loaded), results = carry
            return fetch(first), visit(window, results, *loaded)

        return jax.lax.fori_loop(0, fits.sum(), one_turn, (fetch(-1), results))[1]

    for smaller, size in pairwise([0, *(size for size in WINDOWS if size < 0.85 * tokens), tokens]):
        results = visit_all((lengths > smaller) & (lengths <= size), size, results)
    return results


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(rate: float, *arrays: jax.Array) -> jax.Array:
    """Takes q, k, v, segment_ids, row and salts. q, k, v and the result are [all tokens, heads, depth]."""
    return _forward(rate, *arrays)[0]


def _forward(rate: float, *arrays: jax.Array) -> tuple[jax.Array, Any]:
    q, k, v, segment_ids, row, salts = arrays

    def visit(window: _Window, results: Any, queries: jax.Array, keys: jax.Array, values: jax.Array) -> Any:
        scores = jnp.einsum("hqd,hkd->hqk", queries, keys) + window.mask
        peak = scores.max(-1, keepdims=True)
        weights = jnp.exp(scores - peak)
        total = weights.sum(-1, keepdims=True)
        out = window.drop(weights, salts, rate) @ values / total
        return window.write(results[0], out), window.write(results[1], peak + jnp.log(total))

    zeros = jnp.zeros_like(q), jnp.zeros_like(q[..., :1])
    out, log_totals = _for_each_turn(lambda window: tuple(map(window.read, (q, k, v))), visit, zeros, segment_ids, row)
    return out, (arrays, out, log_totals)


def _backward(rate: float, saved: Any, gradient: jax.Array) -> tuple[Any, ...]:
    (q, k, v, segment_ids, row, salts), out, log_totals = saved
    offsets = (gradient * out).sum(-1, keepdims=True)

    def load(window: _Window) -> Any:
        read = tuple(map(window.read, (q, gradient, k, v, offsets)))
        others_off = jnp.where(window.own[:, None], window.read(log_totals), 1e30)
        return *read, others_off, read[0].mT, read[1].mT

    # The gradients of k and v are built transposed, as XLA's product is slow on a transposed left operand.
    def visit(window: _Window, results: Any, *loaded: jax.Array) -> Any:
        queries, upstream, keys, values, offset, log_total, queries_t, upstream_t = loaded
        weights = jnp.exp(jnp.einsum("hqd,hkd->hqk", queries, keys) + window.mask - log_total)
        used = window.drop(weights, salts, rate)
        slopes = used * jnp.einsum("hqd,hkd->hqk", upstream, values) - weights * offset
        return tuple(map(window.write, results, (slopes @ keys, (queries_t @ slopes).mT, (upstream_t @ used).mT)))

    return *_for_each_turn(load, visit, (jnp.zeros_like(q),) * 3, segment_ids, row), None, None, None


_attend.defvjp(_forward, _backward)
