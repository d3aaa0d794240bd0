"""`pipeline` and its stages as functions. Each imports JAX only when it is called.

Their `corpus` is a `Corpus`, a prepared folder, or anything that `load_corpus` reads. One that is only in memory is
kept in `RUN_DIR/data`. Without a `corpus`, the flag `data` names the prepared folder.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from assist_jax.api.corpora import Location
from assist_jax.api.runs import named_corpus, opened, prepare_if_named, run_config, with_default_folders
from assist_jax.reports.run_tables import scores_table
from assist_jax.runtime.console import shows_progress
from assist_jax.settings import Settings

if TYPE_CHECKING:
    from assist_jax.inference.tracker import Tracker


@dataclass(frozen=True, repr=False)
class TrainedRun:
    """A finished run, which prints as the table of its scores.

    Attributes:
        run_dir: The run folder.
        data: The prepared folder that it was trained on.
        scores: What `pipeline --json` prints, with the scores under `aux`, `primary` and perhaps `baseline`.
    """

    run_dir: str
    data: str
    scores: dict[str, Any]

    def __repr__(self) -> str:
        return scores_table(self.scores)

    def tracker(self, stage: str = "primary") -> "Tracker":
        """Loads one of the run's models: `primary`, `aux` or `baseline`."""
        from assist_jax.inference.tracker import Tracker

        return Tracker.load(f"{self.run_dir.rstrip('/')}/{stage}")


@shows_progress
def fit(corpus: Any = None, *, recipe: Location | None = None, **flags: Any) -> TrainedRun:
    """Runs every stage of ASSIST that is not done, and scores the models, as `assist-jax pipeline` does.

    The settings that neither a flag nor a recipe gives are chosen from the corpus and the device.

    Args:
        corpus: The corpus to train on.
        recipe: The name of a recipe, or the path of a flagfile. The other arguments override it.
        **flags: The other flags of `pipeline`, such as `run_dir`, `encoder` and `alpha`.

    Example:
        >>> run = fit(load_corpus("demo"), recipe="demo", run_dir="runs/mine", alpha=0.5)
        >>> run.scores["primary"]["jga"]
    """
    settings = with_default_folders(recipe, flags, corpus)
    if corpus is None:
        prepare_if_named(settings)
    config = run_config(settings, corpus)
    from assist_jax.runs.assist import run_assist

    with opened(settings, config, whole_run=True) as run:
        return TrainedRun(config.run_dir, config.data, run_assist(run))


def plan_stages(corpus: Any = None, *, recipe: Location | None = None, **flags: Any) -> list[dict[str, Any]]:
    """Returns the stages that `fit` would run and what is done already, as `assist-jax pipeline --dry_run` does.

    Nothing is trained or written, so a corpus that is not prepared yet is not compared with the one that is.

    Args:
        corpus: The corpus to train on.
        recipe: The name of a recipe, or the path of a flagfile. The other arguments override it.
        **flags: The other flags of `pipeline`.

    Returns:
        For each stage: its `tracker`, `encoder`, `epochs` and `learning_rate`; the stage that it `starts_from`; the
        `splits`, `teacher` and `alpha` that it learns from; its `status`; and the `flags` that decide its model.
    """
    plan: list[dict[str, Any]] = dry_run(corpus, recipe=recipe, **flags)["plan"]
    return plan


def dry_run(corpus: Any = None, *, recipe: Location | None = None, **flags: Any) -> dict[str, Any]:
    """Returns the `plan` of `plan_stages`, with the run's `choices` and the `estimated_minutes` that are left."""
    settings = with_default_folders(recipe, flags, corpus)
    config = run_config(settings, corpus, write=False)
    from assist_jax.runs.status import describe_run, describe_unprepared

    if (read := named_corpus(settings, corpus)) and not (Path(config.data).expanduser() / "schema.json").exists():
        return describe_unprepared(config, settings, lambda: read().splits)
    with opened(settings, config, exclusive=False, whole_run=True) as run:
        return describe_run(run, settings)


@shows_progress
def embed_schema(corpus: Any = None, *, recipe: Location | None = None, **flags: Any) -> dict[str, Any]:
    """Builds the frozen slot/value cache unless it is up to date, as `assist-jax embed` does.

    Args:
        corpus: The corpus whose slots and values are encoded.
        recipe: The name of a recipe, or the path of a flagfile. The other arguments override it.
        **flags: The other flags of `embed`, such as `run_dir` and `encoder`.

    Returns:
        The cache's `path`, and its numbers of `slots` and distinct `values`.
    """
    settings = Settings(recipe, **flags)
    config = run_config(settings, corpus)
    from assist_jax.runs.starting import slot_value_cache

    with opened(settings, config) as run:
        cache = slot_value_cache(run, run.stages["primary"].settings)
        return {"path": run.shown(run.cache_path), "slots": len(cache.slots), "values": len(cache.values)}


@shows_progress
def train_model(corpus: Any = None, *, recipe: Location | None = None, **flags: Any) -> dict[str, Any]:
    """Trains one stage unless it is done, as `assist-jax train` does.

    Args:
        corpus: The corpus to train on.
        recipe: The name of a recipe, or the path of a flagfile. The other arguments override it.
        **flags: The other flags of `train`. `stage` is required, and is `aux`, `primary` or `baseline`.

    Returns:
        The model's `path`, and how the training went, with each epoch's `validation_scores`.
    """
    settings = Settings(recipe, **flags)
    name = settings.command.stage or settings.required("stage", "aux or --stage=primary")
    config = run_config(settings, corpus)
    from assist_jax.runs.executor import train_stage

    with opened(settings, config) as run:
        return {"path": run.shown(run.model_folder(run.stage(name)))} | train_stage(run, run.stage(name))


@shows_progress
def write_pseudo_labels(corpus: Any = None, *, recipe: Location | None = None, **flags: Any) -> dict[str, Any]:
    """Has the auxiliary model label the training set unless that is done, as `assist-jax label` does.

    Args:
        corpus: The corpus that the auxiliary model was trained on.
        recipe: The name of a recipe, or the path of a flagfile. The other arguments override it.
        **flags: The other flags of `label`, such as `run_dir`.

    Returns:
        The labels' `path`, and their record, whose `agreement` scores them against the noisy labels.
    """
    settings = Settings(recipe, **flags)
    config = run_config(settings, corpus)
    from assist_jax.runs.labelling import write_labels

    with opened(settings, config) as run:
        return {"path": run.shown(run.labels_path(run.stages["aux"]))} | write_labels(run, run.stages["aux"])


@shows_progress
def evaluate_model(corpus: Any = None, *, recipe: Location | None = None, **flags: Any) -> dict[str, Any]:
    """Scores a trained model by a rollout, as `assist-jax evaluate` does.

    Args:
        corpus: The corpus that the model was trained on.
        recipe: The name of a recipe, or the path of a flagfile. The other arguments override it.
        **flags: The other flags of `evaluate`, such as `run_dir`, `stage` (by default `primary`) and `split`.

    Returns:
        What `evaluate --json` prints, with `jga` and the other metrics in percent.
    """
    settings = Settings(recipe, **flags)
    name, config = settings.command.stage or "primary", run_config(settings, corpus)
    from assist_jax.runs import results
    from assist_jax.runs.evaluation import evaluate

    with opened(settings, config, exclusive=False) as run:
        outcome = evaluate(run, run.stage(name), settings.command.split)
        results.record(run, {name: outcome})
    return outcome.report
