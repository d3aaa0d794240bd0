"""Plots JGA against training time for the read-once tracker and for AUX-DST, both on BERT-tiny and the noisy labels.

    python benchmarks/learning_curves.py data/multiwoz24 curves.svg

Each has its recipe's settings and the epochs below. They train in turns, and are scored on the whole of dev, which
neither learns from. The time is that of the steps, without compiling or scoring.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import jax
import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from assist_jax.runs.initial_model import starting_model
from assist_jax.runs.run import Run
from assist_jax.runs.training_data import training_data
from assist_jax.runtime.process import keep_freed_memory
from assist_jax.scoring.plots import STYLE, to_svg
from assist_jax.scoring.scores import score
from assist_jax.settings import Settings
from assist_jax.training.batches import prefetch
from assist_jax.training.trainer import Trainer

TRACKERS = {"read-once": ("fast", 2), "AUX-DST, with one turn of history": ("cpu", 1)}
"""The recipe of each, and its epochs. Both trackers copy values."""
SHARES = (0, 0.1, 0.2, 0.35, 0.55, 0.75, 1)


def curve(run: Run, epochs: int) -> Iterator[tuple[float, float]]:
    """Trains the run's baseline, and yields the minutes so far and the JGA at each of `SHARES` of its steps."""
    stage, gold = run.stages["baseline"], run.dialogues("dev")
    settings, model = stage.settings, starting_model(run, stage)
    data, predictor = training_data(run, stage, model).data, model.predictor(run.devices)
    trainer = Trainer(model, data, settings.training, epochs, stage.learning_rate, run.devices)
    trainer.start()
    trainer.step(trainer.batch(0)[0]).block_until_ready()
    seconds = 0.0
    for first, last in pairwise(np.maximum(1, np.round(np.array(SHARES) * epochs * trainer.steps)).astype(int)):
        began = time.perf_counter()
        for batch, _ in prefetch(trainer.batch, range(first, last)):
            trainer.step(batch)
        jax.block_until_ready(trainer.state)
        seconds += time.perf_counter() - began
        predictor.set_params(trainer.params(last))
        yield seconds / 60, score(gold, predictor.rollout(gold), run.schema.slots).summary()["jga"] or 0.0


@mpl.rc_context(STYLE)
def draw(curves: dict[str, list[tuple[float, float]]]) -> str:
    """Returns the plot as SVG."""
    figure = Figure(figsize=(5.5, 3.2), layout="constrained")
    axes = figure.subplots()
    for (name, points), colour, marker in zip(curves.items(), ("#0072b2", "#d55e00"), "os", strict=True):
        axes.plot(*zip(*points, strict=True), color=colour, marker=marker, markersize=4, label=name)
    axes.set(xlabel="minutes of training", ylabel="JGA on dev", xlim=0, ylim=0)
    axes.grid(axis="y", color="#e5e5e5")
    axes.legend(loc="lower right", frameon=False)
    return to_svg(figure)


def main() -> None:
    """Prints each point when it is known, and writes the plot."""
    keep_freed_memory()
    curves: dict[str, list[tuple[float, float]]] = {name: [] for name in TRACKERS}
    with tempfile.TemporaryDirectory() as folder:
        running = [
            curve(Run(Settings(recipe, data=sys.argv[1], run_dir=folder).run), epochs)
            for recipe, epochs in TRACKERS.values()
        ]
        for points in zip(*running, strict=True):
            for (name, own), (minutes, jga) in zip(curves.items(), points, strict=True):
                own.append((minutes, jga))
                print(f"{name}: {jga:.2f} JGA after {minutes:.2f} minutes", flush=True)
    Path(sys.argv[2]).write_text(draw(curves), encoding="utf-8")


if __name__ == "__main__":
    main()
