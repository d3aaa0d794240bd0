"""What `pipeline --dry_run` prints."""

from collections.abc import Mapping
from typing import Any

from assist_jax.reports.run_tables import alpha_title
from assist_jax.reports.table import Cell, Table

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
