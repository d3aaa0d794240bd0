"""Opens a model for tracking rather than for training."""

import os

import jax

from assist_jax.runtime.devices import keep_compilations
from assist_jax.storage.buckets import local_model
from assist_jax.trackers.model import Model


def load_model(location: str | os.PathLike[str], keep_programs: bool = False) -> Model:
    """Reads a model folder from a disk or a bucket.

    Left to itself, JAX takes three quarters of a GPU's memory when it starts. Tracking needs far less, so if JAX has
    not started yet and the user has not chosen otherwise, it is told to take memory only as it needs it.

    Args:
        location: The folder.
        keep_programs: Whether to keep what is traced and compiled in the user's cache folder, for the next start.
    """
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if keep_programs and jax.config.values["jax_compilation_cache_dir"] is None:
        keep_compilations()
    with local_model(os.fspath(location)) as folder:
        return Model.load(folder, keep_programs)
