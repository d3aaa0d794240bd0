"""The runs of a study. Each model is stored under what it was made from, so no study trains one twice."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from assist_jax.errors import UserError
from assist_jax.metrics.bootstrap import Bootstrap
from assist_jax.runs import executor
from assist_jax.runs.evaluation import Outcome, closing_split, evaluate
from assist_jax.runs.provenance import stage_origin
from assist_jax.runs.run import Run
from assist_jax.runtime.console import log
from assist_jax.storage import clear_drafts, digest, file_digest, read_json, write_json
from assist_jax.studies.config import StudyConfig
from assist_jax.trackers.model import read_settings
from assist_jax.trackers.registry import TRACKERS

_ADVICE = "delete it, and it is written anew"


class Trial(Run):
    """A run that keeps its stages in RUN_DIR/studies/shared. What RUN_DIR itself holds is used where it fits."""

    def __init__(self, run: Run) -> None:
        super().__init__(run.config, run.devices, run.bucket)
        self._home, self.folder = run, run.folder / "studies" / "shared"
        self.cache_path = self.folder / "cache.safetensors"

    def place(self, stage: str) -> str:
        """The stage, and the id of its model."""
        return f"{stage}-{digest(stage_origin(self, stage))}"

    def model_folder(self, stage: str) -> Path:
        """Where the stage's model is, or will be."""
        own, place = self._home.model_folder(stage), self.place(stage)
        return own if own.exists() and place.endswith(read_settings(own)["id"]) else self.folder / place

    @property
    def pseudo_path(self) -> Path:
        """Where this trial's auxiliary model's labels are, or will be."""
        own, aux = self._home.pseudo_path, self.place("aux")
        if own.exists() and own.with_suffix(".json").exists():
            record = read_json(own.with_suffix(".json"), "pseudo_labels", _ADVICE, ("aux_id", "file"))
            if aux.endswith(record["aux_id"]) and record["file"] == file_digest(own):
                return own
        return self.folder / "pseudo_labels" / f"{aux}.jsonl"

    def label(self) -> dict[str, Any]:
        """Trains the auxiliary model and writes its labels, unless that is done. Returns their record."""
        executor.train(self, "aux")
        return executor.label(self)

    def outcome(self, stage: str) -> Outcome:
        """Trains the stage and scores it on the closing split, unless that is done."""
        executor.train(self, stage)
        path = self.folder / "scores" / f"{self.place(stage)}.json"
        earlier = read_json(path, "results", _ADVICE).get(stage) if path.exists() else None
        outcome = evaluate(self, stage, closing_split(self), earlier)
        outcome.report["model"] = str(self.model_folder(stage))
        self.write(lambda: write_json(path, "results", {stage: outcome.report}))
        return outcome


@dataclass(frozen=True)
class Measured:
    """One setting's outcome under each seed."""

    outcomes: Sequence[Outcome]

    @property
    def reports(self) -> list[dict[str, Any]]:
        """Each seed's report."""
        return [outcome.report for outcome in self.outcomes]

    @cached_property
    def bootstrap(self) -> Bootstrap:
        """Of the mean over the seeds."""
        return Bootstrap.mean([outcome.bootstrap for outcome in self.outcomes])

    def score(self, metric: str) -> float | None:
        """The mean over the seeds."""
        return mean([report[metric] for report in self.reports])

    @property
    def validation_score(self) -> float:
        """The mean score at the chosen epoch, on the dialogues that chose it."""
        return float(np.mean([max(report["training"]["validation_scores"]) for report in self.reports]))

    @property
    def chooser(self) -> str:
        """The dialogues that chose the epoch."""
        training = self.reports[0]["training"]
        return str(training["validation"]) + (" (trained on)" if training.get("validation_trained_on") else "")


class Study:
    """Measures settings of one run, under each seed."""

    def __init__(self, run: Run, config: StudyConfig) -> None:
        self.run, self.config = Trial(run), config
        self.seeds = config.seed_list or [run.config.training.seed]
        if unknown := [name for name in config.named_trackers if name not in TRACKERS]:
            raise UserError(f"the tracker {unknown[0]} is not known; use one of {', '.join(TRACKERS)}")
        for folder in (self.run.folder, self.run.folder / "checkpoints"):
            clear_drafts(folder)

    def teachers(self, **flags: Any) -> list[Trial]:
        """For each seed, the trial whose auxiliary model is the one that `flags` describe."""
        tracker = flags.get("aux_model", self.run.config.aux_model)
        # The primary model's flags are no concern of the auxiliary one, nor of the baseline that it may start from.
        own = self.config.flags_of(tracker) | {k: v for k, v in flags.items() if k.startswith(("aux_", "clean_"))}
        return [self.run.variant(**own, seed=seed) for seed in self.seeds]

    def auxiliary(self, **flags: Any) -> Measured:
        """The auxiliary model."""
        return Measured([teacher.outcome("aux") for teacher in self.teachers(**flags)])

    def primary(self, **flags: Any) -> Measured:
        """The primary model; or with `alpha=0`, the baseline, which needs no auxiliary model."""
        own = self.config.flags_of(flags.get("primary_model", self.run.config.primary_model)) | flags
        outcomes = []
        for seed, teacher in zip(self.seeds, self.teachers(**flags), strict=True):
            log.info("study: " + " ".join(f"--{name}={value}" for name, value in (own | {"seed": seed}).items()))
            pupil = Pupil(self.run.variant(**own, seed=seed), teacher)
            if pupil.config.alpha:
                teacher.label()
            outcomes.append(pupil.outcome("primary" if pupil.config.alpha else "baseline"))
        return Measured(outcomes)


class Pupil(Trial):
    """A trial that takes its auxiliary model, and so its pseudo labels, from another."""

    def __init__(self, trial: Trial, teacher: Trial) -> None:
        vars(self).update(vars(trial))
        self._teacher = teacher

    def place(self, stage: str) -> str:
        """The stage, and the id of its model."""
        return self._teacher.place(stage) if stage == "aux" else super().place(stage)


def mean(values: Sequence[float | None]) -> float | None:
    """The mean, or None if any value is undefined."""
    known = [value for value in values if value is not None]
    return round(float(np.mean(known)), 4) if known and len(known) == len(values) else None
