"""Two processes on loopback against one."""

import json
import signal
import socket
import subprocess
import time

import pytest
from support import (
    WITHOUT_TORCH,
    assert_close,
    command,
    small_flags,
    states_of,
)

from assist_jax.corpus.readers import read_file
from assist_jax.runs import results
from assist_jax.trackers.model import Model


@pytest.fixture
def start(data, tmp_path):
    started = []

    def both(*flags):
        with socket.create_server(("127.0.0.1", 0)) as free:
            shared = [*small_flags(data, tmp_path), f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--num_hosts=2"]
        options = {"wait": False, "output": subprocess.PIPE, "PYTHONPATH": WITHOUT_TORCH}
        started.extend(command("pipeline", *shared, f"--host_id={host}", *flags, **options) for host in (0, 1))
        return started[-2:]

    yield both
    for process in started:
        process.kill()


def test_two_hosts_stop_together_on_one_sigterm_and_end_as_one_process_does(start, finished, tmp_path):
    leader, follower = start("--checkpoint_secs=0")
    while leader.poll() is None and not list(tmp_path.glob("checkpoints/aux-*")):
        time.sleep(0.05)
    follower.send_signal(signal.SIGTERM)
    said = [process.communicate(timeout=200)[1] for process in (leader, follower)]
    assert [leader.returncode, follower.returncode] == [143, 143], said

    leader, follower = start("--json")
    (printed, log), (echo, _) = (process.communicate(timeout=200) for process in (leader, follower))
    assert [leader.returncode, follower.returncode, echo] == [0, 0, ""], log
    assert "resumed at step" in log
    report = json.loads(printed)
    assert report["devices"] == "2 x cpu on 2 hosts"
    assert report["primary"]["jga"] == results.read(finished)["primary"]["jga"]
    assert states_of(read_file(tmp_path / "pseudo_labels.jsonl")) == states_of(
        read_file(finished.folder / "pseudo_labels.jsonl")
    )
    assert_close(*(Model.load(folder / "primary").params for folder in (tmp_path, finished.folder)), 2e-3)
