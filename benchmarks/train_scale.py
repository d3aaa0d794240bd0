"""How training's time and memory grow with ten times the data, and with ten times the candidates.

    python benchmarks/train_scale.py

It uses AUX-DST with BERT-tiny's shape, one turn of history, batch 32, and generated dialogues with MultiWOZ's sizes.
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from assist_jax.config import RunConfig
from assist_jax.display.table import Table
from assist_jax.runtime.devices import keep_compilations
from assist_jax.runtime.process import keep_freed_memory
from assist_jax_timing.jax_side import JaxSide
from assist_jax_timing.workers import peak_bytes
from assist_jax_timing.workload import build_workload

SIZES = {"MultiWOZ's size": (7904, 1), "10 x dialogues": (79040, 1), "10 x candidates": (7904, 10)}


def measure(dialogues: int, candidates_times: int) -> list[Any]:
    """A row of the table."""
    keep_freed_memory()
    keep_compilations()
    config = RunConfig.from_flat(
        primary_model="aux_dst", encoder="scratch:L-2_H-128_A-2", history_turns=1, max_length=160, batch_size=32
    )
    began = time.perf_counter()
    workload = build_workload(config, dialogues, candidates_times)
    side = JaxSide(workload)
    row: list[Any] = [len(workload.examples), len(workload.model.schema.index), time.perf_counter() - began]
    for work, amount in ((side.train, 15), (side.rollout, 200)):
        work(1)
        rates = []
        for _ in range(3):
            began = time.perf_counter()
            rates.append(work(amount).real_tokens / (time.perf_counter() - began))
        row.append(round(sorted(rates)[1]))
    return [*row, peak_bytes() / 1e9]


def main() -> None:
    """Measures each size in a process of its own."""
    rows = []
    for name, size in SIZES.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            rows.append([name, *process.submit(measure, *size).result()])
    print(Table(["", "turns", "candidates", "set-up s", "training tokens/s", "rollout tokens/s", "GB"], rows, 1).text())


if __name__ == "__main__":
    main()
