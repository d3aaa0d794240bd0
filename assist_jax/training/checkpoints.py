"""Checkpoints of a stage in progress, from which the same command goes on."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from assist_jax.models.arrays import load_arrays, save_arrays
from assist_jax.storage import read_json, replacing, write_json


@dataclass
class Progress:
    """Where a stage stands."""

    step: int = 0
    epochs: list[float] = field(default_factory=list)
    """The validation score of each finished epoch."""
    seconds: float = 0.0
    step_seconds: float = 0.0
    """The part of `seconds` spent on steps rather than on validation."""

    @property
    def best_epoch(self) -> int:
        """The first epoch with the highest score, counted from 1; 0 before any has finished."""
        return 1 + self.epochs.index(max(self.epochs)) if self.epochs else 0


def save_checkpoint(folder: Path, progress: Progress, arrays: Any) -> None:
    """Replaces the checkpoint in `folder`, all or nothing."""
    with replacing(folder) as draft:
        files = save_arrays(draft / "arrays", arrays)
        write_json(draft / "progress.json", "progress", {"progress": asdict(progress), "files": files})


def load_checkpoint(folder: Path, like: Any) -> tuple[Progress, Any]:
    """The checkpoint in `folder`, as host arrays with the structure of `like`."""
    cure = f"delete {folder} to start the stage again"
    record = read_json(folder / "progress.json", "progress", cure, ("progress", "files"))
    return Progress(**record["progress"]), load_arrays(folder / "arrays", record["files"], like, cure)
