"""`score` as a function."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from assist_jax.config import ScoringConfig
from assist_jax.console import log, shows_progress
from assist_jax.corpus.files.in_memory import Data, is_in_memory, take_in_memory
from assist_jax.corpus.files.sources import Source
from assist_jax.display.pages import collected_warnings
from assist_jax.display.table import exporter
from assist_jax.errors import UserError
from assist_jax.options import TableOptions
from assist_jax.scoring.tables import TABLES
from assist_jax.settings import Location, Settings, named
from assist_jax.storage.ownership import writing_outputs


@shows_progress
def score_predictions(
    predictions: Data | None = None,
    gold: Data | None = None,
    *,
    recipe: Location | None = None,
    split: Literal["train", "dev", "heldout", "test"] | None = None,
    lenient: bool | None = None,
    report: Location | None = None,
    **flags: Any,
) -> dict[str, Any]:
    """Scores and compares any trackers' predictions, as `assist-jax score` does.

    Args:
        predictions: A file of predictions, or a list of files. Or one tracker's predictions in memory: a DataFrame, or
            a list of dicts or of `Dialogue`, such as the result of `predict_states`.
        gold: The gold states: a file, a corpus with `split`, or data in memory. Without it, the predictions must
            hold them.
        recipe: The name of a recipe, or the path of a flagfile. The other arguments override it.
        **flags: The other flags of `score`, such as `lenient`, `report` and `export`.

    Returns:
        The leaderboard. Its `systems` holds each file's scores under the file's name, and those of
        predictions in memory under `predictions`.
    """
    flags |= named(split=split, lenient=lenient, report=report)
    are_paths = isinstance(predictions, list | tuple) and not any(map(is_in_memory, predictions))
    data_flags = ("gold",) if are_paths else ("gold", "predictions")
    flags, held = take_in_memory({"predictions": predictions, "gold": gold, **flags}, *data_flags)
    settings = Settings(recipe, **flags)
    config, command = settings.of(ScoringConfig), settings.command
    paths = _paths(settings.required("predictions", "FILE[,FILE...]"))
    files: Sequence[Path | Source] = [held["predictions"]] if "predictions" in held else paths
    gold_path, report = (Path(name).expanduser() if name else None for name in (command.gold, command.report))
    labels, exports = held.get("gold", gold_path), _paths(command.export)
    if command.table not in TABLES:
        raise UserError(f"--table={command.table} is not known; use one of {', '.join(TABLES)}")
    for path in exports:
        exporter(path)
    with writing_outputs({"report": report, "export": exports}, [labels, *files]), collected_warnings() as warnings:
        from assist_jax.runtime.devices import keep_compilations
        from assist_jax.scoring.systems import leaderboard, score_files

        keep_compilations()
        options, fga_lambda = settings.of(TableOptions), settings.run.fga_lambda
        systems = score_files(files, labels, config, command.split, fga_lambda, report is not None, options)
        board = leaderboard(systems)
        for path in exports:
            TABLES[command.table](board).export(path)
            log.info(f"wrote {path}")
        if report:
            from assist_jax.scoring.report import write_report

            write_report(report, systems, board, warnings, config.report_dialogues)
            log.info(f"wrote {report}")
    return board


def _paths(names: str | None) -> list[Path]:
    """Names separated by commas, unless the whole is the name of a file."""
    if names and os.path.exists(names):  # noqa: PTH110 (unlike Path.exists, it takes a name of any length)
        return [Path(names)]
    paths = [Path(name.strip()).expanduser() for name in (names or "").split(",") if name.strip()]
    if names and not paths:
        raise UserError(f"{names!r} names no file; give FILE[,FILE...]")
    return paths
