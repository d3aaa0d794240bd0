"""`--dry_run`: a plan in words, with what is done already. Nothing is trained or written."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import jax

from assist_jax.config import READ_ONCE, RunConfig
from assist_jax.dialogue import count_turns
from assist_jax.errors import UserError, some
from assist_jax.models.model import read_settings
from assist_jax.runs.choices import Choice, Splits, encoder_size
from assist_jax.runs.executor import checkpoint_folder
from assist_jax.runs.plan import assist_plan, without_clean_set
from assist_jax.runs.provenance import outdated, stage_provenance
from assist_jax.runs.pseudo_labels import PseudoLabels
from assist_jax.runs.run import Run, checked_stages
from assist_jax.runs.run_folder import Asked, settle
from assist_jax.runs.stage import Plan, Stage, with_starts
from assist_jax.settings import Settings
from assist_jax.storage import read_json

DONE, TO_DO = "done", "to do"
_STARTING_SECONDS = 60
"""For reading, compiling and scoring."""
_CPU_SECONDS = {"turn": 1.0e-3, "slot": 4e-5, "word": 1.0e-9}
"""What training on a turn costs on two cores: by itself, for each slot, and for each word, layer and squared width."""
_ACCELERATOR_GAIN = 1000
"""A guess at how many times quicker an accelerator does the encoder's products."""


def describe_run(run: Run, settings: Settings) -> dict[str, Any]:
    """Returns a run's `plan`, its `choices`, and the `estimated_minutes` of what is left to do."""
    splits = {name: run.data.split(name) for name in ("train", "dev") if run.data.has(name)}
    return _described(run.plan, run, run.config, run.choices, settings, splits)


def describe_unprepared(config: RunConfig, settings: Settings, read: Callable[[], Splits]) -> dict[str, Any]:
    """Describes the run of a corpus that has no prepared folder yet. It is read only if there are choices to make."""
    read = cache(read)
    config, choices = settle(config, Asked(settings, whole_run=True), Path(config.run_dir).expanduser(), read)
    splits = read() if choices else {}
    has_clean_set = not splits or "dev" in splits
    config = config if has_clean_set else without_clean_set(config, len(splits["train"]))
    checked_stages(config)
    return _described(assist_plan(config, has_clean_set), None, config, choices, settings, splits)


def _described(
    plan: Plan, run: Run | None, config: RunConfig, choices: Mapping[str, Choice], settings: Settings, splits: Splits
) -> dict[str, Any]:
    records, flags = describe_plan(plan, run), config.flat()
    left = [stage for stage, record in zip(with_starts(plan), records, strict=True) if record["status"] != DONE]
    reasons = {
        name: own.reason if flags[name] == own.value else "there is no clean set" for name, own in choices.items()
    }
    reasons |= {name: "set by a flag" if name in settings.own else "set by the recipe" for name in settings.given}
    is_known = choices and all(stage.tracker in READ_ONCE for stage in left)
    seconds = sum(_seconds(stage, splits) for stage in left) + _STARTING_SECONDS * bool(left) if is_known else None
    return {
        "plan": records,
        "choices": {name: {"value": flags[name], "reason": reasons[name]} for name in choices},
        "estimated_minutes": None if seconds is None else round(seconds / 60, 1),
    }


def _seconds(stage: Stage, splits: Splits) -> float:
    """Estimates the time of a stage of the read-once tracker, with that of any labelling after it."""
    settings, noisy = stage.settings, splits["train"]
    sample = [turn for dialogue in noisy[:: max(1, len(noisy) // 200)] for turn in dialogue.turns]
    words = sum(len(f"{turn.system} {turn.user}".split()) for turn in sample) / len(sample)
    slots = min(48, len({slot for turn in sample for slot in turn.state or ()}))
    layers, width = encoder_size(settings.encoder, settings.encoder_revision)
    sizes = {"turn": 1, "slot": slots, "word": words * layers * width**2}
    a_turn = sum(_CPU_SECONDS[name] * size for name, size in sizes.items())
    turns = stage.epochs * sum(count_turns(splits[split.replace("clean", "dev")]) for split in stage.splits)
    turns = min(turns, (settings.max_steps or turns) * settings.training.batch_size)
    turns += count_turns(noisy) // 4 * (stage.writes_labels and not settings.max_steps)
    return a_turn * turns / (1 if jax.default_backend() == "cpu" else _ACCELERATOR_GAIN)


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
            "init_model": stage.settings.init_model or None,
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
