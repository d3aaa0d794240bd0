"""The copying network. A slot takes its next value from an entry, from a slot of the previous state, or from a span.

All these options share one softmax, and a value's probability is the sum over the options that give it. So the labels
need not say where a value came from.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from assist_jax.batching import Arrays, Role
from assist_jax.config import ModelConfig
from assist_jax.dialogue import DONTCARE
from assist_jax.earlier.choosing_network import HEADS, Heard, SlotReader, by_slot, matches, squashed
from assist_jax.earlier.copying_inputs import OF_TURN
from assist_jax.earlier.copying_text import BEGINS, EMPTY, ENDS, LONGEST_SPAN, is_hidden, span_ids, value_id
from assist_jax.encoders.bert import BertShape
from assist_jax.nn.dropout import Dropout
from assist_jax.nn.precision import SPREAD, product
from assist_jax.trackers.read_once import candidates
from assist_jax.trackers.read_once.blocks import TURNS_A_BLOCK

# The weight that each slot gives each span of a turn.
#
# A span's weight is the product of a weight for its first token, one for its last, and a factor. The factor has two
# parts. One is for an open slot, which may take any span, and falls with each token that does not look like the inside
# of a value. The other is for a span that the slot lists. So the sum over all spans is one matrix product.
#
# Each slot has two sets of weights: one for the turn itself, and one for later turns, which may take up what was
# offered.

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


_LEAST = 1e-12
"""Weights and probabilities count as this much at least."""
_FINDING_WEIGHT = 0.5
"""The weight of `_finding_losses` beside the loss on the state."""


class Options(NamedTuple):
    """The probabilities of all the ways in which the slots of some turns can get a value."""

    entries: jax.Array
    """[turns, entries]"""
    held: jax.Array
    """[turns, slots, slots]: that a slot takes each slot's previous value. Its own is on the diagonal."""
    spans: jax.Array
    """[turns, slots, SOURCES]: that it takes a span, for each unit of the span's weight."""

    def of(self, ids: jax.Array, weights: jax.Array, previous: jax.Array, table: Arrays) -> jax.Array:
        """Returns the probability that each slot gets a value.

        Args:
            ids: The values, [turns, slots].
            weights: The weight of the spans that spell them, [turns, slots, SOURCES].
            previous: The ids of the previous state, [turns, slots].
            table: The row's table.
        """
        is_entry = candidates.to_entries(ids, table) == table["entry_ids"]
        as_entry = candidates.slot_sums(jnp.where(is_entry, self.entries, 0), table)
        as_held = jnp.where(ids[..., None] == previous[:, None], self.held, 0).sum(-1)
        return as_entry + as_held + (self.spans * weights).sum(-1)


class Copying(SlotReader):
    """The read-once network with spans. The `mentions` of what it has `Heard` are the sums of their weights."""

    def __init__(self, shape: BertShape, config: ModelConfig, dtype: Any, rngs: nnx.Rngs) -> None:
        # Beside its attention heads, a slot has queries for a span's first and last token, now and later.
        super().__init__(shape, dtype, rngs, queries=HEADS + 4, signs=2 * SOURCES + 3, gates=2 * SOURCES + 3)
        self.inside = nnx.Linear(shape.hidden_size, 1, kernel_init=SPREAD, rngs=rngs)
        self.listed_bonus = nnx.Param(jnp.full((), 2.0))

    def slot_losses(self, batch: Arrays, constants: Arrays, dropout: Dropout) -> jax.Array:
        """Returns the cross-entropy against each kind of label, with shape [rows, turns, labels, slots]."""
        tables = self.tables(batch, constants)
        now, lasting, found = self.read(batch, tables, dropout)
        fading = self.shares(batch["turn_number"])

        def of_row(
            row: Arrays, table: Arrays, now: Heard, lasting: Heard, past: Heard, found: Spans, fading: jax.Array
        ) -> jax.Array:
            previous, is_active = row["previous"], row["scope"] == OF_TURN
            options = self.decide(now, past, previous, row["changed"], is_active, table, dropout)
            weights, spelled = label_weights(found, row, fading[..., HEADS])
            shares = jax.vmap(options.of, (1, 1, None, None), 1)(row["targets"], weights, previous, table)
            # A label that no option gives teaches nothing.
            losses = jnp.where(is_active[:, None] & (shares > 0), -jnp.log(shares + _LEAST), 0)
            if "salt" in row:
                losses += _FINDING_WEIGHT * _finding_losses(row, now, lasting, spelled)[:, None] * table["is_open"]
            return jnp.zeros((*losses.shape[:2], len(constants["is_open"]))).at[..., row["slots"]].set(losses)

        return jax.vmap(of_row)(batch, tables, now, lasting, self.past(lasting, fading), found, fading)

    def tables(self, batch: Arrays, constants: Arrays) -> Arrays:
        """Returns each row's `slot_table`, without the entries that a training row hides."""
        tables: Arrays = jax.vmap(candidates.slot_table, (None, 0))(constants, batch["slots"])
        if "salt" not in batch:
            return tables
        ids, is_open = tables["entry_ids"], jax.vmap(candidates.to_entries)(tables["is_open"][:, None], tables)[:, 0]
        hidden = is_open & is_hidden(ids, batch["salt"][:, None], batch["hidden_share"][:, None])
        return tables | {"is_entry": tables["is_entry"] & ~(hidden & (ids != EMPTY) & (ids != value_id(DONTCARE)))}

    def read(self, batch: Arrays, tables: Arrays, dropout: Dropout) -> tuple[Heard, Heard, Spans]:
        """Returns what each turn holds for itself, what it leaves for later turns, and each row's spans."""
        slots, listed = tables["slot_vectors"], batch["listed"].astype(jnp.int32)
        if "salt" in batch:
            salt, share = (batch[name][:, None, None, None] for name in ("salt", "hidden_share"))
            hidden = is_hidden(jax.vmap(ids_from_here)(batch, listed), salt, share)
            listed = jnp.where(hidden & tables["is_open"][:, None, None], 0, listed)
        # Only a turn's own slots tag its tokens, or else it would depend on the other dialogues of its row.
        is_tagged = (listed > 0) & (jax.vmap(lambda scope, turn: scope[turn])(batch["scope"], batch["turn"]) == OF_TURN)
        tags = jnp.einsum("rbks,rsw->rbkw", is_tagged.astype(jnp.float32), self.slot_tags(slots / slots.shape[-1]))
        states = self.encode(batch, tags.reshape(-1, *tags.shape[2:]), dropout)

        by_row = states.reshape(tags.shape)
        queries = self.queries(slots).reshape(len(slots), -1, slots.shape[-1]) * slots.shape[-1] ** -0.5
        weights = squashed(product("rbkw,rqw->rbkq", by_row, queries, self.dtype).reshape(*listed.shape, HEADS + 4))
        summed, heard = self.attend(states, weights[..., :HEADS].reshape(*states.shape[:2], -1, HEADS), batch)
        band = jax.vmap(band_of)(self.inside(by_row)[..., 0], batch)
        bonus = jnp.full(len(slots), jnp.exp(self.listed_bonus[...]))
        found = Spans(weights[..., HEADS:-2], weights[..., -2:], band, listed, tables["is_open"], bonus)
        sums = jax.vmap(totals)(found, batch)
        now, later = (x.reshape(*sums.shape[:2], -1) for x in (sums[..., :2, :], sums[..., 2, :]))
        return Heard(summed, heard, now), Heard(summed, heard, later), found

    def decide(
        self,
        now: Heard,
        past: Heard,
        previous: jax.Array,
        changed: jax.Array,
        is_active: jax.Array,
        table: Arrays,
        dropout: Dropout,
    ) -> Options:
        """Returns the options of some turns of one row.

        Args:
            now: What each turn holds.
            past: The fading sum of what its dialogue's earlier turns left.
            previous: The id of each slot's previous value, [turns, slots].
            changed: Whether each slot changed at the turn before, [turns, slots].
            is_active: Whether each slot belongs to the turn's services, [turns, slots].
            table: The row's table.
            dropout: The source of dropout masks.
        """
        filled, is_open = previous != EMPTY, jnp.broadcast_to(table["is_open"], previous.shape)
        sums = jnp.concatenate([heard.mentions.reshape(*previous.shape, -1, 2) for heard in (now, past)], axis=2)
        signs = [jnp.log1p(sums).reshape(*previous.shape, -1) / 4, jnp.stack([filled, changed, is_open], axis=-1)]
        x = self.heard_inputs(now, past, jnp.concatenate(signs, axis=-1), changed, table["slot_vectors"])
        x = self.mix(x, dropout, is_active | filled)

        gates = by_slot(self.gates, x)
        (keep, empty, entry), (added, scaled) = jnp.unstack(gates[..., :3], axis=-1), jnp.split(gates[..., 3:], 2, -1)
        points = self.point_norm(by_slot(self.project, x))
        # Two unrelated points lie about this far apart, so an entry starts level with the other options.
        entries = candidates.to_entries(entry + (2 * points.shape[-1]) ** 0.5 - 4, table)
        entries += jnp.where(table["entry_ids"] == EMPTY, candidates.to_entries(empty, table), 0)
        entries = jnp.where(table["is_entry"], entries - candidates.distances(points, table), candidates.BARRED)
        is_own = jnp.eye(previous.shape[1], dtype=bool)
        others = jnp.where(filled[:, None], matches(by_slot(self.refer_keys, x)) - 2, candidates.BARRED)
        held = jnp.where(is_own, 4 + 2 * keep[..., None], others)
        weights = sums.sum(-1)
        copied = jnp.where(weights > _LEAST, added + (0.5 + scaled) * jnp.log1p(weights) - 2, candidates.BARRED)

        rest = jax.nn.logsumexp(jnp.concatenate([held, copied], axis=-1), axis=-1)
        total = jnp.logaddexp(candidates.log_totals(entries, table), rest)
        return Options(
            jnp.exp(entries - candidates.to_entries(total, table)),
            jnp.exp(held - total[..., None]),
            jnp.exp(copied - total[..., None]) / jnp.maximum(weights, _LEAST),
        )


def _finding_losses(row: Arrays, now: Heard, lasting: Heard, spelled: jax.Array) -> jax.Array:
    """Returns a loss, [turns, slots], that has each slot find its values in the text without the help of its list.

    A turn that spells a value of the slot should give that span the weight, and any other turn should give no span
    much. A turn that spells only other candidates could go either way, and is left out.
    """
    shape = (*spelled.shape[:2], -1, 2)
    free = jnp.stack([heard.mentions.reshape(shape)[..., 0].sum(-1) for heard in (now, lasting)], axis=-1)
    is_spelled = spelled > 0
    lists = (
        jnp.zeros(spelled.shape[:2], row["listed"].dtype)
        .at[row["turn"]]
        .max(row["listed"] * (row["segment_ids"] >= 0)[..., None])
    )
    losses = jnp.log1p(free) - jnp.log(jnp.where(is_spelled, spelled, 1))
    return jnp.where(is_spelled | (lists == 0)[..., None], losses, 0).mean(-1) * (row["scope"] > 0)
