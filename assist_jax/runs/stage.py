"""A stage, which is one training described as data, and the flags that count towards its model's id.

Stored runs refer to their models by id, so what counts must never drift.
An id is the digest of a model's provenance: these settings, its stage's own flags, and fingerprints of what it was
made from. Version 1 of the description always holds the settings that are listed here. Any other setting is in it only
while it differs from its default, so a new setting whose default keeps today's behaviour changes no id.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from assist_jax.config import META_SCHEMES, READ_ONCE, RunConfig

ID_VERSION = 1
"""Stored with each model. A description that gave old settings new ids would need the next number, and a migration."""

_ALWAYS = {
    # Of the tracker.
    *("history_turns", "max_length", "value_vectors", "carry_logit", "mention_logit", "token_tags"),
    # Of SOM-DST only.
    *("som_dst_length", "short_slots", "write_from", "slot_pointer", "operation_weight", "shuffle_slots"),
    "teacher_forcing",
    # Of the training.
    *("batch_size", "head_rate_scale", "warmup_share", "weight_decay", "dropout", "attention_dropout", "word_dropout"),
    *("select_metric", "patience", "seed", "precision", "heldout_share"),
}
DEFAULTS = RunConfig().flat()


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
    round: int = 1
    """The round of relabelling that it belongs to."""
    earlier_round: int | None = None
    """The number of its round, counted from 1, if a later round follows."""

    @property
    def validation(self) -> str:
        """The dialogues that choose its best epoch.

        Without a held-out fold, as in the paper, a model is judged on the split that it does not mainly train on.
        """
        if self.start and self.refines:
            return self.start.validation
        return "heldout" if self.settings.heldout_share else "dev" if "train" in self.splits else "train"

    @cached_property
    def flags(self) -> dict[str, Any]:
        """The flags that decide its model, under the names that users type. They are part of the model's id."""
        return _counted_flags(self)

    @property
    def mixes_labels(self) -> bool:
        """Whether it learns from pseudo labels too, be they a teacher's or from outside."""
        return bool(self.teacher or self.outside_labels)

    @property
    def renews_candidates(self) -> bool:
        """Whether its candidates come from its pseudo labels. A student that starts a later teacher keeps the run's."""
        is_wanted = self.settings.pseudo_candidates and self.tracker in READ_ONCE and not self.settings.model.earlier
        is_trusted = self.mixes_labels and isinstance(self.alpha, int | float) and self.alpha > 0.5
        return is_wanted and is_trusted and not self.earlier_round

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


def _counted_flags(stage: Stage) -> dict[str, Any]:
    """Returns every flag that counts towards a stage's id. Nothing else adds any."""
    settings, role = stage.settings, stage.role
    flags: dict[str, Any] = {}
    if role == "baseline":
        flags |= {"primary_model": stage.tracker} | _if_set(settings, "train_on_clean")
    if role == "aux":
        flags |= {"aux_model": stage.tracker, "aux_init": settings.aux_init}
    if role == "primary":
        first = next(own for own in lineage(stage) if own.role == role)
        flags |= {"primary_model": stage.tracker, "alpha": stage.alpha}
        flags |= _if_set(settings, "train_on_clean", "safeguards")
        flags |= _if_set(settings, "pseudo_state_share") if stage.alpha else {}
        flags |= {"pseudo_candidates": True} if stage.renews_candidates else {}
        flags |= {"primary_init": "aux"} if first.start else {}
        flags |= _if_set(settings, "meta_learning_rate", "meta_batch_size") if stage.alpha in META_SCHEMES else {}
    flags |= {f"{role}_epochs": stage.epochs, f"{role}_learning_rate": stage.learning_rate}
    flags |= _if_set(settings, "max_steps")
    flags |= _if_set(settings, "clean_dialogues", "clean_without") if stage.learns_from_clean else {}
    flags |= _model_settings(settings, stage.tracker) | ({"rounds": stage.round} if stage.round > 1 else {})
    if not (stage.start and stage.refines):
        return flags
    # Its model is that of its start, so it keeps that stage's flags, and adds those of its own that differ.
    changed = dict(settings.training.identity().items() ^ stage.start.settings.training.identity().items())
    flags = {name: value for name, value in flags.items() if name not in changed} | stage.start.flags
    return flags | {f"{role}:{name}": getattr(settings.training, name) for name in changed}


def _model_settings(settings: RunConfig, tracker: str) -> dict[str, Any]:
    """Returns the settings that count for every stage which trains this kind of tracker."""
    read = {"heldout_share": settings.heldout_share} | settings.model.read_by(tracker) | settings.training.identity()
    is_earlier = read.pop("earlier", False)
    described = {name: value for name, value in read.items() if name in _ALWAYS or value != DEFAULTS[name]}
    described |= {"tracker_version": 2} if tracker in READ_ONCE and not is_earlier else {}
    return described | ({"fga_lambda": settings.fga_lambda} if settings.training.select_metric == "fga" else {})


def _if_set(settings: RunConfig, *names: str) -> dict[str, Any]:
    """Returns those of the named flags that differ from their defaults."""
    return {name: value for name in names if (value := getattr(settings, name)) != DEFAULTS[name]}
