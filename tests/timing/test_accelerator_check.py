"""The benchmarks of launch/accelerator_check.sh must run where there is no data and no network."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from support import invoke

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "accelerator_check.py"


@pytest.mark.parametrize(("platform", "size"), [("cpu", "L-2_H-128_A-2"), ("gpu", "L-12_H-768_A-12")])
@pytest.mark.parametrize(("recipe", "tracker"), [("best_gpu", "read_once"), ("gpu", "aux_dst")])
def test_a_recipe_gives_its_model_but_neither_its_data_nor_its_encoder(platform, size, recipe, tracker, monkeypatch):
    asked = []
    monkeypatch.setattr("assist_jax_timing.harness.run_benchmark", lambda run, _: asked.append(run) or {})
    done = invoke(*runpy.run_path(str(SCRIPT))["benchmark_arguments"](recipe, platform))
    assert (done.returncode, json.loads(done.stdout)) == (0, {}), done.stderr
    (run,) = asked
    assert (run.data, run.encoder) == ("", f"scratch:{size}")
    assert (run.primary_model, run.model.value_vectors) == (tracker, "whitened")


def test_it_fails_without_an_accelerator_and_shows_an_import_error_as_it_is(tmp_path):
    def check(**changed):
        command = ["bash", SCRIPT.parents[1] / "launch" / "accelerator_check.sh", tmp_path / "out"]
        env = os.environ | {"PYTHON": sys.executable, "JAX_PLATFORMS": "cpu"} | changed
        return subprocess.run(command, env=env, capture_output=True, text=True)

    done = check()
    assert done.returncode == 1 and "found no accelerator" in done.stderr
    (tmp_path / "flax.py").write_text("raise ImportError('libcudnn is missing')")
    done = check(PYTHONPATH=str(tmp_path))
    assert done.returncode == 1 and "ImportError: libcudnn is missing" in done.stderr
