"""The tables that `score` prints, exports and puts in its report. Each is made from a leaderboard."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from assist_jax.config import METRICS
from assist_jax.display.table import Table
from assist_jax.errors import printable

Board = dict[str, Any]
"""What `scoring.leaderboard.leaderboard` returns."""

_COUNTS = ("correct", "wrong", "missed", "overshot")
_CHANGES = (*_COUNTS, "value_precision", "value_recall", "label_precision", "label_recall")
_PAIRS = ("slot_precision", "slot_recall", "slot_f1")


def title(name: str) -> str:
    """Returns a score's name as a column's heading."""
    if name in METRICS:
        return name[:3].upper() + name[3:].replace("_", " ")
    return name.replace("_", " ").replace("f1", "F1")


def _overall(names: Sequence[str]) -> Callable[[Board], Table]:
    return lambda board: Table(
        ["system", *map(title, names)],
        [[system, *(report[name] for name in names)] for system, report in board["systems"].items()],
    )


def _broken_down(part: str, names: Sequence[str]) -> Callable[[Board], Table]:
    return lambda board: Table(
        ["system", part, *map(title, names)],
        [
            [system, key, *(scores[name] for name in names)]
            for system, report in board["systems"].items()
            for key, scores in report[f"by_{part}"].items()
        ],
    )


def _intervals(board: Board) -> Table:
    def span(low: float | None, high: float | None) -> str | None:
        return None if low is None else f"{low:.1f}-{high:.1f}"

    rows = [[system, *(span(*r["intervals"][m]) for m in METRICS)] for system, r in board["systems"].items()]
    return Table(["95% interval", *map(title, METRICS)], rows)


def _ranks(board: Board) -> Table:
    rows = [[system, *(board["ranks"][metric].get(system) for metric in METRICS)] for system in board["systems"]]
    return Table(["rank", *map(title, METRICS)], rows)


def _paired(board: Board) -> Table:
    rows = [
        [pair["first"], pair["second"], title(metric), *(pair[metric][key] for key in ("gain", "low", "high", "p"))]
        for pair in board["paired"]
        for metric in METRICS
    ]
    return Table(["first", "second", "metric", "first - second", "low", "high", "p"], rows, decimals=3)


def _correlations(board: Board) -> Table:
    first, second = compared(board)
    rows = [
        [system, title(trait), *(found[key] for key in (first, second, "difference", "low", "high", "dialogues"))]
        for system, report in board["systems"].items()
        for trait, found in report["correlations"].items()
    ]
    return Table(
        [
            "system",
            "trait",
            f"r with {title(first)}",
            f"r with {title(second)}",
            "difference",
            "low",
            "high",
            "dialogues",
        ],
        rows,
    )


def _disagreements(board: Board) -> Table:
    names = (*compared(board), "tail_orientedness", "non_uniformity")
    rows = [
        [system, found["id"], *(found[name] for name in names)]
        for system, report in board["systems"].items()
        for found in report["disagreements"]
    ]
    return Table(["system", "dialogue", *map(title, names)], rows)


TABLES: dict[str, Callable[[Board], Table]] = {
    "scores": _overall((*METRICS, "turns", "dialogues")),
    "intervals": _intervals,
    "changes": _overall((*_CHANGES, *_PAIRS)),
    "ranks": _ranks,
    "paired": _paired,
    "domain": _broken_down("domain", (*METRICS, "turns", "dialogues")),
    "slot": _broken_down("slot", ("sa", "gca", *_PAIRS, *_COUNTS)),
    "turn": _broken_down("turn", (*METRICS, "turns")),
    "correlations": _correlations,
    "disagreements": _disagreements,
}


def compared(board: Board) -> list[str]:
    """Returns the two metrics whose correlations and disagreements were analysed."""
    return list(next(iter(board["systems"].values()))["compared"])


def frames_line(report: Mapping[str, Any]) -> list[str]:
    """Returns the line with SGD's joint goal accuracy, if the gold's turns name their services."""
    parts = [
        f"{own['jga']:.2f} on {name} services ({own['frames']} frames)"
        for name, own in report.get("frames", {}).items()
    ]
    return [f"joint goal accuracy by frames: {', '.join(parts)}"] if parts else []


def remarks(board: Board) -> list[str]:
    """Returns lines on the flags that changed the scores, on ties, and on metrics that rank systems differently."""
    report = next(iter(board["systems"].values()))
    lines = [f"Scored with --{flag}." for flag in ("as_typed", "lenient", "missing_as_empty") if report[flag]]
    final = [system for system, own in board["systems"].items() if own["only_last_turns"]]
    lines += [f"{system}: only the last turn of each dialogue is scored, as one side has no other." for system in final]
    lines += [f"{system}: {line}" for system, own in board["systems"].items() for line in frames_line(own)]
    for pair in board["paired"]:
        ties = [title(m) for m in METRICS if pair[m]["low"] is None or pair[m]["low"] <= 0 <= pair[m]["high"]]
        if ties:
            lines.append(f"{pair['first']} and {pair['second']} tie on {', '.join(ties)} (paired 95% interval).")
    for pair in board["rank_disagreements"]:
        ahead, behind = (", ".join(map(title, pair[key])) for key in ("first_ahead", "second_ahead"))
        lines.append(f"{pair['first']} is ahead of {pair['second']} on {ahead}, but behind on {behind}.")
    return list(map(printable, lines))


def overview(board: Board) -> str:
    """Returns the tables and remarks that `score` prints by default."""
    names = ["scores", "intervals", "changes", *(["ranks"] if board["paired"] else [])]
    return "\n\n".join(filter(None, [*(TABLES[name](board).text() for name in names), "\n".join(remarks(board))]))
