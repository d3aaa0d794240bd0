"""The Python functions, the docs that show them, and a tracker that the package does not know."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from fastapi.testclient import TestClient
from support import ROOT, SMALL, invoke, one_device, python_of, small_config, small_flags, small_run, states_of

import assist_jax
from assist_jax import UserError, extending
from assist_jax.batching import Examples, layout_for, pack_examples
from assist_jax.corpus.readers import read_file
from assist_jax.models.model import Model
from assist_jax.runs import results
from assist_jax.runs.executor import run_assist
from assist_jax.runs.pseudo_labels import PseudoLabels
from assist_jax.settings import Settings


@pytest.fixture(autouse=True)
def _one_device():
    with one_device():
        yield


def test_a_checkpoint_opens_with_plain_orbax_as_the_docs_say(finished):
    names = {}
    exec(python_of("checkpoints.md").replace("runs/demo/primary", str(finished.folder / "primary")), names)
    params = Model.load(finished.folder / "primary").params
    np.testing.assert_array_equal(names["query"], params["encoder"]["layers"][0]["query"]["kernel"])
    assert names["vectors"].shape == (len(names["candidates"]) + 1, 32)


def test_the_api_page_lists_exactly_what_is_public():
    listed = set(re.findall(r"^\| `(\w+)", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE))
    assert listed == {*assist_jax.__all__, *extending.__all__}
    assert all(getattr(assist_jax, name).__doc__ for name in assist_jax.__all__)


def test_importing_every_command_defines_no_flag_and_starts_no_jax():
    program = """
import importlib, sys
from absl import flags
from assist_jax.__main__ import COMMANDS
flags.DEFINE_string("data", "mine", "A flag of the user's own program.")
for name in COMMANDS:
    importlib.import_module(f"assist_jax.{name}")
import assist_jax
assist_jax.load_corpus("demo", recipe="demo", seed=1)
print("alpha" in flags.FLAGS, flags.FLAGS.is_parsed(), "jax" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT)
    assert done.stdout == "False False False\n", done.stderr


def test_each_stage_is_a_function_that_finds_its_work_done(finished, corpus, run_copy):
    flags, stored = SMALL | {"run_dir": run_copy}, results.read(finished)
    in_memory = assist_jax.load_corpus(**corpus)
    assert [stage["status"] for stage in assist_jax.plan_stages(finished.data.folder, **flags)] == ["done"] * 2
    assert assist_jax.embed_schema(in_memory, **flags)["slots"] == 11
    assert assist_jax.train_model(in_memory, stage="aux", **flags)["steps"] == stored["aux"]["training"]["steps"]
    assert assist_jax.write_pseudo_labels(in_memory, **flags)["agreement"] == stored["label"]["agreement"]
    assert assist_jax.evaluate_model(in_memory, **flags)["jga"] == stored["primary"]["jga"]
    run = assist_jax.fit(in_memory, **flags)
    assert (run.scores["primary"]["model_id"], run.data) == (stored["primary"]["model_id"], str(run_copy / "data"))
    assert "primary (alpha=0.4)" in repr(run)
    assert "Agreement" in repr(assist_jax.run_study(in_memory, study="examples", seeds=[0], **flags))
    with pytest.raises(UserError, match="holds another corpus; name another run_dir"):
        assist_jax.fit(assist_jax.load_corpus(**corpus | {"train": corpus["train"][1:]}), **flags)


def test_a_run_reads_its_own_files_without_the_encoding_detector(finished, run_copy, monkeypatch):
    """A stock GPU image lacks it, and launch/accelerator_check.sh must pass there."""
    monkeypatch.setitem(sys.modules, "chardet", None)
    run = small_run(small_config(finished.data.folder, run_copy))
    assert len(PseudoLabels(run, run.stages["aux"]).load()) == 120
    assert run_assist(run)["primary"] == results.read(finished)["primary"]


def test_python_values_become_what_the_command_line_gives(tmp_path):
    (tmp_path / "mine.cfg").write_text(f"\ufeff# Mine.\r\n--flagfile={ROOT}/launch/demo.cfg\r\n--nobaseline\r\n")
    config = Settings(tmp_path / "mine.cfg", alpha=1, data=tmp_path, seed=None, stage_flags={"aux": {"epochs": 2}}).run
    assert json.dumps([config.alpha, config.data, config.stage_flags]) == json.dumps(
        [1.0, str(tmp_path), "aux:epochs=2"]
    )
    assert (config.baseline, config.model.token_tags) == (False, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"alhpa": 1}, "did you mean alpha"),
        ({"batch_size": 2.5}, "a whole number"),
        ({"baseline": "perhaps"}, "true or false"),
        ({"recipe": "nope"}, "--recipe=nope is not known"),
        ({"dry_run": True}, "plan_stages"),
    ],
)
def test_a_wrong_argument_raises_and_does_not_exit(flags, message):
    with pytest.raises(UserError, match=message):
        assist_jax.fit(**flags)


def test_whole_dialogues_stay_together_and_in_order_under_any_shuffle():
    rng = np.random.default_rng(0)
    counts = rng.integers(1, 12, 300)
    examples = Examples(rng.integers(3, 20, counts.sum()), {}, dialogue_turns=counts)
    layout, owner = layout_for(examples, 32), np.repeat(np.arange(300), counts)
    for seed in range(5):
        plan = pack_examples(examples, layout, np.random.default_rng(seed))
        assert sorted(plan[plan >= 0]) == list(range(counts.sum()))
        assert examples.lengths.sum() > 0.9 * len(plan) * layout.tokens
        for turns in (row[row >= 0] for row in plan):
            assert examples.lengths[turns].sum() <= layout.tokens
            assert len(turns) == counts[np.unique(owner[turns])].sum()
            assert ((np.diff(turns) == 1) | (np.diff(owner[turns]) != 0)).all()


def test_a_tracker_of_the_users_own_trains_audits_and_serves(finished, data, run_copy):
    own = [
        f"--plugins={ROOT}/docs/examples/mean_tracker.py",
        "--primary_model=mean",
        "--stage_flags=mean:epochs=6,mean:select_metric=gca",
    ]
    done = invoke("pipeline", *small_flags(data, run_copy), *own, "--overwrite", "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["primary"]["gca"] > 8
    predicted = read_file(run_copy / "predictions" / "primary_test.jsonl")
    tracker, longest = assist_jax.Tracker.load(run_copy / "primary"), max(predicted, key=lambda d: len(d.states[-1]))
    live = tracker.start()
    assert [live.update(turn.system, turn.user) for turn in longest.turns] == longest.states
    assert states_of(tracker.track(predicted)) == states_of(predicted)
    turns = [{"system": turn.system, "user": turn.user} for turn in longest.turns]
    with TestClient(assist_jax.create_app(run_copy / "primary")) as client:
        assert client.post("/track", json={"turns": turns}).json()["state"] == longest.states[-1] != {}
    assert assist_jax.find_label_errors(data, model=run_copy / "primary", split="test")
    with pytest.raises(UserError, match="a name of its own"):
        assist_jax.register_tracker("star", None)
