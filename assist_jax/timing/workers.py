"""Runs each side of the benchmark in a process of its own, so that its peak memory can be measured apart."""

import multiprocessing
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

import psutil

from assist_jax.config import RunConfig
from assist_jax.errors import UserError
from assist_jax.runtime.allocator import keep_freed_memory, release_freed_memory
from assist_jax.runtime.console import show_messages

JAX_SIDES = ("ours", "aux_dst")
_held: dict[str, Any] = {}
"""The workload and the side of this process, if it is a worker."""


class Worker:
    """Starts a process for one side, and passes calls on to it.

    Args:
        name: `ours`, `aux_dst`, `reference_style` or `tuned`.
        config: The settings from which the process builds its workload.
    """

    def __init__(self, name: str, config: RunConfig) -> None:
        self.name = name
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._starting = self._process.submit(_start, name, config)

    def __call__(self, method: str, *arguments: Any) -> tuple[Any, float]:
        """Calls a method of the `Side`, or one of `_EXTRAS`, and returns its result and the seconds that it took."""
        try:
            self._starting.result()
            return self._process.submit(_call, method, *arguments).result()
        except BrokenProcessPool:
            raise UserError(
                f"the {self.name} side was killed, most likely for want of memory; lower --batch_size, "
                "or time fewer sides with --baselines"
            ) from None

    def close(self) -> None:
        """Ends the process."""
        self._process.shutdown(cancel_futures=True)


def _start(name: str, config: RunConfig) -> None:
    os.dup2(2, 1)  # Standard output is the result's alone.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The sides share the accelerator.
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    if name not in JAX_SIDES:
        os.environ["JAX_PLATFORMS"] = "cpu"
    if name != "reference_style":
        keep_freed_memory()
    show_messages()
    from assist_jax.timing.workload import build_workload

    _held["workload"] = workload = build_workload(config)
    if name in JAX_SIDES:
        from assist_jax.timing.jax_side import JaxSide

        _held["side"] = JaxSide(workload)
    elif config.primary_model == "read_once":
        from assist_jax.timing.torch_twin import TunedReadOnce

        _held["side"] = TunedReadOnce(workload)
    else:
        from assist_jax.timing.torch_sides import ReferenceStyle, Tuned

        _held["side"] = (Tuned if name == "tuned" else ReferenceStyle)(workload)


def _call(method: str, *arguments: Any) -> tuple[Any, float]:
    function = _EXTRAS.get(method) or getattr(_held["side"], method)
    began = time.perf_counter()
    result = function(*arguments)
    seconds, memory = time.perf_counter() - began, psutil.virtual_memory()
    if memory.available < memory.total / 3:
        release_freed_memory()
    return result, seconds


def _describe() -> dict[str, Any]:
    import numpy as np

    workload = _held["workload"]
    lengths = workload.turn_lengths
    return {
        "dialogues": len(workload.dialogues),
        "turns": len(lengths),
        "mean_tokens": round(float(lengths.mean()), 1),
        "median_tokens": float(np.median(lengths)),
        "p99_tokens": float(np.percentile(lengths, 99)),
        "slots": len(workload.model.schema.slots),
        "candidates": len(workload.model.schema.index) + len(workload.model.schema.slots),
        "forward_flops_a_token": workload.forward_flops(),
    }


def peak_bytes() -> int:
    """Returns the most memory, in bytes, that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _trace(folder: str, method: str, amount: int) -> dict[str, float]:
    from assist_jax.timing.traces import trace

    return trace(folder, lambda: getattr(_held["side"], method)(amount))


_EXTRAS: dict[str, Any] = {"describe": _describe, "host_bytes": peak_bytes, "trace": _trace}
