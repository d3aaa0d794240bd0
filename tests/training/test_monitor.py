"""The TensorBoard log never stops training."""

import errno
import sys

import numpy as np
import pytest

from assist_jax.training.monitor import Monitor


def without_the_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX.event_file_writer", None)


def on_a_full_disk(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("tensorboardX.event_file_writer.EventsWriter.flush", refuse)


@pytest.mark.parametrize("break_the_log", [without_the_package, on_a_full_disk])
def test_a_stage_goes_on_with_one_warning(break_the_log, tmp_path, monkeypatch, caplog):
    break_the_log(monkeypatch)
    caplog.set_level("INFO", "assist_jax")
    monitor = Monitor("aux", tmp_path / "logs", 1, 16, 0)
    for epoch in (1, 2):
        monitor.add(np.float32(0.5), 8)
        monitor.report(epoch, 1e-3)
        monitor.end_epoch(epoch, epoch, "heldout", "jga", 50.0)
    monitor.close()
    assert (tmp_path / "logs").is_dir()
    assert caplog.text.count("goes on without a TensorBoard log") == 1
    assert "aux epoch 2: loss 0.500, heldout JGA 50.00" in caplog.text
