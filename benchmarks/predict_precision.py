"""Counts the states that change when the encoder computes in 16 bits, as `predict` has it do on a GPU.

python benchmarks/predict_precision.py data/multiwoz24 runs/multiwoz24/primary
"""

import sys
from pathlib import Path

from assist_jax.corpus.prepared import Prepared
from assist_jax.models.model import Model
from assist_jax.runtime.devices import Devices
from assist_jax.trackers.interface import tokenize


def main(data: str, folder: str) -> None:
    """Prints, for each precision, the share of the test split's states that differ from those of float32."""
    model, dialogues = Model.load(Path(folder)), Prepared(Path(data)).split("test")
    tokens = tokenize(model.inputs, dialogues)

    def states(precision: str) -> list[dict[str, str]]:
        return [state for own in model.predictor(Devices(), precision).track(tokens) for state, _ in own]

    exact = states("float32")
    for precision in ("float16", "bfloat16"):
        changed = sum(ours != theirs for ours, theirs in zip(states(precision), exact, strict=True))
        print(f"{precision}: {changed} of {len(exact)} states change ({changed / len(exact):.2%})", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
