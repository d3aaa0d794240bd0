"""Measures the CPU time that a whole pipeline would take beside one H100: the host's own work, and compiling.

    python benchmarks/host_work.py multiwoz24.zip multiwoz21.zip

The run is `best_gpu`'s, from the zips to its scores. Each step and rollout is compiled for an H100 when the run first
needs it, but none is computed: a step changes nothing, and a rollout fills five slots, as MultiWOZ's turns do on
average. The candidates get random vectors, so the encoder's own program is not counted, nor are the kernels' checks.
"""

import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from pkgutil import resolve_name
from typing import Any
from unittest import mock

import numpy as np
from h100_compiler import OPTIONS, enter_environment, h100s, lowered

_PARTS = {
    "reading and preparing the corpus": ("runs.api:prepare_if_named", "corpus.prepared:Prepared.split"),
    "tokenising": ("trackers.read_once.inputs:ReadOnceInputs.tokenize_dialogues",),
    "making examples": ("runs.executor:training_data", "runs.executor:starting_model"),
    "packing and building batches": ("training.batches:Batches.__init__", "training.batches:Batches.share"),
    "the rollouts' batches and states": ("trackers.read_once.predictor:ReadOncePredictor._read",),
    "writing and reading pseudo labels": ("runs.executor:write_labels", "runs.pseudo_labels:PseudoLabels.load"),
    "saving models": ("models.model:Model.save",),
}
_FILLED = 5
_spent: dict[str, float] = defaultdict(float)
_open: dict[int, list[str]] = defaultdict(list)


def timed(part: str, function: Callable[..., Any], clock: Callable[[], float] = time.thread_time) -> Any:
    """Returns `function`, whose time now counts towards `part`, and not towards the part that calls it."""

    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        callers, began, on_thread = _open[threading.get_ident()], clock(), time.thread_time()
        callers.append(part)
        try:
            return function(*arguments, **named)
        finally:
            _spent[callers.pop()] += clock() - began
            for caller in callers[-1:]:
                _spent[caller] -= time.thread_time() - on_thread

    return call


def stand_ins(compiled: Counter[str]) -> dict[str, Any]:
    """Returns what replaces each piece of work on the device. `compiled` counts the programs."""
    import jax
    from h100_programs import first_kernel

    from assist_jax.trackers.read_once.rollout import RANKS, rollout_step
    from assist_jax.training.step import train_step

    gpu, known, lock = h100s(1), set(), threading.Lock()

    def compile_once(name: str, function: Any, arguments: tuple[Any, ...]) -> None:
        with lock:
            key = (function, *((x.shape, x.dtype) for x in jax.tree.leaves(arguments)))
            if key not in known:
                known.add(key)
                compiled[name] += 1
                shardings = [gpu.replicated] * len(arguments)
                build = lambda: lowered(function.lower, arguments, shardings).compile(OPTIONS)  # noqa: E731
                timed("compiling", build, time.process_time)()

    def step_of(*settings: Any) -> Any:
        def step(*arguments: Any) -> Any:
            compile_once("steps", train_step(*settings), arguments)
            return arguments[0], np.float32(1)

        return step

    def rollout_of(*settings: Any) -> Any:
        def rollout(params: Any, constants: Any, batch: Any, memory: Any) -> Any:
            compile_once("rollouts", rollout_step(*settings), (params, constants, batch, memory))
            ids, counts = np.zeros((*batch["scope"].shape, RANKS), np.int32), np.asarray(constants["chunk_counts"])
            ids[..., :_FILLED, 0] = np.asarray(constants["entry_ids"])[(np.cumsum(counts) - counts)[:_FILLED], 1]
            return (ids, np.broadcast_to(np.eye(RANKS, dtype=np.float32)[0], ids.shape)), memory

        return rollout

    def vectors(encoder: Any, texts: list[str], mean: bool) -> np.ndarray:
        return np.random.default_rng(0).standard_normal((len(texts), encoder.shape.hidden_size), np.float32)

    def kernel(_: str, devices: Any, case: Any) -> Any:
        return first_kernel(gpu, case)

    return {
        "training.trainer:train_step": step_of,
        "training.trainer:choose_kernel": kernel,
        "training.trainer:_copied": dict,
        "training.loop:all_finite": bool,
        "trackers.read_once.predictor:rollout_step": rollout_of,
        "trackers.read_once.predictor:choose_kernel": kernel,
        "encoders.cache:encode_texts": vectors,
    }


def main() -> None:
    """Prints the CPU seconds of each part of the run."""
    corpus, noisy_dev = sys.argv[1:]
    enter_environment()
    import assist_jax
    from assist_jax.runtime.devices import Devices
    from assist_jax.runtime.process import collect_garbage_seldom, keep_freed_memory

    collect_garbage_seldom()  # The commands do these two.
    keep_freed_memory()
    compiled, on_cpu = Counter[str](), Devices.__init__
    replaced = stand_ins(compiled)
    replaced |= {name: timed(part, resolve_name(f"assist_jax.{name}")) for part in _PARTS for name in _PARTS[part]}

    def as_gpu(self: Devices, devices: Any = None) -> None:
        on_cpu(self, devices)
        self.platform = "gpu"

    with ExitStack() as stack:
        for name, function in (replaced | {"runtime.devices:Devices.__init__": as_gpu}).items():
            stack.enter_context(mock.patch(f"assist_jax.{name.replace(':', '.')}", function))
        stack.enter_context(mock.patch("assist_jax.runs.run_folder.jax.default_backend", lambda: "gpu"))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        flags: dict[str, Any] = {"data": f"{folder}/data", "run_dir": f"{folder}/run", "safeguards": False}
        assist_jax.fit(recipe="best_gpu", input=corpus, noisy_dev=noisy_dev, **flags)
    total = time.process_time()
    parts = sorted(_spent.items(), key=lambda own: -own[1])
    for part, seconds in (*parts, ("the rest", total - sum(_spent.values())), ("all", total)):
        print(f"{part:36}{seconds:7.1f} CPU seconds")
    print(f"It compiled {compiled['steps']} step(s) and {compiled['rollouts']} rollout(s).")


if __name__ == "__main__":
    main()
