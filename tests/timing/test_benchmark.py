"""The benchmark compares like with like. No test here depends on a speed."""

import json
import random
from dataclasses import replace

import jax
import numpy as np
import pytest
import torch
from flax import nnx
from support import assert_close, invoke, labelled, random_model

from assist_jax import UserError
from assist_jax.config import BenchmarkConfig, RunConfig, TrainingConfig
from assist_jax.corpus.schema_files import About
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.nn.dropout import NO_DROPOUT
from assist_jax.runtime.devices import Devices
from assist_jax.trackers.interface import History
from assist_jax.training.batches import Batches
from assist_jax.training.muon import muon_directions
from assist_jax.training.step import mixed_loss
from assist_jax_timing import harness, torch_twin
from assist_jax_timing.torch_aux_dst import ReferenceStyle, Tuned
from assist_jax_timing.torch_entries import tensors
from assist_jax_timing.torch_read_once import TorchReadOnce
from assist_jax_timing.torch_twin import Muon
from assist_jax_timing.workload import Work, build_workload, plain_words, workload_of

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


def spoken_dialogues(services):
    """Dialogues that mostly spell their labels, some in long turns. The first outgrows a row. One slot is wide."""
    rng, words, dialogues = random.Random(0), [*plain_words()[:150], *["none"] * 8], []
    for number in range(14):
        own, state, turns = rng.sample(range(services), 2), {}, []
        for _ in range(rng.randint(2, 7) if number else 60):
            service, slot = rng.choice(own), rng.choice(["area", "name", "name"])
            value = " ".join(rng.sample(words[:30], 2)) if slot == "name" else rng.choice(words[:4])
            system, user = (" ".join(rng.choices(words, k=rng.choice([1, 3, 5, 30]))) for _ in range(2))
            state = state | {f"s{service}-{slot}": value}
            said = f"{user} {value.title()}" if rng.random() < 0.8 else user
            turns.append(Turn(system, said, state, services=(f"s{service}",)))
        dialogues.append(Dialogue(str(number), tuple(turns)))
    return dialogues


@pytest.fixture(scope="module", params=[2, 30], ids=["all slots in every row", "a row's own slots"])
def spoken(request):
    """The workload of an untrained read-once tracker, whose gates are set so that it keeps, chooses and copies."""
    dialogues = spoken_dialogues(request.param)
    slots = {f"s{service}-{slot}": "dontcare" for service in range(request.param) for slot in ("area", "name")}
    model = random_model([*dialogues, Dialogue("all", (Turn(state=slots),))], "read_once", max_length=48)
    model.params["gates"]["bias"][:7] += (-1, 0, 1, 3, 3, 2, 2)
    closed = {slot: About(is_open=False) for slot in slots if slot.endswith("area")}
    model = replace(model, schema=replace(model.schema, about=closed))
    return workload_of(model, TrainingConfig(batch_size=16, dropout=0, attention_dropout=0, word_dropout=0), dialogues)


def test_the_read_once_twin_has_our_loss_and_our_gradients(spoken):
    model, dialogues = spoken.model, spoken.dialogues
    late = [dialogue.relabelled([{}, *dialogue.states[:-1]]) for dialogue in dialogues]
    data = labelled(model, dialogues, late, 0.4)
    batches = Batches(model.architecture, data.examples, 16, 0, 2)
    graph, twin = model.architecture.split()[0], TorchReadOnce(model, "cpu")
    learn = jax.jit(jax.value_and_grad(lambda p, b, c: mixed_loss(nnx.merge(graph, p), b, c, data.weights, NO_DROPOUT)))
    assert ("slots" in batches[0]) == (len(model.schema.slots) > 4) and not data.examples.per_turn["is_last"].all()
    gradients = jax.tree.map(np.zeros_like, model.params)
    for batch in map(batches.__getitem__, range(4)):
        ours, own = learn(model.params, batch, model.constants)
        theirs = twin.loss(tensors(batch, "cpu"), torch.tensor(data.weights.ravel()))
        theirs.backward()
        assert theirs.item() == pytest.approx(float(ours), rel=1e-5)
        gradients = jax.tree.map(np.add, gradients, own)
    laid_out = TorchReadOnce(replace(model, params=gradients), "cpu").weights
    found = jax.tree.map(lambda x: 0 * x.detach() if x.grad is None else x.grad, twin.weights)
    assert_close(found, jax.tree.map(lambda x: x.detach(), laid_out), 2e-4)


def test_the_read_once_twin_gives_our_states(spoken, monkeypatch):
    monkeypatch.setitem(torch_twin._DIALOGUES_AT_ONCE, "cpu", 9)
    predictor = spoken.model.predictor(Devices(jax.devices()[:1]))
    ours = predictor.read(list(map(History, spoken.tokens)))
    theirs, work = torch_twin.TunedReadOnce(spoken).predict(len(ours))
    ours, theirs = ([reading for dialogue in side for reading in dialogue] for side in (ours, theirs))
    assert [reading.state for reading in theirs] == [reading.state for reading in ours]
    assert_close(*([reading.confidence for reading in side] for side in (theirs, ours)), 1e-4)
    assert {pair in spoken.model.schema.index for reading in ours for pair in reading.state.items()} == {True, False}
    assert work.real_tokens == predictor.real_tokens == spoken.turn_lengths.sum()
    assert len(spoken.turn_lengths) == len(ours) < len(spoken.examples)


@pytest.mark.parametrize(("precision", "optimiser"), [("float32", "adamw"), ("float32", "muon"), ("bfloat16", "muon")])
def test_the_read_once_twin_learns_with_invented_names_and_a_frozen_word_table(precision, optimiser):
    flags = {"primary_model": "read_once", "max_length": 64, "precision": precision, "optimiser": optimiser}
    workload = build_workload(RunConfig.from_flat(encoder="scratch:L-1_H-32_A-2", batch_size=16, **flags), 3)
    twin = torch_twin.TunedReadOnce(workload)
    assert workload.examples.inventor and workload.model.schema.counts
    assert "words" not in twin._network.weights["encoder"]
    assert (3 in [parts for _, parts in twin._muon._weights]) == (optimiser == "muon")
    before = twin.loss(4)
    twin.train(3)
    assert twin.loss(4) < before
    assert twin.rollout(3).real_tokens == workload.turn_lengths.sum()


def test_the_twins_muon_takes_our_steps():
    rng, parts = np.random.default_rng(0), (3, 1, 1)
    ours = [rng.standard_normal(shape, np.float32) for shape in ((24, 8), (20, 8), (8, 20))]
    theirs, means = [torch.tensor(x, requires_grad=True) for x in ours], list(map(np.zeros_like, ours))
    muon = Muon(list(zip(theirs, parts, strict=True)), 0.5, 0.1)
    for _ in range(2):
        for own, twin, mean, count in zip(ours, theirs, means, parts, strict=True):
            gradient = rng.standard_normal(own.shape, np.float32)
            twin.grad, mean[:] = torch.tensor(gradient), 0.9 * mean + 0.1 * gradient
            directions = jax.jit(muon_directions)(np.split(mean, count), np.split(gradient, count))
            own -= 0.5 * (np.concatenate(directions) + 0.1 * own)
        muon.step()
    assert_close([x.detach() for x in theirs], ours, 1e-4)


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
