import gc
import os
import shutil
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

# Set before JAX starts: four virtual devices for the sharding tests, and a compilation cache of the suite's own.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
# The tests' models are tiny: their time goes to compiling, and a second thread of PyTorch's would only spin.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true --xla_cpu_use_fusion_emitters=false "
    "--xla_cpu_parallel_codegen_split_count=1"
)
os.environ["OMP_NUM_THREADS"] = "1"
if "PYTEST_XDIST_WORKER" not in os.environ:  # Workers share the folders of the process that started them.
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("HF_HOME", str(caches / "huggingface"))
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(caches / "assist-jax" / "test-xla")
    os.environ["XDG_CACHE_HOME"] = os.environ["ASSIST_JAX_TEST_SHARED"] = tempfile.mkdtemp(prefix="assist-jax-tests-")
elif hasattr(os, "sched_setaffinity") and len(os.sched_getaffinity(0)) == int(os.environ["PYTEST_XDIST_WORKER_COUNT"]):
    # With no core to spare, a worker and its commands keep to one, and XLA starts no threads to compete for the others.
    cores, worker = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER"].removeprefix("gw"))
    with suppress(OSError):
        os.sched_setaffinity(0, [cores[worker % len(cores)]])
        # A thread that wakes then waits for its turn, and does not spin on a lock that the one it displaced holds.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))

import filelock
import pytest
from hypothesis import settings
from support import optimised_stages, read_splits, small_config, small_run, write_prepared

from assist_jax.corpus import demo
from assist_jax.runs.executor import run_assist
from assist_jax.runtime.devices import keep_compilations

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")
keep_compilations()
gc.set_threshold(50_000)  # Importing and tracing make many objects that live long.


def pytest_unconfigure():
    if "PYTEST_XDIST_WORKER" not in os.environ:
        shutil.rmtree(os.environ["ASSIST_JAX_TEST_SHARED"], ignore_errors=True)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run only the folders whose tests train no model")


def pytest_ignore_collect(collection_path, config):
    quick = ("corpus", "scoring", "text", "variants", "test_architecture.py", "test_packing.py")
    if config.getoption("quick") and collection_path.parent == Path(__file__).parent:
        return collection_path.name not in quick or None
    return None


def pytest_collection_modifyitems(items):
    """The longest files go first, so that neither process is left alone with one at the end."""
    first = ("test_demo", "test_studies", "test_trackers", "test_commands", "test_hosts", "test_alpha", "test_training")
    items.sort(key=lambda item: first.index(item.path.stem) if item.path.stem in first else len(first))


def pytest_terminal_summary(terminalreporter):
    """A skipped test checks nothing, so their number is said even when it is 0."""
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", ()))
    terminalreporter.section(f"{reasons.total()} test(s) did not run, for lack of data, a network or a browser")
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count}: {reason}", yellow=True)


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("ASSIST_JAX_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"the public corpora are not in {folder}; set ASSIST_JAX_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def multiwoz(real_data):
    return read_splits(str(real_data / "multiwoz24.zip"), {})


@pytest.fixture(scope="session")
def corpus():
    return demo.generate({"train": 120, "dev": 60, "test": 30})


@pytest.fixture(scope="session", autouse=True)
def _optimised_stages():
    with optimised_stages():
        yield


@pytest.fixture(scope="session")
def shared():
    """A folder that all the processes of this test run see."""
    return Path(os.environ["ASSIST_JAX_TEST_SHARED"], "shared")


@pytest.fixture(scope="session")
def data(corpus, shared):
    with filelock.FileLock(shared / "data.lock"):
        write_prepared(shared / "small", corpus)
    return shared / "small"


@pytest.fixture(scope="session")
def finished(data, shared):
    """A whole run, which the first process to need it trains, and which tests only read."""
    run = small_run(small_config(data, shared / "finished"))
    with filelock.FileLock(shared / "finished.lock"):
        if not (run.folder / "results.json").exists():
            run_assist(run)
    return run


@pytest.fixture
def run_copy(finished, tmp_path):
    """A copy of the finished run's folder, to change at will."""
    return Path(shutil.copytree(finished.folder, tmp_path / "run"))
