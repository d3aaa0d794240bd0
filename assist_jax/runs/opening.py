"""Opens a run folder, on a disk or in a bucket, and keeps a second writer out of it."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from assist_jax.config import RunConfig
from assist_jax.corpus.prepared import Prepared
from assist_jax.errors import UserError
from assist_jax.runs.added_flags import as_begun
from assist_jax.runs.run import Run
from assist_jax.runs.settling import Asked, settle
from assist_jax.runtime.devices import keep_compilations
from assist_jax.runtime.hosts import gather, is_leader, lead
from assist_jax.storage import clear_drafts
from assist_jax.storage.buckets import Bucket, in_use, is_url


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
