"""The read-once rollout over one piece of a live turn, as a function of flat arrays."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from assist_jax.dialogue import Turn
from assist_jax.exporting.converter import convert
from assist_jax.models.model import Model
from assist_jax.nn.kernels import PLAIN
from assist_jax.trackers.read_once.inputs import OF_DIALOGUE, OF_TURN, ReadOnceInputs
from assist_jax.trackers.read_once.rollout import empty_memory, rollout_step
from assist_jax.trackers.read_once.turns import most_mentions


def write_graph(model: Model, folder: Path) -> None:
    """Writes model.onnx with its weights, and empty_memory.npz, which is the memory that a first turn is given.

    The graph takes the arrays of `TurnReader.token_arrays`, each [tokens] for any length up to the model's window;
    `mentions`, [most_mentions, 6]; `is_active`, [slots]; `is_last`, [1]; and the arrays of `Memory`. It gives `ids` and
    `probabilities`, each [slots, ranks], and `next_NAME` for each array of the memory.
    """
    assert isinstance(model.inputs, ReadOnceInputs)
    slots, step = len(model.schema.slots), rollout_step(model.architecture, jnp.float32, PLAIN).__wrapped__
    leaves, structure = jax.tree.flatten_with_path(empty_memory(model.params, slots, 1))
    memory = {jax.tree_util.keystr(path, simple=True, separator="_"): leaf for path, leaf in leaves}
    sample = model.inputs.examples([model.inputs.tokenize([Turn()])])
    each_token = jax.ShapeDtypeStruct(jax.export.symbolic_shape("tokens", constraints=["tokens >= 3"]), np.int32)
    inputs = dict.fromkeys(sample.per_token, each_token) | {
        "mentions": np.zeros((most_mentions(slots), sample.mentions.shape[1]), np.int32),
        "is_active": np.zeros(slots, bool),
        "is_last": np.zeros(1, bool),
        **memory,
    }

    def piece(*arrays: jax.Array) -> list[Any]:
        # The batch is one row, whose one block the piece fills.
        given = dict(zip(inputs, arrays, strict=True))
        zeros, yes = jnp.zeros_like(given["token"]), jnp.array(True)
        own = {name: given[name] for name in sample.per_token}
        own |= {"position": jnp.arange(zeros.shape[0]), "segment_ids": zeros, "turn": zeros, "source": jnp.array(0)}
        own |= {"real": yes, "begins": ~yes, "is_given": ~yes, "given": jnp.zeros(slots, jnp.int32)}
        # Any service may come up later, so every slot listens, and only the active ones change.
        own["scope"] = jnp.where(given["is_active"], OF_TURN, OF_DIALOGUE)
        batch = {name: x[None, None] for name, x in own.items()}
        batch |= {name: given[name][None] for name in ("mentions", "is_last")}
        before = jax.tree.unflatten(structure, [given[name] for name in memory])
        ranked, after = step(*jax.tree.map(jnp.asarray, (model.params, model.constants)), batch, before)
        return [*(x[0, 0] for x in ranked), *jax.tree.leaves(after)]

    convert(piece, inputs, ["ids", "probabilities", *(f"next_{name}" for name in memory)], folder / "model.onnx")
    np.savez(folder / "empty_memory.npz", **memory)
