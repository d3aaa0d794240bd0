"""STAR (Ye et al., 2021): AUX-DST whose slots attend to each other before they choose their values."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from assist_jax.config import ModelConfig
from assist_jax.encoders.bert import BertShape
from assist_jax.nn.attention import self_attention
from assist_jax.nn.dropout import Dropout
from assist_jax.nn.precision import SPREAD, Dense
from assist_jax.trackers.paper.aux_dst import HEADS, AuxDst

LAYERS = 6


class SlotLayer(nnx.Module):
    """Self-attention among the slots of one turn, followed by a feed-forward block.

    As in the authors' code, each block computes `n = norm(x); n + f(n)`, so the residual is the normalised input.
    """

    def __init__(self, width: int, dtype: Any, rngs: nnx.Rngs) -> None:
        dense = partial(Dense, width, width, kernel_init=SPREAD, dtype=dtype, rngs=rngs)
        norm = partial(nnx.LayerNorm, width, epsilon=1e-5, rngs=rngs)
        self.dtype, self.attention_norm, self.feed_norm = dtype, norm(), norm()
        self.query, self.key, self.value, self.expand = dense(), dense(), dense(), dense()
        # Each f starts at zero, so that what a slot gathered reaches the output from the first step.
        self.attention_out, self.contract = (dense(kernel_init=nnx.initializers.zeros) for _ in range(2))

    def __call__(self, x: jax.Array, slots: int, dropout: Dropout) -> jax.Array:
        """Maps `x`, [turns * slots, hidden], to the same shape. `slots` is the number of slots in a turn."""
        x = self.attention_norm(x)
        q, k, v = (f(x).reshape(len(x) // slots, slots, HEADS, -1) for f in (self.query, self.key, self.value))
        attended = self_attention(q, k, v, jnp.zeros(q.shape[:2], int), dropout, self.dtype).reshape(x.shape)
        x = self.feed_norm(x + dropout.hidden(self.attention_out(attended)))
        return x + dropout.hidden(self.contract(jax.nn.relu(self.expand(x))))


class Star(AuxDst):
    """AUX-DST with six layers of attention among the slots. It takes the same arguments and additions."""

    def __init__(self, shape: BertShape, config: ModelConfig, dtype: Any, rngs: nnx.Rngs) -> None:
        super().__init__(shape, config, dtype, rngs)
        width, dense = shape.hidden_size, partial(Dense, kernel_init=SPREAD, dtype=dtype, rngs=rngs)
        self.merge_in, self.merge_out = dense(2 * width, width), dense(width, width)
        self.slot_layers = nnx.List([SlotLayer(width, dtype, rngs) for _ in range(LAYERS)])
        self.slot_norm = nnx.LayerNorm(width, epsilon=1e-5, rngs=rngs)

    def relate(self, gathered: jax.Array, slots: jax.Array, dropout: Dropout) -> jax.Array:
        """Lets the slots of each turn inform each other.

        Args:
            gathered: What each slot gathered from the tokens, [turns * slots, hidden].
            slots: The slots' frozen vectors, [slots, hidden].
            dropout: The source of dropout masks.

        Returns:
            The slots' features, in the shape of `gathered`.
        """
        x = jnp.concatenate([jnp.tile(slots, (len(gathered) // len(slots), 1)), gathered], axis=-1)
        x = self.merge_out(dropout.hidden(jax.nn.relu(self.merge_in(x))))
        for layer in self.slot_layers:
            x = layer(x, len(slots), dropout)
        return self.slot_norm(x)
