"""Plain-text tables for the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from assist_jax.corpus.dialogue import Dialogue, count_turns
from assist_jax.corpus.schema import Schema

_METRICS = ("jga", "jta", "sa", "aga", "rsa", "fga", "gca")


def corpus_table(splits: Mapping[str, Sequence[Dialogue]], schema: Schema) -> str:
    """What `prepare` read."""
    rows = [[split, str(len(dialogues)), str(count_turns(dialogues))] for split, dialogues in splits.items()]
    lines = [_aligned([["split", "dialogues", "turns"], *rows])]
    lines.append(f"{len(schema.slots)} slots, {len(schema.index)} candidates (--candidates={schema.candidates})")
    if "test" in splits:
        lines.append(f"{schema.unreachable_share(splits['test']):.2f}% of test turns hold a value that is no candidate")
    return "\n".join(lines)


def scores_table(results: Mapping[str, Any]) -> str:
    """The scores of whichever models `results` holds, and ASSIST's gain if it has a baseline."""
    reports = {stage: results[stage] for stage in ("aux", "baseline", "primary") if stage in results}
    rows = [["model", *(metric.upper() for metric in _METRICS)]]
    for stage, report in reports.items():
        title = "auxiliary" if stage == "aux" else f"{stage} (alpha={report['alpha']:g})"
        rows.append([title, *("-" if report[metric] is None else f"{report[metric]:.2f}" for metric in _METRICS)])
    last = list(reports.values())[-1]
    lines = [
        f"{last['split']}: {last['dialogues']} {'generated ' * last['generated']}dialogues, {last['turns']} turns; "
        f"candidates from {last['candidates']}, which put {last['unreachable_share']:.2f}% of turns out of reach",
        _aligned(rows),
    ]
    if gain := results.get("assist_gain"):
        verdict = "ASSIST is ahead" if gain["low"] > 0 else "the baseline is ahead" if gain["high"] < 0 else "a tie"
        lines.append(
            f"primary - baseline: {gain['gain']:+.2f} JGA "
            f"(95% interval over dialogues {gain['low']:+.2f} to {gain['high']:+.2f}): {verdict}"
        )
    return "\n".join(lines)


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)
