"""The runs of a study. Each model is stored under what it was made from, so no study trains one twice."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from assist_jax.console import log
from assist_jax.models.registry import check_tracker
from assist_jax.options import StudyConfig
from assist_jax.runs.evaluation import Outcome, closing_split, evaluate
from assist_jax.runs.executor import execute, train_stage
from assist_jax.runs.provenance import stage_provenance
from assist_jax.runs.pseudo_labels import write_labels
from assist_jax.runs.run import Run
from assist_jax.runs.stage import Stage
from assist_jax.scoring.scores import Bootstrap
from assist_jax.storage import clear_drafts, digest, file_digest, read_json, write_json
from assist_jax.storage.ownership import stored_record
from assist_jax.training.loop import kept_score

_ADVICE = "delete it, and it is written anew"


class Trial(Run):
    """A run that stores each model in RUN_DIR/studies/shared, under its id. RUN_DIR's own are used where they fit."""

    def __init__(self, run: Run) -> None:
        super().__init__(run.config, run.devices, run.bucket, run.data)
        self._home, self.folder = run, run.folder / "studies" / "shared"
        self.cache_path = self.folder / "cache.safetensors"

    def stored_name(self, stage: Stage) -> str:
        """Returns a name that ends with the id of the stage's model, so that no two settings ever share one."""
        return f"{stage.family}-{digest(stage_provenance(self, stage))}"

    def model_folder(self, stage: Stage) -> Path:
        """Returns where a stage's model is, or will be."""
        own, name = self._home.model_folder(stage), self.stored_name(stage)
        return (
            own
            if name == f"{stage.family}-{stored_record(own / 'settings.json', 'model').get('id')}"
            else self.folder / name
        )

    def labels_path(self, teacher: Stage) -> Path:
        """Returns where the pseudo labels of a stage's model are, or will be."""
        own, name = self._home.labels_path(teacher), self.stored_name(teacher)
        record = stored_record(own.with_suffix(".json"), "pseudo_labels") if own.exists() else {}
        if name == f"{teacher.family}-{record.get('aux_id')}" and record.get("file") == file_digest(own):
            return own
        return self.folder / "pseudo_labels" / f"{name}.jsonl"

    def label(self) -> dict[str, Any]:
        """Trains the auxiliary model and writes its labels, unless that is done, and returns their record."""
        train_stage(self, self.stages["aux"])
        return write_labels(self, self.stages["aux"])

    def outcome(self, stage: Stage) -> Outcome:
        """Trains a stage and scores it on the closing split, unless that is done. Its teacher is trained first."""
        execute(self, stage.teachers)
        train_stage(self, stage)
        path = self.folder / "scores" / f"{self.stored_name(stage)}.json"
        earlier = read_json(path, "results", _ADVICE).get(stage.name) if path.exists() else None
        outcome = evaluate(self, stage, closing_split(self), earlier)
        outcome.report["model"] = str(self.model_folder(stage))
        self.write(lambda: write_json(path, "results", {stage.name: outcome.report}))
        return outcome


@dataclass(frozen=True)
class Measured:
    """The outcome of one setting under each seed."""

    outcomes: Sequence[Outcome]

    @property
    def reports(self) -> list[dict[str, Any]]:
        """Each seed's report."""
        return [outcome.report for outcome in self.outcomes]

    @cached_property
    def bootstrap(self) -> Bootstrap:
        """The bootstrap of the mean score over the seeds."""
        return Bootstrap.mean([outcome.bootstrap for outcome in self.outcomes])

    def score(self, metric: str) -> float | None:
        """Returns a metric's mean over the seeds."""
        return mean([report[metric] for report in self.reports])

    @property
    def validation_score(self) -> float:
        """The mean score at the chosen epoch, on the dialogues that chose it."""
        return float(np.mean([kept_score(report["training"]) for report in self.reports]))

    @property
    def chooser(self) -> str:
        """The dialogues that chose the epoch."""
        training = self.reports[0]["training"]
        return str(training["validation"]) + (" (trained on)" if training.get("validation_trained_on") else "")


class Study:
    """Measures variants of one run, each under every seed of the study.

    Args:
        run: The run whose settings are varied.
        config: The study's own flags.
    """

    def __init__(self, run: Run, config: StudyConfig) -> None:
        for name in config.named_trackers:
            check_tracker(name, f"the tracker {name}")
        stage_flags = ",".join(filter(None, (config.tracker_flags, run.config.stage_flags)))
        self.run, self.config = Trial(run).variant(stage_flags=stage_flags), config
        self.seeds = config.seed_list or [run.config.training.seed]
        for folder in (self.run.folder, self.run.folder / "checkpoints"):
            clear_drafts(folder)

    def trials(self, **flags: Any) -> list[Trial]:
        """Returns the run under `flags`, once for each seed."""
        return [self.run.variant(**flags, seed=seed) for seed in self.seeds]

    def auxiliary(self, **flags: Any) -> Measured:
        """Trains and scores the auxiliary model under `flags`."""
        return Measured([trial.outcome(trial.stages["aux"]) for trial in self.trials(**flags)])

    def primary(self, **flags: Any) -> Measured:
        """Trains and scores the primary model under `flags`. With `alpha=0` that is the baseline."""
        outcomes = []
        for seed, trial in zip(self.seeds, self.trials(**flags), strict=True):
            log.info("study: " + " ".join(f"--{name}={value}" for name, value in (flags | {"seed": seed}).items()))
            outcomes.append(trial.outcome(trial.stages["primary" if trial.config.alpha else "baseline"]))
        return Measured(outcomes)


def mean(values: Sequence[float | None]) -> float | None:
    """Returns the mean, or None if any value is undefined."""
    known = [value for value in values if value is not None]
    return round(float(np.mean(known)), 4) if known and len(known) == len(values) else None
