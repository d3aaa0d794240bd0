"""Runs each side of the benchmark in a process of its own, so that its peak memory can be measured apart."""

import multiprocessing
import os
import re
import resource
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import psutil

from assist_jax.config import RunConfig
from assist_jax.console import show_messages
from assist_jax.errors import UserError
from assist_jax.runtime.process import keep_freed_memory, release_freed_memory

_CONTAINERS = ("while", "conditional", "call")
_SHOWN = 8


def trace(folder: str, work: Callable[[], Any]) -> dict[str, float]:
    """Traces `work` into `folder`, and returns the shares of the kinds of operation that took longest."""
    import jax  # Not at the top, where it would count towards the memory of the PyTorch sides.

    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with jax.profiler.trace(folder, create_perfetto_trace=True, profiler_options=options):
        work()
    newest = max(Path(folder).rglob("*.xplane.pb"), key=lambda file: file.stat().st_mtime)
    spent: Counter[str] = Counter()
    for plane in jax.profiler.ProfileData.from_file(str(newest)).planes:
        for line in plane.lines:
            for event in line.events:
                kind = re.sub(r"[._]\d+|\.clone", "", event.name.split()[0].lstrip("%")) if event.name else ""
                if kind not in _CONTAINERS and (line.name == "XLA Ops" or "hlo_op" in dict(event.stats)):
                    spent[kind] += int(event.duration_ns)
    return {kind: round(time / spent.total(), 3) for kind, time in spent.most_common(_SHOWN)}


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
    from assist_jax_timing.workload import build_workload

    _held["workload"] = workload = build_workload(config)
    if name in JAX_SIDES:
        from assist_jax_timing.jax_side import JaxSide

        _held["side"] = JaxSide(workload)
    elif config.primary_model == "read_once":
        from assist_jax_timing.torch_twin import TunedReadOnce

        _held["side"] = TunedReadOnce(workload)
    else:
        from assist_jax_timing.torch_aux_dst import ReferenceStyle, Tuned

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

    return trace(folder, lambda: getattr(_held["side"], method)(amount))


_EXTRAS: dict[str, Any] = {"describe": _describe, "host_bytes": peak_bytes, "trace": _trace}
