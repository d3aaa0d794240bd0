"""The embeddings that `--token_tags` adds: who spoke a token, and which slots have a candidate that starts at it."""

from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx

from assist_jax.batching.examples import Arrays, Role


def tag_layers(wanted: bool, width: int, rngs: nnx.Rngs) -> tuple[nnx.Linear | None, nnx.Linear | None]:
    """Creates the layer for roles and the layer for slots. They start at zero, so a pretrained encoder is unchanged.

    Args:
        wanted: The value of `--token_tags`. If it is false, both layers are None.
        width: The encoder's hidden size.
        rngs: Flax's random streams.
    """
    layer = partial(nnx.Linear, kernel_init=nnx.initializers.zeros, use_bias=False, rngs=rngs)
    return (layer(len(Role), width), layer(width, width)) if wanted else (None, None)


def token_tags(
    role_tags: nnx.Linear | None, slot_tags: nnx.Linear | None, batch: Arrays, constants: Arrays
) -> jax.Array | None:
    """Returns what is added to each token's embedding, [rows, tokens, hidden], or None if there are no layers.

    Args:
        role_tags: The first result of `tag_layers`.
        slot_tags: Its second result.
        batch: Packed turns, as `build_batch` returns them.
        constants: The arrays of `Model.constants`, such as the slots' and the candidates' vectors.
    """
    if role_tags is None or slot_tags is None:
        return None
    slots, mentioned = constants["slot_vectors"], constants["mention_table"][batch["mention"]]
    tags: jax.Array = role_tags(jax.nn.one_hot(batch["role"], len(Role)))
    return tags + (mentioned > 0).astype(jnp.float32) @ slot_tags(slots / slots.shape[-1])
