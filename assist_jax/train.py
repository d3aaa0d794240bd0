"""Trains one tracker: the auxiliary one on the clean set, or the primary one on noisy and pseudo labels.

assist-jax train --recipe=best_gpu --stage=aux
assist-jax train --recipe=best_gpu --stage=primary --alpha=0.4
"""

from typing import Any

from assist_jax import commands
from assist_jax.runs.api import train_model
from assist_jax.runs.tables import trial_note

OWN_FLAGS: commands.FlagGroups = {
    "Common": "stage recipe data run_dir encoder alpha seed max_steps overwrite plugins",
    **commands.STAGE_FLAGS,
    **commands.HOST_FLAGS,
}


def main() -> None:
    """Trains the stage, unless it is done."""
    commands.show(train_model(**commands.given_flags()), _summary)


def _summary(training: dict[str, Any]) -> str:
    epoch, metric = training["best_epoch"], training["validation_metric"].upper()
    score = training["validation_scores"][epoch - 1]
    line = f"{training['path']}: {training['validation']} {metric} {score:.2f} at epoch {epoch}"
    return "\n".join([line, *trial_note(training.get("max_steps"))])


if __name__ == "__main__":
    commands.run(main, many_hosts=True, own_flags=OWN_FLAGS)
