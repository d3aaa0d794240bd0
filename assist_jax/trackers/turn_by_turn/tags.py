"""`--token_tags`: embeddings for who spoke a token, and for the slots whose candidates start at it."""

from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx

from assist_jax.batching.examples import Arrays, Role


def tag_layers(wanted: bool, width: int, rngs: nnx.Rngs) -> tuple[nnx.Linear | None, nnx.Linear | None]:
    """The layers for roles and for slots. They start at zero, which leaves a pretrained encoder as it was."""
    layer = partial(nnx.Linear, kernel_init=nnx.initializers.zeros, use_bias=False, rngs=rngs)
    return (layer(len(Role), width), layer(width, width)) if wanted else (None, None)


def token_tags(
    role_tags: nnx.Linear | None, slot_tags: nnx.Linear | None, batch: Arrays, constants: Arrays
) -> jax.Array | None:
    """What is added to each token's embedding: [rows, tokens, hidden]. None without the layers."""
    if role_tags is None or slot_tags is None:
        return None
    slots, mentioned = constants["slot_vectors"], constants["mention_table"][batch["mention"]]
    tags: jax.Array = role_tags(jax.nn.one_hot(batch["role"], len(Role)))
    return tags + (mentioned > 0).astype(jnp.float32) @ slot_tags(slots / slots.shape[-1])
