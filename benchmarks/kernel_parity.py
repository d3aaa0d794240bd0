"""Checks and times each attention kernel that this device can run, and prints JSON.

    python benchmarks/kernel_parity.py

On a CPU the Pallas kernels are emulated, at a smaller size, and are not timed.
"""

import json
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from assist_jax.nn.dropout import NO_DROPOUT
from assist_jax.nn.kernels import BY_PLATFORM, Case, Kernel, disagreement
from assist_jax.runtime.devices import Devices


def milliseconds(kernel: Kernel, case: Case, rows: int) -> float:
    """Of the forward and the backward pass, over rows of three turns."""
    qkv = jax.random.normal(jax.random.key(0), (3, rows, case.tokens, case.heads, case.depth))
    segment_ids = jnp.tile(jnp.arange(case.tokens) * 3 // case.tokens, (rows, 1))
    step = jax.jit(
        jax.grad(lambda x, segment_ids: jnp.square(kernel(x[0], x[1], x[2], segment_ids, NO_DROPOUT, case.dtype)).sum())
    )
    times = []
    for _ in range(8):
        began = time.perf_counter()
        step(qkv, segment_ids).block_until_ready()
        times.append(time.perf_counter() - began)
    return round(1e3 * float(np.median(times[1:])), 2)


def main() -> None:
    """Passes if no kernel that ran disagrees with the plain one, and at least one of the device's own ran."""
    devices = Devices()
    on_cpu, own = devices.platform == "cpu", BY_PLATFORM.get(devices.platform, ())
    case = Case(512, 12, 64, devices.dtype("auto"))
    kernels: dict[str, Any] = {}
    for name in ("plain", *own, *(("pallas", "splash") if on_cpu else ())):
        kernel = Kernel(name, interpret=name not in ("plain", *own))
        tried = Case(256, 2, 64, jnp.bfloat16) if kernel.interpret else case
        try:
            error = disagreement(kernel, tried)
            kernels[name] = {"error": error, "agrees": error <= tried.tolerance, "emulated": kernel.interpret}
            if not kernel.interpret:
                kernels[name]["milliseconds"] = milliseconds(kernel, case, 4 if on_cpu else 48)
        except Exception as failure:  # What one kernel raises must not hide the others' results.
            kernels[name] = {"failure": f"{type(failure).__name__}: {failure}"[:2000]}
    passed = all(k.get("agrees", True) for k in kernels.values()) and any(kernels[name].get("agrees") for name in own)
    print(
        json.dumps(
            {"passed": passed, "devices": devices.describe(), "jax": jax.__version__, "kernels": kernels}, indent=1
        )
    )


if __name__ == "__main__":
    main()
