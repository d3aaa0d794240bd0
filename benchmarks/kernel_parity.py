"""Checks and times each attention kernel that this device can run, and prints JSON.

    python benchmarks/kernel_parity.py

An accelerator gets the shape of best_gpu's step. On a CPU the Pallas kernels are emulated, at a smaller size, and
are not timed.
"""

import json
import time
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from assist_jax.nn.dropout import NO_DROPOUT
from assist_jax.nn.fused import has_pallas
from assist_jax.nn.kernels import BY_PLATFORM, Case, Kernel, disagreement, variants
from assist_jax.runtime.devices import Devices


def milliseconds(kernel: Kernel, case: Case, rows: int) -> float:
    """Returns the median time of a forward and a backward pass, over `rows` rows of three turns each."""
    qkv = jax.random.normal(jax.random.key(0), (3, rows, case.tokens, case.heads, case.depth), case.dtype)
    segment_ids = jnp.tile(jnp.arange(case.tokens) * 3 // case.tokens, (rows, 1))

    @jax.jit
    @jax.grad
    def step(x: jax.Array, segment_ids: jax.Array) -> jax.Array:
        return jnp.square(kernel(x[0], x[1], x[2], segment_ids, NO_DROPOUT, case.dtype, 3)).sum()

    times = []
    for _ in range(8):
        began = time.perf_counter()
        step(qkv, segment_ids).block_until_ready()
        times.append(time.perf_counter() - began)
    return round(1e3 * float(np.median(times[1:])), 2)


def main() -> None:
    """Prints the results, which pass if no kernel disagrees with the plain one and one of the device's own ran."""
    devices = Devices()
    on_cpu, own = devices.platform == "cpu", BY_PLATFORM.get(devices.platform, ())
    case = Case(512 if on_cpu else 128, 12, 64, devices.dtype("auto"))
    kernels: dict[str, Any] = {}
    names = [name for name in ("plain", *own, *("pallas", "splash") * on_cpu) if name != "pallas" or has_pallas()]
    for variant in (variant for name in names for variant in variants(name)):
        kernel, name = replace(variant, interpret=variant.name not in ("plain", *own)), variant.label
        tried = Case(256, 2, 64, jnp.bfloat16) if kernel.interpret else case
        try:
            error = disagreement(kernel, tried)
            kernels[name] = {"error": error, "agrees": error <= tried.tolerance, "emulated": kernel.interpret}
            if not kernel.interpret:
                kernels[name]["milliseconds"] = milliseconds(kernel, case, 4 if on_cpu else 144)
        except Exception as failure:  # What one kernel raises must not hide the others' results.
            kernels[name] = {"failure": f"{type(failure).__name__}: {failure}"[:2000]}
    usable = any(k.get("agrees") and not k["emulated"] for name, k in kernels.items() if name != "plain")
    passed = usable and all(k.get("agrees", True) for k in kernels.values())
    print(
        json.dumps(
            {"passed": passed, "devices": devices.describe(), "jax": jax.__version__, "kernels": kernels}, indent=1
        )
    )


if __name__ == "__main__":
    main()
