"""`benchmark` as a function."""

from typing import Any

from assist_jax.api.corpora import Location
from assist_jax.config import BenchmarkConfig
from assist_jax.runtime.console import shows_progress
from assist_jax.settings import Settings
from assist_jax.timing.harness import run_benchmark


@shows_progress
def measure_speed(*, recipe: Location | None = None, **flags: Any) -> dict[str, Any]:
    """Times training and rollout beside PyTorch, as `assist-jax benchmark` does.

    Each side runs in a process of its own, so a script must call this under `if __name__ == "__main__":`.

    Args:
        recipe: The name of a recipe, or the path of a flagfile. The other arguments override it.
        **flags: The flags of `benchmark`, such as `encoder`, `batch_size` and `data`.

    Returns:
        What `benchmark --json` prints.
    """
    from assist_jax.timing.workload import timed_config

    settings = Settings(recipe, **flags)
    return run_benchmark(timed_config(settings), settings.of(BenchmarkConfig))
