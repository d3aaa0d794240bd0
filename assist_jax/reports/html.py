"""Writes the report of `score --report`, which is one HTML page that loads nothing."""

import base64
from collections.abc import Sequence
from pathlib import Path

from assist_jax.reports import plots
from assist_jax.reports.browser_data import browser_data
from assist_jax.reports.glossary import METRIC_NAMES
from assist_jax.reports.pages import write_page
from assist_jax.reports.score_tables import TABLES, Board, compared, remarks, title
from assist_jax.scoring.systems import System


def write_report(
    path: Path, systems: Sequence[System], board: Board, warnings: Sequence[str], most_dialogues: int
) -> None:
    """Writes the report.

    Args:
        path: The file to write.
        systems: The scored systems, with their texts.
        board: Their leaderboard.
        warnings: What was logged as the files were read and scored.
        most_dialogues: The number of dialogues that the report's browser holds, as `browser_data` counts them.
    """
    systems = sorted(systems, key=lambda system: list(board["systems"]).index(system.name))
    metrics, by_slot = compared(board), [system.report["by_slot"] for system in systems]
    sections = [
        {
            "name": system.name,
            "notes": system.notes(),
            "by_slot": _image(plots.errors_by_slot(system.report["by_slot"], by_slot)),
            "by_turn": _image(plots.errors_by_turn(system.report["by_turn"])),
            "correlations": _image(plots.correlations(system.per_dialogue, system.report["correlations"], metrics)),
        }
        for system in systems
    ]
    write_page(
        path,
        "report.html",
        tables={name: make(board) for name, make in TABLES.items()},
        warnings=list(dict.fromkeys(warnings)),
        remarks=remarks(board),
        metrics=list(map(title, metrics)),
        glossary={title(metric): entry for metric, entry in METRIC_NAMES.items()},
        sections=sections,
        most_slots=plots.MOST_SLOTS,
        data=browser_data(systems, board, most_dialogues),
    )


def _image(svg: str) -> str:
    """Returns an address for an `<img>`, in which an SVG can neither run a script nor clash with another's ids."""
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
