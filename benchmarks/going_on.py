"""Teaches a trained tracker new slots with `--init_model`, beside the same short run from the pretrained encoder.

    python benchmarks/going_on.py data/multiwoz24 runs/going_on

The first model is the recipe `open` on MultiWOZ without the labels of two services. Both short runs have all the
slots, one epoch of every fourth noisy dialogue, and the recipe's finish. The run folder must be new.
"""

import sys
import time
from pathlib import Path
from typing import Any

from assist_jax import Dialogue, fit, load_corpus
from assist_jax.runtime.process import keep_freed_memory

NEW_SERVICES = ("attraction-", "taxi-")


def without_new_slots(dialogues: list[Dialogue]) -> list[Dialogue]:
    """Returns the dialogues without the labels of `NEW_SERVICES`."""
    return [
        dialogue.relabelled(
            {slot: value for slot, value in state.items() if not slot.startswith(NEW_SERVICES)}
            for state in dialogue.states
        )
        for dialogue in dialogues
    ]


def main() -> None:
    """Prints each run's time, from its start to its last score, and its test JGA over its own slots."""
    keep_freed_memory()
    splits, folder = load_corpus(sys.argv[1]).splits, Path(sys.argv[2])
    folder.mkdir(parents=True)
    train, dev, test = (list(splits[name]) for name in ("train", "dev", "test"))
    earlier = load_corpus(train=without_new_slots(train), dev=without_new_slots(dev), test=without_new_slots(test))
    later = load_corpus(train=train[::4], dev=dev, test=test)
    runs: dict[str, tuple[Any, dict[str, Any]]] = {
        "first": (earlier, {}),
        "going_on": (later, {"primary_epochs": 1, "init_model": folder / "first" / "primary"}),
        "afresh": (later, {"primary_epochs": 1}),
    }
    for name, (corpus, flags) in runs.items():
        began = time.perf_counter()
        jga = fit(corpus, recipe="open", run_dir=folder / name, **flags).scores["primary"]["jga"]
        print(f"{name}: {jga:.2f} JGA after {(time.perf_counter() - began) / 60:.1f} minutes", flush=True)


if __name__ == "__main__":
    main()
