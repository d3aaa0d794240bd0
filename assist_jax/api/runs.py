"""Finds the prepared folder that a call works on, and writes it first if the corpus is only in memory."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from assist_jax.api.corpora import Corpus, Location, load_corpus
from assist_jax.config import RunConfig
from assist_jax.errors import UserError
from assist_jax.reports.corpus_tables import intake_table
from assist_jax.runtime.console import log
from assist_jax.settings import Settings

if TYPE_CHECKING:
    from assist_jax.runs.run import Run


def opened(
    settings: Settings, config: RunConfig, exclusive: bool = True, whole_run: bool = False, as_published: bool = False
) -> "AbstractContextManager[Run]":
    """Opens the run of a call, with the settings that its flags leave open chosen. `Asked` explains the switches."""
    from assist_jax.runs.opening import open_run
    from assist_jax.runs.settling import Asked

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
        for line in intake_table(load_corpus(**settings.given | {"out": data}).summary).splitlines():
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
