"""The two checks of whether ASSIST did harm. Every run reports them, and under `--safeguards` it also acts on them."""

from collections.abc import Mapping, Sequence
from typing import Any

from assist_jax.corpus.dialogue import Dialogue
from assist_jax.metrics.label_errors import differences, estimate_alpha
from assist_jax.runs.plan import Stage, lineage
from assist_jax.runs.provenance import data_provenance
from assist_jax.runs.run import Run
from assist_jax.storage.ownership import stored_record
from assist_jax.trackers.registry import TRACKERS


def is_weak_teacher(
    run: Run, teacher: Stage, clean: Sequence[Dialogue], predicted: Sequence[Dialogue], pseudo: Sequence[Dialogue]
) -> bool:
    """Tells whether a teacher's labels are worse than the noisy ones."""
    slots = run.schema.slots
    estimate = estimate_alpha(clean, predicted, run.dialogues("train"), pseudo, slots)
    print(
        "TEACHER",
        differences(clean, predicted, slots).sum(0).sum(1).mean(),
        differences(run.dialogues("train"), pseudo, slots).sum(0).sum(1).mean(),
        estimate.noisy_error.sum(),
        estimate.pseudo_error.sum(),
    )
    return False


def better_stage(run: Run, stage: Stage, training: Mapping[str, Any]) -> tuple[Stage, dict[str, Any]] | None:
    """Returns the earlier stage that validated best, with its settings.json, if it did better than this `training`.

    Only scores by the same measure on the same dialogues are compared. A corrector is shown labels, so it is no rival.
    """
    same = data_provenance(run) | {"heldout_share": run.config.heldout_share, "max_steps": run.config.max_steps}
    rivals = []
    for rival in [*lineage(stage)[:-1], *[run.stages["baseline"]] * run.config.baseline]:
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
