"""Scores a trained tracker by a rollout.

assist-jax evaluate --recipe=best_gpu --stage=primary --split=test
"""

from assist_jax import commands
from assist_jax.runs.api import evaluate_model
from assist_jax.runs.tables import scores_table

OWN_FLAGS: commands.FlagGroups = {
    "Common": "recipe data run_dir stage split json fga_lambda plugins",
    **commands.HOST_FLAGS,
}


def main() -> None:
    """Prints the scores, and stores the predictions in the run folder."""
    flags = commands.given_flags()
    commands.show(evaluate_model(**flags), lambda report: scores_table({flags.get("stage", "primary"): report}))


if __name__ == "__main__":
    commands.run(main, many_hosts=True, own_flags=OWN_FLAGS)
