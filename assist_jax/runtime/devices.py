"""Describes the devices that a job runs on, and sets up JAX's persistent compilation cache."""

import os
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from assist_jax.console import pause
from assist_jax.storage import cache_folder


class Devices:
    """A one-dimensional mesh for data parallelism: a batch is split by rows, and everything else is replicated.

    Args:
        devices: The JAX devices to use. By default, all those of all hosts.
    """

    def __init__(self, devices: Sequence[Any] | None = None) -> None:
        chosen = sorted(jax.devices() if devices is None else devices, key=lambda device: device.process_index)
        self.mesh = Mesh(np.array(chosen), ("rows",))
        self.hosts = len({device.process_index for device in chosen})
        self.host = jax.process_index() if self.hosts > 1 else 0
        self.count: int = self.mesh.size
        self.platform: str = self.mesh.devices.flat[0].platform
        self.by_rows = NamedSharding(self.mesh, PartitionSpec("rows"))
        self.replicated = NamedSharding(self.mesh, PartitionSpec())

    def shard(self, batch: Any) -> Any:
        """Splits every array of `batch` among the devices along its first axis. Each host gives only its own rows."""
        pause()
        if self.hosts > 1:
            return jax.tree.map(lambda rows: jax.make_array_from_process_local_data(self.by_rows, rows), batch)
        return jax.device_put(batch, self.by_rows)

    def replicate(self, tree: Any) -> Any:
        """Puts a copy of `tree` on every device."""
        if self.hosts > 1:  # device_put would send it all between the hosts, to check that they agree.
            return jax.tree.map(lambda x: jax.make_array_from_process_local_data(self.replicated, np.asarray(x)), tree)
        return jax.device_put(tree, self.replicated)

    def local(self) -> "Devices":
        """Returns the devices that belong to this host."""
        return Devices(self.mesh.local_devices) if self.hosts > 1 else self

    def dtype(self, precision: str) -> Any:
        """Returns the type of the encoder's activations for a value of `--precision`, or for `float16`."""
        if precision == "auto":
            return jnp.float32 if self.platform == "cpu" else jnp.bfloat16
        return {"float32": jnp.float32, "bfloat16": jnp.bfloat16, "float16": jnp.float16}[precision]

    def describe(self) -> str:
        """Returns a description for logs and results, such as `8 x NVIDIA H100`."""
        return f"{self.count} x {self.mesh.devices.flat[0].device_kind}" + f" on {self.hosts} hosts" * (self.hosts > 1)


def compiler_options() -> dict[str, Any]:
    """Returns a large program's options. XLA's older CPU emitters, gone in JAX 0.11, compile in far less memory."""
    has_both = jax.default_backend() == "cpu" and jax.__version_info__ < (0, 11)
    return {"xla_cpu_use_fusion_emitters": False} if has_both else {}


def keep_compilations() -> None:
    """Stores compiled programs in `$JAX_COMPILATION_CACHE_DIR`, or else in the user's cache folder.

    Among several hosts, JAX lets only the first one write the cache, so it helps only in a folder that all of them
    read. The user's cache folder may be on each host's own disk, so several hosts keep no cache unless the variable is
    set.
    """
    several_hosts = jax.distributed.is_initialized() and jax.process_count() > 1
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and not several_hosts:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "xla"))
    # By default JAX skips what compiles in under a second, which is most of a small model's start-up.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
