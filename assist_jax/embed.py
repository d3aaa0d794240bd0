"""Builds the frozen slot/value cache. Later stages do so themselves if it is missing or stale.

assist-jax embed --recipe=cpu
"""

from assist_jax import cli


def main() -> None:
    """Builds the cache, or finds it up to date."""
    config = cli.run_config()
    from assist_jax.runs import executor

    with executor.open_run(config) as run:
        cache = executor.embed(run)
    print(f"{run.shown(run.cache_path)}: {len(cache.slots)} slots and {len(cache.values)} distinct values")


if __name__ == "__main__":
    cli.run(main, many_hosts=True)
