"""Writes are whole or absent, and what a release stored still opens."""

import os
import shutil
from pathlib import Path

import pytest
from support import (
    small_config,
    small_run,
    states_of,
)

from assist_jax import Tracker
from assist_jax.corpus.readers import read_file
from assist_jax.runs import executor
from assist_jax.runs.assist import run_assist
from assist_jax.storage import clear_drafts, replacing


def test_a_failed_write_keeps_the_old_file_and_leaves_no_draft(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match="No space"), replacing(tmp_path / "file") as draft:
        draft.write_text("half")
        raise OSError("No space left on device")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "old"}


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with replacing(tmp_path / "pipe") as draft:
        assert draft.is_fifo()
    assert (tmp_path / "pipe").is_fifo()


def test_a_kill_between_the_renames_loses_nothing(tmp_path):
    for name in (".aux.12.old", ".aux.12.new", "primary", ".primary.12.old", ".git"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "from").write_text(name)
    clear_drafts(tmp_path)
    left = {path.name: (path / "from").read_text() for path in tmp_path.iterdir()}
    assert left == {"aux": ".aux.12.old", "primary": "primary", ".git": ".git"}


@pytest.mark.parametrize("stored", sorted((Path(__file__).parent / "stored").glob("v*")), ids=lambda path: path.name)
def test_a_stored_run_opens_predicts_the_same_and_is_not_trained_again(stored, tmp_path, monkeypatch):
    """These folders were written by the release that brought in their format. Never write them again."""
    folder = Path(shutil.copytree(stored, tmp_path / "copy"))
    expected = read_file(folder / "run" / "predictions" / "primary_test.jsonl")
    assert any(state for states in states_of(expected) for state in states)
    assert states_of(Tracker.load(folder / "run" / "primary").track(expected)) == states_of(expected)
    monkeypatch.setattr(executor, "fit", lambda *_: pytest.fail("it was trained again"))
    config = small_config(
        folder / "data", folder / "run", encoder="scratch:L-1_H-8_A-2", aux_epochs=30, primary_epochs=30
    )
    assert run_assist(small_run(config))["primary"]["dialogues"] == len(expected)
