"""`score --report`: one HTML page that loads nothing from anywhere."""

import base64
from collections.abc import Sequence
from pathlib import Path

from assist_jax.reports import plots
from assist_jax.reports.browser_data import browser_data
from assist_jax.reports.pages import write_page
from assist_jax.reports.score_tables import TABLES, Board, compared, remarks, title
from assist_jax.scoring.systems import System


def write_report(path: Path, systems: Sequence[System], board: Board, most_dialogues: int) -> None:
    """Writes the page, all or nothing."""
    systems = sorted(systems, key=lambda system: list(board["systems"]).index(system.name))
    metrics = compared(board)
    sections = [
        {
            "name": system.name,
            "notes": system.notes(),
            "warnings": system.warnings(),
            "by_slot": _image(plots.errors_by_slot(system.report["by_slot"])),
            "by_turn": _image(plots.errors_by_turn(system.report["by_turn"])),
            "correlations": _image(plots.correlations(system.per_dialogue, system.report["correlations"], metrics)),
        }
        for system in systems
    ]
    write_page(
        path,
        "report.html",
        tables={name: make(board) for name, make in TABLES.items()},
        remarks=remarks(board),
        metrics=list(map(title, metrics)),
        sections=sections,
        most_slots=plots.MOST_SLOTS,
        data=[browser_data(system, most_dialogues) for system in systems],
    )


def _image(svg: str) -> str:
    """As an image, an SVG can run no script and clash with no other's ids."""
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
