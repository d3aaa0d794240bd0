"""The progress bar and the TensorBoard log of a stage."""

import time
from pathlib import Path

import jax
import numpy as np

from assist_jax.console import log, progress_bar
from assist_jax.errors import UserError

_QUIET_SECONDS = 10


class Monitor:
    """Collects losses without waiting for them, and reads them from the devices once a log line."""

    def __init__(self, stage: str, logs: Path, log_steps: int, turns: int, turns_done: int) -> None:
        from tensorboardX import SummaryWriter  # It imports PyTorch if that is installed, which takes seconds.

        self._stage, self._log_steps = stage, log_steps
        self._bar = progress_bar(stage, turns, turns_done)
        self._writer = SummaryWriter(str(logs))
        self._losses: list[jax.Array] = []
        self._epoch_losses: list[float] = []
        self._turns, self._since = 0, time.monotonic()

    def add(self, loss: jax.Array, turns: int) -> bool:
        """Notes a step that has been dispatched, and tells whether a log line is due."""
        self._losses.append(loss)
        self._turns += turns
        return len(self._losses) >= self._log_steps or time.monotonic() - self._since > _QUIET_SECONDS

    def report(self, step: int, rate: float) -> float:
        """Waits for the steps since the last log line, shows them, and returns the seconds they took."""
        losses = jax.device_get(self._losses)
        loss, seconds = float(np.mean(losses)), time.monotonic() - self._since
        if not np.isfinite(loss):
            raise UserError(f"the loss is not finite by step {step}; lower --{self._stage}_learning_rate")
        for name, value in (("loss", loss), ("learning_rate", rate), ("turns_per_second", self._turns / seconds)):
            self._writer.add_scalar(f"train/{name}", value, step)
        self._bar.set_postfix_str(f"loss={loss:.3f}", refresh=False)
        self._bar.update(self._turns)
        self._epoch_losses += losses
        self._losses, self._turns, self._since = [], 0, time.monotonic()
        return seconds

    def end_epoch(self, epoch: int, step: int, validation: str, metric: str, score: float) -> None:
        """Shows an epoch's validation score."""
        self._writer.add_scalar(f"validation/{metric}", score, step)
        self._writer.flush()
        loss = np.mean(self._epoch_losses)
        log.info(f"{self._stage} epoch {epoch}: loss {loss:.3f}, {validation} {metric.upper()} {score:.2f}")
        self._epoch_losses, self._since = [], time.monotonic()

    def close(self) -> None:
        """Finishes the bar and the log."""
        self._bar.close()
        self._writer.close()
