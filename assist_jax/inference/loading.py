"""Opens a model for tracking rather than for training."""

import os

from assist_jax.storage.buckets import local_model
from assist_jax.trackers.model import Model


def load_model(location: str | os.PathLike[str]) -> Model:
    """Reads a model folder from a disk or a bucket.

    Left to itself, JAX takes three quarters of a GPU's memory when it starts. Tracking needs far less, so if JAX has
    not started yet and the user has not chosen otherwise, it is told to take memory only as it needs it.
    """
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    with local_model(os.fspath(location)) as folder:
        return Model.load(folder)
