"""Compiles every program of a pipeline, of `predict` and of a served `Tracker` for an H100, with no GPU.

    python benchmarks/compile_h100_all.py [RECIPE ...]

A short run on the demo corpus is made on the CPU, in an accelerator's precision. Whenever it calls a jitted function
of ours with new shapes, that call is also compiled by the GPU compiler, with cuDNN's attention. The encoder is one
layer, since further layers add no other kind of operation. It takes some minutes, and so is no part of CI.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from typing import Any
from unittest.mock import patch

from h100_compiler import OPTIONS, enter_environment, h100s, lowered

SHORT: dict[str, Any] = {
    "input": "demo",
    "encoder": "scratch:L-1_H-128_A-2",
    "max_steps": 2,
    "batch_size": 32,
    "precision": "bfloat16",
}


def compile_beside(jit: Callable[..., Any], gpu: Any, done: list[str]) -> Callable[..., Any]:
    """Returns a stand-in for `jax.jit`, whose functions are compiled for `gpu` before they run on the CPU."""
    import jax

    from assist_jax.nn.kernels import Kernel

    attend, seen = Kernel.__call__, set()

    def with_cudnn(
        kernel: Kernel, q: Any, k: Any, v: Any, segment_ids: Any, dropout: Any, dtype: Any, *rest: Any, **named: Any
    ) -> Any:
        is_fused = dtype != jax.numpy.float32 and not dropout.attention_rate
        own = replace(kernel, name="cudnn" if is_fused else "plain", offsets=is_fused)
        return attend(own, q, k, v, segment_ids, dropout, dtype, *rest, **named)

    def jitted(function: Any, **options: Any) -> Any:
        on_cpu = jit(function, **options)
        if not getattr(function, "__module__", "").startswith("assist_jax"):
            return on_cpu

        @wraps(function)
        def call(*arguments: Any, **named: Any) -> Any:
            leaves = jax.tree.leaves((arguments, named))
            key = (function, str([getattr(x, "shape", x) for x in leaves]))
            if key not in seen and not any(isinstance(x, jax.core.Tracer) for x in leaves):
                seen.add(key)
                began = time.monotonic()
                with patch.object(Kernel, "__call__", with_cudnn):  # A new function is traced anew.
                    again = partial(jit(wraps(function)(partial(function)), **options).lower, **named)
                    lowered(again, arguments, [gpu.replicated] * len(arguments)).compile(OPTIONS)
                done.append(function.__qualname__)
                print(f"compiled {function.__module__}.{done[-1]} in {time.monotonic() - began:.0f} s", flush=True)
            return on_cpu(*arguments, **named)

        return call

    return jitted


def main() -> None:
    """Lists each program as it compiles. One that does not ends the script with the compiler's error."""
    enter_environment()
    import jax

    gpu, done = h100s(1), list[str]()
    jax.jit = compile_beside(jax.jit, gpu, done)
    import assist_jax
    from assist_jax.models.model import Architecture

    quick = Architecture.quick_precision
    patch.object(Architecture, "quick_precision", lambda architecture, _: quick(architecture, gpu)).start()
    for recipe in sys.argv[1:] or ["best_gpu"]:
        with tempfile.TemporaryDirectory() as work:
            run = assist_jax.fit(recipe=recipe, data=f"{work}/data", run_dir=f"{work}/run", **SHORT)
            assist_jax.predict_states(f"{work}/run/primary", f"{work}/data", split="test")
            run.tracker().start().update(system="", user="i need a hotel in the north")
    print(f"{len(done)} programs compiled for {gpu.describe()}")
    sys.exit(not done)


if __name__ == "__main__":
    main()
