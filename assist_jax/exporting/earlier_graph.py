"""Exports the tracker that chooses among candidates only, in version 1 of the format."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from assist_jax.batching import Role
from assist_jax.earlier.choosing_predictor import empty_memory, rollout_step
from assist_jax.exporting.converter import convert
from assist_jax.models.model import Model
from assist_jax.nn.kernels import PLAIN
from assist_jax.trackers.paper.mentions import Mentions

_RANKS = 4


def write_graph(model: Model, folder: Path) -> None:
    """Writes model.onnx with its weights, and empty_memory.npz, which is the memory that a first turn is given.

    The graph takes `token`, `mention` and `role`, each [tokens] for any length up to the model's window, and the arrays
    of `Memory`. It gives `candidates` and `probabilities`, each [slots, ranks], and `next_NAME` for each of the arrays.
    """
    constants, step = model.constants, rollout_step(model.architecture, jnp.float32, PLAIN, _RANKS)
    leaves, structure = jax.tree.flatten_with_path(empty_memory(model.params, constants, 1))
    memory = {jax.tree_util.keystr(path, simple=True, separator="_"): leaf for path, leaf in leaves}

    def turn(token: jax.Array, mention: jax.Array, role: jax.Array, *carried: jax.Array) -> list[Any]:
        # The batch is one row, whose one block the turn fills.
        zeros, position = jnp.zeros_like(token), jnp.arange(token.shape[0])
        tokens = {"token": token, "mention": mention, "role": role, "position": position}
        batch = {name: x[None, None] for name, x in (tokens | {"segment_ids": zeros, "turn": zeros}).items()}
        batch |= {"source": jnp.array([[0]]), "real": jnp.array([[True]]), "begins": jnp.array([[False]])}
        batch["given"] = jnp.full((1, 1, len(model.schema.slots)), -1)
        before = jax.tree.unflatten(structure, carried)
        ranked, after = step(*jax.tree.map(jnp.asarray, (model.params, constants)), batch, before)
        return [*(x[0, 0] for x in ranked), *jax.tree.leaves(after)]

    each_token = jax.ShapeDtypeStruct(jax.export.symbolic_shape("tokens"), np.int32)
    inputs = dict.fromkeys(("token", "mention", "role"), each_token) | memory
    convert(turn, inputs, ["candidates", "probabilities", *(f"next_{name}" for name in memory)], folder / "model.onnx")
    np.savez(folder / "empty_memory.npz", **memory)


def reader_settings(model: Model) -> dict[str, Any]:
    """Returns the tracker's own keys of export.json."""
    return {
        "format_version": 1,
        "roles": [Role.OPENING, Role.SYSTEM, Role.OPENING, Role.USER, Role.CLOSING],
        "mentions": list(Mentions(model.tokenizer, model.schema).numbers),
    }
