"""Compiles a tracker's programs with XLA's real GPU compiler, on a machine that has no GPU."""

import os
import subprocess
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from assist_jax.storage import cache_folder, replacing

_TOOLS = (
    "nvidia-cuda-nvcc==13.5.37",
    "nvidia-nvvm==13.5.79",
    "nvidia-cuda-crt==13.5.79",
    "nvidia-cuda-runtime==13.5.76",
)
_CHIP = {
    "name": '"NVIDIA H100 80GB HBM3"',
    "cuda_compute_capability": "{ major: 9 feature_extension: ACCELERATED_FEATURES }",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84_942_979_072,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    **{f"registers_per_{unit}_limit": 2**16 for unit in ("block", "core")},
    **{f"block_dim_limit_{axis}": most for axis, most in zip("xyz", (2**31 - 1, 65535, 65535), strict=True)},
    **{f"thread_dim_limit_{axis}": most for axis, most in zip("xyz", (1024, 1024, 64), strict=True)},
    **{f"{part}_version": '"13.0.0"' for part in ("driver", "runtime")},
}
"""An H100 SXM, by the figures that the OpenXLA project gives for it."""
_CUDNN = (9, 12)
OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
"""Tuning needs a chip, so every matrix product is left to cuBLAS."""


def enter_environment() -> None:
    """Starts this program again with the GPU compiler's packages, which are installed in a folder of their own."""
    folder = cache_folder() / f"h100-jax{version('jaxlib')}"
    if str(folder) in sys.path:
        return
    if not folder.exists():
        wanted = [*(f"jax-cuda13-{part}=={version('jaxlib')}" for part in ("plugin", "pjrt")), *_TOOLS]
        print(f"Installing XLA's GPU compiler into {folder}", file=sys.stderr)
        with replacing(folder) as draft:
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", f"--target={draft}"]
            subprocess.run([*pip, *wanted], check=True, stdout=sys.stderr)
    paths = os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))
    changed = {"PYTHONPATH": paths, "JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}
    changed["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # A stored program could not be read back without a chip.
    os.execve(sys.executable, sys.orig_argv, os.environ | changed)


def h100s(count: int) -> Any:
    """Returns the `Devices` of a host with this many H100s, for which programs can be compiled but not run."""
    from jax._src.cudnn import fused_attention_stablehlo as cudnn
    from jax.experimental.topologies import get_topology_desc

    from assist_jax.runtime.devices import Devices

    # Before JAX lowers a call of cuDNN, it would ask the driver for these.
    cudnn.check_cudnn_version = lambda: 10_000 * _CUDNN[0] + 100 * _CUDNN[1]
    cudnn.check_compute_capability = lambda _: True
    chip = " ".join(f"{name}: {value}" for name, value in _CHIP.items())
    target = (
        f'platform_name: "CUDA" device_description_str: {_CHIP["name"]} gpu_device_info {{ {chip} }} '
        f"dnn_version_info {{ major: {_CUDNN[0]} minor: {_CUDNN[1]} }}"
    )
    return Devices(get_topology_desc(platform="cuda", target_config=target, topology=f"1x1x{count}").devices)


def lowered(lower: Any, arguments: Sequence[Any], shardings: Sequence[Any]) -> Any:
    """Calls a jitted function's `lower` with the shapes of these arguments, each with its sharding."""
    import jax

    def placed(tree: Any, sharding: Any) -> Any:
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding) if hasattr(x, "dtype") else x, tree
        )

    return lower(*map(placed, arguments, shardings))
