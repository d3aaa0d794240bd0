"""A stage's TensorBoard log. It is optional: whatever goes wrong with it, training goes on."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from assist_jax.errors import in_brief
from assist_jax.runtime.console import log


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
