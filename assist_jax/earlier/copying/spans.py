"""The weight that each slot gives each span of a turn.

A span's weight is the product of a weight for its first token, one for its last, and a factor. The factor has two
parts. One is for an open slot, which may take any span, and falls with each token that does not look like the inside
of a value. The other is for a span that the slot lists. So the sum over all spans is one matrix product.

Each slot has two sets of weights: one for the turn itself, and one for later turns, which may take up what was offered.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from assist_jax.batching.examples import Arrays, Role
from assist_jax.earlier.copying.value_ids import span_ids
from assist_jax.earlier.copying.words import BEGINS, ENDS, LONGEST_SPAN
from assist_jax.trackers.read_once.blocks import TURNS_A_BLOCK

SOURCES = 3
"""A span is the system's in this turn, the user's in this turn, or anyone's in an earlier one."""


class Spans(NamedTuple):
    """The spans of one row. Every array but `is_open` and `bonus` starts with [blocks, tokens]."""

    first: jax.Array
    """[..., slots, 2]: the weight of a span's starting here, for this turn and for later ones."""
    last: jax.Array
    """[..., slots, 2]: the same for its ending here."""
    band: jax.Array
    """[..., tokens]: the factor of the span from here to each token, for an open slot."""
    listed: jax.Array
    """[..., slots]: the number of tokens in the listed value that starts here, or 0."""
    is_open: jax.Array
    bonus: jax.Array
    """The factor of a listed span."""


def band_of(inside: jax.Array, row: Arrays) -> jax.Array:
    """Returns `Spans.band`, from each token's logit for going on with a value, [blocks, tokens]."""
    place, sums = jnp.arange(inside.shape[1]), jnp.cumsum(jax.nn.log_sigmoid(inside), axis=1)
    speaker, reach = row["segment_ids"] * len(Role) + row["role"], place - place[:, None]
    is_span = (row["edges"] & BEGINS > 0)[:, :, None] & (row["edges"] & ENDS > 0)[:, None]
    is_span &= (reach >= 0) & (reach < LONGEST_SPAN) & (speaker[:, :, None] == speaker[:, None])
    return jnp.exp(jnp.where(is_span, sums[:, None] - sums[:, :, None], -jnp.inf))


def ids_from_here(row: Arrays, lengths: jax.Array) -> jax.Array:
    """Returns the id of the span of `lengths`, [blocks, tokens, any], that starts at each token."""
    return span_ids(
        row["hash_before"][..., None], _at_ends(row["hash_after"][..., None], lengths), row["hash_scale"][..., None]
    )


def totals(spans: Spans, row: Arrays) -> jax.Array:
    """Returns the sum of each turn's weights, [turns, slots, SOURCES, 2], for spans as such and for listed ones."""
    free = jnp.einsum("bij,bjsc->bisc", spans.band, spans.last) * spans.is_open[:, None]
    listed = _at_ends(spans.last, spans.listed[..., None]) * spans.bonus * (spans.listed > 0)[..., None]
    weights = _by_source(spans.first[..., None] * jnp.stack([free, listed], axis=-1), row["role"], axis=3)
    by_turn = jnp.einsum("bkp,bkscl->bpscl", jax.nn.one_hot(row["segment_ids"], TURNS_A_BLOCK), weights)
    return by_turn.reshape(-1, *by_turn.shape[2:])[row["source"]]


def label_weights(spans: Spans, row: Arrays, fading: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the weights of the spans that spell labels.

    Args:
        spans: The row's spans.
        row: The row of a training batch. A quarter of its tokens at most are taken as the start of a label.
        fading: How much of each turn's weight is left at each later turn, [later, earlier].

    Returns:
        The weight that each target has, [turns, labels, slots, SOURCES]. And the weight, without any bonus, of each
        turn's spans that spell a value which the slot has then or later, [turns, slots, 2].
    """
    tokens = row["token"].shape[1]
    chosen = jnp.argsort(row["label_length"].ravel() == 0, stable=True)[: row["token"].size // 4]
    here = chosen // tokens, chosen % tokens
    length, turn = row["label_length"][here], row["turn"][here]
    end = here[1] + jnp.maximum(length - 1, 0)
    ends = spans.first[here] * spans.last[here[0], end] * (length > 0)[:, None, None]
    free = ends * (spans.band[*here, end][:, None] * spans.is_open)[..., None]
    weights = free + ends * (spans.bonus * (spans.listed[here] == length[:, None]))[..., None]
    is_now = turn == jnp.arange(len(fading))[:, None]
    reach = jnp.stack([is_now, is_now, fading[:, turn]], axis=1)[:, None, None]
    is_target = row["targets"][..., None] == row["label_id"][here]
    weights = _by_source(weights, row["role"][here], axis=2).transpose(1, 2, 0)
    is_own = (is_target & (reach.sum(-2) > 0)).any((0, 1))
    spelled = jnp.einsum("tg,gsc->tsc", is_now.astype(free.dtype), free * is_own.T[..., None])
    return jnp.where(is_target[..., None, :], reach * weights, 0).sum(-1), spelled


def best_spans(spans: Spans, row: Arrays) -> tuple[jax.Array, jax.Array]:
    """Returns the id and the weight of each turn's best span, both [turns, slots, SOURCES]."""
    tokens, extra = row["token"].shape[1], jnp.arange(LONGEST_SPAN)
    ends = jnp.minimum(jnp.arange(tokens)[:, None] + extra, tokens - 1)
    band = jnp.take_along_axis(spans.band, ends[None], axis=2) * (jnp.arange(tokens)[:, None] + extra < tokens)
    last = jnp.pad(spans.last, ((0, 0), (0, LONGEST_SPAN), (0, 0), (0, 0)))
    weights, lengths = jnp.zeros_like(spans.first), jnp.ones(spans.first.shape, int)
    for more in range(LONGEST_SPAN):
        factor = band[..., more, None] * spans.is_open + spans.bonus * (spans.listed == more + 1)
        own = last[:, more : more + tokens] * factor[..., None]
        weights, lengths = jnp.maximum(weights, own), jnp.where(own > weights, more + 1, lengths)
    weights = _by_source(weights * spans.first, row["role"], axis=3)
    block, place = jnp.divmod(row["source"], TURNS_A_BLOCK)
    own = jnp.where((row["segment_ids"][block] == place[:, None])[..., None, None], weights[block], 0)
    block, first = block[:, None, None], own.argmax(1)
    end = first + lengths[block, first, jnp.arange(first.shape[1])[:, None], jnp.array([0, 0, 1])] - 1
    ids = span_ids(row["hash_before"][block, first], row["hash_after"][block, end], row["hash_scale"][block, first])
    return ids, own.max(1)


def _at_ends(values: jax.Array, lengths: jax.Array) -> jax.Array:
    """Returns `values` at the last token of the span of `lengths` that starts at each token. Tokens are axis 1."""
    place = jnp.arange(values.shape[1]).reshape(-1, *[1] * (lengths.ndim - 2))
    return jnp.take_along_axis(values, place + jnp.maximum(lengths - 1, 0), axis=1)


def _by_source(weights: jax.Array, role: jax.Array, axis: int) -> jax.Array:
    """Turns the two sets of weights along `axis` into the three `SOURCES`."""
    now, later = jnp.unstack(weights, axis=axis)
    is_user = (role == Role.USER).reshape(*role.shape, *[1] * (now.ndim - role.ndim))
    return jnp.stack([jnp.where(is_user, 0, now), jnp.where(is_user, now, 0), later], axis=axis)
