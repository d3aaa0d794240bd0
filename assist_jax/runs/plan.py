"""A plan is a list of stages as data. The settings become one here, and executor.py runs it.

This file is the only one that knows what ASSIST's stages are.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from assist_jax.config import META_SCHEMES, NO_TRACKER, RunConfig
from assist_jax.errors import UserError
from assist_jax.runs.model_ids import DEFAULTS, described_settings, set_flags
from assist_jax.runs.overrides import stage_settings

_NOISY_FOLD = 100
"""How many noisy dialogues are held out where there are no clean ones."""


@dataclass(frozen=True)
class Stage:
    """One training: of which tracker, from which weights, and on which labels."""

    name: str
    """The name of its model's folder in the run."""
    role: str
    """The prefix of the flags that set its epochs and rate, such as `aux` for `--aux_epochs`."""
    tracker: str
    settings: RunConfig
    """The run's settings with this stage's overrides. It takes its encoder, model and training settings from here."""
    epochs: int
    learning_rate: float
    splits: tuple[str, ...]
    """The dialogues that it learns from: `train`, `clean`, or both."""
    validation: str
    """The dialogues that choose its best epoch."""
    flags: Mapping[str, Any]
    """The flags that decide its model, under the names that users type. They are part of the model's id."""
    start: "Stage | None" = None
    """The stage whose model it starts from. Without one, it starts from the pretrained encoder."""
    refines: bool = False
    """Whether it only ends the training of `start`, whose model is kept unless this one validates better."""
    teacher: "Stage | None" = None
    """The stage whose pseudo labels it mixes with the labels of `train`."""
    alpha: float | str | None = None
    """The weight of those pseudo labels, or a way to find it. It is None for a stage that never reads `train`."""
    writes_labels: bool = False
    """Whether its model goes on to write pseudo labels for `train`."""
    outside_labels: str = ""
    """A file of another model's labels, which it mixes in as it would a teacher's."""
    earlier_round: int | None = None
    """The number of its round, counted from 1, if a later round follows."""

    @property
    def mixes_labels(self) -> bool:
        """Whether it learns from pseudo labels too, be they a teacher's or from outside."""
        return bool(self.teacher or self.outside_labels)

    @property
    def family(self) -> str:
        """The role under which its checkpoints are filed. A stage that refines another is filed with that one."""
        return self.start.family if self.start and self.refines else self.role

    @property
    def teachers(self) -> list["Stage"]:
        """The stages whose pseudo labels it depends on: its own teacher, or that of the stage which it refines."""
        return self.start.teachers if self.start and self.refines else [self.teacher] if self.teacher else []

    @property
    def earlier_teachers(self) -> list["Stage"]:
        """The teachers that it depends on and that are not of the last round, from the first round on."""
        return [stage for stage in lineage(self) if stage.earlier_round and stage.writes_labels and stage is not self]

    @property
    def learns_from_clean(self) -> bool:
        """Whether the clean set has a part in its weights, be it only through a learned alpha."""
        return "clean" in self.splits or self.alpha in META_SCHEMES


Plan = Sequence[Stage]
"""The stages whose models are wanted, in order. A stage's `start` is trained when that stage needs it."""


def assist_plan(config: RunConfig, has_clean_set: bool = True) -> Plan:
    """Returns the plan of `pipeline`, which is ASSIST (Ye, Feng and Yilmaz, 2022) and perhaps its baselines."""
    baseline, aux, primary = assist_stages(config).values()
    relabels = has_clean_set and not config.pseudo_labels and config.aux_model != NO_TRACKER
    wanted = [baseline] if config.baseline or (relabels and aux.start is baseline) else []
    return [*wanted, *[aux] * relabels, primary, *([finetuned_baseline(config)] if config.finetuned else [])]


def assist_stages(config: RunConfig) -> dict[str, Stage]:
    """Returns the stages that `--stage` can name."""
    # The noisy labels alone.
    baseline = _baseline("baseline", stage_settings(config, "baseline", config.primary_model, "baseline"))
    # The small clean set. This model then relabels the noisy set.
    aux = _auxiliary(config, baseline)
    # A fresh tracker on alpha * loss(pseudo labels) + (1 - alpha) * loss(noisy labels).
    primary = _primary(config, teacher=aux)
    for number in range(1, config.rounds if primary.teacher else 1):
        aux, primary = _next_round(aux, primary, number)
    return {"baseline": baseline, "aux": aux, "primary": _finished(primary)}


def finetuned_baseline(config: RunConfig) -> Stage:
    """Returns the obvious rival of ASSIST: the primary tracker, trained on the noisy set and then on the clean one.

    It gets as many epochs on each set as all the stages that lead to the primary model have together.
    """
    stages, tracker = lineage(assist_stages(config)["primary"]), config.primary_model
    noisy, clean = (sum(stage.epochs for stage in stages if stage.splits[0] == split) for split in ("train", "clean"))
    alike = stage_settings(config, "primary", tracker, "primary")
    alike = alike.changed(baseline_epochs=noisy, aux_epochs=clean or config.aux_epochs, train_on_clean=False)
    start = _baseline("finetuned_start", stage_settings(alike, "baseline", "finetuned_start"))
    rate = alike.aux_learning_rate if alike.finish_learning_rate is None else alike.finish_learning_rate
    settings = stage_settings(start.settings.changed(aux_learning_rate=rate), "aux", "finetuned")
    schedule = (settings.aux_epochs, settings.aux_learning_rate)
    return _stage("finetuned", "finetuned", tracker, settings, *schedule, ("clean",), {}, start=start)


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


def lineage(stage: Stage) -> list[Stage]:
    """Returns a stage and all those that its model depends on, as starts or as teachers, each once."""
    earlier = (each for parent in (stage.start, stage.teacher) if parent for each in lineage(parent))
    return list({each.name: each for each in (*earlier, stage)}.values())


def with_starts(plan: Plan) -> Iterator[Stage]:
    """Yields a plan's stages, each after those of earlier rounds and those that it starts from, and each once."""
    seen: set[str] = set()

    def visit(stage: Stage) -> Iterator[Stage]:
        if stage.name not in seen:
            seen.add(stage.name)
            for before in filter(None, (*stage.earlier_teachers, stage.start)):
                yield from visit(before)
            yield stage

    for stage in plan:
        yield from visit(stage)


def _baseline(name: str, settings: RunConfig) -> Stage:
    epochs, rate = settings.baseline_epochs or settings.primary_epochs, settings.baseline_learning_rate
    rate = settings.primary_learning_rate if rate is None else rate
    flags = {"primary_model": settings.primary_model} | set_flags(settings, "train_on_clean")
    splits = ("train", "clean") if settings.train_on_clean else ("train",)
    return _stage(name, "baseline", settings.primary_model, settings, epochs, rate, splits, flags, alpha=0.0)


def _auxiliary(config: RunConfig, baseline: Stage) -> Stage:
    settings, start = stage_settings(config, "aux", _plain(config.aux_model), config.aux_model, "aux"), None
    if settings.aux_init == "baseline":
        # It needs a baseline of its own architecture that has never seen the clean set. The run's may be just that.
        own = stage_settings(config, "baseline", _plain(config.aux_model), "baseline", "aux_start")
        own = replace(own, primary_model=_plain(config.aux_model), train_on_clean=False, **_architecture(settings))
        start = _baseline("aux_start", own)
        if not config.aux_flags and (start.flags, _architecture(own)) == (
            baseline.flags,
            _architecture(baseline.settings),
        ):
            start = baseline
    flags = {"aux_model": config.aux_model, "aux_init": settings.aux_init}
    schedule = (settings.aux_epochs, settings.aux_learning_rate)
    return _stage(
        "aux", "aux", config.aux_model, settings, *schedule, ("clean",), flags, start=start, writes_labels=True
    )


def _primary(config: RunConfig, teacher: Stage) -> Stage:
    tracker = config.primary_model
    settings = stage_settings(config, "primary", tracker, "primary")
    flags = {"primary_model": tracker, "alpha": settings.alpha} | set_flags(settings, "train_on_clean", "safeguards")
    links: dict[str, Any] = {"alpha": settings.alpha}
    if settings.alpha and config.aux_model == NO_TRACKER and not settings.pseudo_labels:
        raise UserError(f"--aux_model={NO_TRACKER} writes no pseudo labels; pass --alpha=0, or --pseudo_labels=FILE")
    if settings.alpha:  # At 0 it is the plain baseline, which needs no auxiliary model.
        links |= {"outside_labels": settings.pseudo_labels} if settings.pseudo_labels else {"teacher": teacher}
        flags |= set_flags(settings, "pseudo_state_share")
        if settings.primary_init == "aux" and _are_alike(teacher, tracker, settings):
            links["start"], flags["primary_init"] = teacher, "aux"
    if settings.alpha in META_SCHEMES:
        flags |= set_flags(settings, "meta_learning_rate", "meta_batch_size")
    splits = ("train", "clean") if settings.train_on_clean else ("train",)
    schedule = (settings.primary_epochs, settings.primary_learning_rate)
    return _stage("primary", "primary", tracker, settings, *schedule, splits, flags, **links)


def _next_round(aux: Stage, primary: Stage, number: int) -> tuple[Stage, Stage]:
    """Returns the two stages that follow these two of round `number`, and that take over their names."""
    if not _are_alike(aux, primary.tracker, primary.settings):
        raise UserError(
            "--rounds starts the auxiliary model from the primary one, so both need the same tracker, encoder and "
            "input; a corrector counts as read_once"
        )
    teacher = replace(aux, name=f"aux_{number}", earlier_round=number)
    start = teacher if primary.start is aux else primary.start
    student = replace(primary, name=f"primary_{number}", earlier_round=number, teacher=teacher, start=start)
    aux = replace(aux, start=student, flags={**aux.flags, "rounds": number + 1})
    return aux, replace(primary, start=student, teacher=aux, flags={**primary.flags, "rounds": number + 1})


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
    own = _stage("primary", "finish", primary.tracker, settings, settings.finish_epochs, rate, ("clean",), {})
    # Its model is the primary one, so it keeps that stage's flags, and adds those of its own that differ.
    changed = dict(settings.training.identity().items() ^ primary.settings.training.identity().items())
    flags = {name: value for name, value in own.flags.items() if name not in changed} | dict(primary.flags)
    flags |= {f"finish:{name}": getattr(settings.training, name) for name in changed}
    start = replace(primary, name="primary_start")
    return replace(own, flags=flags, validation=primary.validation, start=start, refines=True, alpha=primary.alpha)


def _stage(
    name: str,
    role: str,
    tracker: str,
    settings: RunConfig,
    epochs: int,
    rate: float,
    splits: tuple[str, ...],
    flags: dict[str, Any],
    **links: Any,
) -> Stage:
    """Returns a stage with its validation split, and with the flags that count for every stage added to its own."""
    # Without a held-out fold, as in the paper, each model is judged on the split that it does not mainly train on.
    validation = "heldout" if settings.heldout_share else "dev" if "train" in splits else "train"
    stage = Stage(name, role, tracker, settings, epochs, rate, splits, validation, flags, **links)
    flags = flags | {f"{role}_epochs": epochs, f"{role}_learning_rate": rate} | set_flags(settings, "max_steps")
    flags |= set_flags(settings, "clean_dialogues", "clean_without") if stage.learns_from_clean else {}
    return replace(stage, flags=flags | described_settings(settings, tracker))


def _plain(tracker: str) -> str:
    """Returns the kind of tracker whose weights this kind starts from, and can pass on."""
    return "read_once" if tracker == "corrector" else tracker


def _are_alike(aux: Stage, tracker: str, settings: RunConfig) -> bool:
    """Tells whether an auxiliary model and a tracker with these settings can start from each other."""
    return (tracker, _architecture(settings)) == (_plain(aux.tracker), _architecture(aux.settings))


def _architecture(settings: RunConfig) -> dict[str, Any]:
    """Returns the settings that must be the same for one stage to start from another."""
    return {"encoder": settings.encoder, "encoder_revision": settings.encoder_revision, "model": settings.model}
