"""`score --report`: one HTML page that loads nothing from anywhere."""

import base64
from collections.abc import Sequence
from pathlib import Path

import jinja2

from assist_jax import __version__
from assist_jax.reports import plots
from assist_jax.reports.browser_data import browser_data
from assist_jax.reports.score_tables import TABLES, Board, compared, remarks, title
from assist_jax.scoring.systems import System
from assist_jax.storage import replacing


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
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("assist_jax.reports", "page"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    page = environment.get_template("report.html").render(
        version=__version__,
        tables={name: make(board) for name, make in TABLES.items()},
        remarks=remarks(board),
        metrics=list(map(title, metrics)),
        sections=sections,
        most_slots=plots.MOST_SLOTS,
        data=[browser_data(system, most_dialogues) for system in systems],
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")


def _image(svg: str) -> str:
    """As an image, an SVG can run no script and clash with no other's ids."""
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
