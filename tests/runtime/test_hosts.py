"""Two processes on loopback against one."""

import json
import signal
import socket
import subprocess
import time

import pytest
from support import WITHOUT_TORCH, assert_close, command, small_config, small_flags, small_run, states_of

from assist_jax.corpus.readers import read_file
from assist_jax.models.model import Model
from assist_jax.runs.executor import run_assist

# Sums over two hosts are rounded differently, and long training at a high rate would magnify that.
SHORT = {"aux_epochs": 2, "primary_epochs": 1, "aux_learning_rate": 0.005, "primary_learning_rate": 0.005}


@pytest.fixture
def start(data, tmp_path):
    started = []

    def both(*flags):
        with socket.create_server(("127.0.0.1", 0)) as free:
            hosts = {"coordinator": f"127.0.0.1:{free.getsockname()[1]}", "num_hosts": 2}
        shared = small_flags(data, tmp_path, **SHORT, **hosts)
        options = {"wait": False, "output": subprocess.PIPE, "PYTHONPATH": WITHOUT_TORCH}
        started.extend(command("pipeline", *shared, f"--host_id={host}", *flags, **options) for host in (0, 1))
        return started[-2:]

    yield both
    for process in started:
        process.kill()


def test_two_hosts_stop_together_on_one_sigterm_and_end_as_one_process_does(start, data, tmp_path, tmp_path_factory):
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
    alone = small_run(small_config(data, tmp_path_factory.mktemp("alone"), **SHORT))
    assert report["primary"]["jga"] == run_assist(alone)["primary"]["jga"]
    assert states_of(read_file(tmp_path / "pseudo_labels.jsonl")) == states_of(
        read_file(alone.folder / "pseudo_labels.jsonl")
    )
    assert_close(*(Model.load(folder / "primary").params for folder in (tmp_path, alone.folder)), 2e-3)
