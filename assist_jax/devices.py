"""The mesh, the arithmetic that suits it, and the persistent compilation cache."""

import os
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from assist_jax.storage import cache_folder


class Devices:
    """Data parallelism: a batch is split by rows, and everything else is replicated."""

    def __init__(self, devices: Sequence[Any] | None = None) -> None:
        self.mesh = Mesh(np.array(jax.devices() if devices is None else devices), ("rows",))
        self.count: int = self.mesh.size
        self.platform: str = self.mesh.devices.flat[0].platform
        self.by_rows = NamedSharding(self.mesh, PartitionSpec("rows"))
        self.replicated = NamedSharding(self.mesh, PartitionSpec())

    def shard(self, batch: Any) -> Any:
        """Splits every array of `batch` along its first axis."""
        return jax.device_put(batch, self.by_rows)

    def replicate(self, tree: Any) -> Any:
        """Puts a copy of `tree` on every device."""
        return jax.device_put(tree, self.replicated)

    def dtype(self, precision: str) -> Any:
        """The encoder's number type for a value of `--precision`."""
        if precision == "auto":
            return jnp.float32 if self.platform == "cpu" else jnp.bfloat16
        return {"float32": jnp.float32, "bfloat16": jnp.bfloat16}[precision]

    def describe(self) -> str:
        """For logs and results, such as `8 x NVIDIA H100`."""
        return f"{self.count} x {self.mesh.devices.flat[0].device_kind}"


def keep_compilations() -> None:
    """Stores compiled programs in the user's cache folder, or where JAX_COMPILATION_CACHE_DIR says."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "xla"))
    # By default JAX skips what compiles in under a second, which is most of a small model's start-up.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
