"""What `evaluate`, `pipeline` and `pipeline --dry_run` print."""

from collections.abc import Mapping
from typing import Any

from assist_jax.display.table import Cell, Table
from assist_jax.errors import printable
from assist_jax.preparing import noise_note
from assist_jax.scoring.tables import frames_line

_TITLES = {"aux": "auxiliary", "finetuned": "noisy, then clean"}
_METRICS = ("jga", "jta", "sa", "aga", "rsa", "fga", "gca")


def alpha_title(alpha: float | str) -> str:
    """A value of `--alpha`, as a user would type it."""
    return alpha if isinstance(alpha, str) else f"{alpha:g}"


def trial_note(max_steps: int | None) -> list[str]:
    """The line that goes with the scores of a model that was trained under `--max_steps`, if it was."""
    return [f"A trial of --max_steps={max_steps}, trained and scored on a part of the data."] if max_steps else []


def scores_table(results: Mapping[str, Any]) -> str:
    """The scores of whichever models `results` holds, and ASSIST's gain if it has a baseline."""
    reports = {stage: results[stage] for stage in ("aux", "baseline", "finetuned", "primary") if stage in results}
    rows: list[list[Cell]] = []
    for stage, report in reports.items():
        title = _TITLES.get(stage) or f"{stage} (alpha={alpha_title(report['alpha'])})"
        rows.append([title, *(report[metric] for metric in _METRICS)])
    last = list(reports.values())[-1]
    beyond = "lack a value in {:.2f}% of turns" if last.get("open_vocabulary") else "put {:.2f}% of turns out of reach"
    lines = [
        f"{last['split']}: {last['dialogues']} {'generated ' * last['generated']}dialogues, {last['turns']} turns; "
        f"candidates from {last['candidates']}, which {beyond.format(last['unreachable_share'])}",
        Table(["model", *map(str.upper, _METRICS)], rows).text(),
        *frames_line(last),
        *noise_note(last.get("label_noise")),
        *trial_note(last.get("max_steps")),
    ]
    if (error := (last.get("calibration_error") or {}).get("value_confidence")) is not None:
        lines.append(f"calibration error of the last model's value_confidence: {error:.2f} points")
    if alphas := last.get("alphas"):
        lines.append("alphas: " + ", ".join(f"{slot} {alpha:.2f}" for slot, alpha in alphas.items()))
    if last["training"].get("validation_trained_on"):
        lines.append("The epoch was chosen on dev, which the model also learned from.")
    lines += _cautions(last)
    lines += _gain_line(results.get("assist_gain"), "baseline", "the baseline")
    if "finetuned" in reports:
        lines += _gain_line(results.get("gain_over_finetuned"), "noisy, then clean", "fine-tuning")
        minutes = (f"{reports[s]['seconds_in_all'] / 60:.1f} for {s}" for s in ("primary", "finetuned") if s in reports)
        lines.append(f"minutes of training, with the earlier stages: {', '.join(minutes)}")
    elif _is_finetuned(reports.get("aux", {}).get("trained_with", {})):
        lines += _gain_line(results.get("gain_over_aux"), "auxiliary (noisy, then clean)", "fine-tuning")
    if (forecast := results.get("forecast")) and forecast["low"] is not None:
        lines.append(_forecast_line(forecast))
    return "\n".join(lines)


def _forecast_line(forecast: Mapping[str, Any]) -> str:
    """Says what more checking would gain. More checked dialogues do no harm, so a loss is only the seed's doing."""
    opening = f"Checking {forecast['more']} more dialogues would"
    halves = f"from the second half of its {forecast['clean_dialogues']}"
    if forecast["gain"] <= 0:
        return f"{opening} probably gain little: the teacher gained nothing {halves}."
    gain = "{gain:+.1f} JGA ({low:+.1f} to {high:+.1f})".format(**forecast)
    return f"{opening} gain an estimated {gain}, going by what the teacher gained {halves}."


def _cautions(report: Mapping[str, Any]) -> list[str]:
    """Says what a model has not learned, what its scores leave out, and where the method did harm."""
    lines, training = [], report["training"]
    if slots := report.get("unlearned_slots"):
        named = ", ".join(f"{printable(slot)} ({share:.0f}%)" for slot, share in slots.items())
        lines.append(f"Not learned, with under half of their values right: {named}; check more dialogues with them.")
    if seen := report.get("seen_dialogues"):
        lines.append(f"{seen} dialogue(s) are not scored, because --init_model has learned them.")
    if verdict := training.get("weak_teacher"):
        lines.append(f"The teacher's labels were worse than the noisy ones, and were {verdict}.")
    if rival := training.get("lost_to"):
        outcome = "so primary is that model" if training["is_replaced"] else "so the method lost here"
        lines.append(f"The {rival} stage validated better than the last one, {outcome}.")
    return lines


def _is_finetuned(flags: Mapping[str, Any]) -> bool:
    """Tells whether an auxiliary model is plain fine-tuning. A corrector tracks worse, and would be an unfair rival."""
    return bool(flags.get("aux_init") == "baseline" and flags["aux_model"] != "corrector")


def _gain_line(gain: Mapping[str, Any] | None, row: str, rival: str) -> list[str]:
    """The primary model's paired difference from another row of the table, if that is known."""
    if not gain or gain["low"] is None:
        return []
    verdict = "ASSIST is ahead" if gain["low"] > 0 else f"{rival} is ahead" if gain["high"] < 0 else "a tie"
    interval = f"95% interval over dialogues {gain['low']:+.2f} to {gain['high']:+.2f}"
    return [f"primary - {row}: {gain['gain']:+.2f} JGA ({interval}): {verdict}"]


_SPLITS = {"train": "noisy labels", "clean": "clean labels"}


def plan_table(result: Mapping[str, Any]) -> str:
    """Returns a row for each stage of `result["plan"]`, and one for each writing of pseudo labels.

    The run's choices, if it made any, come before them, and the estimated time after.
    """
    rows: list[list[Cell]] = []
    for stage in result["plan"]:
        sources = [_SPLITS[split] for split in stage["splits"]]
        if teacher := stage["teacher"] or stage.get("outside_labels"):
            sources.append(f"{teacher}'s labels (alpha={alpha_title(stage['alpha'])})")
        start = stage["starts_from"] or stage["init_model"] or stage["encoder"]
        schedule = stage["epochs"], f"{stage['learning_rate']:g}"
        rows.append([stage["stage"], stage["tracker"], start, " + ".join(sources), *schedule, stage["status"]])
        if stage["labels"]:
            rows.append(["label", stage["tracker"], stage["stage"], None, None, None, stage["labels"]])
    blocks = [Table(["stage", "tracker", "starts from", "learns from", "epochs", "rate", "status"], rows).text()]
    if chosen := {f"--{name}={own['value']}": own["reason"] for name, own in result["choices"].items()}:
        lines = (f"  {flag:<44}  {reason}" for flag, reason in chosen.items())
        blocks.insert(0, "\n".join(["Chosen for this corpus and device; a flag replaces its own line:", *lines]))
    if minutes := result["estimated_minutes"]:
        blocks.append(f"Estimated time: about {max(1, round(minutes))} minute(s), on two CPU cores or one accelerator.")
    return "\n\n".join(blocks)
