"""Holds every commit to what earlier releases stored and showed. The files in stored/ are never changed."""

import importlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import invoke, one_device, provenance, small_run

import assist_jax
from assist_jax import Tracker
from assist_jax.__main__ import COMMANDS
from assist_jax.config import RunConfig
from assist_jax.corpus.readers import read_file
from assist_jax.runs import executor
from assist_jax.settings import FLAGS
from assist_jax.storage import digest

V1, V2 = (Path(__file__).parent / "stored" / name for name in ("v1", "v2"))
MODEL_IDS, SURFACE, PLANS, COMMAND_FLAGS = (
    json.loads(path.read_text())
    for path in (V1 / "model_ids.json", V2 / "surface.json", V2 / "plans.json", V2 / "stopped" / "commands.json")
)
TRAINED_WITH = {
    "data": V1 / "data",
    "encoder": "scratch:L-1_H-8_A-2",
    "value_vectors": "whitened",
    "carry_logit": True,
    "mention_logit": True,
    "token_tags": True,
    "history_turns": 0,
    "max_length": 64,
    "batch_size": 16,
    "aux_epochs": 30,
    "primary_epochs": 30,
    "aux_learning_rate": 0.005,
    "primary_learning_rate": 0.005,
}


@pytest.fixture(autouse=True)
def _one_device():
    with one_device():
        yield


def assert_predicts(model, predictions, tolerance=2e-4, **added):
    lines = [json.loads(line) for line in predictions.read_text().splitlines()]
    assert len({str(turn["state"]) for line in lines for turn in line["turns"]}) > 1, "states must depend on the input"
    for line, found in zip(lines, assist_jax.predict_states(model, predictions, **added), strict=True):
        for stored, turn in zip(line["turns"], found["turns"], strict=True):
            assert turn["state"] == stored["state"]
            assert turn["confidence"] == pytest.approx(stored["confidence"], abs=tolerance)


@pytest.mark.parametrize(
    ("model", "predictions"),
    [
        *((V1 / "models" / name, V1 / "models" / f"{name}.jsonl") for name in ("star", "som_dst", "open_values")),
        (V1 / "run" / "primary", V1 / "run" / "predictions" / "primary_test.jsonl"),
        (V2 / "stopped" / "rounds" / "primary_1", V2 / "models" / "read_once.jsonl"),
        (V2 / "stopped" / "rounds" / "aux", V2 / "models" / "corrector.jsonl"),
        (V2 / "models" / "copying", V2 / "models" / "copying.jsonl"),
    ],
    ids=lambda path: path.stem,
)
def test_a_stored_model_predicts_the_same(model, predictions):
    assert_predicts(model, predictions)


def test_a_stored_copying_model_takes_a_catalogue_and_a_new_slot_the_same():
    added = json.loads((V2 / "models" / "copying_added.json").read_text())
    assert_predicts(V2 / "models" / "copying", V2 / "models" / "copying_added.jsonl", **added)


def test_a_finished_run_is_not_trained_again(tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "fit", lambda *_: pytest.fail("it was trained again"))
    scores = assist_jax.fit(**TRAINED_WITH, run_dir=shutil.copytree(V1 / "run", tmp_path / "run")).scores
    assert scores["primary"]["jga"] == json.loads((V1 / "run" / "results.json").read_text())["primary"]["jga"]


def test_a_run_that_was_stopped_in_training_goes_on_to_the_same_model(tmp_path, caplog):
    run_dir = shutil.copytree(V1 / "stopped" / "run", tmp_path / "run")
    own = {"patience": 30, "select_metric": "gca", "baseline_epochs": 20, "baseline_learning_rate": 0.02}
    with caplog.at_level("INFO", "assist_jax"):
        assist_jax.train_model(**TRAINED_WITH, **own, run_dir=run_dir, stage="baseline")
    assert "resumed at step" in caplog.text
    assert_predicts(run_dir / "baseline", V1 / "stopped" / "finished.jsonl", tolerance=5e-3)


@pytest.mark.parametrize("name", COMMAND_FLAGS)
def test_the_command_of_a_stopped_read_once_run_goes_on_to_the_same_model(name, tmp_path):
    run_dir = shutil.copytree(V2 / "stopped" / name, tmp_path / "run")
    flags = COMMAND_FLAGS[name] | {"data": V2 / "data", "run_dir": run_dir}
    done = invoke("pipeline", *(f"--{flag}={value}" for flag, value in flags.items()))
    assert done.returncode == 0, done.stderr
    assert "primary: resumed at step" in done.stderr
    assert_predicts(run_dir / "primary", V2 / "stopped" / f"{name}.jsonl", tolerance=5e-3)


def test_a_stored_corrector_writes_the_same_pseudo_labels(tmp_path):
    run_dir = shutil.copytree(V2 / "stopped" / "rounds", tmp_path / "run")
    (run_dir / "pseudo_labels.jsonl").unlink()
    assist_jax.write_pseudo_labels(**COMMAND_FLAGS["rounds"] | {"data": V2 / "data", "run_dir": run_dir})
    written, stored = (read_file(folder / "pseudo_labels.jsonl") for folder in (run_dir, V2 / "stopped" / "rounds"))
    assert [dialogue.states for dialogue in written] == [dialogue.states for dialogue in stored]


def test_a_stored_export_runs_and_its_model_is_exported_over_it_with_the_same_states(tmp_path):
    folder, predictions = shutil.copytree(V2 / "export", tmp_path / "export"), V2 / "models" / "read_once.jsonl"
    program = """import json, sys
from onnx_tracker import OnnxTracker
tracker = OnnxTracker(".")
for line in open(sys.argv[1]):
    memory = None
    for turn in json.loads(line)["turns"]:
        reading = tracker.step(turn["system"], turn["user"], memory)
        memory = reading.memory
        assert reading.state == turn["state"], turn
"""
    subprocess.run([sys.executable, "-c", program, predictions], cwd=folder, check=True)
    assist_jax.export_model(V2 / "stopped" / "rounds" / "primary_1", folder)
    subprocess.run([sys.executable, "-c", program, predictions], cwd=folder, check=True)


def test_a_stored_study_trains_nothing_again_and_gives_the_same_table(tmp_path):
    run_dir = shutil.copytree(V1 / "run", tmp_path / "run")
    shared = shutil.copytree(V1 / "studies", run_dir / "studies") / "shared"
    record = assist_jax.run_study(**TRAINED_WITH, run_dir=run_dir, study="alpha", alphas="0,0.4").record
    assert not (shared / "logs").exists(), "a model was trained"
    [stored] = json.loads((V1 / "studies" / "alpha" / "table.json").read_text())["tables"].values()
    for before, now in zip(stored, record["tables"]["Scores by alpha"], strict=True):
        assert [now[column] for column in ("alpha", "JGA", "GCA")] == [before[c] for c in ("alpha", "JGA", "GCA")]
        assert Path(now["runs"][0]["model"]).name == Path(before["runs"][0]["model"]).name


def test_a_saved_dialogue_goes_on_the_same():
    saved = (V1 / "dialogue" / "saved.json").read_text()
    dialogue = Tracker.load(V1 / "run" / "primary").restore(saved)
    assert dialogue.state == json.loads(saved)["turns"][-1]["state"]
    for turn in json.loads((V1 / "dialogue" / "continued.json").read_text()):
        assert dialogue.update(turn["system"], turn["user"]) == turn["state"]
        assert dialogue.confidence == pytest.approx(turn["confidence"], abs=1e-4)


def test_decisions_of_version_1_apply_the_same():
    corrected = assist_jax.apply_review(V1 / "review" / "decisions.jsonl", V1 / "data")
    assert corrected.splits["train"] == read_file(V1 / "review" / "corrected.jsonl")
    assert corrected.splits["train"] != read_file(V1 / "data" / "train.jsonl")


def test_decisions_of_version_2_apply_the_same():
    corrected = assist_jax.apply_review(V2 / "review" / "decisions.jsonl", V2 / "data")
    for split in ("train", "dev", "noisy_dev"):
        assert corrected.splits[split] == read_file(V2 / "review" / "corrected" / f"{split}.jsonl")
        assert corrected.splits[split] != read_file(V2 / "data" / f"{split}.jsonl")


@pytest.mark.parametrize("pinned", [*MODEL_IDS["recipes"].values(), *MODEL_IDS["others"]])
def test_settings_give_the_same_model_ids(pinned):
    """Untrained encoders stand in for the recipes' own, so that nothing is downloaded."""
    flags = pinned["settings"] | {
        "encoder": "scratch:L-1_H-8_A-2",
        "data": str(V1 / "data"),
        "run_dir": str(V1 / "run"),
    }
    flags["aux_flags"] = re.sub("encoder=[^,]+", "encoder=scratch:L-1_H-4_A-2", flags.get("aux_flags", ""))
    run = small_run(RunConfig.from_flat(**flags))
    assert {stage: digest(provenance(run, stage)) for stage in pinned["ids"]} == pinned["ids"]


@pytest.mark.parametrize("recipe", PLANS)
def test_a_recipe_plans_the_same_models(recipe, tmp_path):
    """A recipe that has moved to today's tracker does so in a folder where an earlier release began its work."""
    if (Path(assist_jax.__file__).parent / "earlier" / "recipes" / f"{recipe}.cfg").exists():
        new = assist_jax.plan_stages(V2 / "data", recipe=recipe, run_dir=tmp_path)
        assert all(stage["flags"]["tracker_version"] == 2 for stage in new)
        (tmp_path / "checkpoints" / "label-0").mkdir(parents=True)
    plan = assist_jax.plan_stages(V2 / "data", recipe=recipe, run_dir=tmp_path)
    assert [{key: stage[key] for key in PLANS[recipe][0]} for stage in plan] == PLANS[recipe]


def test_commands_flags_routes_and_public_names_remain():
    assert COMMANDS.keys() >= set(SURFACE["commands"])
    assert FLAGS.keys() >= set(SURFACE["flags"])
    app = assist_jax.create_app(V1 / "run" / "primary")
    routes = {f"{method} {route.path}" for route in app.routes for method in getattr(route, "methods", ())}
    assert routes >= set(SURFACE["routes"])
    for module, names in SURFACE["names"].items():
        assert [name for name in names if not hasattr(importlib.import_module(module), name)] == []
