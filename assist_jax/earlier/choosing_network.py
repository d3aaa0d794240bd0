"""The read-once network, in two halves.

`read` does all that does not depend on a state, for every turn of a batch at once. `decide` is the small head that
takes a turn from the previous state to the next. Training gives it the labelled previous states, so all turns go
through it together. A rollout scans it over the turns on the device.

No weight is sized by the number of slots or candidates: whatever differs between slots is computed from their vectors.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from assist_jax.batching import Arrays, Role
from assist_jax.config import ModelConfig
from assist_jax.encoders.bert import BertShape
from assist_jax.encoders.families import build_encoder
from assist_jax.nn.dropout import Dropout
from assist_jax.nn.precision import SPREAD, product
from assist_jax.trackers.read_once import candidates
from assist_jax.trackers.read_once.blocks import TURNS_A_BLOCK
from assist_jax.trackers.read_once.candidates import BARRED

HEADS = 4
_WIDEST_HEAD = 256
_KEY_WIDTH = 32
BOUND = 15.0
"""Scores are squashed to within this, so that sums of their exponentials need no running maximum."""
_FADING = np.array([0.1, 0.5, 1.0, 2.0, 0.5], np.float32)
"""How fast the past fades at first, as a logarithm for each turn: for each attention head, and then for mentions."""


class Heard(NamedTuple):
    """What the slots have gathered from some turns. These are plain sums, so the past is a fading sum of turns."""

    values: jax.Array
    """[..., slots, heads, depth]: the tokens' values, each weighted by the exponential of its attention score."""
    weights: jax.Array
    """[..., slots, heads]: the sum of those weights."""
    mentions: jax.Array
    """[..., entries]: the sum of the exponentials of the scores of each candidate's mentions."""


class SlotReader(nnx.Module):
    """The layers of a read-once network.

    Args:
        shape: The encoder's architecture.
        dtype: The number type in which the encoder computes.
        rngs: The source of initial weights.
        queries: How many queries a slot has. The first are those of the attention heads.
        signs: How many single numbers a slot is told, beside its attention heads' weights.
        gates: How many gates a slot sets.
        sees_values: Whether a slot is told the vector of its previous value.
    """

    def __init__(
        self,
        shape: BertShape,
        dtype: Any,
        rngs: nnx.Rngs,
        queries: int,
        signs: int,
        gates: int,
        sees_values: bool = False,
    ) -> None:
        hidden = shape.hidden_size
        width = min(_WIDEST_HEAD, HEADS * -(-hidden // HEADS))
        linear = partial(nnx.Linear, kernel_init=SPREAD, rngs=rngs)
        zeros = partial(nnx.Linear, kernel_init=nnx.initializers.zeros, rngs=rngs)
        norm = partial(nnx.LayerNorm, epsilon=1e-5, rngs=rngs)
        self.encoder, self.dtype = build_encoder(shape, dtype, rngs), dtype
        # These start at zero, which leaves a pretrained encoder as it was.
        self.role_tags, self.slot_tags = zeros(len(Role), hidden, use_bias=False), zeros(hidden, hidden, use_bias=False)
        self.queries, self.values = linear(hidden, queries * hidden), linear(hidden, width)
        self.fading = nnx.Param(jnp.log(_FADING))
        self.summaries, self.signs = linear(2 * width, width), linear(2 * HEADS + signs, width, use_bias=False)
        self.slot_names = linear(hidden, width, use_bias=False)
        if sees_values:
            self.previous_values = linear(hidden, width, use_bias=False)
        self.change_marks = linear(hidden, width, use_bias=False)
        self.mixing_norm, self.mixing_keys, self.mixing_out = (
            norm(width),
            linear(width, 2 * _KEY_WIDTH),
            linear(width, width),
        )
        self.feed_norm, self.expand, self.contract = norm(width), linear(width, 2 * width), linear(2 * width, width)
        self.final_norm, self.gates, self.refer_keys = norm(width), linear(width, gates), linear(width, 2 * _KEY_WIDTH)
        self.project, self.point_norm = linear(width, hidden), norm(hidden)

    def encode(self, batch: Arrays, tags: jax.Array, dropout: Dropout) -> jax.Array:
        """Encodes each turn alone. The slots' `tags` and the result are [all blocks, tokens, hidden]."""
        token, role, position, segment_ids = (by_block(batch[n]) for n in ("token", "role", "position", "segment_ids"))
        tags = self.role_tags(jax.nn.one_hot(role, len(Role))) + tags
        return self.encoder(token, position, role >= Role.USER, segment_ids, dropout, tags, TURNS_A_BLOCK)

    def attend(self, hidden: jax.Array, attention: jax.Array, batch: Arrays) -> tuple[jax.Array, jax.Array]:
        """Returns each turn's `Heard.values` and `Heard.weights`. `attention` is [all blocks, tokens, slots, heads]."""
        own = jax.nn.one_hot(by_block(batch["segment_ids"]), TURNS_A_BLOCK)
        values = self.values(hidden).reshape(*hidden.shape[:2], HEADS, 1, -1) * own[:, :, None, :, None]
        summed = product("bksh,bkhpd->bpshd", attention, values, self.dtype)
        totals = jnp.einsum("bkp,bksh->bpsh", own, attention)
        # So far a turn has been known by its block. `source` puts the turns in the order of their dialogues.
        summed, totals = (
            jax.vmap(lambda x, source: x[source])(x.reshape(len(batch["real"]), -1, *x.shape[2:]), batch["source"])
            for x in (summed, totals)
        )
        return summed, totals

    def kept(self) -> jax.Array:
        """Returns the share of the past that outlasts a turn: for each attention head, and then for mentions."""
        return jnp.exp(-jnp.exp(self.fading[...]))

    def remember(self, past: Heard, turn: Heard) -> Heard:
        """Returns the past of the next turn, given this turn's past and what this turn leaves."""
        kept = self.kept()
        shares = Heard(kept[:HEADS, None], kept[:HEADS], kept[HEADS])
        return Heard(*(share * old + new for share, old, new in zip(shares, past, turn, strict=True)))

    def shares(self, turn_number: jax.Array) -> jax.Array:
        """Returns how much of each turn is left at each later one, [rows, later, earlier, heads + 1]."""
        places = jnp.arange(turn_number.shape[1])
        distance = (places[:, None] - places)[..., None]
        is_earlier = (distance > 0) & (distance <= turn_number[:, :, None, None])
        return jnp.where(is_earlier, jnp.exp(-jnp.exp(self.fading[...]) * jnp.maximum(distance - 1, 0)), 0)

    def past(self, lasting: Heard, shares: jax.Array) -> Heard:
        """Returns what `remember` would give for every turn, as one product."""
        return Heard(
            jnp.einsum("rtuh,rushd->rtshd", shares[..., :HEADS], lasting.values),
            jnp.einsum("rtuh,rush->rtsh", shares[..., :HEADS], lasting.weights),
            shares[..., HEADS] @ lasting.mentions,
        )

    def heard_inputs(
        self, now: Heard, past: Heard, signs: jax.Array, changed: jax.Array, slots: jax.Array
    ) -> jax.Array:
        """Returns each slot's input to the head, [turns, slots, width], given its `signs` and the slots' vectors."""
        signs = jnp.concatenate([signs, jnp.log1p(now.weights) / 4, jnp.log1p(past.weights) / 4], axis=-1)
        means = [(h.values / (h.weights[..., None] + 1e-3)).reshape(*changed.shape, -1) for h in (now, past)]
        x = by_slot(self.summaries, jnp.concatenate(means, axis=-1)) + by_slot(self.signs, signs)
        return x + self.slot_names(slots) + changed[..., None] * self.change_marks(slots)

    def mix(self, x: jax.Array, dropout: Dropout, is_seen: jax.Array | None = None) -> jax.Array:
        """Lets the slots of each turn attend to those that are seen, and passes each through a feed-forward block."""
        normed = self.mixing_norm(x)
        scores = matches(by_slot(self.mixing_keys, normed))
        mixed = jax.nn.softmax(scores if is_seen is None else jnp.where(is_seen[:, None], scores, BARRED)) @ normed
        x += dropout.hidden(by_slot(self.mixing_out, mixed))
        x += dropout.hidden(by_slot(self.contract, jax.nn.relu(by_slot(self.expand, self.feed_norm(x)))))
        return self.final_norm(x)


def by_block(x: jax.Array) -> jax.Array:
    """Turns [rows, blocks, tokens] into [all blocks, tokens]."""
    return x.reshape(-1, x.shape[-1])


def squashed(scores: jax.Array) -> jax.Array:
    """Returns the exponentials of scores that have been brought within `BOUND`."""
    return jnp.exp(BOUND * jnp.tanh(scores / BOUND))


def by_slot(layer: nnx.Linear, x: jax.Array) -> jax.Array:
    """Applies a layer to [turns, slots, features] as one matrix product."""
    return layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)


def matches(keys: jax.Array) -> jax.Array:
    """Matches each slot's query with each slot's key: [turns, slots, 2 * width] to [turns, slots, slots]."""
    queries, keys = jnp.split(keys, 2, axis=-1)
    return queries @ keys.mT * _KEY_WIDTH**-0.5


class ReadOnce(SlotReader):
    """The network that chooses among each slot's candidates."""

    def __init__(self, shape: BertShape, config: ModelConfig, dtype: Any, rngs: nnx.Rngs) -> None:
        # Beside its attention heads, a slot has a query for mentions in this turn, and one for those in the past.
        super().__init__(shape, dtype, rngs, queries=HEADS + 2, signs=6, gates=4, sees_values=True)

    def slot_losses(self, batch: Arrays, constants: Arrays, dropout: Dropout) -> jax.Array:
        """Returns the cross-entropy against each kind of label, with shape [rows, turns, labels, slots]."""
        now, lasting = self.read(batch, constants, dropout)
        first = constants["first_entry"]
        previous, changed = first + jnp.maximum(batch["previous"], 0), batch["changed"]
        past = self.past(lasting, self.shares(batch["turn_number"]))
        now, past, previous, changed = jax.tree.map(
            lambda x: x.reshape(-1, *x.shape[2:]), (now, past, previous, changed)
        )
        logits = self.decide(now, past, previous, changed, constants, dropout)
        targets = (first + jnp.maximum(batch["targets"], 0)).reshape(len(logits), -1)
        chosen = jnp.take_along_axis(logits, targets, axis=1).reshape(batch["targets"].shape)
        totals = candidates.log_totals(logits, constants).reshape(batch["previous"].shape)
        return jnp.where(batch["targets"] < 0, 0, totals[:, :, None] - chosen)

    def read(self, batch: Arrays, constants: Arrays, dropout: Dropout) -> tuple[Heard, Heard]:
        """Encodes each turn alone, and lets every slot attend to it.

        Args:
            batch: Packed dialogues, as `blocks.build_blocks` describes them.
            constants: The table of candidates, and the table of mentions.
            dropout: The source of dropout masks.

        Returns:
            What each turn holds for itself, and what it leaves for later turns. Both start with [rows, turns].
        """
        rows, turns = batch["real"].shape
        slots, mentioned = constants["slot_vectors"], constants["mention_table"][by_block(batch["mention"])]
        tags = (mentioned > 0).astype(jnp.float32) @ self.slot_tags(slots / slots.shape[-1])
        hidden = self.encode(batch, tags, dropout)
        queries = self.queries(slots).reshape(-1, slots.shape[-1]) * slots.shape[-1] ** -0.5
        weights = squashed(product("bkw,qw->bkq", hidden, queries, self.dtype).reshape(*mentioned.shape, HEADS + 2))
        summed, totals = self.attend(hidden, weights[..., :HEADS], batch)

        entries, turn = constants["entry_values"].size, by_block(batch["turn"])
        cells = jnp.where(
            mentioned > 0, turn[..., None] * entries + constants["first_entry"] + mentioned, turns * entries
        )

        def add_up(cells: jax.Array, evidence: jax.Array) -> jax.Array:
            return jnp.zeros((turns * entries, 2)).at[cells].add(evidence, mode="drop").reshape(turns, entries, 2)

        mentions = jax.vmap(add_up)(cells.reshape(rows, -1), weights[..., HEADS:].reshape(rows, -1, 2))
        return Heard(summed, totals, mentions[..., 0]), Heard(summed, totals, mentions[..., 1])

    def decide(
        self, now: Heard, past: Heard, previous: jax.Array, changed: jax.Array, constants: Arrays, dropout: Dropout
    ) -> jax.Array:
        """Returns the logit of every entry of the candidate table, with shape [turns, entries].

        Args:
            now: What each turn holds.
            past: The fading sum of what its dialogue's earlier turns left.
            previous: The entry of each slot's previous value, [turns, slots].
            changed: Whether each slot changed at the turn before, [turns, slots].
            constants: The table of candidates.
            dropout: The source of dropout masks.
        """
        x = self.mix(self.slot_inputs(now, past, previous, changed, constants), dropout)
        return self.logits(x, now, past, previous, constants)

    def slot_inputs(
        self, now: Heard, past: Heard, previous: jax.Array, changed: jax.Array, constants: Arrays
    ) -> jax.Array:
        """Returns all that each slot knows by itself, [turns, slots, width]. The arguments are those of `decide`."""
        slots, vectors = constants["slot_vectors"], constants["entry_vectors"]
        filled = previous != constants["first_entry"]
        signs = jnp.stack(
            [
                *(jnp.log1p(candidates.slot_sums(heard.mentions, constants)) / 4 for heard in (now, past)),
                *(jnp.log1p(jnp.take_along_axis(heard.mentions, previous, axis=1)) / 4 for heard in (now, past)),
                filled,
                changed,
            ],
            axis=-1,
        )
        held = self.previous_values(vectors.reshape(-1, vectors.shape[-1])[previous]) * filled[..., None]
        return self.heard_inputs(now, past, signs, changed, slots) + held / 2

    def logits(self, x: jax.Array, now: Heard, past: Heard, previous: jax.Array, constants: Arrays) -> jax.Array:
        """Scores every entry from the slots' final vectors `x`. The other arguments are those of `decide`."""
        turns, filled = len(previous), previous != constants["first_entry"]
        now_gate, past_gate, keep, empty = jnp.unstack(by_slot(self.gates, x), axis=-1)
        logits = -candidates.distances(self.point_norm(by_slot(self.project, x)), constants)
        logits += candidates.to_entries(1 + now_gate, constants) * jnp.log1p(now.mentions)
        logits += candidates.to_entries(past_gate, constants) * jnp.log1p(past.mentions)
        # A slot may keep its own value, or take one that another slot holds ("a taxi to the hotel").
        is_own = jnp.eye(previous.shape[1], dtype=bool)
        gates = jnp.where(is_own, 2 * keep[..., None], matches(by_slot(self.refer_keys, x)))
        offered = constants["entry_of_value"][constants["entry_values"][previous]].mT
        offered = jnp.where((offered >= 0) & (is_own | filled[:, None]), offered, logits.shape[1])
        cells = jnp.concatenate(
            [offered.reshape(turns, -1), jnp.broadcast_to(constants["first_entry"], previous.shape)], 1
        )
        added = jnp.concatenate([gates.reshape(turns, -1), empty], axis=1)
        logits = candidates.add_at(logits, cells, added)
        return jnp.where(constants["entry_values"] >= 0, logits, candidates.BARRED)
