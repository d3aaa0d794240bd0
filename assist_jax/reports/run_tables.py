"""What `prepare`, `evaluate` and `pipeline` print."""

from collections.abc import Mapping, Sequence
from typing import Any

from assist_jax.corpus.dialogue import Dialogue, count_turns
from assist_jax.corpus.schema import Schema
from assist_jax.reports.table import Cell, Table

_METRICS = ("jga", "jta", "sa", "aga", "rsa", "fga", "gca")


def corpus_table(splits: Mapping[str, Sequence[Dialogue]], schema: Schema) -> str:
    """What `prepare` read."""
    rows = [(split, len(dialogues), count_turns(dialogues)) for split, dialogues in splits.items()]
    lines = [Table(["split", "dialogues", "turns"], rows).text()]
    lines.append(f"{len(schema.slots)} slots, {len(schema.index)} candidates (--candidates={schema.candidates})")
    if "test" in splits:
        lines.append(f"{schema.unreachable_share(splits['test']):.2f}% of test turns hold a value that is no candidate")
    return "\n".join(lines)


def scores_table(results: Mapping[str, Any]) -> str:
    """The scores of whichever models `results` holds, and ASSIST's gain if it has a baseline."""
    reports = {stage: results[stage] for stage in ("aux", "baseline", "primary") if stage in results}
    rows: list[list[Cell]] = []
    for stage, report in reports.items():
        title = "auxiliary" if stage == "aux" else f"{stage} (alpha={report['alpha']:g})"
        rows.append([title, *(report[metric] for metric in _METRICS)])
    last = list(reports.values())[-1]
    lines = [
        f"{last['split']}: {last['dialogues']} {'generated ' * last['generated']}dialogues, {last['turns']} turns; "
        f"candidates from {last['candidates']}, which put {last['unreachable_share']:.2f}% of turns out of reach",
        Table(["model", *map(str.upper, _METRICS)], rows).text(),
    ]
    if (gain := results.get("assist_gain")) and gain["low"] is not None:
        verdict = "ASSIST is ahead" if gain["low"] > 0 else "the baseline is ahead" if gain["high"] < 0 else "a tie"
        lines.append(
            f"primary - baseline: {gain['gain']:+.2f} JGA "
            f"(95% interval over dialogues {gain['low']:+.2f} to {gain['high']:+.2f}): {verdict}"
        )
    return "\n".join(lines)
