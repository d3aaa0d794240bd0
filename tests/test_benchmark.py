"""The benchmark compares like with like. No test here depends on a speed."""

import json

import numpy as np
import pytest
from support import invoke

from assist_jax import UserError
from assist_jax.config import BenchmarkConfig, RunConfig
from assist_jax.timing import harness
from assist_jax.timing.torch_sides import ReferenceStyle, Tuned
from assist_jax.timing.workload import Work, build_workload
from assist_jax.training.batches import Batches

ENCODER = "scratch:L-1_H-16_A-2"


@pytest.fixture(scope="module")
def workload():
    return build_workload(RunConfig(encoder=ENCODER), 1000)


def test_generated_turns_have_multiwozs_lengths_and_pack_well(workload):
    lengths = workload.examples.lengths
    assert [lengths.mean(), *np.percentile(lengths, [50, 99])] == pytest.approx([158, 140, 461], rel=0.06)
    for row_tokens in (None, 512):
        batches = Batches(workload.model.architecture, workload.examples, 32, 0, 1, row_tokens)
        assert lengths.sum() / (batches.steps * batches.padded.rows * batches.padded.tokens) >= 0.95
    assert batches.padded.tokens == 512
    with pytest.raises(UserError, match="--row_tokens=256 is less than an input"):
        Batches(workload.model.architecture, workload.examples, 32, 0, 1, 256)


def test_the_baselines_pad_as_they_claim_and_track_the_same_turns(workload):
    reference, tuned = ReferenceStyle(workload), Tuned(workload)
    shares = [work.real_tokens / work.computed_tokens for work in (reference.train(1), tuned.train(1))]
    assert shares == pytest.approx([1 / 2.1, 1], abs=0.04)
    turns = sum(len(dialogue.turns) for dialogue in workload.dialogues[:6])
    assert reference.rollout(6).real_tokens == tuned.rollout(6).real_tokens == workload.examples.lengths[:turns].sum()


def test_our_side_has_the_tracker_and_the_model_flags_that_were_asked_for():
    config = RunConfig.from_flat(encoder=ENCODER, primary_model="star", open_values=True, token_tags=True)
    asked = build_workload(config, 10)
    assert {"slot_layers", "copier", "role_tags"} <= asked.model.params.keys()
    assert "spans" in asked.examples.per_turn


def test_baselines_are_checked_against_our_model_without_its_additions(monkeypatch, caplog):
    started = []

    class Worker:
        def __init__(self, name, config):
            started.append((name, config.model.carry_logit))
            self.loss = {("ours", True): 70.0, ("ours", False): 80.0, ("tuned", False): 90.0}[started[-1]]

        def __call__(self, method, *_):
            return self.loss if method == "loss" else {"platform": "cpu", "turns": 9}, 0

        def close(self):
            pass

    monkeypatch.setattr(harness, "Worker", Worker)
    with pytest.raises(UserError, match=r"loss of 90\.0 from the weights that give ours 80\.0"):
        harness.run_benchmark(RunConfig.from_flat(carry_logit=True), BenchmarkConfig(baselines="tuned"))
    assert started[0] == ("ours", True)
    assert "ours alone pays for the model's additions" in caplog.text


def test_read_once_is_timed_beside_its_twin_and_beside_aux_dst_with_the_whole_history():
    config = RunConfig.from_flat(primary_model="read_once", batch_size=32, max_length=96, dropout=0.0)
    sides = harness._side_configs(config, ["tuned", "reference_style", "aux_dst"])
    assert sides["tuned"] == config and sides["reference_style"] == sides["aux_dst"]
    assert sides["aux_dst"] == RunConfig.from_flat(batch_size=8, dropout=0.0)
    runs = {"ours": [(Work(3000, 3000), 1.0)], "aux_dst": [(Work(3000, 3000), 2.0)]}
    workloads = {name: {"mean_tokens": n, "forward_flops_a_token": 1} for name, n in (("ours", 30), ("aux_dst", 150))}
    assert harness._summary(runs, {"details": {name: {} for name in runs}}, workloads, 1)["speedup_vs_aux_dst"] == 10


def test_a_baseline_with_another_loss_is_refused():
    with pytest.raises(UserError, match=r"the tuned side gives a loss of 90\.1"):
        harness._check_losses({"ours": lambda *_: (90.0, 0), "tuned": lambda *_: (90.1, 0)}, 4)


def test_the_command_prints_its_figures_and_writes_a_trace(data, tmp_path, monkeypatch):
    monkeypatch.setitem(harness._PRODUCT_SIZES, "cpu", 128)
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    flags = [f"--encoder={ENCODER}", f"--data={data}", "--max_length=64", "--run_secs=0", "--repeats=2"]
    done = invoke("benchmark", *flags, "--notorch_compile", "--profile", "--json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    ours, *theirs = (side["loss"] for side in results["sides"].values())
    assert theirs == pytest.approx([ours] * 2, rel=1e-5)
    for task in ("train", "rollout"):
        figures = results[task]
        assert 0 < figures["real_token_share"] <= 1
        assert 0 < sum(figures["profile"].values()) < 1.01
        assert list((tmp_path / "profile" / task).rglob("*.xplane.pb"))
        for name in harness.BASELINES:
            low, high = figures[f"speedup_vs_{name}_range"]
            assert low - 0.02 <= figures["turns_per_second"] / figures[name]["turns_per_second"] <= high + 0.02
