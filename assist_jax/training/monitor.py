"""The progress bar and the TensorBoard log of a stage."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np

from assist_jax.errors import UserError
from assist_jax.runtime.console import log, progress_bar
from assist_jax.runtime.hosts import is_leader

_QUIET_SECONDS = 10
_STEPS_AHEAD = 2
"""How far the host runs ahead of the devices: enough to keep them busy, and little to wait for on SIGTERM."""


class Monitor:
    """Collects losses without waiting for them, and reads them from the devices once a log line."""

    def __init__(self, stage: str, logs: Path, log_steps: int, turns: int, turns_done: int) -> None:
        self._stage, self._log_steps = stage, log_steps
        self._bar = progress_bar(stage, turns, turns_done)
        self._events: Any = None
        if is_leader():
            # Not SummaryWriter: on a full disk its thread dies, and the next write waits for it for ever.
            from tensorboardX.event_file_writer import EventsWriter  # It imports PyTorch if that is installed.

            logs.mkdir(parents=True, exist_ok=True)
            self._events = EventsWriter(str(logs / "events"), f".{time.time_ns()}")
        self._losses: list[jax.Array] = []
        self._epoch_losses: list[float] = []
        self._turns, self._since = 0, time.monotonic()

    def add(self, loss: jax.Array, turns: int) -> bool:
        """Notes a step that has been dispatched, and tells whether a log line is due."""
        self._losses.append(loss)
        self._turns += turns
        if len(self._losses) > _STEPS_AHEAD:
            jax.block_until_ready(self._losses[-1 - _STEPS_AHEAD])
        return len(self._losses) >= self._log_steps or time.monotonic() - self._since > _QUIET_SECONDS

    def report(self, step: int, rate: float) -> float:
        """Waits for the steps since the last log line, shows them, and returns the seconds they took."""
        if not self._losses:
            return 0.0
        losses = jax.device_get(self._losses)
        loss, seconds = float(np.mean(losses)), time.monotonic() - self._since
        if not np.isfinite(loss):
            raise self.diverged(step)
        for name, value in (("loss", loss), ("learning_rate", rate), ("turns_per_second", self._turns / seconds)):
            self._write(f"train/{name}", value, step)
        self._bar.set_postfix_str(f"loss={loss:.3f}", refresh=False)
        self._bar.update(self._turns)
        self._epoch_losses += losses
        self._losses, self._turns, self._since = [], 0, time.monotonic()
        return seconds

    def diverged(self, step: int) -> UserError:
        """What stops a run whose numbers have overflowed."""
        return UserError(f"the loss is not finite by step {step}; lower --{self._stage}_learning_rate")

    def end_epoch(self, epoch: int, step: int, validation: str, metric: str, score: float) -> None:
        """Shows an epoch's validation score."""
        self._write(f"validation/{metric}", score, step)
        if self._events:
            self._events.flush()
        loss = f"loss {np.mean(self._epoch_losses):.3f}, " if self._epoch_losses else ""
        log.info(f"{self._stage} epoch {epoch}: {loss}{validation} {metric.upper()} {score:.2f}")
        self._epoch_losses, self._since = [], time.monotonic()

    def close(self) -> None:
        """Finishes the bar and the log."""
        self._bar.close()
        if self._events:
            with suppress(OSError):  # It would hide the error that stopped the stage.
                self._events.close()

    def _write(self, name: str, value: float, step: int) -> None:
        if self._events:
            from tensorboardX.proto.event_pb2 import Event
            from tensorboardX.summary import scalar

            self._events.write_event(Event(wall_time=time.time(), step=step, summary=scalar(name, value)))
