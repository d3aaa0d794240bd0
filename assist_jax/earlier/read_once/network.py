"""The read-once network, in two halves.

`read` does all that does not depend on a state, for every turn of a batch at once. `decide` is the small head that
takes a turn from the previous state to the next. Training gives it the labelled previous states, so all turns go
through it together. A rollout scans it over the turns on the device.

No weight is sized by the number of slots or candidates: whatever differs between slots is computed from their vectors.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from assist_jax.batching.examples import Arrays
from assist_jax.config import ModelConfig
from assist_jax.earlier.read_once.reader import HEADS, Heard, SlotReader, by_block, by_slot, matches, squashed
from assist_jax.encoders.bert import BertShape
from assist_jax.nn.dropout import Dropout
from assist_jax.nn.products import product
from assist_jax.trackers.read_once import candidates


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
