"""`study` as a function."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from assist_jax.console import log, shows_progress
from assist_jax.options import STUDIES, StudyConfig
from assist_jax.runs.api import opened, prepare_if_named, run_config
from assist_jax.settings import Location, Settings, named


@dataclass(frozen=True, repr=False)
class StudyResult:
    """What a study found, which prints as its tables.

    Attributes:
        record: What `study --json` prints. Its `tables` holds each table as a list of rows, under its title.
        text: The tables and their notes, aligned for a terminal.
    """

    record: dict[str, Any]
    text: str

    def __repr__(self) -> str:
        return self.text


@shows_progress
def run_study(
    corpus: Any = None,
    *,
    recipe: Location | None = None,
    study: str | None = None,
    seeds: Sequence[int] | str | None = None,
    run_dir: Location | None = None,
    **flags: Any,
) -> StudyResult:
    """Runs one of the paper's experiments, and writes it to `RUN_DIR/studies`, as `assist-jax study` does.

    Args:
        corpus: The corpus to train on, as for `fit`.
        recipe: The name of a recipe, or the path of a flagfile. The other arguments override it.
        **flags: The other flags of `study`, such as `seeds=[0, 1]`. `study` is required, and names the experiment.
    """
    flags |= named(study=study, seeds=seeds, run_dir=run_dir)
    settings = Settings(recipe, **flags)
    name, own = settings.required("study", f"NAME, one of {', '.join(STUDIES)}"), settings.of(StudyConfig)
    if corpus is None:
        prepare_if_named(settings)
    config = run_config(settings, corpus)
    from assist_jax.studies import catalogue

    with opened(settings, config, as_published=True) as run:
        findings, record = catalogue.run_study(run, own)
    log.info(
        f"wrote plot.svg and the tables as JSON, Markdown, CSV and LaTeX to {run.shown(run.folder / 'studies' / name)}"
    )
    return StudyResult(record, findings.text())
