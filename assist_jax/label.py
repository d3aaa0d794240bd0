"""Runs the auxiliary tracker over the noisy training set, and stores its predictions as pseudo labels.

assist-jax label --recipe=best_gpu
"""

from assist_jax import commands
from assist_jax.runs.api import write_pseudo_labels

OWN_FLAGS: commands.FlagGroups = {
    "Common": "recipe data run_dir overwrite plugins",
    "Computing": "precision attention",
    **commands.HOST_FLAGS,
}


def main() -> None:
    """Writes the pseudo labels, unless they are up to date."""
    summary = "{path}: {agreement[jga]:.2f}% of {agreement[turns]} turns agree with the noisy labels"
    commands.show(write_pseudo_labels(**commands.given_flags()), summary.format_map)


if __name__ == "__main__":
    commands.run(main, many_hosts=True, own_flags=OWN_FLAGS)
