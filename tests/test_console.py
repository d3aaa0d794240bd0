"""The messages that the Python functions print."""

import logging

import pytest
from samples import lines
from support import invoke

from assist_jax import UserError, load_corpus
from assist_jax.console import log, shows_progress


def test_a_message_is_printed_once_when_a_library_sets_up_logging_during_the_call(monkeypatch, capsys):
    monkeypatch.setattr(logging.root, "handlers", [])
    for name, value in {"handlers": [], "level": logging.NOTSET, "propagate": True}.items():
        monkeypatch.setattr(log, name, value)

    @shows_progress
    def train():
        logging.basicConfig()
        log.info("one epoch is done")

    train()
    assert capsys.readouterr().err == "one epoch is done\n"
    assert log.propagate


NAME, SHOWN = "a\x1b[2J\r\n\x9b\u202eb\u200dé", "a\\x1b[2J\\r\\n\\x9b\\u202eb\u200dé"


def test_a_warning_and_a_refusal_write_out_the_control_characters_of_an_id(caplog):
    turns = [{"user": "hi", "state": {"area": "east"}}]
    load_corpus(train=[{"id": NAME, "turns": turns}], dev=[{"id": NAME, "turns": turns}])
    assert f"1 dialogue(s) are in both train and dev: {SHOWN}" in caplog.messages
    with pytest.raises(UserError) as refusal:
        load_corpus(train=[{"id": NAME, "turns": turns}, {"id": NAME, "turns": 2 * turns}])
    assert f"have the id {SHOWN};" in str(refusal.value)


def test_a_command_prints_no_control_character(tmp_path):
    turns = [{"state": {NAME: NAME}}]
    (tmp_path / "gold").write_text(lines([{"id": "d", "turns": turns}]))
    (tmp_path / "guess").write_text(lines([{"id": name, "turns": turns} for name in ("d", NAME)]))
    done = invoke("score", f"--predictions={tmp_path / 'guess'}", f"--gold={tmp_path / 'gold'}")
    assert f"left out: {SHOWN}\n" in done.stderr
    assert not set("\x1b\r\x9b\u202e") & set(done.stdout + done.stderr)
