"""The two checks of whether ASSIST did harm. Every run reports them, and under `--safeguards` it also acts on them."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from assist_jax.corpus.dialogue import Dialogue
from assist_jax.metrics.label_errors import differences, estimate_alpha
from assist_jax.runs.plan import Stage, lineage, with_starts
from assist_jax.runs.provenance import data_provenance
from assist_jax.runs.run import Run
from assist_jax.runs.unchecked import unchecked_labels
from assist_jax.storage.ownership import stored_record
from assist_jax.trackers.registry import TRACKERS

_MOST_TURNS, _CLEAR_GAIN = 0.5, 0.1
"""A good teacher gets this share of turns right, and has shed this share of the errors that it began with."""


def is_weak_teacher(
    run: Run, teacher: Stage, clean: Sequence[Dialogue], predicted: Sequence[Dialogue], pseudo: Sequence[Dialogue]
) -> bool:
    """Tells whether a teacher's labels are worse than the noisy ones.

    That is measured if the held-out dialogues have their labels from before the check, and otherwise estimated.

    Args:
        run: The run.
        teacher: The stage whose model wrote the labels.
        clean: The held-out dialogues.
        predicted: The teacher's states for them.
        pseudo: Its labels for the noisy set.
    """
    slots, unchecked = run.schema.slots, unchecked_labels(run)
    if all(dialogue.id in unchecked for dialogue in clean):
        noisy = [unchecked[dialogue.id] for dialogue in clean]
        return bool(differences(clean, predicted, slots).sum() > differences(clean, noisy, slots).sum())
    # The estimate cannot see the errors that the noisy labels make by habit, which a good teacher has unlearned.
    is_good = (~differences(clean, predicted, slots).any(axis=(0, 2))).mean() >= _MOST_TURNS
    if is_good and _has_unlearned_errors(run, teacher):
        return False
    estimate = estimate_alpha(clean, predicted, run.dialogues("train"), pseudo, slots)
    return bool(estimate.pseudo_error.sum() > estimate.noisy_error.sum())


def _has_unlearned_errors(run: Run, teacher: Stage) -> bool:
    """Tells whether a teacher began as a model of the noisy labels, and errs clearly less than that did."""
    first = lineage(teacher)[0]
    records = [stored_record(run.model_folder(stage) / "settings.json", "model") for stage in (first, teacher)]
    if "train" not in first.splits or not all(records):
        return False
    before, after = (100 - max(record["training"]["validation_scores"]) for record in records)
    return bool(after <= (1 - _CLEAR_GAIN) * before)


def better_stage(run: Run, stage: Stage, training: Mapping[str, Any]) -> tuple[Stage, dict[str, Any]] | None:
    """Returns the earlier stage that validated best, with its settings.json, if it did better than this `training`.

    Only scores by the same measure on the same dialogues are compared. A corrector is shown labels, so it is no rival.
    """
    same = data_provenance(run) | {"heldout_share": run.config.heldout_share, "max_steps": run.config.max_steps}
    rivals = []
    for rival in takewhile(lambda own: own.name != stage.name, with_starts(run.plan)):
        stored = stored_record(run.model_folder(rival) / "settings.json", "model")
        if (
            stored
            and not TRACKERS[rival.tracker].show_labels
            and all(stored["origin"].get(key) == value for key, value in same.items())
            and all(stored["training"][key] == training[key] for key in ("validation", "validation_metric"))
        ):
            rivals.append((rival, stored))
    best = max(rivals, key=lambda own: max(own[1]["training"]["validation_scores"]), default=None)
    return best if best and max(best[1]["training"]["validation_scores"]) > max(training["validation_scores"]) else None
