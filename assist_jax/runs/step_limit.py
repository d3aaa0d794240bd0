"""`--max_steps`: a quick trial of a recipe, which reads a part of each split and never passes for the full run."""

from collections.abc import Mapping
from typing import Any, TypeVar

from assist_jax.errors import UserError

Item = TypeVar("Item")

_DIALOGUES_A_STEP = 10
"""They hold more turns than a step of any recipe."""


def trained_part(dialogues: list[Item], max_steps: int | None) -> list[Item]:
    """Returns the noisy dialogues that a run trains on and labels, which are all of them unless it is a trial."""
    return dialogues[: max_steps * _DIALOGUES_A_STEP] if max_steps else dialogues


def scored_part(dialogues: list[Item], max_steps: int | None) -> list[Item]:
    """Returns the dialogues that a model is validated or evaluated on, which are all of them unless it is a trial."""
    return dialogues[:max_steps]


def check_teacher(folder: object, origin: Mapping[str, Any], max_steps: int | None) -> None:
    """Refuses a teacher that was trained under another `--max_steps` than the run's, since its labels would not fit."""
    if (own := origin.get("max_steps")) != max_steps:
        made = f"is a trial of --max_steps={own}" if own else "was trained without --max_steps"
        raise UserError(f"{folder} {made}; ask for the same, or name another --run_dir")
