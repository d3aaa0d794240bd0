"""Trees of arrays in Orbax checkpoints, free of the devices that they were on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from assist_jax.errors import UserError
from assist_jax.storage import file_digest, reading


def save_arrays(folder: Path, tree: Any) -> dict[str, str]:
    """Writes the checkpoint, and returns the fingerprint of each of its files."""
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder.resolve(), jax.tree.map(np.asarray, tree))
    return {
        file.relative_to(folder).as_posix(): file_digest(file) for file in sorted(folder.rglob("*")) if file.is_file()
    }


def load_arrays(folder: Path, files: Mapping[str, str], like: Any, cure: str) -> Any:
    """The checkpoint as host arrays, with the structure and shapes of `like`.

    The files are checked first: after a failed read, Orbax's threads go on printing errors of their own.
    """
    for name, fingerprint in files.items():
        if not (folder / name).is_file() or file_digest(folder / name) != fingerprint:
            raise UserError(f"{folder / name} is missing or damaged; {cure}")
    with reading(folder, cure), ocp.StandardCheckpointer() as checkpointer:
        return checkpointer.restore(folder.resolve(), jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), like))
