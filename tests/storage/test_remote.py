"""Run folders in a bucket, for which fsspec's store in memory stands in."""

import itertools
import uuid
from contextlib import ExitStack, suppress

import fsspec
import gcsfs
import jax
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from support import assert_close, small_config, train

from assist_jax import Tracker, UserError
from assist_jax.models.model import Model
from assist_jax.runs import run as run_module
from assist_jax.runs import run_folder
from assist_jax.runs.executor import run_assist
from assist_jax.runtime.devices import Devices
from assist_jax.storage import buckets, replacing
from assist_jax.storage.buckets import Bucket, local_model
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
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt), run_folder.open_run(config) as run:
        patch.setattr(Monitor, "end_epoch", stop)
        train(run, "aux")
    assert not run.folder.exists()
    with run_folder.open_run(config.changed(checkpoint_secs=600.0)) as run:
        run_assist(run)
    assert "aux: resumed at step" in caplog.text
    store, root = fsspec.core.url_to_fs(url)
    assert store.exists(f"{root}/results.json") and not store.find(f"{root}/checkpoints")
    with local_model(f"{url}/primary") as folder:
        assert_close(Model.load(folder).params, Model.load(finished.folder / "primary").params, 0)
    with (
        pytest.raises(UserError, match=f"{url}/aux was made with --seed=0"),
        run_folder.open_run(config.changed(seed=1)) as run,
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


@pytest.fixture
def writers(url, tmp_path, monkeypatch):
    """Two buckets for one folder, each with a file of its own to upload. Their leases are short."""
    monkeypatch.setattr(buckets, "LEASE_SECONDS", 0.3)
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "results.json").write_text(name)
    return Bucket(url, tmp_path / "first"), Bucket(url, tmp_path / "second")


@pytest.fixture
def stalled(monkeypatch):
    """No lease is renewed in the background, as if its process were suspended or cut off."""
    monkeypatch.setattr(buckets.Lease, "_keep", lambda _: None)


def stored(url):
    return fsspec.open(f"{url}/results.json", "rt").open().read()


def test_a_live_lease_is_refused_and_a_released_one_is_taken_at_once(writers, url, monkeypatch, caplog):
    monkeypatch.setattr(buckets, "LEASE_SECONDS", 3.0)
    first, second = writers
    with first.lease():
        with pytest.raises(UserError, match="another process is using"), second.lease():
            pass
        first.push()
    assert stored(url) == "first"
    with caplog.at_level("INFO", "assist_jax"):
        caplog.clear()
        with second.lease():
            second.push()
    assert stored(url) == "second" and "left in use" not in caplog.text


@pytest.mark.parametrize("has_finished", [False, True])
def test_a_writer_whose_lease_was_taken_over_stores_nothing_more(writers, url, stalled, has_finished):
    first, second = writers
    with ExitStack() as old, ExitStack() as new:
        old.enter_context(first.lease())
        new.enter_context(second.lease())
        second.push()
        if has_finished:
            new.close()
        with pytest.raises(UserError, match="another process took over"):
            first.push()
        old.close()
        assert stored(url) == "second"
        if not has_finished:  # Neither the old writer's renewal nor its release has touched the new lease.
            assert second._lease._renew() and second._lease._read(2) != b"released"


def test_a_writer_that_stalled_goes_on_if_nobody_took_over(writers, url, stalled):
    with writers[0].lease():
        writers[0]._lease._renewed -= 3600
        writers[0].push()
    assert stored(url) == "first"


@pytest.mark.parametrize("rival", ["the holder renews", "another takes over"])
def test_a_takeover_that_is_beaten_at_the_last_moment_is_refused(writers, url, stalled, monkeypatch, rival):
    (first, second), pipe_file = writers, MemoryFileSystem.pipe_file

    def beaten(store, path, content, mode="overwrite"):
        if mode == "create":
            first._lease._renew() if rival == "the holder renews" else pipe_file(store, path, b"another's")
        pipe_file(store, path, content, mode=mode)

    with first.lease():
        monkeypatch.setattr(MemoryFileSystem, "pipe_file", beaten)
        with pytest.raises(UserError, match="another process is using"), second.lease():
            pass
        assert first._lease._renew() == (rival == "the holder renews")


def test_a_lease_is_taken_though_the_answer_to_its_creation_was_lost(writers, url, monkeypatch):
    pipe_file = MemoryFileSystem.pipe_file
    monkeypatch.setattr(MemoryFileSystem, "pipe_file", lambda *a, **named: [pipe_file(*a, **named) for _ in range(2)])
    with writers[0].lease():
        writers[0].push()
    assert stored(url) == "first"


def test_a_lease_outlasts_the_retries_of_gcsfs():
    pauses = sum(1 + 2**retry for retry in range(gcsfs.GCSFileSystem.retries - 1))
    assert pauses + gcsfs.core.DEFAULT_REQUESTS_TIMEOUT.sock_read < buckets.LEASE_SECONDS * 5 / 6
