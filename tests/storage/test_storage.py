"""Writes are whole or absent."""

import os

import pytest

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
