"""Times the encoder's matrix products alone, in XLA and in PyTorch, to show which gaps in speed are XLA's.

python benchmarks/products.py
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

from assist_jax.display.table import Cell, Table
from assist_jax.runtime.process import keep_freed_memory

TOKENS = 1152
WIDTHS = {"BERT-tiny": 128, "MiniLM-L6": 384, "BERT-base": 768}
PRODUCTS = {"forward": "ni,io->no", "input's gradient": "no,io->ni", "weights' gradient": "ni,no->io"}


def best_seconds(calls: list[Callable[[], Any]]) -> list[float]:
    """Returns the shortest time of each call. They take turns, so that a change in the machine affects all alike."""
    best = [np.inf] * len(calls)
    for _ in range(3):
        for number, call in enumerate(calls):
            time.sleep(0.05)  # The other library's threads spin for a while after their work.
            for _ in range(4):
                began = time.perf_counter()
                jax.block_until_ready(call())
                best[number] = min(best[number], time.perf_counter() - began)
    return best


def main() -> None:
    """Prints the GFLOP/s of the feed-forward block's first product and of its two gradients, for each width."""
    keep_freed_memory()
    rows: list[list[Cell]] = []
    for encoder, width in WIDTHS.items():
        sizes = {"n": TOKENS, "i": width, "o": 4 * width}
        for name, spec in PRODUCTS.items():
            shapes = [[sizes[index] for index in term] for term in spec.split("->")[0].split(",")]
            operands = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes]
            ours = partial(jax.jit(partial(jnp.einsum, spec)), *jax.device_put(operands))
            seconds = best_seconds([ours, partial(torch.einsum, spec, *map(torch.from_numpy, operands))])
            rows.append([encoder, name, *(round(8 * TOKENS * width**2 / each / 1e9) for each in seconds)])
    print(Table(("encoder", "product", "XLA", "PyTorch"), rows).text())


if __name__ == "__main__":
    main()
