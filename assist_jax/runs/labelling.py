"""The rollout over the training set, stored a part at a time so that a stopped one can go on."""

from functools import partial
from pathlib import Path

from assist_jax.corpus.dialogue import Dialogue, count_turns
from assist_jax.inference.rollout import Predictor, Tokens, with_states
from assist_jax.runs.run import Run
from assist_jax.runtime.console import log, progress_bar
from assist_jax.storage import read_json, write_json

DIALOGUES_A_STEP = {"cpu": 1024, "accelerator": 4096}
"""On each host."""


def resumable_rollout(run: Run, predictor: Predictor, tokens: Tokens, folder: Path) -> list[Dialogue]:
    """The training set with predicted states. `folder` keeps the finished steps."""
    noisy, parts = run.dialogues("train"), sorted(folder.glob("[0-9]*.json"))
    advice = f"delete {folder} to start the stage again"
    turns = [states for part in parts for states in read_json(part, "progress", advice, ("turns",))["turns"]]
    if parts:
        log.info(f"label: resumed at step {len(parts)}")
    size = DIALOGUES_A_STEP["cpu" if run.devices.platform == "cpu" else "accelerator"] * run.devices.hosts
    with progress_bar("label", count_turns(noisy), count_turns(noisy[: len(turns)])) as bar:
        for first in range(len(turns), len(noisy), size):
            part = predictor.track(tokens[first : first + size], bar.update)
            turns += part
            if len(turns) < len(noisy):
                run.write(partial(write_json, folder / f"{first:010}.json", "progress", {"turns": part}))
    predictor.warn_of_cuts()
    return [with_states(dialogue, tracked) for dialogue, tracked in zip(noisy, turns, strict=True)]
