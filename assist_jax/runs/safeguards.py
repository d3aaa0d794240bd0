"""The two checks of whether ASSIST did harm. Every run reports them, and under `--safeguards` it also acts on them."""

import math
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from assist_jax.corpus.gaps import has_gaps
from assist_jax.dialogue import Dialogue
from assist_jax.models.registry import TRACKERS
from assist_jax.runs.corrector_labels import unchecked_labels
from assist_jax.runs.provenance import data_provenance
from assist_jax.runs.run import Run
from assist_jax.runs.stage import Stage, lineage, with_starts
from assist_jax.scoring.label_errors import differences, estimate_alpha
from assist_jax.storage.ownership import stored_record
from assist_jax.training.loop import kept_score


def is_weak_teacher(
    run: Run, teacher: Stage, clean: Sequence[Dialogue], predicted: Sequence[Dialogue], pseudo: Sequence[Dialogue]
) -> bool:
    """Tells whether a teacher's labels are worse than the noisy ones.

    That is measured if the held-out dialogues have their `unchecked_labels`, and otherwise estimated.

    Args:
        run: The run.
        teacher: The stage whose model wrote the labels.
        clean: The held-out dialogues.
        predicted: The teacher's states for them.
        pseudo: Its labels for the noisy set.
    """
    if any(map(has_gaps, run.dialogues("train"))):
        return False  # Nothing else could fill the gaps.
    slots, unchecked = run.schema.slots, unchecked_labels(run)
    if all(dialogue.id in unchecked for dialogue in clean):
        excess = [
            int(differences([true], [own], slots).sum()) - int(differences([true], [unchecked[true.id]], slots).sum())
            for true, own in zip(clean, predicted, strict=True)
        ]
        return sum(excess) > 2 * math.hypot(*excess)  # A small fold often favours the noisy labels by chance.
    if "train" in lineage(teacher)[0].splits:
        # It errs less on dialogues that it has learned than on new ones, and partly as their labels do.
        errors, disagreements = differences(clean, predicted, slots), differences(run.dialogues("train"), pseudo, slots)
        return bool(errors.sum() / errors.shape[1] > disagreements.sum() / disagreements.shape[1])
    estimate = estimate_alpha(clean, predicted, run.dialogues("train"), pseudo, slots)
    return bool(estimate.pseudo_error.sum() > estimate.noisy_error.sum())


def better_stage(run: Run, stage: Stage, training: Mapping[str, Any]) -> tuple[Stage, dict[str, Any]] | None:
    """Returns the earlier stage that validated best, with its settings.json, if it did better than this `training`.

    Only scores by the same measure on the same dialogues are compared. A corrector is shown labels, so it is no rival.
    A rival's JGA must be higher too: a soft score alone may favour it over a student that hedges but is right.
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
            and stored["training"].get("validation_jga", math.inf) > training["validation_jga"]
        ):
            rivals.append((rival, stored))
    best = max(rivals, key=lambda own: kept_score(own[1]["training"]), default=None)
    return best if best and kept_score(best[1]["training"]) > kept_score(training) else None
