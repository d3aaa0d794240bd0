"""What `prepare`, `evaluate` and `pipeline` print."""

from collections.abc import Mapping, Sequence
from typing import Any

from assist_jax.corpus.collection import Part
from assist_jax.corpus.dialogue import Dialogue
from assist_jax.corpus.prepared import describe
from assist_jax.corpus.schema import Schema
from assist_jax.errors import some
from assist_jax.reports.table import Cell, Table

_METRICS = ("jga", "jta", "sa", "aga", "rsa", "fga", "gca")


def corpus_table(splits: Mapping[str, Sequence[Dialogue]], schema: Schema) -> str:
    """`intake_table` for splits that are already in memory."""
    return intake_table(describe({split: Part(list(own), split, "") for split, own in splits.items()}, schema))


def intake_table(account: Mapping[str, Any]) -> str:
    """What `prepare` read."""
    columns, slots = ("format", "dialogues", "turns", "slots"), account["slots"]
    rows = [[split, *(about[column] for column in columns)] for split, about in account["splits"].items()]
    lines = [
        Table(["split", *columns], rows).text(),
        f"{len(slots)} slots, {sum(slots.values())} candidates (--candidates={account['candidates']}): "
        + some(("".join(filter(str.isprintable, slot)) for slot in slots), 40),
        *(f"{len(names)} dialogue(s) are in both {pair}" for pair, names in account["shared"].items()),
    ]
    if account["unreachable_share"] is not None:
        lines.append(f"{account['unreachable_share']:.2f}% of test turns hold a value that is no candidate")
    return "\n".join([*lines, *noise_note(account["label_noise"])])


def noise_note(share: float | None) -> list[str]:
    """The line that says that noise was injected, if it was."""
    return [f"Noise was injected into the training labels (--label_noise={share:g})."] if share else []


def alpha_title(alpha: float | str) -> str:
    """A value of `--alpha`, as a user would type it."""
    return alpha if isinstance(alpha, str) else f"{alpha:g}"


def scores_table(results: Mapping[str, Any]) -> str:
    """The scores of whichever models `results` holds, and ASSIST's gain if it has a baseline."""
    reports = {stage: results[stage] for stage in ("aux", "baseline", "primary") if stage in results}
    rows: list[list[Cell]] = []
    for stage, report in reports.items():
        title = "auxiliary" if stage == "aux" else f"{stage} (alpha={alpha_title(report['alpha'])})"
        rows.append([title, *(report[metric] for metric in _METRICS)])
    last = list(reports.values())[-1]
    beyond = "lack a value in {:.2f}% of turns" if last.get("open_vocabulary") else "put {:.2f}% of turns out of reach"
    lines = [
        f"{last['split']}: {last['dialogues']} {'generated ' * last['generated']}dialogues, {last['turns']} turns; "
        f"candidates from {last['candidates']}, which {beyond.format(last['unreachable_share'])}",
        Table(["model", *map(str.upper, _METRICS)], rows).text(),
        *noise_note(last.get("label_noise")),
    ]
    if alphas := last.get("alphas"):
        lines.append("alphas: " + ", ".join(f"{slot} {alpha:.2f}" for slot, alpha in alphas.items()))
    if last["training"].get("validation_trained_on"):
        lines.append("The epoch was chosen on dev, which the model also learned from.")
    if (gain := results.get("assist_gain")) and gain["low"] is not None:
        verdict = "ASSIST is ahead" if gain["low"] > 0 else "the baseline is ahead" if gain["high"] < 0 else "a tie"
        lines.append(
            f"primary - baseline: {gain['gain']:+.2f} JGA "
            f"(95% interval over dialogues {gain['low']:+.2f} to {gain['high']:+.2f}): {verdict}"
        )
    return "\n".join(lines)
