"""SOM-DST (Kim et al., 2020): each slot picks an operation, and a decoder writes the values that are updated."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from assist_jax.batching import Arrays, Role
from assist_jax.config import ModelConfig
from assist_jax.encoders.bert import BertShape
from assist_jax.encoders.families import build_encoder
from assist_jax.nn.dropout import NO_DROPOUT, Dropout
from assist_jax.nn.precision import SPREAD
from assist_jax.trackers.paper.som_dst_decoder import CopyDecoder, Source, where_needed
from assist_jax.trackers.paper.som_dst_inputs import MOST_VALUE_TOKENS, Operation
from assist_jax.trackers.paper.turn_by_turn import tag_layers, token_tags

# This brings a slot's frozen vector down to the size of a word's embedding.
_NAME_SCALE = 0.1


class Encoded(NamedTuple):
    """What the operation classifier and the decoder need from the encoder."""

    tokens: jax.Array
    """The output at every token, [rows, tokens, hidden]."""
    slots: jax.Array
    """The output at each [SLOT] token, [rows, turns, slots, hidden]."""
    pooled: jax.Array
    """BERT's pooled output for each turn, [rows, turns, hidden]."""
    pointed: jax.Array | None
    """With `--slot_pointer`, how much each token looks like a value of each slot, [rows, tokens, slots]."""


class SomDst(nnx.Module):
    """The paper's SOM-DST. `--token_tags`, `--short_slots`, `--slot_pointer` and `--write_from` are additions.

    The input lists every slot with its previous value, after a [SLOT] token. The output at that token chooses whether
    the slot is carried over, deleted, set to dontcare or updated, and a GRU writes the updated values.

    Args:
        shape: The encoder's architecture.
        config: The settings that switch the additions on.
        dtype: The type in which the large matrix products are computed.
        rngs: The source of initial weights.
    """

    def __init__(self, shape: BertShape, config: ModelConfig, dtype: Any, rngs: nnx.Rngs) -> None:
        width, linear = shape.hidden_size, partial(nnx.Linear, kernel_init=SPREAD, rngs=rngs)
        self.encoder, self.pooler = build_encoder(shape, dtype, rngs), linear(width, width)
        self.operation, self.decoder = linear(width, len(Operation)), CopyDecoder(width, rngs)
        self.slot_names = linear(width, width, use_bias=False) if config.short_slots else None
        self.role_tags, self.slot_tags = tag_layers(config.token_tags, width, rngs)
        self.pointer = linear(width, width) if config.slot_pointer else None
        self.teacher_forcing, self.operation_weight = config.teacher_forcing, config.operation_weight

    def slot_losses(self, batch: Arrays, constants: Arrays, dropout: Dropout) -> jax.Array:
        """Computes the loss against each kind of label in `batch["targets"]`, from one pass of the encoder.

        Args:
            batch: Packed turns, as `build_batch` returns them.
            constants: The arrays of `Model.constants`, such as the slots' and the candidates' vectors.
            dropout: The source of dropout masks.

        Returns:
            The losses, [rows, turns, labels, slots]. Summed over slots and averaged over turns, they give the mean
            cross-entropy of the operations plus that of the written tokens.
        """
        encoded, targets, real = self.encode(batch, constants, dropout), batch["targets"], batch["real"]
        operations = jnp.select(
            [targets == batch["previous"][:, :, None], targets == 0, targets == constants["dontcare"]],
            [Operation.CARRY.value, Operation.DELETE.value, Operation.DONTCARE.value],
            Operation.UPDATE.value,
        )
        log_p = self._operations(encoded, batch, dropout)[:, :, None]
        operation_losses = (
            -(log_p * jax.nn.one_hot(operations, len(Operation))).sum(-1) * self.operation_weight / targets.shape[-1]
        )

        updated = (operations == Operation.UPDATE) & real[..., None, None]
        lengths = 1 + (constants["candidate_token"] != constants["end_token"]).sum(-1)
        lengths = jnp.where(updated, lengths[jnp.arange(targets.shape[-1]), targets], 0)
        runs_free = dropout.dropped((), min(1 - self.teacher_forcing, 1 - 2**-32))

        def value_losses(indices: jax.Array, marked: jax.Array) -> jax.Array:
            row, turn, _, slot = cell = jnp.unravel_index(indices, targets.shape)
            source = self._source(encoded, batch, constants, row, turn, slot)
            wanted, length = constants["candidate_token"][slot, targets[cell]], lengths[cell]
            # With teacher forcing no value is active, and the loop that writes does not start.
            own, _ = self.decoder.write(source, marked & runs_free, wanted.shape[1], lambda n, _: n + 2 >= length)
            losses = self.decoder.losses(source, jnp.where(runs_free, own, wanted), wanted)
            return jnp.where(jnp.arange(wanted.shape[1]) < length[:, None], losses, 0).sum(-1)

        # A value on which a later kind of label agrees with the first is decoded once.
        repeats = (targets == targets[:, :, :1]) & (jnp.arange(targets.shape[2]) > 0)[:, None]
        losses = where_needed(value_losses, updated & ~repeats, 3 * real.size // 2)
        losses = jnp.where(repeats, losses[:, :, :1], losses)
        return operation_losses + losses * real.sum() / jnp.maximum(1, lengths.sum((0, 1, 3)))[:, None]

    def predict(self, batch: Arrays, constants: Arrays) -> Arrays:
        """Chooses each slot's operation, and writes the values of the updated slots.

        Args:
            batch: Packed turns, as `build_batch` returns them.
            constants: The arrays of `Model.constants`, such as the slots' and the candidates' vectors.

        Returns:
            The `operation`, [rows, turns, slots], the `written` tokens, [rows, turns, slots, MOST_VALUE_TOKENS], and
            the `probability` of both together, [rows, turns, slots].
        """
        encoded = self.encode(batch, constants, NO_DROPOUT)
        log_p = self._operations(encoded, batch, NO_DROPOUT)
        updated = (log_p.argmax(-1) == Operation.UPDATE) & batch["real"][..., None]

        def values(indices: jax.Array, marked: jax.Array) -> tuple[jax.Array, jax.Array]:
            source = self._source(encoded, batch, constants, *jnp.unravel_index(indices, updated.shape))
            return self.decoder.write(source, marked, MOST_VALUE_TOKENS, lambda _, token: token == source.end)

        written, score = where_needed(values, updated, -(-batch["real"].size // 2))
        return {"operation": log_p.argmax(-1), "written": written, "probability": jnp.exp(log_p.max(-1) + score)}

    def rank(self, batch: Arrays, constants: Arrays) -> Arrays:
        """Returns what `predict` does, since the decoder writes one value and has no runners-up."""
        return self.predict(batch, constants)

    def encode(self, batch: Arrays, constants: Arrays, dropout: Dropout) -> Encoded:
        """Runs BERT once over the batch. It takes the arguments of `slot_losses`."""
        slots, slot, segment_ids = constants["slot_vectors"], batch["slot"], batch["segment_ids"]
        extra = token_tags(self.role_tags, self.slot_tags, batch, constants)
        if self.slot_names is not None:
            names = jax.nn.one_hot(slot - 1, len(slots)) @ self.slot_names(_NAME_SCALE * slots)
            extra = names if extra is None else extra + names
        segment, turns = batch["role"] >= Role.STATE, batch["real"].shape[1]
        hidden = self.encoder(batch["token"], batch["position"], segment, segment_ids, dropout, extra, turns)

        def firsts(hidden: jax.Array, slot: jax.Array, segment_ids: jax.Array) -> jax.Array:
            """Returns one row's outputs at each turn's [CLS] and [SLOT] tokens, [turns, 1 + slots, hidden]."""
            tokens = len(slot)
            first = jnp.full((turns + 1, 1 + len(slots)), tokens - 1).at[segment_ids, slot].min(jnp.arange(tokens))
            return hidden[first[:turns]]

        marked = jax.vmap(firsts)(hidden, slot, segment_ids)
        pointed = None if self.pointer is None else hidden @ self.pointer(slots).T * slots.shape[-1] ** -0.5
        return Encoded(hidden, marked[:, :, 1:], jnp.tanh(self.pooler(marked[:, :, 0])), pointed)

    def _operations(self, encoded: Encoded, batch: Arrays, dropout: Dropout) -> jax.Array:
        """Returns the log-probability of each operation, [rows, turns, slots, operations]."""
        logits = self.operation(dropout.hidden(encoded.slots))
        if encoded.pointed is not None:
            spoken = jax.nn.one_hot(batch["segment_ids"], logits.shape[1]) * (batch["role"] >= Role.SYSTEM)[..., None]
            weights = jnp.exp(encoded.pointed.clip(-30, 30))
            evidence = jnp.einsum("rkt,rks->rts", spoken, weights, precision=jax.lax.Precision.HIGHEST)
            logits = logits.at[..., Operation.UPDATE.value].add(jnp.log(evidence + 1e-12))
        return jax.nn.log_softmax(logits)

    def _source(self, encoded: Encoded, batch: Arrays, constants: Arrays, *cell: jax.Array) -> Source:
        """Gathers the decoder's inputs for some values. `cell` holds their rows, turns and slots, each [values]."""
        row, turn, slot = cell
        bias = 0.0 if encoded.pointed is None else encoded.pointed[row, :, slot]
        return Source(
            encoded.slots[cell],
            encoded.pooled[row, turn],
            encoded.tokens[row],
            jnp.asarray(batch["token"])[row],
            jnp.where(jnp.asarray(batch["segment_ids"])[row] == turn[:, None], bias, -1e30),
            jnp.asarray(self.encoder.words.embedding[...]),
            constants["writable_token"],
            constants["end_token"],
        )
