"""AUX-DST (Ye et al., 2022): slots attend to the tokens, and each takes the value whose vector is nearest."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from assist_jax.batching import Arrays, Role
from assist_jax.config import ModelConfig
from assist_jax.encoders.bert import BertShape
from assist_jax.encoders.families import build_encoder
from assist_jax.errors import UserError
from assist_jax.nn.attention import slot_attention
from assist_jax.nn.dropout import NO_DROPOUT, Dropout
from assist_jax.nn.precision import SPREAD, Dense, product
from assist_jax.trackers.paper.copying import Copier, best_spans, span_losses
from assist_jax.trackers.paper.turn_by_turn import tag_layers, token_tags

HEADS = 4
"""The number of heads with which slots attend."""
RANKED = 4
"""How many of a slot's best outputs `AuxDst.rank` returns."""


def distances(points: jax.Array, values: jax.Array) -> jax.Array:
    """Computes the Euclidean distance from each slot's point to each of its candidates, with one float32 product.

    Args:
        points: [..., slots, hidden].
        values: The candidates' vectors, [slots, candidates, hidden].

    Returns:
        The distances, [..., slots, candidates].
    """
    products = jnp.einsum("...sh,sch->...sc", points, values, precision=jax.lax.Precision.HIGHEST)
    squared = jnp.square(points).sum(-1, keepdims=True) - 2 * products + jnp.square(values).sum(-1)
    return jnp.sqrt(jnp.maximum(squared, 1e-6))  # The root's slope is infinite at zero.


class AuxDst(nnx.Module):
    """The paper's auxiliary tracker, with the optional additions that `ModelConfig` describes.

    BERT encodes a turn together with its history and its previous state. Each slot's frozen vector attends to the
    tokens, and the result is projected to a point. A candidate's logit is minus its distance from that point.

    Args:
        shape: The encoder's architecture.
        config: The settings that switch the additions on.
        dtype: The type in which the large matrix products are computed.
        rngs: The source of initial weights.
    """

    def __init__(self, shape: BertShape, config: ModelConfig, dtype: Any, rngs: nnx.Rngs) -> None:
        width = shape.hidden_size
        if width % HEADS:
            raise UserError(f"--encoder has width {width}, which {HEADS} slot heads do not divide; use another")
        linear = partial(nnx.Linear, kernel_init=SPREAD, rngs=rngs)
        dense = partial(Dense, width, width, kernel_init=SPREAD, dtype=dtype, rngs=rngs)
        self.encoder, self.dtype = build_encoder(shape, dtype, rngs), dtype
        self.query = linear(width, width)
        # A key bias would add the same score to all of a turn's tokens, which the softmax cancels.
        self.key = linear(width, width, use_bias=False)
        self.value, self.attention_out = dense(), dense()
        self.project = linear(width, width)
        self.norm = nnx.LayerNorm(width, epsilon=1e-5, rngs=rngs)
        self.carry = linear(width, 1) if config.carry_logit else None
        self.pointer = linear(width, width) if config.mention_logit else None
        self.role_tags, self.slot_tags = tag_layers(config.token_tags, width, rngs)
        self.copier = Copier(width, rngs) if config.open_values else None

    def slot_losses(self, batch: Arrays, constants: Arrays, dropout: Dropout) -> jax.Array:
        """Computes the cross-entropy against each kind of label in `batch["targets"]`, from one forward pass.

        Args:
            batch: Packed turns, as `build_batch` returns them.
            constants: The arrays of `Model.constants`, such as the slots' and the candidates' vectors.
            dropout: The source of dropout masks.

        Returns:
            The losses, [rows, turns, labels, slots].
        """
        logits, pointed = self._scores(batch, constants, dropout)
        chosen = jnp.take_along_axis(logits, jnp.swapaxes(batch["targets"], -1, -2), axis=-1)
        losses = jnp.swapaxes(jax.nn.logsumexp(logits, axis=-1, keepdims=True) - chosen, -1, -2)
        return jnp.where(batch["targets"] < 0, 0, losses) + span_losses(*pointed, batch) if pointed else losses

    def predict(self, batch: Arrays, constants: Arrays) -> Arrays:
        """Chooses a value for each slot.

        Args:
            batch: Packed turns, as `build_batch` returns them.
            constants: The arrays of `Model.constants`, such as the slots' and the candidates' vectors.

        Returns:
            The index of the best `candidate` and its `probability`, each [rows, turns, slots]. With `--open_values`
            there is also the `span` to copy, [rows, turns, slots, 2].
        """
        logits, pointed = self._scores(batch, constants, NO_DROPOUT)
        best = {"candidate": logits.argmax(-1), "probability": jnp.exp(logits.max(-1) - jax.nn.logsumexp(logits, -1))}
        return best | ({"span": best_spans(pointed[0], batch)} if pointed else {})

    def rank(self, batch: Arrays, constants: Arrays) -> Arrays:
        """Returns what `predict` does from the same arguments, and each slot's best few outputs as well.

        Their indices are under `ranked` and their probabilities under `shares`, each [rows, turns, slots, RANKED].
        """
        logits, pointed = self._scores(batch, constants, NO_DROPOUT)
        total, places = jax.nn.logsumexp(logits, -1, keepdims=True), jnp.arange(logits.shape[-1])
        ranked, best = [], []
        for _ in range(RANKED):  # On a CPU, top_k sorts all the candidates.
            ranked.append(logits.argmax(-1))
            best.append(logits.max(-1))
            logits = jnp.where(places == ranked[-1][..., None], -jnp.inf, logits)
        shares = jnp.exp(jnp.stack(best, axis=-1) - total)
        outputs = {"candidate": ranked[0], "probability": shares[..., 0], "ranked": jnp.stack(ranked, -1)}
        return outputs | {"shares": shares} | ({"span": best_spans(pointed[0], batch)} if pointed else {})

    def logits(self, batch: Arrays, constants: Arrays, dropout: Dropout) -> jax.Array:
        """Returns the float32 logits, [rows, turns, slots, candidates], from the arguments of `slot_losses`."""
        return self._scores(batch, constants, dropout)[0]

    def _scores(
        self, batch: Arrays, constants: Arrays, dropout: Dropout
    ) -> tuple[jax.Array, tuple[jax.Array, jax.Array] | None]:
        """Returns the logits, and the result of `Copier.scores` if the model copies values."""
        slots = constants["slot_vectors"]
        mentioned = constants["mention_table"][batch["mention"]] if "mention" in batch else None
        tags = token_tags(self.role_tags, self.slot_tags, batch, constants)
        segment = batch["role"] >= Role.SYSTEM
        turns = batch["real"].shape[1]
        hidden = self.encoder(batch["token"], batch["position"], segment, batch["segment_ids"], dropout, tags, turns)
        features = self.slot_features(hidden, slots, batch, dropout)
        logits = -distances(self.norm(self.project(features)), constants["value_vectors"])
        if self.carry is not None:
            logits += self.carry(features) * jax.nn.one_hot(batch["previous"], logits.shape[-1])
        if self.pointer is not None and mentioned is not None:
            scores = hidden @ self.pointer(slots).T * slots.shape[-1] ** -0.5
            logits += _mention_logits(scores, mentioned, batch["segment_ids"], logits.shape[1:])
        logits = jnp.where(constants["is_candidate"], logits, -1e9)
        if self.copier is None:
            return logits, None
        pointed = self.copier.scores(hidden, slots, batch)
        further = self.copier.logits(features, pointed[1], logits[..., 0], batch, constants)
        return jnp.concatenate([logits, further], axis=-1), pointed

    def slot_features(self, hidden: jax.Array, slots: jax.Array, batch: Arrays, dropout: Dropout) -> jax.Array:
        """Lets each slot gather information from each turn's tokens.

        Args:
            hidden: The encoder's output, [rows, tokens, hidden].
            slots: The slots' frozen vectors, [slots, hidden].
            batch: The batch that was encoded.
            dropout: The source of dropout masks.

        Returns:
            The features, [rows, turns, slots, hidden].
        """
        rows, tokens, width = hidden.shape
        # The queries are the same for every input, so the key projection is applied to them instead of the tokens.
        queries = self.query(slots).reshape(len(slots), HEADS, -1) * (width // HEADS) ** -0.5
        folded = jnp.einsum("shd,whd->hsw", queries, self.key.kernel[...].reshape(width, HEADS, -1))
        scores = product("rkw,hsw->rkhs", hidden, folded, self.dtype)
        values = self.value(hidden.astype(self.dtype).reshape(-1, width)).reshape(rows, tokens, HEADS, -1)
        attended = slot_attention(scores, values, batch["segment_ids"], batch["real"].shape[1], self.dtype)
        gathered = self.attention_out(attended.reshape(-1, width))
        return dropout.hidden(self.relate(gathered, slots, dropout)).reshape(*attended.shape[:3], width)

    def relate(self, gathered: jax.Array, slots: jax.Array, dropout: Dropout) -> jax.Array:
        """Returns `gathered`, [turns * slots, hidden], unchanged. STAR overrides this to let slots interact."""
        return gathered


def _mention_logits(
    scores: jax.Array, mentioned: jax.Array, segment_ids: jax.Array, shape: tuple[int, ...]
) -> jax.Array:
    """Computes log(1 + the sum of exp(score) over a candidate's mentions), which is 0 if it has none.

    `scores` and `mentioned` are [rows, tokens, slots]. `shape` is (turns, slots, candidates), and the result is [rows,
    *shape].
    """
    evidence = jnp.where(mentioned > 0, jnp.exp(jnp.minimum(scores, 30.0)), 0)

    def one_row(evidence: jax.Array, mentioned: jax.Array, segment_ids: jax.Array) -> jax.Array:
        return jnp.zeros(shape).at[segment_ids[:, None], jnp.arange(shape[1]), mentioned].add(evidence)

    return jnp.log(1 + jax.vmap(one_row)(evidence, mentioned, segment_ids))
