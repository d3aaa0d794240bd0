"""Saves trees of arrays as Orbax checkpoints that do not depend on the devices which held them."""

import errno
import os
import re
import shutil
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
    tree = jax.tree.map(np.asarray, tree)
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Asked first, because after a failed write Orbax's threads go on printing errors of their own.
    if (disk := shutil.disk_usage(folder.parent)).total > 0 and disk.free < sum(
        x.nbytes for x in jax.tree.leaves(tree)
    ) + 2**20:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder.parent.parent))
    try:
        with _checkpointer() as checkpointer:
            checkpointer.save(folder.resolve(), tree)
    except ValueError as error:  # TensorStore's form of an OSError.
        if not (code := re.search(r"os_error_code='(\d+)'|OS error (\d+)", str(error))):
            raise
        number = int(code[1] or code[2])
        raise OSError(number, os.strerror(number), str(folder.parent.parent)) from error
    return {
        file.relative_to(folder).as_posix(): file_digest(file) for file in sorted(folder.rglob("*")) if file.is_file()
    }


def load_arrays(folder: Path, files: Mapping[str, str], like: Any, advice: str) -> Any:
    """Reads a checkpoint as host arrays.

    The files are checked first, because after a failed read Orbax's threads go on printing errors of their own.

    Args:
        folder: The checkpoint.
        files: The fingerprints that `save_arrays` returned.
        like: A tree with the checkpoint's structure, shapes and types.
        advice: What an error's message tells the user to do.
    """
    for name, fingerprint in files.items():
        if not (folder / name).is_file() or file_digest(folder / name) != fingerprint:
            raise UserError(f"{folder / name} is missing or damaged; {advice}")
    with reading(folder, advice), _checkpointer() as checkpointer:
        return checkpointer.restore(folder.resolve(), jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), like))


def _checkpointer() -> Any:
    """Returns a checkpointer that works alone. Every host has all the weights, so none need wait for another."""
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    return ocp.StandardCheckpointer(multiprocessing_options=alone)
