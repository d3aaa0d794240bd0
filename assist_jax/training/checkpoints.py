"""Checkpoints of a stage in progress, and the handling of SIGTERM, after which the same command goes on."""

import copy
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from assist_jax.errors import Preempted, UserError
from assist_jax.runtime.hosts import is_leader
from assist_jax.storage import read_json, replacing, write_json
from assist_jax.storage.arrays import load_arrays, save_arrays


@dataclass
class Progress:
    """How far a stage has come."""

    step: int = 0
    epochs: list[float] = field(default_factory=list)
    """The validation score of each finished epoch."""
    seconds: float = 0.0
    step_seconds: float = 0.0
    """The part of `seconds` spent on steps rather than on validation."""

    def best_epoch(self, margin: float = 0.0) -> int:
        """Returns the epoch to keep, counted from 1, or 0 before any has finished.

        That is the last one that falls short of the highest score by less than `margin`, or else the first to reach it.
        """
        if not self.epochs:
            return 0
        close = [number for number, score in enumerate(self.epochs, 1) if score > max(self.epochs) - margin]
        return close[-1] if close else 1 + self.epochs.index(max(self.epochs))


def save_checkpoint(folder: Path, progress: Progress, arrays: Any) -> None:
    """Replaces the checkpoint in `folder`, all or nothing."""
    with replacing(folder) as draft:
        files = save_arrays(draft / "arrays", arrays)
        write_json(draft / "progress.json", "progress", {"progress": asdict(progress), "files": files})


def load_checkpoint(folder: Path, like: Any) -> tuple[Progress, Any]:
    """Reads the checkpoint in `folder`, as host arrays with the structure and shapes of `like`."""
    advice = f"delete {folder} to start the stage again"
    record = read_json(folder / "progress.json", "progress", advice, ("progress", "files"))
    return Progress(**record["progress"]), load_arrays(folder / "arrays", record["files"], like, advice)


def all_finite(arrays: Any) -> bool:
    """Tells whether a tree of arrays is free of NaN and infinity. Arrays on devices are checked there."""
    leaves = jax.tree.leaves(arrays)
    if all(isinstance(leaf, jax.Array) for leaf in leaves):
        return bool(_finite_on_device(leaves))
    return all(np.isfinite(leaf).all() for leaf in leaves)


@jax.jit
def _finite_on_device(leaves: list[jax.Array]) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in leaves]).all()


class Checkpointer:
    """Writes checkpoints in a thread, one at a time, while training goes on. `saved` is called after each."""

    def __init__(self, folder: Path, saved: Callable[[], None]) -> None:
        self._folder, self._saved = folder, saved
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="checkpoint")
        self._writing: Future[None] | None = None

    def busy(self) -> bool:
        """Tells whether a checkpoint is being written, and raises whatever went wrong with the last one."""
        if self._writing and self._writing.done():
            self.wait()
        return self._writing is not None

    def save(self, progress: Progress, state: Any, best: Any) -> None:
        """Starts to write a checkpoint. Training waits only while `state` is copied off the devices.

        Args:
            progress: How far the stage has come.
            state: The weights and the optimiser's state.
            best: The weights of the best epoch so far.
        """
        self.wait()
        if is_leader():
            self._writing = self._thread.submit(
                self._write, copy.deepcopy(progress), jax.tree.map(np.array, state), best
            )

    def wait(self) -> None:
        """Returns once the last checkpoint is in place."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def close(self) -> None:
        """Lets a write that is under way finish."""
        self._thread.shutdown()

    def _write(self, progress: Progress, state: Any, best: Any) -> None:
        if not all_finite(state):
            return  # The next loss shows it, and stops the run. The last good checkpoint stays.
        try:
            save_checkpoint(self._folder, progress, (state, best))
        except OSError as error:
            raise UserError(
                f"the checkpoint of step {progress.step} could not be written to {self._folder.parent} "
                f"({error.strerror or error}); free some space, and the same command goes on from the one before"
            ) from error
        self._saved()


_STEPS = count()
"""JAX wants step numbers that rise through all the stages of a process."""


class Preemption:
    """A context in which SIGTERM only sets a flag, so that the step under way can be finished and saved."""

    def __init__(self) -> None:
        self._signalled = False
        self._at_once: Callable[[], None] | None = None
        # Among several hosts JAX takes the signal itself, and has all of them stop after the same step.
        self._listens = jax.process_count() == 1 and threading.current_thread() is threading.main_thread()

    def __enter__(self) -> "Preemption":
        self._before = signal.signal(signal.SIGTERM, self._note) if self._listens else None
        return self

    def __exit__(self, kind: Any, *_: Any) -> None:
        if self._listens:
            signal.signal(signal.SIGTERM, signal.SIG_DFL if self._before is None else self._before)

    def due(self) -> bool:
        """Tells whether training should stop now. Every host must call this once in each step."""
        if jax.process_count() > 1:
            return bool(multihost_utils.reached_preemption_sync_point(next(_STEPS)))
        return self._signalled

    @contextmanager
    def at_once(self, save: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Opens a block in which SIGTERM raises `Preempted` immediately, if this is the only host.

        It is meant for long work that can simply be done again, such as validation.

        Args:
            save: What to do first. While the main thread is compiling, a command calls it from another thread.
        """
        self._at_once = save
        try:
            if self._signalled:
                raise Preempted
            yield
        finally:
            self._at_once = None
        if self._signalled:  # The other thread has taken the signal, and the state must stay as it is.
            raise Preempted

    def _note(self, *_: Any) -> None:
        self._signalled = True
        save, self._at_once = self._at_once, None
        if save:
            save()
            raise Preempted
