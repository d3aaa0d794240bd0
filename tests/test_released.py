"""Holds every commit to what version 1 released at commit 2a9e429.

These tests use released names only, and neither they nor the files in stored/v1 are ever changed.
"""

import ast
import importlib
import inspect
import json
import re
import shutil
from functools import reduce
from pathlib import Path

import jax
import pytest
from absl.testing import flagsaver
from assist_jax.auditing.mending import mend, read_decisions
from assist_jax.devices import Devices
from assist_jax.runs.origins import stage_origin

from assist_jax import Tracker, cli
from assist_jax.__main__ import COMMANDS
from assist_jax.config import RunConfig
from assist_jax.corpus.readers import read_file
from assist_jax.runs import stages
from assist_jax.runs.run import Run
from assist_jax.serving.app import build_app
from assist_jax.storage import digest
from assist_jax.studies.catalogue import run_study
from assist_jax.studies.config import StudyConfig

STORED = Path(__file__).parent / "stored" / "v1"
SURFACE, MODEL_IDS = (json.loads((STORED / name).read_text()) for name in ("surface.json", "model_ids.json"))
TRAINED_WITH = {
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


def open_stored(run_dir, **flags):
    config = RunConfig.from_flat(**flags, data=str(STORED / "data"), run_dir=str(run_dir))
    return Run(config, Devices(jax.devices()[:1]))


def assert_predicts(model, predictions, tolerance=2e-4):
    lines = [json.loads(line) for line in predictions.read_text().splitlines()]
    tracked = Tracker.load(model).track(read_file(predictions))
    assert len({str(turn["state"]) for line in lines for turn in line["turns"]}) > 1, (
        "the states must depend on the input"
    )
    for line, dialogue in zip(lines, tracked, strict=True):
        assert dialogue.states == [turn["state"] for turn in line["turns"]]
        for stored, turn in zip(line["turns"], dialogue.turns, strict=True):
            assert turn.confidence == pytest.approx(stored["confidence"], abs=tolerance)


@pytest.mark.parametrize("name", ["star", "som_dst", "open_values"])
def test_a_stored_model_predicts_the_same(name):
    assert_predicts(STORED / "models" / name, STORED / "models" / f"{name}.jsonl")


def test_a_run_that_was_stopped_in_training_goes_on_to_the_same_model(tmp_path, caplog):
    shutil.copytree(STORED / "stopped" / "run", tmp_path / "run")
    own = {"patience": 30, "select_metric": "gca", "baseline_epochs": 20, "baseline_learning_rate": 0.02}
    with caplog.at_level("INFO", "assist_jax"):
        stages.train(open_stored(tmp_path / "run", **TRAINED_WITH, **own), "baseline")
    assert "resumed at step" in caplog.text
    assert_predicts(tmp_path / "run" / "baseline", STORED / "stopped" / "finished.jsonl", tolerance=5e-3)


def test_a_stored_study_trains_nothing_again_and_gives_the_same_table(tmp_path):
    shutil.copytree(STORED / "run", tmp_path / "run")
    shared = shutil.copytree(STORED / "studies", tmp_path / "run" / "studies") / "shared"
    _, record = run_study(open_stored(tmp_path / "run", **TRAINED_WITH), StudyConfig("alpha", alphas="0,0.4"))
    assert not (shared / "logs").exists(), "a model was trained"
    [stored] = json.loads((STORED / "studies" / "alpha" / "table.json").read_text())["tables"].values()
    for before, now in zip(stored, record["tables"]["Scores by alpha"], strict=True):
        assert [now[column] for column in ("alpha", "JGA", "GCA")] == [before[c] for c in ("alpha", "JGA", "GCA")]
        assert Path(now["runs"][0]["model"]).name == Path(before["runs"][0]["model"]).name


def test_a_saved_dialogue_goes_on_the_same():
    saved = (STORED / "dialogue" / "saved.json").read_text()
    dialogue = Tracker.load(STORED / "run" / "primary").restore(saved)
    assert dialogue.state == json.loads(saved)["turns"][-1]["state"]
    for turn in json.loads((STORED / "dialogue" / "continued.json").read_text()):
        assert dialogue.update(turn["system"], turn["user"]) == turn["state"]
        assert dialogue.confidence == pytest.approx(turn["confidence"], abs=1e-4)


def test_stored_decisions_apply_the_same():
    noisy = read_file(STORED / "data" / "train.jsonl")
    corrected, changed = mend(noisy, read_decisions(STORED / "review" / "decisions.jsonl"))
    assert changed > 0
    assert corrected == read_file(STORED / "review" / "corrected.jsonl")


@pytest.mark.parametrize("pinned", [*MODEL_IDS["recipes"].values(), *MODEL_IDS["others"]])
def test_settings_give_the_same_model_ids(pinned):
    """Untrained encoders stand in for the recipes' own, so that nothing is downloaded."""
    flags = pinned["settings"] | {"encoder": "scratch:L-1_H-8_A-2"}
    flags["aux_flags"] = re.sub("encoder=[^,]+", "encoder=scratch:L-1_H-4_A-2", flags.get("aux_flags", ""))
    run = open_stored(STORED / "run", **{name: flags[name] for name in flags.keys() - {"data", "run_dir"}})
    assert {stage: digest(stage_origin(run, stage)) for stage in pinned["ids"]} == pinned["ids"]


@pytest.mark.parametrize("name", MODEL_IDS["recipes"])
def test_a_recipe_keeps_its_settings_but_for_those_that_its_earlier_runs_go_without(name):
    with flagsaver.flagsaver():
        cli.FLAGS(["assist-jax", f"--flagfile={cli.recipes()[name]}"])
        now = cli.run_config().flat()
    released, added = RunConfig().flat() | MODEL_IDS["recipes"][name]["settings"], now.get("added_flags", "").split(",")
    assert {flag for flag in now if now[flag] != released[flag]} <= {"added_flags", *(added if added[0] else ())}
    assert all(released[flag] in (now[flag], RunConfig().flat()[flag]) for flag in added if flag)


def test_commands_flags_and_routes_remain():
    assert COMMANDS.keys() >= set(SURFACE["commands"])
    assert {name: cli.FLAGS[name].default for name in SURFACE["flags"]} == SURFACE["flags"]
    app = build_app(Tracker.load(STORED / "run" / "primary"))
    routes = {f"{method} {route.path}" for route in app.routes for method in getattr(route, "methods", ())}
    assert routes >= set(SURFACE["routes"])


def broken_calls(function, released):
    """The ways in which a call that the released signature took would now fail, or mean something else."""
    old = ast.parse(f"def f{released}: ...").body[0].args
    new = inspect.signature(function).parameters
    named = [p for p in new.values() if p.kind is not p.VAR_POSITIONAL and p.kind is not p.VAR_KEYWORD]
    positional, names = [a.arg for a in old.args], [a.arg for a in (*old.args, *old.kwonlyargs)]
    if [p.name for p in named[: len(positional)] if p.kind is not p.KEYWORD_ONLY] != positional:
        yield "the positional arguments differ"
    defaults = dict(
        zip(names, [None] * (len(positional) - len(old.defaults)) + old.defaults + old.kw_defaults, strict=True)
    )
    for name, default in defaults.items():
        if (parameter := new.get(name)) is None:
            yield f"{name} is gone"
        elif default is not None:
            value = eval(ast.unparse(default), {"inf": float("inf")})
            if parameter.default is parameter.empty or value not in (..., parameter.default):
                yield f"{name} has another default"
    yield from (f"{p.name} is now required" for p in named if p.default is p.empty and p.name not in names)
    kinds = {p.kind for p in new.values()}
    for variadic, kind in ((old.vararg, inspect.Parameter.VAR_POSITIONAL), (old.kwarg, inspect.Parameter.VAR_KEYWORD)):
        if variadic and kind not in kinds:
            yield f"{variadic.arg} is gone"


def test_the_signature_check_sees_each_kind_of_break():
    assert not list(broken_calls(lambda a, b=1, c=2, *, d=3: 0, "(a, b=1, *, d=...)"))
    for changed in (lambda b, a=1: 0, lambda a: 0, lambda a, b=2: 0, lambda a, b: 0, lambda a, b=1, *, c: 0):
        assert list(broken_calls(changed, "(a, b=1)"))


def test_every_importable_name_remains_and_takes_the_same_calls():
    faults = []
    for module, names in SURFACE["names"].items():
        for name, signature in names.items():
            *path, last = name.split(".")
            owner = reduce(lambda found, part: getattr(found, part, None), path, importlib.import_module(module))
            fields = [field for base in getattr(owner, "__mro__", ()) for field in inspect.get_annotations(base)]
            if not hasattr(owner, last) and last not in fields:
                faults.append(f"{module}.{name} is gone")
            elif signature:
                function = getattr(owner, last)
                if inspect.isclass(function) and function.__init__ is not object.__init__:
                    function, signature = function.__init__, f"(self, {signature[1:]}"
                faults += [f"{module}.{name}: {fault}" for fault in broken_calls(function, signature)]
    assert faults == []
