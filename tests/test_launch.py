"""The cluster scripts, with stand-ins for Slurm and gcloud, and how a process behaves on a cluster."""

import os
import signal
import socket
import subprocess
import sys
import tomllib

import jax
import pytest
from packaging.requirements import Requirement
from support import ROOT

from assist_jax.__main__ import COMMANDS
from assist_jax.runtime.devices import keep_compilations

STAND_INS = {
    "gcloud": 'echo "$7" > where; case "$4" in scp) cp "$5" assist-jax.tgz;; ssh) bash -c "${8#--command=}";; esac',
    # Like the real one, this srun answers SIGTERM by killing its task.
    "srun": """while [[ $1 == --* ]]; do echo "$1"; shift; done > where
        "$@" & trap 'kill -KILL $!' TERM; wait $!""",
    "scancel": '[ "$*" = "--signal=TERM 7" ] && kill -TERM "$(cat task)"',
    "python": "",
    "pip": "",
    "assist-jax": 'printf "%s\\n" "$JAX_COMPILATION_CACHE_DIR" "$@"',
}


@pytest.fixture
def launch(tmp_path):
    def start(script, *arguments, task=STAND_INS["assist-jax"], **environment):
        tools = tmp_path / "assist-jax" / ".venv" / "bin"
        tools.mkdir(parents=True, exist_ok=True)
        for name, body in (STAND_INS | {"assist-jax": task}).items():
            (tools / name).write_text(f"#!/bin/bash\n{body}\n")
            (tools / name).chmod(0o755)
        argv = ["bash", ROOT / "launch" / script, *("name", "zone") * (script == "tpu_vm.sh"), *arguments]
        env = {"PATH": f"{tools}:{os.environ['PATH']}", "SLURM_JOB_ID": "7", **environment}
        return subprocess.Popen(argv, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True)

    return start


@pytest.mark.parametrize(("script", "alone"), [("tpu_vm.sh", "--worker=0"), ("slurm.sh", "--ntasks=1")])
def test_flags_pass_as_they_are_and_only_commands_for_several_hosts_get_a_coordinator(launch, tmp_path, script, alone):
    flag, cache = "--run_dir=gs://a b/$(touch x);'c", "gs://a b/$xla"
    for name in COMMANDS:
        many = "many_hosts=True" in (ROOT / "assist_jax" / f"{name}.py").read_text()
        process = launch(script, name, flag, JAX_COMPILATION_CACHE_DIR=cache)
        assert process.communicate(timeout=60)[0].splitlines() == [cache, name, flag, *["--coordinator=auto"] * many]
        assert process.returncode == 0
        assert (alone in (tmp_path / "where").read_text().split()) != many


def test_slurm_tasks_share_a_compilation_cache_and_give_the_job_their_status(launch, tmp_path):
    process = launch("slurm.sh", "train", task='echo "$JAX_COMPILATION_CACHE_DIR"; exit 2')
    assert (process.communicate(timeout=60)[0], process.returncode) == (f"{tmp_path}/xla_cache\n", 2)


@pytest.mark.parametrize(
    ("allocated", "tasks", "devices"),
    [("8(x2)", 8, ""), ("12(x2)", 8, ""), *((few, 1, "0,1,2,3,4,5,6,7") for few in ("1(x2)", "2(x2)", "9,7"))],
)
def test_slurm_uses_every_gpu_however_many_tasks_the_job_has(launch, tmp_path, allocated, tasks, devices):
    job = {"SLURM_GPUS_ON_NODE": "8", "SLURM_JOB_NUM_NODES": "2", "SLURM_TASKS_PER_NODE": allocated}
    process = launch("slurm.sh", "train", task='echo "$JAX_LOCAL_DEVICE_IDS"', **job)
    assert (process.communicate(timeout=60)[0].strip(), process.returncode) == (devices, 0)
    assert {f"--ntasks-per-node={tasks}", f"--ntasks={2 * tasks}"} <= set((tmp_path / "where").read_text().split())


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13"])
def test_the_ranges_allow_no_pair_of_flax_and_jax_that_is_known_to_fail(python):
    needs = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    ranges = {n.name: n.specifier for n in needs if not n.marker or n.marker.evaluate({"python_version": python})}

    def allowed(*pairs):
        return [pair for pair in pairs if pair[0] in ranges["flax"] and pair[1] in ranges["jax"]]

    failing = [(flax, jax) for flax in ("0.12.8", "0.12.9") for jax in ("0.11.2", "0.12.1")]
    assert allowed(*failing, ("0.12.8", "0.11.1"), ("0.12.12", "0.12.2")) == []
    assert allowed(("0.12.8", "0.10.2") if python == "3.11" else ("0.12.12", "0.11.2"))


def test_a_sigterm_to_the_slurm_script_reaches_the_tasks_and_lets_them_save(launch, tmp_path):
    task = """trap 'sleep 0.2; touch saved; exit 143' TERM; echo $$ > task; echo ready
        for _ in {1..600}; do sleep 0.05; done"""
    with launch("slurm.sh", "pipeline", task=task) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 143
        assert (tmp_path / "saved").exists()


def test_a_lone_host_with_a_coordinator_obeys_sigterm():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    program = f"""
import os, signal, time
from assist_jax.config import HostConfig
from assist_jax.runtime import hosts
hosts.join(HostConfig({address!r}, 1, 0))
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(2)
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT, timeout=120).returncode == -signal.SIGTERM


@pytest.mark.parametrize("hosts", [1, 2])
def test_several_hosts_do_not_cache_compilations_in_a_folder_that_only_one_may_see(hosts, monkeypatch):
    settings = {}
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(jax, "process_count", lambda: hosts)
    keep_compilations()
    assert ("jax_compilation_cache_dir" in settings) == (hosts == 1)
