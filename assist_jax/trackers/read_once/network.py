"""The read-once network, in two halves.

`read` does all that does not depend on a state, for every turn of a batch at once. `decide` is the small head that
takes a turn from the previous state to the next. Training gives it the labelled previous states, so all turns go
through it together. A rollout scans it over the turns on the device.

A slot takes its next value from an entry, from a slot of the previous state, from a span, or from an unchecked label
that it is shown. These options share one softmax, and a value's probability is the sum over the options that give it,
so the labels need not say where a value came from.

No weight is sized by the number of slots or candidates: whatever differs between slots is computed from their vectors.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from assist_jax.batching import Arrays, Role
from assist_jax.config import ModelConfig
from assist_jax.dialogue import DONTCARE
from assist_jax.encoders.bert import BertShape
from assist_jax.encoders.families import build_encoder
from assist_jax.nn.dropout import Dropout
from assist_jax.nn.precision import SPREAD, product
from assist_jax.text.value_types import KINDS
from assist_jax.trackers.read_once import candidates, spans
from assist_jax.trackers.read_once.blocks import TURNS_A_BLOCK
from assist_jax.trackers.read_once.candidates import BARRED, slot_table
from assist_jax.trackers.read_once.inputs import FIRST, LABEL_SPAN, LABELLED, LAST, OF_TURN, SAID, SLOT, VIEWS
from assist_jax.trackers.read_once.spans import GROUPS, Spans
from assist_jax.trackers.read_once.turns import SHAPES
from assist_jax.trackers.read_once.value_ids import EMPTY, value_id

HEADS = 4
SOURCES = 2 * GROUPS
"""The groups of spans of this turn, and then those of the earlier turns."""
BOUND = 15.0
"""Scores are squashed to within this, so that sums of their exponentials need no running maximum."""
LEAST = 1e-12
"""Weights and probabilities count as this much at least."""
FINDING_WEIGHT = 0.5
"""The weight of `_finding_losses` beside the loss on the state."""
_WIDEST_HEAD, _KEY_WIDTH = 256, 32
_SIGNS = 2 * HEADS + 2 * SOURCES + 4
_LABEL_SIGNS = VIEWS * (3 + SOURCES)
_GAIN = 5.0
"""Scales the few weights that start at zero and have far to go, such as a corrector's, so that they learn faster."""
_FADING = np.array([0.1, 0.5, 1.0, 2.0, 0.5], np.float32)
"""How fast the past fades at first, as a logarithm for each turn: for each attention head, and then for spans."""


class Heard(NamedTuple):
    """What the slots have gathered from some text. These are plain sums, over a turn's pieces or the fading past."""

    values: jax.Array
    """[..., slots, heads, depth]: the tokens' values, each weighted by the exponential of its attention score."""
    weights: jax.Array
    """[..., slots, heads]: the sum of those weights."""
    spans: jax.Array
    """[..., slots, GROUPS]: the sum of the weights of each group of spans."""


class Known(NamedTuple):
    """All that the head knows at some turns. Each array starts with [rows, turns, slots]."""

    now: Heard
    past: Heard
    previous: jax.Array
    """The id of each slot's value."""
    changed: jax.Array
    """Whether the turn before changed it."""
    is_active: jax.Array
    """Whether the slot belongs to the turn's services."""
    shares: jax.Array
    """[..., 1 or 1 + VIEWS, SOURCES]: the share of each source's weight that `previous` has, and each of `shown`."""
    shown: jax.Array | None = None
    """[..., VIEWS]: the ids of the unchecked labels."""
    is_shown: jax.Array | None = None
    """[rows, turns]: whether the turn is shown them."""


class Options(NamedTuple):
    """The probabilities of all the ways in which slots can get a value. Each array starts with [rows, turns]."""

    entries: jax.Array
    """[..., entries]"""
    held: jax.Array
    """[..., slots, slots]: that a slot takes each slot's previous value. Its own is on the diagonal."""
    spans: jax.Array
    """[..., slots, SOURCES]"""
    shown: jax.Array
    """[..., slots, VIEWS or 0]"""


class HeadLayer(nnx.Module):
    """Lets the slots of a turn attend to each other, and passes each through a feed-forward block."""

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        linear, norm = partial(nnx.Linear, kernel_init=SPREAD, rngs=rngs), partial(nnx.LayerNorm, epsilon=1e-5)
        self.mixing_norm, self.feed_norm = norm(width, rngs=rngs), norm(width, rngs=rngs)
        self.mixing_keys, self.mixing_out = linear(width, 2 * _KEY_WIDTH), linear(width, width)
        self.expand, self.contract = linear(width, 2 * width), linear(2 * width, width)

    def __call__(self, x: jax.Array, is_seen: jax.Array, dropout: Dropout) -> jax.Array:
        """Maps [rows, turns, slots, width] to the same. Only the slots that `is_seen` marks are attended to."""
        normed = self.mixing_norm(x)
        scores = jnp.where(is_seen[..., None, :], _matches(_flat(self.mixing_keys, normed)), BARRED)
        x += dropout.hidden(_flat(self.mixing_out, jax.nn.softmax(scores) @ normed))
        return x + dropout.hidden(_flat(self.contract, jax.nn.relu(_flat(self.expand, self.feed_norm(x)))))


class ReadOnce(nnx.Module):
    """The encoder, the slots' attention over each turn, and the head."""

    def __init__(self, shape: BertShape, config: ModelConfig, dtype: Any, rngs: nnx.Rngs) -> None:
        hidden = shape.hidden_size
        width = min(_WIDEST_HEAD, HEADS * -(-hidden // HEADS))
        linear = partial(nnx.Linear, kernel_init=SPREAD, rngs=rngs)
        zeros = partial(nnx.Linear, kernel_init=nnx.initializers.zeros, use_bias=False, rngs=rngs)
        # The weights of slot attention would overflow in float16.
        self.encoder, self.dtype = build_encoder(shape, dtype, rngs), jnp.float32 if dtype == jnp.float16 else dtype
        # These start at zero, which leaves a pretrained encoder as it was.
        self.token_tags, self.slot_tags = zeros(len(Role) + SHAPES, hidden), zeros(hidden, hidden)
        # Beside its attention heads, a slot has queries for a span's first and last token.
        self.queries, self.values = linear(hidden, (HEADS + 2) * hidden), linear(hidden, width)
        self.inside, self.trust = linear(hidden, 1), zeros(3, 1)
        self.fading = nnx.Param(jnp.log(_FADING))
        self.summaries, self.signs = linear(2 * width, width), linear(_SIGNS, width, use_bias=False)
        self.slot_marks = linear(hidden, 2 * width, use_bias=False)
        self.layer = HeadLayer(width, rngs)
        self.final_norm, self.point_norm = (nnx.LayerNorm(size, epsilon=1e-5, rngs=rngs) for size in (width, hidden))
        self.gates, self.refer_keys = linear(width, 3 + 2 * SOURCES), linear(width, 2 * _KEY_WIDTH)
        self.project = linear(width, hidden)
        self.slot_types = zeros(len(KINDS), hidden)
        self.label_signs, self.label_gates = zeros(_LABEL_SIGNS, width), zeros(width + _LABEL_SIGNS, VIEWS)

    def slot_losses(self, batch: Arrays, constants: Arrays, dropout: Dropout) -> jax.Array:
        """Returns the cross-entropy against each kind of label, with shape [rows, turns, labels, slots]."""
        tables, targets, previous = self.tables(batch, constants, dropout), batch["targets"], batch["previous"]
        pieces, found = self.read(batch, tables, dropout)
        is_now, fading = self._reach(batch)
        now = Heard(*(jnp.einsum("rtu,ru...->rt...", is_now, x) for x in pieces))
        past = Heard(
            jnp.einsum("rtuh,rushd->rtshd", fading[..., :HEADS], pieces.values),
            jnp.einsum("rtuh,rush->rtsh", fading[..., :HEADS], pieces.weights),
            jnp.einsum("rtu,rusg->rtsg", fading[..., HEADS], pieces.spans),
        )
        shown, kinds = batch.get("shown"), targets.shape[2]
        ids = jnp.concatenate([targets, previous[:, :, None], *([] if shown is None else [shown.mT])], axis=2)
        weights = spans.weights_of(ids, jnp.stack([is_now, fading[..., HEADS]], axis=2), found, batch)
        shares = source_shares(weights, jnp.concatenate([now.spans, past.spans], axis=-1)[:, :, None])
        is_active, seen = batch["scope"] == OF_TURN, jnp.swapaxes(shares[:, :, kinds:], 2, 3)
        known = Known(
            now, past, previous, batch["changed"], is_active, jax.lax.stop_gradient(seen), shown, batch.get("is_shown")
        )
        options = self.decide(known, tables, dropout)

        def as_entry(table: Arrays, entries: jax.Array, ids: jax.Array) -> jax.Array:
            is_entry = candidates.to_entries(ids, table) == table["entry_ids"]
            return candidates.slot_sums(jnp.where(is_entry, entries, 0), table)

        chances = jnp.stack(
            [by_table(as_entry, tables, options.entries, own) for own in jnp.unstack(targets, axis=2)], 2
        )
        chances += jnp.where(targets[..., None] == previous[:, :, None, None], options.held[:, :, None], 0).sum(-1)
        chances += (options.spans[:, :, None] * shares[:, :, :kinds]).sum(-1)
        if shown is not None:
            chances += jnp.where(targets[..., None] == shown[:, :, None], options.shown[:, :, None], 0).sum(-1)
        # A label that no option gives teaches nothing.
        losses = jnp.where(is_active[:, :, None] & (chances > 0), -jnp.log(chances + LEAST), 0)
        losses += FINDING_WEIGHT * (_finding_losses(now, is_now, found, batch) * tables["is_open"][:, None])[:, :, None]
        if "slots" not in batch:
            return losses
        return jnp.einsum("rtls,rsa->rtla", losses, jax.nn.one_hot(batch["slots"], len(constants["is_open"])))

    def tables(self, batch: Arrays, constants: Arrays, dropout: Dropout) -> Arrays:
        """Returns the `slot_table` of each row, or just one if all rows have all the slots.

        A slot's type is added to its vector, which tells the network what to look for in a slot that it has never seen.
        """
        slots = batch["slots"] if "slots" in batch else jnp.arange(len(constants["is_open"]))[None]
        tables: Arrays = jax.vmap(slot_table, (None, 0))(constants, slots)
        return tables | {
            "slot_vectors": dropout.slots(tables["slot_vectors"]) + _GAIN * self.slot_types(tables["types"])
        }

    @jax.named_scope("slot_attention")
    def read(self, batch: Arrays, tables: Arrays, dropout: Dropout) -> tuple[Heard, Spans]:
        """Encodes each piece alone. It returns what the slots hear in each, [rows, places, ...], and the spans."""
        slots, mentions, shape = tables["slot_vectors"], batch["mentions"], batch["token"].shape
        labelled, said = (jnp.maximum(mentions[..., column], 0) for column in (LABELLED, SAID))
        rate = (labelled + 0.5) / (said + 1)
        evidence = jnp.stack(
            [jnp.log(rate), jnp.log1p(labelled) / 2, jnp.log1p(mentions[..., LAST] - mentions[..., FIRST])], -1
        )
        trust = jnp.exp(evidence[..., 0] + _GAIN * self.trust(evidence)[..., 0])
        # Only a turn's own slots tag its tokens, or else it would depend on the later turns of its dialogue.
        scope = jax.vmap(lambda scope, places: scope[places])(batch["scope"], spans.at_mentions(batch["turn"], batch))
        is_tagged = (scope == OF_TURN) & (mentions[..., SLOT, None] == jnp.arange(slots.shape[1]))
        tagged = jnp.where(is_tagged & (mentions[..., SAID, None] != LABEL_SPAN), rate[..., None], 0)
        place = jnp.arange(shape[1] * shape[2])[:, None]
        is_within = (place >= mentions[:, None, :, FIRST]) & (place <= mentions[:, None, :, LAST])
        tags = jnp.minimum(is_within.astype(jnp.float32) @ tagged, 1) @ self.slot_tags(slots / slots.shape[-1])
        kinds = [jax.nn.one_hot(batch["role"], len(Role)), jax.nn.one_hot(batch["shape"], SHAPES)]
        tags = tags.reshape(*shape, -1) + _flat(self.token_tags, jnp.concatenate(kinds, axis=-1))
        by_row = (batch["token"], batch["position"], batch["role"], batch["segment_ids"], tags)
        token, position, role, segment_ids, tags = (x.reshape(-1, *x.shape[2:]) for x in by_row)
        hidden = self.encoder(token, position, role >= Role.USER, segment_ids, dropout, tags, TURNS_A_BLOCK)

        queries = self.queries(slots).reshape(len(slots), -1, slots.shape[-1]) * slots.shape[-1] ** -0.5
        scores = product("rnw,rqw->rnq", hidden.reshape(len(slots), -1, hidden.shape[-1]), queries, self.dtype)
        weights = jnp.exp(BOUND * jnp.tanh(scores / BOUND)).reshape(*shape, -1, HEADS + 2)
        inside = self.inside(hidden).reshape(shape)
        found = spans.find_spans(weights[..., HEADS], weights[..., HEADS + 1], inside, trust, tables["is_open"], batch)

        attention, own = weights[..., :HEADS], jax.nn.one_hot(batch["segment_ids"], TURNS_A_BLOCK)
        values = jnp.swapaxes(_flat(self.values, hidden).reshape(*shape, HEADS, -1), 2, 3)
        # Joining six copies has a far quicker gradient on a CPU than a product that broadcasts.
        values = jnp.concatenate([values * part[:, :, None, :, None] for part in jnp.unstack(own, axis=-1)], axis=-1)
        summed = product("rbksh,rbhkd->rbhsd", attention, values, self.dtype)
        summed = summed.reshape(*summed.shape[:-1], TURNS_A_BLOCK, -1).transpose(0, 1, 4, 3, 2, 5)
        totals = jnp.einsum("rbkp,rbksh->rbpsh", own, attention)
        return Heard(spans.by_place(summed, batch), spans.by_place(totals, batch), spans.totals(found, batch)), found

    def kept(self) -> Heard:
        """Returns the share of each part of the past that outlasts a turn."""
        kept = jnp.exp(-jnp.exp(self.fading[...]))
        return Heard(kept[:HEADS, None], kept[:HEADS], kept[HEADS])

    def decide(self, known: Known, tables: Arrays, dropout: Dropout) -> Options:
        """Returns the options of some turns."""
        previous, heard = known.previous, (known.now, known.past)
        filled, is_open = previous != EMPTY, jnp.broadcast_to(tables["is_open"][:, None], previous.shape)
        sums = jnp.concatenate([own.spans for own in heard], axis=-1)
        signs = [*(jnp.log1p(own.weights) / 4 for own in heard), jnp.log1p(sums) / 4, known.shares[..., 0, :]]
        signs.append(jnp.stack([filled, known.changed, is_open, previous == value_id(DONTCARE)], axis=-1))
        means = [(own.values / (own.weights[..., None] + 1e-3)).reshape(*previous.shape, -1) for own in heard]
        names, changes = jnp.split(self.slot_marks(tables["slot_vectors"])[:, None], 2, axis=-1)
        x = _flat(self.summaries, jnp.concatenate(means, axis=-1)) + _flat(self.signs, jnp.concatenate(signs, axis=-1))
        x += names + known.changed[..., None] * changes
        if known.shown is not None:
            label_signs = _label_signs(known)
            x += _GAIN * _flat(self.label_signs, label_signs)
        x = self.final_norm(self.layer(x, known.is_active | filled, dropout))

        gates = _flat(self.gates, x)
        (keep, empty, entry), (added, scaled) = jnp.unstack(gates[..., :3], axis=-1), jnp.split(gates[..., 3:], 2, -1)
        is_own = jnp.eye(previous.shape[-1], dtype=bool)
        others = jnp.where(filled[..., None, :], _matches(_flat(self.refer_keys, x)) - 2, BARRED)
        held = jnp.where(is_own, 4 + 2 * keep[..., None], others)
        copied = jnp.where(sums > LEAST, added + (0.5 + scaled) * jnp.log1p(sums) - 2, BARRED)
        shown = jnp.zeros((*previous.shape, 0))
        if known.shown is not None and known.is_shown is not None:
            shown = _GAIN * _flat(self.label_gates, jnp.concatenate([x, 4 * label_signs], axis=-1))
            shown = jnp.where(known.is_shown[..., None, None], shown, BARRED)
        rest = jax.nn.logsumexp(jnp.concatenate([held, copied, shown], axis=-1), axis=-1)

        def match(table: Arrays, points: jax.Array, entry: jax.Array, empty: jax.Array, rest: jax.Array) -> Any:
            # Two unrelated points lie about this far apart, so an entry starts level with the other options.
            logits = candidates.to_entries(entry + (2 * points.shape[-1]) ** 0.5 - 4, table)
            logits += jnp.where(table["entry_ids"] == EMPTY, candidates.to_entries(empty, table), 0)
            logits = jnp.where(table["is_entry"], logits - candidates.distances(points, table), BARRED)
            total = jnp.logaddexp(candidates.log_totals(logits, table), rest)
            return jnp.exp(logits - candidates.to_entries(total, table)), total

        entries, total = by_table(match, tables, self.point_norm(_flat(self.project, x)), entry, empty, rest)
        return Options(entries, *(jnp.exp(logits - total[..., None]) for logits in (held, copied, shown)))

    def _reach(self, batch: Arrays) -> tuple[jax.Array, jax.Array]:
        """Returns how much of each piece counts at each other, so that training gets a rollout's sums as products.

        The first array, [rows, places, earlier places], is for the turn itself. The second is for its past, and has a
        further axis for each attention head and for spans.
        """
        places, turns = jnp.arange(batch["is_last"].shape[1]), jnp.cumsum(batch["is_last"], axis=1) - batch["is_last"]
        back, distance = places[:, None] - places, turns[:, :, None] - turns[:, None]
        is_earlier = (back >= 0) & (back <= batch["turn_number"][..., None])
        faded = jnp.exp(-jnp.exp(self.fading[...]) * jnp.maximum(distance - 1, 0)[..., None])
        is_now = (is_earlier & (distance == 0)).astype(jnp.float32)
        return is_now, jnp.where((is_earlier & (distance > 0))[..., None], faded, 0)


def by_table(function: Callable[..., Any], tables: Arrays, *arrays: jax.Array) -> Any:
    """Calls `function` with each table, and with the turns of the rows that have it. Arrays are [rows, turns, ...]."""
    count, shape = len(tables["is_open"]), arrays[0].shape[:2]
    results = jax.vmap(function)(tables, *(x.reshape(count, -1, *x.shape[2:]) for x in arrays))
    return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[2:]), results)


def source_shares(weights: jax.Array, sums: jax.Array) -> jax.Array:
    """Returns the share that some spans' `weights` have of their source's `sums`."""
    return weights / jnp.maximum(sums, LEAST)


def _label_signs(known: Known) -> jax.Array:
    """Tells each slot which shown labels are empty, differ from this turn's, equal its value, or are spelled out."""
    shown = known.shown
    assert shown is not None and known.is_shown is not None
    signs = [jnp.where(shown == EMPTY, -1.0, 1.0), shown != shown[..., :1], shown != known.previous[..., None]]
    signs.append(known.shares[..., 1:, :].reshape(*shown.shape[:-1], -1))
    return jnp.where(known.is_shown[..., None, None], jnp.concatenate(signs, axis=-1), 0)


def _finding_losses(now: Heard, is_now: jax.Array, found: Spans, batch: Arrays) -> jax.Array:
    """Returns a loss, [rows, turns, slots], that has each slot find its values in the text without its list's help.

    A turn that spells a label of the slot should give that span the weight, and any other turn should give no span
    much. A turn that spells only other candidates could go either way, and is left out.
    """
    within = jax.vmap(lambda row, places: row[:, places])(is_now, found.places)
    spelled = spans.to_slots(within * (found.groups < 2)[:, None], found, batch)
    is_listed = jnp.where(found.groups >= 2, batch["mentions"][..., SLOT], -1)
    is_listed = within @ jax.nn.one_hot(is_listed, spelled.shape[-1]) > 0
    losses = jnp.log1p(now.spans[..., :2].sum(-1)) - jnp.log(jnp.where(spelled > LEAST, spelled, 1))
    return jnp.where((spelled > LEAST) | ~is_listed, losses, 0) * (batch["scope"] > 0)


def _flat(layer: nnx.Linear, x: jax.Array) -> jax.Array:
    """Applies a layer to the last axis as one matrix product."""
    return layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)


def _matches(keys: jax.Array) -> jax.Array:
    """Matches each slot's query with each slot's key: [..., slots, 2 * width] to [..., slots, slots]."""
    queries, keys = jnp.split(keys, 2, axis=-1)
    return queries @ keys.mT * _KEY_WIDTH**-0.5
