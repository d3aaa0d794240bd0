"""Builds the frozen slot/value cache. Later stages do so themselves if it is missing or stale.

assist-jax embed --recipe=best_gpu
"""

from assist_jax import commands
from assist_jax.runs.api import embed_schema

OWN_FLAGS: commands.FlagGroups = {
    "Common": "recipe data run_dir encoder encoder_revision value_vectors",
    "Candidates": "candidates heldout_share",
    **commands.HOST_FLAGS,
}


def main() -> None:
    """Builds the cache, or finds it up to date."""
    cache = embed_schema(**commands.given_flags())
    commands.show(cache, "{path}: {slots} slots and {values} distinct values".format_map)


if __name__ == "__main__":
    commands.run(main, many_hosts=True, own_flags=OWN_FLAGS)
