"""The weight that each slot gives each span of a turn.

A span's weight is the product of a weight for its first token, one for its last, and a factor. Any span is a *free*
one for an open slot, and its factor falls with each token that does not look like the inside of a value. So the sum
over all free spans is one matrix product. A mention is also a *listed* span, whose factor says how far its value is
trusted. The spans of a piece fall into four groups: free or listed, and the system's or the user's.
"""

import math
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp

from assist_jax.batching import Arrays
from assist_jax.trackers.read_once.blocks import TURNS_A_BLOCK
from assist_jax.trackers.read_once.candidates import argmax
from assist_jax.trackers.read_once.inputs import FIRST, ID, LABEL_SPAN, LAST, SAID, SLOT
from assist_jax.trackers.read_once.turns import BEGINS, ENDS, LONGEST_SPAN, USER
from assist_jax.trackers.read_once.value_ids import span_ids

GROUPS = 4
_EXACT = jax.lax.Precision.HIGHEST


class Spans(NamedTuple):
    """The spans of a batch."""

    first: jax.Array
    """[rows, blocks, tokens, slots]: the weight of a free span's starting here, which is 0 for a closed slot."""
    last: jax.Array
    """[rows, blocks, tokens, slots]: the weight of its ending here."""
    band: jax.Array
    """[rows, blocks, tokens, tokens]: the factor of the free span from one token to another."""
    weights: jax.Array
    """[rows, mentions]: the weight of each mention for its slot. That of a label's span is its weight as a free one."""
    places: jax.Array
    """[rows, mentions]: the place in its row of each mention's piece."""
    groups: jax.Array
    """[rows, mentions]"""


class Offers(NamedTuple):
    """The best few values of each group of spans. Both arrays are [..., slots, GROUPS, few]."""

    ids: jax.Array
    weights: jax.Array


def at_mentions(by_token: jax.Array, batch: Arrays, column: int = FIRST) -> jax.Array:
    """Returns `by_token`, [rows, blocks, tokens], at the first or the last token of each mention."""
    return jnp.take_along_axis(by_token.reshape(len(by_token), -1), batch["mentions"][..., column], axis=1)


def find_spans(
    first: jax.Array, last: jax.Array, inside: jax.Array, trust: jax.Array, is_open: jax.Array, batch: Arrays
) -> Spans:
    """Returns the spans of a batch.

    Args:
        first: The weight of a span's starting at each token, [rows, blocks, tokens, slots].
        last: The weight of its ending there.
        inside: Each token's logit for going on with a value, [rows, blocks, tokens].
        trust: The factor of each listed span, [rows, mentions].
        is_open: Which slots take free spans, [rows or 1, slots].
        batch: The batch.
    """
    place, sums = jnp.arange(inside.shape[2]), jnp.cumsum(jax.nn.log_sigmoid(inside), axis=2)
    speech, reach = batch["segment_ids"] * 8 + batch["role"], place - place[:, None]
    is_span = (batch["shape"] % 2 == BEGINS)[..., None] & (batch["shape"] % 4 >= ENDS)[..., None, :]
    is_span &= (reach >= 0) & (reach < LONGEST_SPAN) & (speech[..., None] == speech[..., None, :])
    band = jnp.where(is_span, jnp.exp(jnp.minimum(sums[..., None, :] - sums[..., None], 0)), 0)

    mentions, slots = batch["mentions"], first.shape[-1]
    slot, is_label = jnp.maximum(mentions[..., SLOT], 0), mentions[..., SAID] == LABEL_SPAN
    starts, ends = (
        jnp.take_along_axis(x.reshape(len(x), -1), mentions[..., column] * slots + slot, axis=1)
        for x, column in ((first, FIRST), (last, LAST))
    )
    free = jnp.exp(at_mentions(sums, batch, LAST) - at_mentions(sums, batch))
    free *= jnp.take_along_axis(jnp.broadcast_to(is_open, (len(slot), slots)), slot, axis=1)
    weights = jnp.where(mentions[..., SLOT] < 0, 0, starts * ends * jnp.where(is_label, free, trust))
    groups = jnp.where(is_label, 0, 2) + (at_mentions(batch["role"], batch) == USER)
    return Spans(first * is_open[:, None, None], last, band, weights, at_mentions(batch["turn"], batch), groups)


def by_place(by_block: jax.Array, batch: Arrays) -> jax.Array:
    """Puts pieces in the order of their dialogues: [rows, blocks, TURNS_A_BLOCK, ...] to [rows, places, ...]."""
    flat = by_block.reshape(len(by_block), -1, *by_block.shape[3:])
    return jax.vmap(lambda row, source: row[source])(flat, batch["source"])


def totals(spans: Spans, batch: Arrays) -> jax.Array:
    """Returns the sum of each group's weights in each piece, [rows, places, slots, GROUPS]."""
    own = jax.nn.one_hot(2 * batch["segment_ids"] + (batch["role"] == USER), 2 * TURNS_A_BLOCK)
    free = jnp.matmul(own.mT, spans.first * jnp.matmul(spans.band, spans.last, precision=_EXACT), precision=_EXACT)
    free = by_place(free.reshape(*free.shape[:2], TURNS_A_BLOCK, 2, -1), batch)
    cells = jnp.where(spans.groups >= 2, 2 * spans.places + spans.groups - 2, -1)
    listed = to_slots(jax.nn.one_hot(cells, 2 * free.shape[1], axis=1), spans, batch).reshape(free.shape)
    return jnp.concatenate([free, listed], axis=2).mT


def to_slots(shares: jax.Array, spans: Spans, batch: Arrays) -> jax.Array:
    """Adds up these `shares` of the mentions' weights for each slot: [rows, ..., mentions] to [rows, ..., slots]."""
    by_slot = jax.nn.one_hot(batch["mentions"][..., SLOT], spans.first.shape[-1]) * spans.weights[..., None]
    flat = shares.reshape(len(shares), -1, shares.shape[-1]).astype(by_slot.dtype)
    return jnp.matmul(flat, by_slot, precision=_EXACT).reshape(*shares.shape[:-1], -1)


def weights_of(ids: jax.Array, reach: jax.Array, spans: Spans, batch: Arrays) -> jax.Array:
    """Returns the weight of the spans that spell some labels, as [rows, places, labels, slots, 2 * GROUPS].

    Args:
        ids: The labels, [rows, places, labels, slots].
        reach: How much of each piece counts at each other, as a part of its turn and of its past,
            [rows, places, 2, earlier places].
        spans: The spans of a training batch.
        batch: That batch.
    """
    mentions = batch["mentions"]
    wanted = jax.vmap(lambda row, slots: row[..., slots])(ids, jnp.maximum(mentions[..., SLOT], 0))
    reach = jax.vmap(lambda row, places: row[..., places])(reach, spans.places)
    reach = reach[:, :, :, None] * jax.nn.one_hot(spans.groups, GROUPS, axis=1)[:, None, None]
    reach = reach.reshape(*reach.shape[:2], 1, 2 * GROUPS, -1)
    return to_slots(jnp.where((wanted == mentions[:, None, None, :, ID])[..., None, :], reach, 0), spans, batch).mT


def best_offers(spans: Spans, batch: Arrays, few: int) -> Offers:
    """Returns the `few` best spans of each group in each piece, as `Offers` that start with [rows, places]."""

    def of_row(spans: Spans, row: Arrays) -> Offers:
        tokens = row["role"].shape[1]
        ends = jnp.arange(tokens)[:, None] + jnp.arange(LONGEST_SPAN)
        band = jnp.take_along_axis(spans.band, jnp.minimum(ends, tokens - 1)[None], axis=2) * (ends < tokens)
        ends = jnp.minimum(ends, tokens - 1)
        by_length = (band[..., n, None] * spans.last[:, ends[:, n]] for n in range(LONGEST_SPAN))
        best = spans.first * reduce(jnp.maximum, by_length)
        block, segment = row["source"] // TURNS_A_BLOCK, row["source"] % TURNS_A_BLOCK
        speech = 2 * row["segment_ids"][block] + (row["role"][block] == USER)
        is_own = speech[:, None] == 2 * segment[:, None, None] + jnp.arange(2)[:, None]
        by_piece = best.reshape(len(best), -1)[block].reshape(-1, *best.shape[1:]).mT
        free, first = top_few(jnp.where(is_own[:, None], by_piece[:, :, None], 0), few)
        block, slots = block[:, None, None, None], jnp.arange(best.shape[2])[:, None, None]
        extra = argmax(band[block, first] * spans.last[block[..., None], ends[first], slots[..., None]])
        last = jnp.minimum(first + extra, tokens - 1)
        ids = span_ids(
            row["hash_before"][block, first], row["hash_after"][block, last], row["hash_scale"][block, first]
        )

        listed = _best_mentions(spans, row["mentions"], (*free.shape[:3], few))
        return Offers(*(jnp.concatenate(pair, axis=2) for pair in zip((ids, free), listed, strict=True)))

    return jax.vmap(of_row)(spans, batch)


def _best_mentions(spans: Spans, mentions: jax.Array, shape: tuple[int, ...]) -> Offers:
    """Returns the best listed spans of one row, in the `shape` [places, slots, speakers, few]."""
    number, weights = jnp.arange(len(mentions)), spans.weights
    cells = (spans.places * shape[1] + mentions[:, SLOT]) * shape[2] + spans.groups - 2
    is_listed, size = (mentions[:, SLOT] >= 0) & (spans.groups >= 2), math.prod(shape)
    is_better = (weights > weights[:, None]) | ((weights == weights[:, None]) & (number < number[:, None]))
    ranks = jnp.where(is_listed & is_better & (cells == cells[:, None]), 1.0, 0.0).sum(1).astype(jnp.int32)
    places = jnp.where(is_listed & (ranks < shape[3]), cells * shape[3] + ranks, size)  # The rest go past the end.
    spread = (jnp.zeros(size + 1, x.dtype).at[places].set(x) for x in (mentions[:, ID], weights))
    return Offers(*(x[:size].reshape(shape) for x in spread))


def merged(*offers: Offers) -> Offers:
    """Returns the best of these offers, as many as the first has, after adding up those of one value."""
    ids, weights = (jnp.concatenate(parts, axis=-1) for parts in zip(*offers, strict=True))
    return best_values(ids, weights, offers[0].ids.shape[-1])


def best_values(ids: jax.Array, weights: jax.Array, few: int) -> Offers:
    """Adds up the weights of equal ids along the last axis, and returns the `few` largest sums with their ids."""
    is_same, place = ids[..., None] == ids[..., None, :], jnp.arange(ids.shape[-1])
    sums = jnp.where(is_same, weights[..., None, :], 0).sum(-1)
    sums, chosen = top_few(jnp.where((is_same & (place < place[:, None])).any(-1), 0, sums), few)
    return Offers(jnp.take_along_axis(ids, chosen, axis=-1), sums)


def top_few(x: jax.Array, few: int) -> tuple[jax.Array, jax.Array]:
    """Returns the `few` largest numbers along the last axis, and their places. XLA does this quickly in two axes."""
    values, places = jax.lax.top_k(x.reshape(-1, x.shape[-1]), few)
    return values.reshape(*x.shape[:-1], few), places.reshape(*x.shape[:-1], few)
