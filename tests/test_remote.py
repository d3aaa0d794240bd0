"""Run folders in a bucket, for which fsspec's store in memory stands in."""

import itertools
import uuid
from contextlib import suppress

import fsspec
import jax
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from support import assert_close, small_config, train

from assist_jax import Tracker, UserError
from assist_jax.runs import opening
from assist_jax.runs import run as run_module
from assist_jax.runs.assist import run_assist
from assist_jax.runtime.devices import Devices
from assist_jax.storage import buckets, replacing
from assist_jax.storage.buckets import Bucket, local_model
from assist_jax.trackers.model import Model
from assist_jax.training.loop import Monitor


@pytest.fixture
def url():
    return f"memory://{uuid.uuid4()}/run"


def test_a_stopped_run_goes_on_from_the_bucket_alone(finished, data, url, monkeypatch, caplog):
    def stop(*_):
        raise KeyboardInterrupt

    caplog.set_level("INFO", "assist_jax")
    monkeypatch.setattr(run_module, "Devices", lambda: Devices(jax.devices()[:1]))
    config = small_config(data, url, checkpoint_secs=0.0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt), opening.open_run(config) as run:
        patch.setattr(Monitor, "end_epoch", stop)
        train(run, "aux")
    assert not run.folder.exists()
    with opening.open_run(config.changed(checkpoint_secs=600.0)) as run:
        run_assist(run)
    assert "aux: resumed at step" in caplog.text
    store, root = fsspec.core.url_to_fs(url)
    assert store.exists(f"{root}/results.json") and not store.find(f"{root}/checkpoints")
    with local_model(f"{url}/primary") as folder:
        assert_close(Model.load(folder).params, Model.load(finished.folder / "primary").params, 0)
    with (
        pytest.raises(UserError, match=f"{url}/aux was made with --seed=0"),
        opening.open_run(config.changed(seed=1)) as run,
    ):
        train(run, "aux")
    with pytest.raises(UserError, match="nope is not a model folder"):
        Tracker.load(f"{url}/nope")


def test_an_upload_that_is_cut_at_any_point_leaves_a_whole_folder(url, tmp_path, monkeypatch):
    def write(bucket, version):
        with replacing(bucket.local / "model") as draft:
            (draft / "checkpoint").mkdir(parents=True)
            for name in ("settings.json", "checkpoint/a", f"checkpoint/only-{version}"):
                (draft / name).write_text(version)
        bucket.push()

    def fetched(place, name):
        Bucket(place, tmp_path / name).pull()
        return sorted(file.read_text() for file in (tmp_path / name).rglob("*") if file.is_file())

    def failing(method, countdown):
        return lambda *arguments, **options: method(*arguments, **options) if next(countdown) > 0 else 1 / 0

    seen = []
    for allowed in range(15):
        bucket = Bucket(f"{url}{allowed}", tmp_path / f"writer{allowed}")
        write(bucket, "old")
        with monkeypatch.context() as patch:
            countdown = itertools.count(allowed, -1)
            for name in ("put_file", "pipe_file", "rm_file"):
                patch.setattr(MemoryFileSystem, name, failing(getattr(MemoryFileSystem, name), countdown))
            with suppress(UserError):
                write(bucket, "new")
        seen.append(fetched(bucket.url, f"reader{allowed}"))
        write(bucket, "last")
        assert fetched(bucket.url, f"later{allowed}") == ["last"] * 3
    assert {tuple(files) for files in seen} == {("old",) * 3, ("new",) * 3}


def test_a_model_that_was_copied_into_a_bucket_by_hand_loads(finished, url):
    store, root = fsspec.core.url_to_fs(url)
    store.put(str(finished.folder / "primary"), f"{root}/mine", recursive=True)
    with local_model(f"{url}/mine/") as folder:
        assert Model.load(folder).schema == Model.load(finished.folder / "primary").schema


def test_a_live_lease_is_refused_and_a_dead_one_taken_over(url, tmp_path, monkeypatch):
    monkeypatch.setattr(buckets, "LEASE_SECONDS", 0.6)
    first, second = Bucket(url, tmp_path), Bucket(url, tmp_path)
    with first.lease(), pytest.raises(UserError, match="another process"), second.lease():
        pass
    store, root = fsspec.core.url_to_fs(url)
    store.pipe_file(f"{root}/.lease", b"of a process that was killed")
    with second.lease():
        assert b"killed" not in store.cat_file(f"{root}/.lease")
    assert not store.exists(f"{root}/.lease")
