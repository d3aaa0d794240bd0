"""The commands that train, as functions."""

from pathlib import Path

from assist_jax.api.corpora import load_corpus
from assist_jax.config import RunConfig
from assist_jax.reports.run_tables import intake_table
from assist_jax.runtime.console import log
from assist_jax.settings import Settings


def prepare_if_given(settings: Settings, config: RunConfig) -> None:
    """Prepares `config.data` first, if the flags name a corpus."""
    command, data = settings.command, Path(config.data).expanduser()
    # The demo recipe names its corpus, which must not stand in the way of a --data of the user's own.
    has_own_data = command.input == "demo" and (data / "schema.json").exists()
    if not (command.train or command.dev or command.test or (command.input and not has_own_data)):
        return

    def prepare() -> None:
        out = config.data or settings.required("data", "DIR, where the prepared corpus goes")
        for line in intake_table(load_corpus(**settings.given | {"out": out}).summary).splitlines():
            log.info(line)

    if not settings.given.get("coordinator"):
        prepare()
        return
    from assist_jax.runtime.hosts import lead

    lead(prepare)
    if not data.is_dir():  # This host has a disk of its own.
        prepare()
