"""Compiles a training step without running it, and prints the compiler's memory analysis as JSON.

    python benchmarks/step_memory.py --recipe=gpu --data= --encoder=scratch:L-12_H-768_A-12 --precision=bfloat16

It takes the flags of `assist-jax benchmark`, and compiles for the first device that JAX finds. The figures hold for
that kind of device only: XLA's CPU compiler, for one, computes bfloat16 products on float32 copies.
"""

import json

import jax
import jax.numpy as jnp

from assist_jax import commands
from assist_jax.runtime.devices import Devices
from assist_jax.settings import Settings
from assist_jax.training.trainer import Trainer
from assist_jax_timing.workload import LEARNING_RATE, build_workload, timed_config


def main() -> None:
    """Prints what the step was compiled for, and the gigabytes that it needs."""
    workload, devices = build_workload(timed_config(Settings(**commands.given_flags()))), Devices(jax.devices()[:1])
    trainer = Trainer(workload.model, workload.data, workload.config, 1, LEARNING_RATE, devices)
    memory, layout = trainer.lower(trainer.batch(0)[0]).compile().memory_analysis(), trainer.batches.padded
    sizes = {
        "arguments": memory.argument_size_in_bytes,
        "new_outputs": memory.output_size_in_bytes - memory.alias_size_in_bytes,  # The state is updated in place.
        "temporaries": memory.temp_size_in_bytes,
    }
    report = {
        "compiled_for": devices.describe(),
        "jax": jax.__version__,
        "precision": jnp.dtype(devices.dtype(workload.config.precision)).name,
        "attention": trainer.kernel.label,
        "step": f"{layout.rows} x {layout.tokens} tokens",
        "gb": {name: round(size / 1e9, 2) for name, size in (sizes | {"total": sum(sizes.values())}).items()},
    }
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    commands.run(main)
