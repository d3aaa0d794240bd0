"""The messages that the Python functions print."""

import logging

from assist_jax.runtime.console import log, shows_progress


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
