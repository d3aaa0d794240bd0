"""Scores and compares any trackers' predictions. It needs no model, network or accelerator.

assist-jax score --predictions=trippy.json
assist-jax score --predictions=ours.jsonl,pptod.json --gold=multiwoz24.zip --report=scores.html
"""

import json
import os
from pathlib import Path

from assist_jax import cli
from assist_jax.console import log
from assist_jax.errors import UserError
from assist_jax.reports.score_tables import TABLES, overview, remarks
from assist_jax.reports.table import exporter


def main() -> None:
    """Prints the scores, and writes the report and the exported tables."""
    config, flags, fga_lambda = cli.scoring_config(), cli.FLAGS, cli.run_config().fga_lambda
    predictions, exports = _paths(cli.required("predictions", "FILE[,FILE...]")), _paths(flags.export)
    gold, report = (Path(name).expanduser() if name else None for name in (flags.gold, flags.report))
    if flags.table not in TABLES:
        raise UserError(f"--table={flags.table} is not known; use one of {', '.join(TABLES)}")
    for path in exports:
        exporter(path)
    for out in filter(None, (report, *exports)):
        if out.is_dir() or any(out.resolve() == given.resolve() for given in filter(None, (gold, *predictions))):
            raise UserError(f"{out} is {'a folder' if out.is_dir() else 'one of the inputs'}; name a new file to write")

    os.environ["JAX_PLATFORMS"] = "cpu"  # An accelerator would be slower to start, and may be busy training.
    from assist_jax.devices import keep_compilations
    from assist_jax.scoring.leaderboard import leaderboard
    from assist_jax.scoring.systems import score_files

    keep_compilations()
    systems = score_files(predictions, gold, config, flags.split, fga_lambda, report is not None, cli.table_options())
    board = leaderboard(systems)
    table = TABLES[flags.table](board)
    for path in exports:
        table.export(path)
        log.info(f"wrote {path}")
    if report:
        from assist_jax.reports.html import write_report

        write_report(report, systems, board, config.report_dialogues)
        log.info(f"wrote {report}")
    if flags.json:
        print(json.dumps(systems[0].report if len(systems) == 1 else board, indent=1))
    else:
        print(overview(board) if flags.table == "scores" else "\n".join([table.text(), *remarks(board)]))


def _paths(names: str | None) -> list[Path]:
    """Names separated by commas, unless the whole is the name of a file."""
    if names and os.path.exists(names):  # noqa: PTH110 (unlike Path.exists, it takes a name of any length)
        return [Path(names)]
    paths = [Path(name.strip()).expanduser() for name in (names or "").split(",") if name.strip()]
    if names and not paths:
        raise UserError(f"{names!r} names no file; give FILE[,FILE...]")
    return paths


if __name__ == "__main__":
    cli.run(main)
