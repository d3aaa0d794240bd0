"""A command replaces or deletes only what this project wrote, and never what it read."""

import errno
import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support import invoke, small_flags

from assist_jax.errors import Preempted
from assist_jax.scoring.tables import TABLES
from assist_jax.storage import files, replacing

MINE = '{"id": "mine", "note": "keep", "turns": [{"user": "the north", "state": {"hotel-area": "north"}}]}\n'
FIX = {"id": "mine", "turn": 0, "slot": "hotel-area", "label": "north", "suggestion": None}


@pytest.fixture
def home(data, run_copy, tmp_path):
    """A working folder with a prepared corpus, a finished run, and some files of the user's."""
    shutil.copytree(data, tmp_path / "data")
    (tmp_path / "gold.jsonl").write_text(MINE)
    (tmp_path / "dev.jsonl").write_text(MINE.replace("mine", "other").replace("the north", "north"))
    (tmp_path / "fix.jsonl").write_text(json.dumps(FIX))
    assert invoke("prepare", "--train=gold.jsonl", "--dev=dev.jsonl", "--out=tiny", cwd=tmp_path).returncode == 0
    return tmp_path


def run(home, line):
    name, *flags = line.split()
    return invoke(name, *small_flags("data", "run"), *flags, cwd=home)


PREPARE = "prepare --train=gold.jsonl --dev=dev.jsonl --overwrite"


@pytest.mark.parametrize(
    ("paths", "line"),
    [
        ("a/train.jsonl a/dev.jsonl", "prepare --input=a --out=a --overwrite"),
        ("b/test.jsonl", f"{PREPARE} --out=b"),
        ("tiny/test.jsonl", f"{PREPARE} --out=tiny"),
        ("data/train.jsonl", f"{PREPARE} --out=data"),
        ("c/test.jsonl", "audit --data=tiny --apply=fix.jsonl --out=c --overwrite"),
        ("e/test.jsonl", "audit --input=e --apply=fix.jsonl --out=e/test.jsonl --overwrite"),
        ("mine.jsonl", "audit --input=gold.jsonl --apply=fix.jsonl --out=mine.jsonl --overwrite"),
        ("e/test.jsonl", "audit --model=run/aux --input=e --out=e/test.jsonl"),
        ("d/test.csv", "score --predictions=gold.jsonl --gold=d --export=d/test.csv"),
        ("page.html", "score --predictions=gold.jsonl --gold=gold.jsonl --report=page.html"),
        ("e/test.jsonl", "predict --model=run/aux --input=e --out=e/test.jsonl"),
        ("notes.txt", "predict --model=run/aux --input=gold.jsonl --out=notes.txt"),
        ("run/baseline/notes.txt", "train --stage=baseline --overwrite"),
        ("run/baseline", "train --stage=baseline --overwrite"),
        ("run/results.json", "pipeline --overwrite"),
        ("run/predictions/aux_test.jsonl", "evaluate --stage=aux"),
        ("run/pseudo_labels.json", "label --overwrite"),
        ("run/studies/slots/table.md", "study --study=slots"),
    ],
    ids=lambda value: value if "--" in value else "",
)
def test_a_users_file_in_the_way_is_named_and_kept(home, paths, line):
    for path in paths.split():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_text(MINE)
    done = run(home, line)
    assert done.returncode == 2
    assert paths.split()[0].split("/")[0] in done.stderr.splitlines()[-1].replace("=", " ").replace("/", " ").split()
    assert [(home / path).read_text() for path in paths.split()] == [MINE] * len(paths.split())
    assert not [path for path in home.rglob(".*") if path.name != ".lock"]


def test_what_we_wrote_is_kept_while_it_is_read(home):
    before = (home / "data" / "train.jsonl").read_bytes()
    assert run(home, "prepare --input=data --out=data --overwrite --label_noise=0.5").returncode == 2
    assert run(home, "prepare --input=data --out=data").returncode == 0, "nothing changes"
    assert (home / "data" / "train.jsonl").read_bytes() == before
    done = run(
        home, "predict --model=run/aux --input=run/predictions/aux_test.jsonl --out=run/predictions/aux_test.jsonl"
    )
    assert "is the input" in done.stderr


def test_files_that_a_user_put_in_a_run_outlast_a_new_training(home):
    mine = ["aux/MODEL_CARD.md", "aux/checkpoint/notes.txt", "logs/aux/events.out.tfevents.1.host", ".notes.2024.old/a"]
    for name in mine:
        (home / "run" / name).parent.mkdir(exist_ok=True)
        (home / "run" / name).write_text(MINE)
    before = (home / "run" / "aux" / "settings.json").read_text()
    assert run(home, "train --stage=aux --aux_epochs=1 --overwrite").returncode == 0
    assert (home / "run" / "aux" / "settings.json").read_text() != before
    assert [(home / "run" / name).read_text() for name in mine] == [MINE] * len(mine)
    safetensors.numpy.save_file({"mine": np.ones(2)}, home / "run" / "cache.safetensors")
    assert "did not write it" in run(home, "embed").stderr


def test_our_own_outputs_are_replaced_even_on_another_machine(home, monkeypatch):
    score = "score --predictions=out.jsonl,run/predictions/aux_test.jsonl --gold=data"
    lines = [
        "predict --model=run/primary --input=data --out=out.jsonl",
        "audit --model=run/aux --input=gold.jsonl --out=suspects.jsonl --report=review.html",
        f"{score} --report=page.html --report_dialogues=1",
        *(f"{score} --table={table} --export={table}.csv,{table}.md,{table}.tex" for table in TABLES),
    ]
    for machine in ("first", "second"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(home / machine))
        assert {line: done.stderr for line in lines if (done := run(home, line)).returncode} == {}
    assert run(home, f"{PREPARE} --out=data").returncode == 0


@pytest.mark.parametrize("name", ["file", "n" * 255])
def test_a_failed_write_names_the_file_and_leaves_no_draft(tmp_path, name):
    with pytest.raises(OSError) as raised, replacing(tmp_path / name) as draft:
        draft.write_text("half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert (raised.value.filename, list(tmp_path.iterdir())) == (str(tmp_path / name), [])


def test_a_folder_comes_back_if_its_replacement_cannot_be_moved_in(tmp_path, monkeypatch):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "old").touch()
    monkeypatch.setattr(Path, "replace", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "model") as draft:
        draft.mkdir()
    assert [path.name for path in tmp_path.rglob("*")] == ["model", "old"]


def test_sigterm_during_a_commands_write_leaves_no_draft(tmp_path, monkeypatch):
    monkeypatch.setattr(files.stops_cleanly, "is_set", lambda: True)
    with pytest.raises(Preempted), replacing(tmp_path / "file") as draft:
        draft.write_text("half")
        signal.raise_signal(signal.SIGTERM)
    assert (list(tmp_path.iterdir()), signal.getsignal(signal.SIGTERM)) == ([], signal.SIG_DFL)
