"""The commands, as a user runs them."""

import json
import re
import subprocess
import sys
import time

import jax
import pytest
from absl.testing import flagsaver
from support import ROOT, WITHOUT_TORCH, assert_close, command, invoke, small_flags

from assist_jax.__main__ import COMMANDS
from assist_jax.commands import define_flags, given_flags
from assist_jax.config import METRICS
from assist_jax.corpus import jsonl
from assist_jax.models.model import Model
from assist_jax.options import StudyConfig
from assist_jax.runs import results
from assist_jax.runs.run import checked_stages
from assist_jax.settings import FLAGS, Settings


def succeed(*arguments, **options):
    done = invoke(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done


def test_stage_by_stage_with_relative_paths_and_a_kill_equals_the_pipeline(corpus, finished, tmp_path):
    for split, dialogues in corpus.items():
        jsonl.write(tmp_path / f"my {split}.jsonl", dialogues)
    (tmp_path / "mine.cfg").write_text("\n".join(["# A comment.", *small_flags("data", "run"), "--alpha=0.9"]))
    flags = ["--flagfile=mine.cfg", "--alpha=0.4"]
    prepared = succeed("prepare", *flags, *(f"--{split}=my {split}.jsonl" for split in corpus), cwd=tmp_path)
    assert "11 slots" in prepared.stdout
    succeed("embed", *flags, cwd=tmp_path)
    progress = succeed("train", *flags, "--stage=aux", cwd=tmp_path).stderr
    assert " turns/s" in progress
    assert "loss=" in progress
    succeed("label", *flags, cwd=tmp_path)

    # Equal bits need this process's compiler options, and its number of devices, which sets XLA's number of threads.
    primary, alike = ["train", *flags, "--stage=primary"], f"--plugins={ROOT / 'tests' / 'optimised_stages.py'}"
    often = ["--checkpoint_secs=0", "--log_steps=1"]
    env = {"PYTHONPATH": WITHOUT_TORCH, "JAX_NUM_CPU_DEVICES": str(jax.device_count())}
    process = command(*primary, alike, *often, cwd=tmp_path, wait=False, **env)
    while process.poll() is None and not list(tmp_path.glob("run/checkpoints/primary-*")):
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert "resumed at step" in succeed(*primary, cwd=tmp_path).stderr
    expected = results.read(finished)["primary"]
    assert_close(*(Model.load(folder / "primary").params for folder in (tmp_path / "run", finished.folder)), 0)
    assert_close(*(Model.load(folder / "aux").params for folder in (tmp_path / "run", finished.folder)), 0)
    assert (tmp_path / "run" / "pseudo_labels.jsonl").read_bytes() == (
        finished.folder / "pseudo_labels.jsonl"
    ).read_bytes()
    assert not list(tmp_path.glob("run/checkpoints/*"))

    scores = json.loads(succeed("evaluate", "--data=data", "--run_dir=run", "--json", cwd=tmp_path).stdout)
    assert all(scores[name] == expected[name] for name in (*METRICS, "turns", "dialogues"))
    whole = succeed("pipeline", *flags, "--json", cwd=tmp_path)
    assert json.loads(whole.stdout)["primary"]["jga"] == expected["jga"]
    assert whole.stderr.count("skipped") == 4


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["trian"], "not a command"),
        (["train", "--stage=aux", "--alhpa=1"], "alhpa"),
        (["train", "--stage=aux", "--alpha=1.5"], "--alpha=1.5 is out of range"),
        (["train", "--stage=aux", "--alpha=nan"], "--alpha=nan is out of range"),
        (["train", "--stage=aux", "--batch_size=many"], "--batch_size=many"),
        (["train", "--stage=third"], "--stage=third"),
        (["train", "aux"], "'aux' is not a flag"),
        (["train"], "--stage is missing"),
        (["embed", "--value_vectors=mean"], "one of cls, whitened"),
        (["pipeline", "--recipe=nope"], "cpu_paper, cpu_study, demo, fast, gpu"),
        (["pipeline", "--flagfile=nope.cfg"], "nope.cfg"),
        (["pipeline", "--data=nope"], "assist-jax prepare"),
        (["pipeline", "--primary_model=nope"], "--primary_model=nope"),
        (["pipeline", "--stage_flags=aux:epoch=2"], "STAGE:FLAG=VALUE"),
        (["pipeline", "--stage_flags=auxiliary:epochs=2"], "names 'auxiliary'"),
        (["pipeline", "--stage_flags=aux:heldout_share=0"], "is for the whole run"),
        (["pipeline", "--stage_flags=aux:epochs=0"], "--aux_epochs=0 is out of range"),
        (["pipeline", "--plugins=nope.py"], "--plugins=nope.py cannot be imported"),
        (["train", "--stage=aux", "--dry_run"], "only pipeline has --dry_run"),
        (["label"], "train --stage=aux"),
        (["train", "--stage=primary"], "assist-jax label"),
        (["evaluate"], "train --stage=primary"),
        (["prepare", "--input=nope.zip", "--out=out"], "nope.zip does not exist"),
        (["prepare", "--train=cut.jsonl", "--dev=good.jsonl", "--out=out"], "cut.jsonl, line 1"),
        (["prepare", "--input=demo", "--out=good.jsonl/out"], "good.jsonl"),
        (["train", "--stage=aux", "--host_id=1"], "--coordinator=ADDRESS:PORT"),
        (["study", "--coordinator=auto"], "runs on one host"),
        (["audit"], "holds no trained model"),
        (["audit", "--input=good.jsonl", "--out=good.jsonl"], "one of the inputs"),
        (["benchmark", "--baselines=keras"], "reference_style, tuned"),
        (["score"], "--predictions is missing"),
        (["score", "--predictions=good.jsonl"], "holds no gold states"),
        (["score", "--predictions=good.jsonl", "--export=out.xlsx"], ".csv, .md, .tex"),
        (["score", "--predictions=good.jsonl", "--report=good.jsonl"], "one of the inputs"),
        (["score", "--predictions=good.jsonl", "--compare=fga"], "not two metrics"),
        (["predict", "--model=nope", "--input=good.jsonl", "--out=out"], "nope is not a model folder"),
        (["predict", "--model=nope", "--input=good.jsonl", "--out=./good.jsonl"], "is the input"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_mistake_gets_one_line_and_status_2(data, tmp_path, arguments, words):
    line = '{"id": "d", "turns": [{"user": "hi", "state": {"a": "b"}}]}'
    (tmp_path / "good.jsonl").write_text(line)
    (tmp_path / "cut.jsonl").write_text(line[:30])
    done = invoke(arguments[0], *small_flags(data, "run"), *arguments[1:], cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    [message] = [line for line in done.stderr.splitlines() if not re.search("is generated|command ignores", line)]
    assert message.startswith("error: ")
    assert words in message
    assert not (tmp_path / "out").exists()


def test_running_out_of_memory_names_the_flags_that_save_it():
    program = (
        "import jax; from assist_jax import commands; commands.run(lambda: jax.numpy.ones(2**46).block_until_ready())"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 2
    assert all(words in done.stderr.splitlines()[-1] for words in ("out of memory", "--accumulate=2", "--remat"))


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_a_commands_own_flags_with_the_common_ones_first(name):
    done = invoke(name, "--help")
    shown = re.findall(r"^  --(?:\[no\])?(\w+)", done.stdout, re.MULTILINE)
    assert (done.returncode, len(shown)) == (0, len(set(shown)))
    assert f"assist-jax {name} " in done.stdout and set(shown) <= {*FLAGS, "recipe"}
    every = invoke(name, "--helpfull").stdout
    assert len(shown) <= 27 and ("port" in shown, "dropout" in shown) == (name == "serve", False)
    assert ("--dropout=" in every) == (name in ("train", "pipeline", "study", "benchmark"))
    assert name != "serve" or shown == ["model", "host", "port", "catalogue", "schema", "plugins"]
    assert name != "train" or (shown[0], "--heldout_share=" in every) == ("stage", True)


@pytest.mark.parametrize("recipe", sorted((ROOT / "launch").glob("*.cfg")), ids=lambda path: path.stem)
def test_every_recipe_gives_a_plan_and_reads_the_same_from_python(recipe):
    with flagsaver.flagsaver():
        define_flags()(["assist-jax", f"--flagfile={recipe}"])
        typed = given_flags()
    settings = Settings(recipe.stem)
    assert json.dumps(settings.given, sort_keys=True) == json.dumps(typed, sort_keys=True)
    assert checked_stages(settings.run)["aux"].settings.data.startswith("data/")
    assert settings.of(StudyConfig).alpha_list
    assert settings.run.run_dir == f"runs/{recipe.stem}"
