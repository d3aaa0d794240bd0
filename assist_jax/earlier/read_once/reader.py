"""What the read-once networks share: the encoder, the slots' attention over each turn, and the body of the head."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from assist_jax.batching.examples import Arrays, Role
from assist_jax.encoders.bert import BertShape
from assist_jax.encoders.families import build_encoder
from assist_jax.nn.dropout import Dropout
from assist_jax.nn.products import SPREAD, product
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
