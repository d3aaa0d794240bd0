"""`pipeline` and its stages as functions. Each imports JAX only when it is called.

Their `corpus` is a `Corpus`, a prepared folder, or anything that `load_corpus` reads. One that is only in memory is
kept in `RUN_DIR/data`. Without a `corpus`, the flag `data` names the prepared folder.
"""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from assist_jax.config import RunConfig
from assist_jax.console import log, shows_progress
from assist_jax.errors import UserError
from assist_jax.preparing import Corpus, intake_table, load_corpus
from assist_jax.runs.tables import scores_table
from assist_jax.settings import Location, Settings, named

if TYPE_CHECKING:
    from assist_jax.runs.run import Run
    from assist_jax.serving.tracker import Tracker


def opened(
    settings: Settings, config: RunConfig, exclusive: bool = True, whole_run: bool = False, as_published: bool = False
) -> "AbstractContextManager[Run]":
    """Opens the run of a call, with the settings that its flags leave open chosen. `Asked` explains the switches."""
    from assist_jax.runs.run_folder import Asked, open_run

    return open_run(config, exclusive, Asked(settings, whole_run, as_published))


def with_default_folders(recipe: Location | None, flags: dict[str, Any], corpus: Any) -> Settings:
    """Returns the settings of `pipeline`, which needs nothing but a corpus.

    The run goes to `runs/NAME`, after the corpus, and the prepared corpus to `RUN_DIR/data`. A run with no recipe
    cuts no test split from a new corpus's checked dialogues, as they are worth more in training.
    """
    settings = Settings(recipe, **flags)
    given, added = settings.given, dict[str, Any]()
    source = corpus if corpus is not None else given.get("input") or given.get("train")
    if source is None:
        return settings
    name = Path(source).expanduser().resolve().stem if isinstance(source, str | os.PathLike) else "corpus"
    added["run_dir"] = run_dir = given.get("run_dir") or f"runs/{name}"
    data = given.get("data") or f"{run_dir}/data"
    if corpus is None and "://" not in data:
        added["data"] = data
    is_cut = (Path(data).expanduser() / "test.jsonl").exists() and not given.get("overwrite")
    if given.get("clean_ids") and not (recipe or is_cut or {"test_share", "aux_model", "primary_model"} & given.keys()):
        added["test_share"] = 0.0
    return Settings(recipe, **flags | {name: value for name, value in added.items() if given.get(name) != value})


def named_corpus(settings: Settings, corpus: Any) -> Callable[[], Corpus] | None:
    """Returns what reads the call's corpus into memory, if it names one."""
    flags = {name: value for name, value in settings.given.items() if name not in ("out", "dry_run")}
    if corpus is None:
        return (lambda: load_corpus(**flags)) if names_corpus(settings) else None
    return lambda: corpus if isinstance(corpus, Corpus) else load_corpus(**flags | {"input": corpus})


def run_config(settings: Settings, corpus: Any = None, write: bool = True) -> RunConfig:
    """Returns the settings of a run whose `data` is the prepared folder of `corpus`.

    Args:
        settings: The call's flags.
        corpus: A `Corpus`, a prepared folder, or anything that `load_corpus` reads. One that has no folder yet is
            written to the caller's own `data`, or else to `RUN_DIR/data`. None leaves `data` as the flags have it.
        write: Whether to write that folder. A dry run only names it.
    """
    if write and settings.command.dry_run:
        raise UserError("this function would do its work; for a dry run, call plan_stages with the same arguments")
    if corpus is None:
        return settings.run
    if _is_prepared(corpus):
        return settings.run.changed(data=os.fspath(corpus))
    if isinstance(corpus, Corpus) and corpus.folder and not settings.own.get("data"):
        return settings.run.changed(data=str(corpus.folder))
    folder = str(settings.own.get("data") or f"{settings.required('run_dir', 'DIR')}/data")
    if "://" in folder:
        raise UserError("a run in a bucket needs a local folder for its corpus; name one with data=DIR")
    if write:
        if not isinstance(corpus, Corpus):
            corpus = load_corpus(corpus, **{k: v for k, v in settings.given.items() if k not in ("input", "out")})
        try:
            corpus.save(folder, settings.run.overwrite)
        except UserError as error:
            raise UserError(str(error).replace("a new folder with --out", "another run_dir")) from None
    return settings.run.changed(data=folder)


def names_corpus(settings: Settings) -> bool:
    """Tells whether the flags name a corpus that is to be prepared into `data` before any training."""
    command = settings.command
    # The demo recipe names its corpus, which must not stand in the way of a --data of the user's own.
    has_own_data = command.input == "demo" and (Path(settings.run.data).expanduser() / "schema.json").exists()
    return bool(command.train or command.dev or command.test or (command.input and not has_own_data))


def prepare_if_named(settings: Settings) -> None:
    """Prepares `data` if the flags name a corpus. Among several hosts, it is prepared once on each disk."""
    if settings.command.dry_run or not names_corpus(settings):
        return
    data = settings.required("data", "DIR, where the prepared corpus goes")

    def prepare() -> None:
        flags: dict[str, Any] = settings.given | {"out": data}
        for line in intake_table(load_corpus(**flags).summary).splitlines():
            log.info(line)

    if not settings.given.get("coordinator"):
        prepare()
        return
    from assist_jax.runtime.hosts import lead

    lead(prepare)
    if not Path(data).expanduser().is_dir():
        prepare()


def _is_prepared(corpus: Any) -> bool:
    if not isinstance(corpus, str | os.PathLike):
        return False
    return all((Path(corpus).expanduser() / name).is_file() for name in ("schema.json", "train.jsonl"))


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
        from assist_jax.serving.tracker import Tracker

        return Tracker.load(f"{self.run_dir.rstrip('/')}/{stage}")


@shows_progress
def fit(
    corpus: Any = None,
    *,
    recipe: Location | None = None,
    run_dir: Location | None = None,
    encoder: str | None = None,
    init_model: Location | None = None,
    alpha: float | str | None = None,
    seed: int | None = None,
    max_steps: int | None = None,
    overwrite: bool | None = None,
    **flags: Any,
) -> TrainedRun:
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
    flags |= named(
        run_dir=run_dir,
        encoder=encoder,
        init_model=init_model,
        alpha=alpha,
        seed=seed,
        max_steps=max_steps,
        overwrite=overwrite,
    )
    settings = with_default_folders(recipe, flags, corpus)
    if corpus is None:
        prepare_if_named(settings)
    config = run_config(settings, corpus)
    from assist_jax.runs.executor import run_assist

    with opened(settings, config, whole_run=True) as run:
        return TrainedRun(config.run_dir, config.data, run_assist(run))


def plan_stages(
    corpus: Any = None,
    *,
    recipe: Location | None = None,
    run_dir: Location | None = None,
    encoder: str | None = None,
    **flags: Any,
) -> list[dict[str, Any]]:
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
    flags |= named(run_dir=run_dir, encoder=encoder)
    plan: list[dict[str, Any]] = dry_run(corpus, recipe=recipe, **flags)["plan"]
    return plan


def dry_run(corpus: Any = None, *, recipe: Location | None = None, **flags: Any) -> dict[str, Any]:
    """Returns the `plan` of `plan_stages`, with the run's `choices` and the `estimated_minutes` that are left."""
    settings = with_default_folders(recipe, flags, corpus)
    config = run_config(settings, corpus, write=False)
    from assist_jax.runs.dry_run import describe_run, describe_unprepared

    if (read := named_corpus(settings, corpus)) and not (Path(config.data).expanduser() / "schema.json").exists():
        return describe_unprepared(config, settings, lambda: read().splits)
    with opened(settings, config, exclusive=False, whole_run=True) as run:
        return describe_run(run, settings)


@shows_progress
def embed_schema(
    corpus: Any = None,
    *,
    recipe: Location | None = None,
    run_dir: Location | None = None,
    encoder: str | None = None,
    **flags: Any,
) -> dict[str, Any]:
    """Builds the frozen slot/value cache unless it is up to date, as `assist-jax embed` does.

    Args:
        corpus: The corpus whose slots and values are encoded.
        recipe: The name of a recipe, or the path of a flagfile. The other arguments override it.
        **flags: The other flags of `embed`, such as `run_dir` and `encoder`.

    Returns:
        The cache's `path`, and its numbers of `slots` and distinct `values`.
    """
    flags |= named(run_dir=run_dir, encoder=encoder)
    settings = Settings(recipe, **flags)
    config = run_config(settings, corpus)
    from assist_jax.runs.initial_model import slot_value_cache

    with opened(settings, config) as run:
        cache = slot_value_cache(run, run.stages["primary"].settings)
        return {"path": run.shown(run.cache_path), "slots": len(cache.slots), "values": len(cache.values)}


@shows_progress
def train_model(
    corpus: Any = None,
    *,
    recipe: Location | None = None,
    stage: Literal["aux", "primary", "baseline", "finetuned"] | None = None,
    run_dir: Location | None = None,
    encoder: str | None = None,
    seed: int | None = None,
    overwrite: bool | None = None,
    **flags: Any,
) -> dict[str, Any]:
    """Trains one stage unless it is done, as `assist-jax train` does.

    Args:
        corpus: The corpus to train on.
        recipe: The name of a recipe, or the path of a flagfile. The other arguments override it.
        **flags: The other flags of `train`. `stage` is required, and is `aux`, `primary` or `baseline`.

    Returns:
        The model's `path`, and how the training went, with each epoch's `validation_scores`.
    """
    flags |= named(stage=stage, run_dir=run_dir, encoder=encoder, seed=seed, overwrite=overwrite)
    settings = Settings(recipe, **flags)
    name = settings.command.stage or settings.required("stage", "aux or --stage=primary")
    config = run_config(settings, corpus)
    from assist_jax.runs.executor import train_stage

    with opened(settings, config) as run:
        return {"path": run.shown(run.model_folder(run.stage(name)))} | train_stage(run, run.stage(name))


@shows_progress
def write_pseudo_labels(
    corpus: Any = None,
    *,
    recipe: Location | None = None,
    run_dir: Location | None = None,
    overwrite: bool | None = None,
    **flags: Any,
) -> dict[str, Any]:
    """Has the auxiliary model label the training set unless that is done, as `assist-jax label` does.

    Args:
        corpus: The corpus that the auxiliary model was trained on.
        recipe: The name of a recipe, or the path of a flagfile. The other arguments override it.
        **flags: The other flags of `label`, such as `run_dir`.

    Returns:
        The labels' `path`, and their record, whose `agreement` scores them against the noisy labels.
    """
    flags |= named(run_dir=run_dir, overwrite=overwrite)
    settings = Settings(recipe, **flags)
    config = run_config(settings, corpus)
    from assist_jax.runs.pseudo_labels import write_labels

    with opened(settings, config) as run:
        return {"path": run.shown(run.labels_path(run.stages["aux"]))} | write_labels(run, run.stages["aux"])


@shows_progress
def evaluate_model(
    corpus: Any = None,
    *,
    recipe: Location | None = None,
    run_dir: Location | None = None,
    stage: Literal["aux", "primary", "baseline", "finetuned"] | None = None,
    split: Literal["train", "dev", "heldout", "test"] | None = None,
    **flags: Any,
) -> dict[str, Any]:
    """Scores a trained model by a rollout, as `assist-jax evaluate` does.

    Args:
        corpus: The corpus that the model was trained on.
        recipe: The name of a recipe, or the path of a flagfile. The other arguments override it.
        **flags: The other flags of `evaluate`, such as `run_dir`, `stage` (by default `primary`) and `split`.

    Returns:
        What `evaluate --json` prints, with `jga` and the other metrics in percent.
    """
    flags |= named(run_dir=run_dir, stage=stage, split=split)
    settings = Settings(recipe, **flags)
    name, config = settings.command.stage or "primary", run_config(settings, corpus)
    from assist_jax.runs import results
    from assist_jax.runs.evaluation import evaluate

    with opened(settings, config, exclusive=False) as run:
        outcome = evaluate(run, run.stage(name), settings.command.split)
        results.record(run, {name: outcome})
    return outcome.report
