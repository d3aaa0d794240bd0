"""Opens a run folder, keeps a second writer out of it, and settles the run's settings.

Those are the user's flags, over what the run chose when it began, over the paper's defaults.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import jax

from assist_jax.config import READ_ONCE, RunConfig
from assist_jax.console import log
from assist_jax.corpus.prepared import Prepared
from assist_jax.errors import UserError
from assist_jax.models.locations import start_folder
from assist_jax.models.model import is_earlier, read_settings
from assist_jax.runs.choices import Choice, Splits, choose, takes_choices
from assist_jax.runs.provenance import stage_provenance
from assist_jax.runs.run import Run
from assist_jax.runs.stage import DEFAULTS, with_starts
from assist_jax.runtime.devices import keep_compilations
from assist_jax.runtime.hosts import gather, is_leader, lead
from assist_jax.settings import Settings
from assist_jax.storage import clear_drafts, digest, read_json, reading, write_json
from assist_jax.storage.buckets import Bucket, in_use, is_url
from assist_jax.storage.ownership import check_file, stored_record

_RECORD = "choices.json"
_ADVICE = "restore it, or run pipeline with --overwrite, which chooses again"


class Asked(NamedTuple):
    """What a call asks of a run."""

    settings: Settings
    whole_run: bool = False
    """Whether it trains every stage, so that under `--overwrite` it may choose everything again."""
    as_published: bool = False
    """Whether it is a study, which has no safeguards, and begins with the paper's tracker unless it names ours."""


def settle(
    config: RunConfig, asked: Asked, folder: Path, splits: Callable[[], Splits]
) -> tuple[RunConfig, dict[str, Choice]]:
    """Returns a run's settings, and its choices, of which the flags may have replaced some.

    Args:
        config: The settings as the flags alone give them.
        asked: The call.
        folder: The run folder, which need not exist.
        splits: Returns the corpus. It is called only if there is something to choose.
    """
    given = asked.settings.given
    start = read_settings(start_folder(config.init_model)) if config.init_model else None
    goes_on = not (config.overwrite and asked.whole_run)
    unrecorded = [own for own in (folder, folder / "studies" / "shared") if _has_work(own) and not _is_recorded(own)]
    if (start and is_earlier(start)) or (goes_on and unrecorded and not _is_recorded(folder)):
        from assist_jax.earlier.runs import earlier_config

        return earlier_config(config, asked.settings), {}
    inherited = _inherited(start) if start else {}
    known = {name: choice.value for name, choice in inherited.items()} | given
    if asked.as_published:
        known = {"init_model": ""} | known
    if not takes_choices(known):
        return config, {}
    if goes_on and _has_work(folder):
        choices = _stored(folder)
    elif asked.as_published and known.get("primary_model") not in READ_ONCE:
        choices = {}
    else:
        choices = choose(splits(), known, jax.default_backend(), jax.device_count()) | inherited
    if asked.as_published:
        choices.pop("safeguards", None)
    return config.changed(**{name: choice.value for name, choice in choices.items() if name not in given}), choices


def record_choices(folder: Path, choices: dict[str, Choice]) -> None:
    """Stores a run's choices, so that it goes on with them on any device and under any later rule."""
    check_file(folder / _RECORD, kind="choices")
    if choices or not _is_recorded(folder) or not _has_work(folder):
        write_json(folder / _RECORD, "choices", {"choices": {name: own._asdict() for name, own in choices.items()}})


def _stored(folder: Path) -> dict[str, Choice]:
    record = read_json(folder / _RECORD, "choices", _ADVICE, ("choices",))
    with reading(folder / _RECORD, _ADVICE):
        return {name: Choice(**own) for name, own in record["choices"].items()}


def _inherited(start: dict[str, Any]) -> dict[str, Choice]:
    """Returns the choices that the settings.json of `--init_model` decides."""
    kind, config = start["architecture"]["kind"], start["architecture"]["config"]
    flags = {"primary_model": "read_once" if kind in READ_ONCE else kind, "encoder": start["encoder"], **config}
    return {name: Choice(value, "as in --init_model") for name, value in flags.items()}


def _has_work(folder: Path) -> bool:
    return any(folder.glob("*/checkpoint")) or any(folder.glob("checkpoints/*-*"))


def _is_recorded(folder: Path) -> bool:
    return (folder / _RECORD).exists()


def as_begun(run: Run) -> Run:
    """Returns the run without those of its `--added_flags` that the work in its folder was done without."""
    for flag in filter(None, map(str.strip, run.config.added_flags.split(","))):
        if flag not in DEFAULTS:
            raise UserError(
                f"--added_flags names {flag!r}, which is no flag of a run; list names with commas between them"
            )
        if not run.config.overwrite and _was_begun_without(run, flag):
            log.warning(
                f"{run.config.run_dir} was begun without --{flag}, and goes on without it; "
                "to use the flag, name another --run_dir or add --overwrite"
            )
            run = run.variant(**{flag: DEFAULTS[flag]})
    return run


def _was_begun_without(run: Run, flag: str) -> bool:
    names = [stage.name for stage in with_starts(list(run.stages.values())) if flag in stage.flags]
    folders = [folder for name in names for folder in (run.folder / name, *run.folder.glob(f"studies/shared/{name}-*"))]
    stored = [record["origin"] for folder in folders if (record := stored_record(folder / "settings.json", "model"))]
    if stored:
        return not any(flag in provenance for provenance in stored)
    # A first stage that has only checkpoints so far is known by the id in their name.
    if not (names and (begun := {path.name.rpartition("-")[2] for path in run.folder.glob("**/checkpoints/*-*")})):
        return False
    earlier = run.variant(**{flag: DEFAULTS[flag]})
    firsts = [stage for stage in with_starts(list(earlier.stages.values())) if not (stage.start or stage.teacher)]
    return any(digest(stage_provenance(earlier, stage)) in begun for stage in firsts)


@contextmanager
def open_run(config: RunConfig, exclusive: bool = True, asked: Asked | None = None) -> Iterator[Run]:
    """Opens the run that `config` describes.

    Args:
        config: The run's settings.
        exclusive: Whether to lock the folder, so that a second process which would train in it is refused.
        asked: The call whose flags gave `config`. With it, the settings that they leave open are chosen.
    """
    keep_compilations()
    with ExitStack() as held:
        if not is_url(config.run_dir):
            run = _settled(config, asked, None)
            if run.folder.exists() and not run.folder.is_dir():
                raise UserError(f"--run_dir={run.folder} is a file; name a folder")
            if exclusive:
                lead(lambda: held.enter_context(_locked(run.folder)))
                if not all(gather(run.folder.is_dir())):
                    raise UserError(f"not every host sees --run_dir={run.folder}; name a shared folder, or a gs:// one")
            yield as_begun(run)
            return
        bucket = Bucket(config.run_dir, Path(held.enter_context(tempfile.TemporaryDirectory(prefix="assist-jax-"))))
        if exclusive:
            lead(lambda: held.enter_context(bucket.lease()))
        bucket.pull()
        try:
            yield as_begun(_settled(config, asked, bucket))
        except UserError as error:
            raise UserError(str(error).replace(str(bucket.local), bucket.url)) from error
        if is_leader():
            bucket.push()


def _settled(config: RunConfig, asked: Asked | None, bucket: Bucket | None) -> Run:
    if asked is None or not (config.data and config.run_dir):
        return Run(config, bucket=bucket)
    data, folder = (
        Prepared(Path(config.data).expanduser()),
        bucket.local if bucket else Path(config.run_dir).expanduser(),
    )
    names = [name for name in ("train", "dev", "noisy_dev") if data.has(name)]
    config, choices = settle(config, asked, folder, lambda: {name: data.split(name) for name in names})
    return Run(config, bucket=bucket, data=data, choices=choices)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise in_use(folder) from None
    with lock:
        clear_drafts(folder)
        clear_drafts(folder / "checkpoints")
        yield
