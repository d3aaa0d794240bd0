"""`--dry_run`: a plan in words, with what is done already. Nothing is trained or written."""

from typing import Any

from assist_jax.errors import UserError, some
from assist_jax.runs.executor import checkpoint_folder
from assist_jax.runs.plan import Plan, Stage, with_starts
from assist_jax.runs.provenance import outdated, stage_provenance
from assist_jax.runs.pseudo_labels import PseudoLabels
from assist_jax.runs.run import Run
from assist_jax.storage import read_json
from assist_jax.trackers.model import read_settings

DONE, TO_DO = "done", "to do"


def describe_plan(plan: Plan, run: Run | None) -> list[dict[str, Any]]:
    """Returns a record for each stage of a plan, in the order of their training.

    Args:
        plan: The plan.
        run: The run that it would be executed in. Without one, nothing counts as done.
    """
    return [
        {
            "stage": stage.name,
            "tracker": stage.tracker,
            "encoder": stage.settings.encoder,
            "epochs": stage.epochs,
            "learning_rate": stage.learning_rate,
            "starts_from": stage.start.name if stage.start else None,
            "splits": list(stage.splits),
            "teacher": stage.teacher.name if stage.teacher else None,
            "outside_labels": stage.outside_labels or None,
            "alpha": stage.alpha if stage.mixes_labels else None,
            "status": _status(run, stage) if run else TO_DO,
            "labels": (_label_status(run, stage) if run else TO_DO) if stage.writes_labels else None,
            "flags": dict(stage.flags),
        }
        for stage in with_starts(plan)
    ]


def _status(run: Run, stage: Stage) -> str:
    folder = run.model_folder(stage)
    if not (folder.exists() or any(run.folder.glob(f"checkpoints/{stage.family}-*"))):
        return TO_DO  # This needs no encoder, which might have to be downloaded.
    if any(_label_status(run, teacher) != DONE for teacher in (*stage.earlier_teachers, *stage.teachers)):
        return "waits for new pseudo labels" if folder.exists() else TO_DO
    try:
        provenance = stage_provenance(run, stage)
        changed = outdated(read_settings(folder)["origin"], provenance) if folder.exists() else None
        if changed == []:
            return DONE
        if (progress := checkpoint_folder(run, stage, provenance) / "progress.json").exists():
            return f"stopped at step {read_json(progress, 'progress', 'delete it', ('progress',))['progress']['step']}"
    except UserError as error:
        return f"refused: {error}"
    return f"out of date: made with {some(changed)}" if changed else TO_DO


def _label_status(run: Run, teacher: Stage) -> str:
    record = PseudoLabels(run, teacher).record()
    if record is None or _status(run, teacher) != DONE:
        return TO_DO
    return DONE if record["aux_id"] == read_settings(run.model_folder(teacher))["id"] else TO_DO
