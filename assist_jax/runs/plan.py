"""ASSIST (Ye, Feng and Yilmaz, 2022) as a list of stages, which executor.py runs."""

from dataclasses import replace
from typing import Any

from assist_jax.config import NO_TRACKER, RunConfig
from assist_jax.errors import UserError
from assist_jax.overrides import stage_settings
from assist_jax.runs.stage import DEFAULTS, Plan, Stage, lineage, with_starts

_NOISY_FOLD = 100
"""How many noisy dialogues are held out where there are no clean ones."""


def assist_stages(config: RunConfig) -> dict[str, Stage]:
    """Returns the method's stages, under the names that `--stage` gives them."""
    # A tracker learns the noisy labels.
    baseline = _baseline("baseline", stage_settings(config, "baseline", config.primary_model, "baseline"))
    # The teacher learns the small clean set, and relabels the noisy one.
    aux = _auxiliary(config, baseline)
    # The student learns alpha * loss(pseudo labels) + (1 - alpha) * loss(noisy labels).
    primary = _primary(_student_settings(config, 1), teacher=aux)
    # In a further round, the teacher starts from the student.
    for number in range(1, config.rounds if primary.teacher else 1):
        aux, primary = _next_round(config, aux, primary, number)
    # The student ends on the clean set.
    return {"baseline": baseline, "aux": aux, "primary": _finished(primary)}


def assist_plan(config: RunConfig, has_clean_set: bool = True) -> Plan:
    """Returns the stages whose models `pipeline` wants, which are ASSIST's and perhaps its rivals'."""
    baseline, aux, primary = assist_stages(config).values()
    relabels = has_clean_set and not config.pseudo_labels and config.aux_model != NO_TRACKER
    wanted = [baseline] if config.baseline or (relabels and aux.start is baseline) else []
    return [*wanted, *[aux] * relabels, primary, *([finetuned_baseline(config)] if config.finetuned else [])]


def finetuned_baseline(config: RunConfig) -> Stage:
    """Returns the obvious rival of ASSIST: the primary tracker, trained on the noisy set and then on the clean one.

    It gets as many epochs on each set as all the stages that lead to the primary model have together.
    """
    stages, tracker = lineage(assist_stages(config)["primary"]), config.primary_model
    noisy, clean = (sum(stage.epochs for stage in stages if stage.splits[0] == split) for split in ("train", "clean"))
    alike = _student_settings(config, config.rounds)
    alike = alike.changed(baseline_epochs=noisy, aux_epochs=clean or config.aux_epochs, train_on_clean=False)
    start = _baseline("finetuned_start", stage_settings(alike, "baseline", "finetuned_start"))
    rate = alike.aux_learning_rate if alike.finish_learning_rate is None else alike.finish_learning_rate
    settings = stage_settings(start.settings.changed(aux_learning_rate=rate), "aux", "finetuned")
    schedule = (settings.aux_epochs, settings.aux_learning_rate)
    return Stage("finetuned", "finetuned", tracker, settings, *schedule, ("clean",), start=start)


def without_clean_set(config: RunConfig, dialogues: int) -> RunConfig:
    """Returns the settings for a corpus that has only its `dialogues` noisy ones, of which a few choose the epoch.

    The primary model starts from the encoder, and gets the epochs of the stages that it would have started from.
    """
    stages = with_starts([assist_stages(config.changed(rounds=1))["primary"]])
    return config.changed(
        primary_epochs=sum(stage.epochs for stage in stages if "train" in stage.splits),
        alpha=config.alpha if config.pseudo_labels else 0.0,
        baseline=config.baseline and bool(config.pseudo_labels),
        heldout_share=round(min(0.1, _NOISY_FOLD / dialogues), 6),
        **{name: DEFAULTS[name] for name in ("primary_init", "finish_epochs", "train_on_clean", "finetuned")},
    )


def _baseline(name: str, settings: RunConfig) -> Stage:
    epochs, rate = settings.baseline_epochs or settings.primary_epochs, settings.baseline_learning_rate
    rate = settings.primary_learning_rate if rate is None else rate
    return Stage(name, "baseline", settings.primary_model, settings, epochs, rate, _noisy_splits(settings), alpha=0.0)


def _auxiliary(config: RunConfig, baseline: Stage) -> Stage:
    settings, start = _teacher_settings(config, 1), None
    if settings.aux_init == "baseline":
        # It needs a baseline of its own architecture that has never seen the clean set. The run's may be just that.
        own = stage_settings(config, "baseline", _plain(config.aux_model), "baseline", "aux_start")
        own = replace(own, primary_model=_plain(config.aux_model), train_on_clean=False, **_architecture(settings))
        start = _baseline("aux_start", own)
        is_same = (start.flags, _architecture(own)) == (baseline.flags, _architecture(baseline.settings))
        start = baseline if is_same and not config.aux_flags else start
    schedule = (settings.aux_epochs, settings.aux_learning_rate)
    return Stage("aux", "aux", config.aux_model, settings, *schedule, ("clean",), start=start, writes_labels=True)


def _primary(settings: RunConfig, teacher: Stage) -> Stage:
    tracker = settings.primary_model
    schedule = (settings.primary_epochs, settings.primary_learning_rate)
    stage = Stage("primary", "primary", tracker, settings, *schedule, _noisy_splits(settings), alpha=settings.alpha)
    if not settings.alpha:  # It is then the plain baseline, which needs no teacher.
        return stage
    if settings.aux_model == NO_TRACKER and not settings.pseudo_labels:
        raise UserError(f"--aux_model={NO_TRACKER} writes no pseudo labels; pass --alpha=0, or --pseudo_labels=FILE")
    start = teacher if settings.primary_init == "aux" and _are_alike(teacher, tracker, settings) else None
    if settings.pseudo_labels:
        return replace(stage, start=start, outside_labels=settings.pseudo_labels)
    return replace(stage, start=start, teacher=teacher)


def _next_round(config: RunConfig, aux: Stage, primary: Stage, number: int) -> tuple[Stage, Stage]:
    """Returns the two stages that follow these two of round `number`, and that take over their names."""
    teacher = replace(aux, name=f"aux_{number}", earlier_round=number)
    start = teacher if primary.start is aux else primary.start
    student = replace(primary, name=f"primary_{number}", earlier_round=number, teacher=teacher, start=start)
    settings = _teacher_settings(config, number + 1)
    aux = replace(aux, settings=settings, epochs=settings.aux_epochs, learning_rate=settings.aux_learning_rate)
    aux = replace(aux, start=student, round=number + 1)
    if not _are_alike(aux, student.tracker, student.settings):
        raise UserError(
            "--rounds starts the auxiliary model from the primary one, so both need the same tracker, encoder and "
            f"input; --stage_flags=aux_{number + 1}:encoder=NAME sets the encoder of that round alone"
        )
    primary = _primary(_student_settings(config, number + 1), teacher=aux)
    goes_on = _architecture(primary.settings) == _architecture(student.settings)
    return aux, replace(primary, start=student if goes_on else None, round=number + 1)


def _teacher_settings(config: RunConfig, number: int) -> RunConfig:
    return stage_settings(config, "aux", _plain(config.aux_model), config.aux_model, "aux", f"aux_{number}")


def _student_settings(config: RunConfig, number: int) -> RunConfig:
    return stage_settings(config, "primary", config.primary_model, "primary", f"primary_{number}")


def _finished(primary: Stage) -> Stage:
    """Returns the stage that ends the primary model's training on the clean set, or else `primary` itself."""
    settings = stage_settings(primary.settings, "finish", "finish")
    if not (settings.finish_epochs and (primary.mixes_labels or settings.aux_model == NO_TRACKER)):
        return primary
    if _architecture(settings) != _architecture(primary.settings):
        raise UserError(
            "--stage_flags gives finish another encoder or input than the primary model's; set it for primary"
        )
    rate = settings.aux_learning_rate if settings.finish_learning_rate is None else settings.finish_learning_rate
    stage = Stage("primary", "finish", primary.tracker, settings, settings.finish_epochs, rate, ("clean",))
    return replace(stage, start=replace(primary, name="primary_start"), refines=True, alpha=primary.alpha)


def _noisy_splits(settings: RunConfig) -> tuple[str, ...]:
    return ("train", "clean") if settings.train_on_clean else ("train",)


def _plain(tracker: str) -> str:
    """Returns the kind of tracker whose weights this kind starts from, and can pass on."""
    return "read_once" if tracker == "corrector" else tracker


def _are_alike(aux: Stage, tracker: str, settings: RunConfig) -> bool:
    """Tells whether an auxiliary model and a tracker with these settings can start from each other."""
    return (tracker, _architecture(settings)) == (_plain(aux.tracker), _architecture(aux.settings))


def _architecture(settings: RunConfig) -> dict[str, Any]:
    """Returns the settings that must be the same for one stage to start from another."""
    return {"encoder": settings.encoder, "encoder_revision": settings.encoder_revision, "model": settings.model}
