"""What differs between the exports of two kinds of tracker."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from assist_jax.trackers.model import Model


class Exporter(NamedTuple):
    """The parts of an export that depend on the tracker."""

    write_graph: Callable[[Model, Path], None]
    """Writes model.onnx and empty_memory.npz into a folder."""
    settings: Callable[[Model], dict[str, Any]]
    """Returns the tracker's own keys of export.json."""
    tracker: type
    """The class that runs the graph. Its module is copied into the folder."""
