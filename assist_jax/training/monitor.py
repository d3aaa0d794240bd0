"""Shows a stage's progress, in a progress bar and in a TensorBoard log."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np

from assist_jax.console import log, progress_bar
from assist_jax.errors import UserError, in_brief
from assist_jax.runtime.hosts import is_leader


class EventLog:
    """Writes scalars for TensorBoard. After its first failure it gives one warning and writes nothing more.

    Args:
        folder: Where the log goes. It is created even if tensorboardX is missing. With None, nothing is written.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._writer: Any = None
        self._attempt(self._open)

    def write(self, name: str, value: float, step: int) -> None:
        """Records the `value` that the scalar `name` has at a training `step`."""

        def write_event(_: Path) -> None:
            from tensorboardX.proto.event_pb2 import Event
            from tensorboardX.summary import scalar

            self._writer.write_event(Event(wall_time=time.time(), step=step, summary=scalar(name, value)))

        self._attempt(write_event)

    def flush(self) -> None:
        """Makes what has been recorded visible to TensorBoard."""
        self._attempt(lambda _: self._writer.flush())

    def close(self) -> None:
        """Closes the file."""
        if self._writer:
            with suppress(OSError):
                self._writer.close()

    def _open(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        # SummaryWriter will not do: on a full disk its thread dies, and the next write waits for it for ever.
        from tensorboardX.event_file_writer import EventsWriter  # It imports PyTorch if that is installed.

        self._writer = EventsWriter(str(folder / "events"), f".{time.time_ns()}")

    def _attempt(self, action: Callable[[Path], None]) -> None:
        if self._folder is None:
            return
        try:
            action(self._folder)
        except Exception as error:  # A missing package, a protobuf that it does not fit, or a full disk.
            log.warning(f"training goes on without a TensorBoard log in {self._folder} ({in_brief(error)})")
            self._folder = None


_QUIET_SECONDS = 10
_STEPS_AHEAD = 2
"""How far the host runs ahead of the devices. It keeps them busy, and leaves little to wait for on SIGTERM."""


class Monitor:
    """Collects each step's loss without waiting for it, and reads the losses from the devices at each log line.

    Args:
        stage: The stage's name.
        logs: The folder for its TensorBoard log.
        log_steps: The most steps between two log lines.
        turns: The number of turns in all epochs together.
        turns_done: How many of them an earlier process has trained on.
    """

    def __init__(self, stage: str, logs: Path, log_steps: int, turns: int, turns_done: int) -> None:
        self._stage, self._log_steps = stage, log_steps
        self._bar = progress_bar(stage, turns, turns_done)
        self._events = EventLog(logs if is_leader() else None)
        self._losses: list[jax.Array] = []
        self._epoch_losses: list[float] = []
        self._turns, self._since = 0, time.monotonic()

    def add(self, loss: jax.Array, turns: int) -> bool:
        """Notes a dispatched step's `loss` and its number of `turns`, and tells whether a log line is due."""
        self._losses.append(loss)
        self._turns += turns
        if len(self._losses) > _STEPS_AHEAD:
            jax.block_until_ready(self._losses[-1 - _STEPS_AHEAD])
        return len(self._losses) >= self._log_steps or time.monotonic() - self._since > _QUIET_SECONDS

    def report(self, step: int, rate: float) -> float:
        """Waits for the steps since the last log line, shows them, and returns the seconds that they took.

        Args:
            step: The number of steps taken so far.
            rate: The last step's learning rate.

        Raises:
            UserError: If the loss is not finite.
        """
        if not self._losses:
            return 0.0
        losses = jax.device_get(self._losses)
        loss, seconds = float(np.mean(losses)), time.monotonic() - self._since
        if not np.isfinite(loss):
            raise self.diverged(step)
        for name, value in (("loss", loss), ("learning_rate", rate), ("turns_per_second", self._turns / seconds)):
            self._events.write(f"train/{name}", value, step)
        self._bar.set_postfix_str(f"loss={loss:.3f}", refresh=False)
        self._bar.total = max(self._bar.total, self._bar.n + self._turns)  # Epochs with other variants differ a little.
        self._bar.update(self._turns)
        self._epoch_losses += losses
        self._losses, self._turns, self._since = [], 0, time.monotonic()
        return seconds

    def diverged(self, step: int) -> UserError:
        """Returns the error to raise when the loss or the weights have overflowed by this `step`."""
        return UserError(f"the loss is not finite by step {step}; lower --{self._stage}_learning_rate")

    def end_epoch(self, epoch: int, step: int, validation: str, metric: str, score: float) -> None:
        """Shows an epoch's mean loss and its validation score.

        Args:
            epoch: The epoch's number, from 1.
            step: The number of steps taken so far.
            validation: The name of the dialogues that were scored.
            metric: The metric's name.
            score: Its value.
        """
        self._events.write(f"validation/{metric}", score, step)
        self._events.flush()
        loss = f"loss {np.mean(self._epoch_losses):.3f}, " if self._epoch_losses else ""
        log.info(f"{self._stage} epoch {epoch}: {loss}{validation} {metric.upper()} {score:.2f}")
        self._epoch_losses, self._since = [], time.monotonic()

    def close(self) -> None:
        """Closes the progress bar and the log."""
        self._bar.close()
        self._events.close()
