"""Writes the report of `score --report`, which is one HTML page that loads nothing."""

import base64
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from assist_jax.display.pages import write_page
from assist_jax.scoring import plots
from assist_jax.scoring.comparison import Comparison
from assist_jax.scoring.metrics import change_kinds
from assist_jax.scoring.states import States
from assist_jax.scoring.systems import System
from assist_jax.scoring.tables import TABLES, Board, compared, remarks, title

METRIC_NAMES = {
    "jga": ("joint goal accuracy", "the share of turns whose whole state is right"),
    "jta": ("joint turn accuracy", "the share of turns whose predicted changes are the gold changes"),
    "sa": ("slot accuracy", "the share of all slots that are right, counting the empty ones"),
    "aga": ("average goal accuracy", "the share of the filled gold slots that are right, averaged over turns"),
    "rsa": ("relative slot accuracy", "the share of the slots filled on either side that are right"),
    "fga": ("flexible goal accuracy", "like JGA, but a turn that only inherits an earlier mistake gets some credit"),
    "gca": ("granular change accuracy", "judges each change of a slot once, at the turn where it happens"),
    "gca_published": ("GCA by its authors' script", "for comparison with published tables"),
}
"""For each metric, its full name and what it measures. docs/metrics.md has the definitions."""


_Mistake = Callable[[int, int], int]
"""Numbers a wrong prediction from its slot's column and its pair. Systems that mean the same get the same number."""


def browser_data(systems: Sequence[System], board: Board, limit: int) -> list[dict[str, Any]]:
    """Returns each system's dialogues, and the number on which it differs from each other system with the same gold.

    The dialogues are the first `limit`, the first `limit` on which it differs from each of the others, and those that
    the table of disagreements links to. A turn is `[system text, user text, changes]`, and a change is
    `[slot number, kind number, gold, predicted, mistake number]`, whose last is 0 for a correct one.
    """
    numbers: dict[Any, int] = {}
    mistakes = {system.name: _numbering(system.comparison, numbers) for system in systems}
    marks = {s.name: _fingerprints(s.comparison, mistakes[s.name]) for s in systems} if board["paired"] else {}
    differing: dict[str, dict[str, np.ndarray]] = {system.name: {} for system in systems}
    for first, second in ((pair["first"], pair["second"]) for pair in board["paired"]):
        differing[first][second] = differing[second][first] = np.flatnonzero(marks[first] != marks[second])
    data = []
    for system in systems:
        ids, rivals = system.comparison.gold.ids, differing[system.name]
        linked = [found["id"] for found in system.report["disagreements"]]
        held = {number for own in rivals.values() for number in own[:limit].tolist()}
        held |= {number for number, name in enumerate(ids) if number < limit or name in linked}
        data.append(
            {
                "name": system.name,
                "slots": system.comparison.slots,
                "dialogues": [_dialogue(system.comparison, number, mistakes[system.name]) for number in sorted(held)],
                "total": len(ids),
                "linked": linked,
                "rivals": [[name, len(own)] for name, own in rivals.items()],
            }
        )
    return data


def _numbering(comparison: Comparison, numbers: dict[Any, int]) -> _Mistake:
    @cache
    def mistake(column: int, pair: int) -> int:
        slot, texts = comparison.slots[column], comparison.predicted.pairs[pair][1]
        meant = frozenset(comparison.spelling.normalise(slot, text)[0] for text in texts)
        return numbers.setdefault((slot, meant), len(numbers) + 1)

    return mistake


def _fingerprints(comparison: Comparison, mistake: _Mistake) -> np.ndarray:
    """Returns a hash of each dialogue's mistakes. Two systems with the same mistakes have the same states."""
    hashes = []
    for block in comparison.blocks():
        starts = np.cumsum(block.lengths)[:-1]
        tables = np.split(block.gold != block.predicted, starts), np.split(block.predicted_pairs, starts)
        for is_wrong, pairs in zip(*tables, strict=True):
            turns, columns = np.nonzero(is_wrong)
            made = map(mistake, columns.tolist(), pairs[is_wrong].tolist())
            hashes.append(hash(frozenset(zip(turns.tolist(), made, strict=True))))
    return np.array(hashes)


def _dialogue(comparison: Comparison, number: int, mistake: _Mistake) -> dict[str, Any]:
    block = comparison.block(number, number + 1)
    name, count = comparison.gold.ids[number], len(block.gold)
    texts = comparison.gold.texts.get(name) or comparison.predicted.texts.get(name) or []
    turns: list[list[Any]] = [[*(texts[turn] if turn < len(texts) else ("", "")), []] for turn in range(count)]
    kinds = np.stack(change_kinds(block.gold, block.predicted, np.arange(count) == 0), axis=-1)
    for turn, slot, kind in np.argwhere(kinds).tolist():
        pair = int(block.predicted_pairs[turn, slot])
        gold, predicted = _typed(comparison.gold, block.gold_pairs[turn, slot]), _typed(comparison.predicted, pair)
        turns[turn][2].append([slot, kind, gold, predicted, mistake(slot, pair) if kind else 0])
    return {"id": name, "turns": turns}


def _typed(states: States, pair: int) -> str | None:
    return " / ".join(states.pairs[pair][1]) if pair else None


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
        "assist_jax.scoring",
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
