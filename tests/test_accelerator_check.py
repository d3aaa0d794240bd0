"""The benchmarks of launch/accelerator_check.sh must run where there is no data and no network."""

import json
import runpy
from pathlib import Path

import pytest
from support import invoke

from assist_jax.api import timing

SCRIPT = Path(__file__).parents[1] / "benchmarks" / "accelerator_check.py"


@pytest.mark.parametrize(("platform", "size"), [("cpu", "L-2_H-128_A-2"), ("gpu", "L-12_H-768_A-12")])
@pytest.mark.parametrize(("recipe", "tracker"), [("best_gpu", "read_once"), ("gpu", "aux_dst")])
def test_a_recipe_gives_its_model_but_neither_its_data_nor_its_encoder(platform, size, recipe, tracker, monkeypatch):
    asked = []
    monkeypatch.setattr(timing, "run_benchmark", lambda run, _: asked.append(run) or {})
    done = invoke(*runpy.run_path(str(SCRIPT))["benchmark_arguments"](recipe, platform))
    assert (done.returncode, json.loads(done.stdout)) == (0, {}), done.stderr
    (run,) = asked
    assert (run.data, run.encoder) == ("", f"scratch:{size}")
    assert (run.primary_model, run.model.value_vectors) == (tracker, "whitened")
