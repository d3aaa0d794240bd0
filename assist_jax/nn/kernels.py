"""Chooses the encoder's attention kernel for a device, after checking that it agrees with the plain one."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from assist_jax.console import log
from assist_jax.errors import UserError, in_brief
from assist_jax.nn import fused
from assist_jax.nn.attention import self_attention
from assist_jax.nn.dropout import Dropout
from assist_jax.nn.precision import matmul_precision
from assist_jax.nn.turnwise import turnwise_attention
from assist_jax.runtime.devices import Devices

BY_PLATFORM = {"cpu": ("turnwise",), "gpu": ("cudnn", "pallas"), "tpu": ("splash",)}
"""The kernels that `--attention=auto` tries on each platform, in order."""
_LONG_ROW = 320
"""In rows of fewer tokens than this, `turnwise` skips too little to be faster than the plain kernel."""


@dataclass(frozen=True)
class Kernel:
    """One implementation of `self_attention`.

    `name` is a value of `--attention` other than `auto`. With a `mesh`, each device computes its own rows.
    """

    name: str = "plain"
    mesh: Any = None
    interpret: bool = False
    """Whether a Pallas kernel is emulated, which any device can do."""
    offsets: bool = False
    """Whether cuDNN is given each segment's start and length instead of a mask."""

    @property
    def label(self) -> str:
        """The name for messages, which tells the two ways of calling cuDNN apart."""
        return f"{self.name} (with offsets)" if self.offsets else self.name

    def __call__(
        self,
        q: jax.Array,
        k: jax.Array,
        v: jax.Array,
        segment_ids: jax.Array,
        dropout: Dropout,
        dtype: Any,
        max_segments: int | None = None,
    ) -> jax.Array:
        """Lets each token attend to the tokens of its own segment.

        Args:
            q: The queries, [rows, tokens, heads, depth].
            k: The keys, of the same shape.
            v: The values, of the same shape.
            segment_ids: [rows, tokens]. A segment's tokens are consecutive, and padding, marked -1, comes last.
            dropout: The source of masks for the attention weights. Only `plain` and `turnwise` can drop any.
            dtype: The type in which products are computed.
            max_segments: The most segments in a row. cuDNN can use offsets only if this is given.

        Returns:
            The attended values, with the shape and type of `v`. Those of padding are finite but meaningless.
        """
        if self.name == "plain":
            return self_attention(q, k, v, segment_ids, dropout, dtype)
        rate = dropout.attention_rate
        if rate and self.name != "turnwise":
            raise ValueError(f"the {self.name} kernel has no attention dropout")
        attend: Any = partial(self._fused, dtype, max_segments)
        if self.name == "turnwise":
            attend = partial(turnwise_attention, rate=rate)
        if self.mesh is not None:
            rows = PartitionSpec("rows")
            specs = (*[rows] * 5, PartitionSpec())
            attend = jax.shard_map(attend, mesh=self.mesh, in_specs=specs, out_specs=rows, check_vma=False)
        attended: jax.Array = attend(q, k, v, segment_ids, jnp.arange(len(q)), dropout.next_salts(rate))
        return attended.astype(v.dtype)

    def _fused(self, dtype: Any, max_segments: int | None, *arrays: jax.Array) -> jax.Array:
        q, k, v, segment_ids, *_ = arrays
        tokens, depth = q.shape[1], q.shape[3]
        padding = ((0, 0), (0, -tokens % fused.BLOCK), (0, 0), (0, 0))
        q = q if self.name == "cudnn" else q * depth**-0.5
        q, k, v = (jnp.pad(x.astype(dtype), padding) for x in (q, k, v))
        segment_ids = jnp.pad(segment_ids, padding[:2], constant_values=-1)
        if self.name != "cudnn":
            attended = {"pallas": fused.pallas, "splash": fused.splash}[self.name](q, k, v, segment_ids, self.interpret)
        elif self.offsets and max_segments:
            attended = fused.cudnn_with_offsets(q, k, v, segment_ids, max_segments)
        else:
            attended = fused.cudnn_with_mask(q, k, v, segment_ids)
        return attended[:, :tokens]


def variants(name: str) -> list[Kernel]:
    """Returns the ways to call the kernel of this name, in the order in which they are tried."""
    return [Kernel(name, offsets=True), Kernel(name)] if name == "cudnn" else [Kernel(name)]


@dataclass(frozen=True)
class Case:
    """The shape, the number type and the attention dropout rate that a step needs from a kernel."""

    tokens: int
    heads: int
    depth: int
    dtype: Any
    dropout: float = 0.0
    gradients: bool = True
    """Whether the backward pass is needed too."""
    plain_only: bool = False
    """Whether the encoder has a relative bias or a sliding window, and so a plain implementation of its own."""

    @property
    def tolerance(self) -> float:
        """The largest `disagreement` that rounding in this number type can explain."""
        return 1e-4 if self.dtype == jnp.float32 else 3e-2


def disagreement(kernel: Kernel, case: Case) -> float:
    """Runs `kernel` and the plain float32 kernel on the same random inputs, and compares them.

    Args:
        kernel: The kernel under test.
        case: The shape and settings to test it with.

    Returns:
        The largest difference in any output or gradient, as a share of the largest value.
    """
    rng, shape = np.random.default_rng(0), (2, case.tokens, case.heads, case.depth)
    q, k, v, upstream = rng.standard_normal((4, *shape), np.float32)
    bounds = np.array([[0.1, 0.35, 0.93], [0.7, 1, 1]]) * case.tokens
    segment_ids = (np.arange(case.tokens)[:, None] >= bounds[:, None]).sum(-1, dtype=np.int32)
    segment_ids[segment_ids == 3] = -1

    def results(
        kernel: Kernel, dtype: Any, segment_ids: jax.Array, upstream: jax.Array, *qkv: jax.Array
    ) -> list[jax.Array]:
        def attend(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
            attended = kernel(q, k, v, segment_ids, Dropout(jax.random.key(0), 0, case.dropout), dtype, 3)
            return jnp.where(segment_ids[..., None, None] >= 0, attended, 0)

        if not case.gradients:
            return [attend(*qkv)]
        attended, backward = jax.vjp(attend, *qkv)
        return [attended, *backward(upstream)]

    def run(kernel: Kernel, dtype: Any) -> np.ndarray:
        with matmul_precision(dtype):
            return np.array(jax.jit(partial(results, kernel, dtype))(segment_ids, upstream, q, k, v))

    wanted = run(Kernel(), jnp.float32)
    return float(np.abs(run(kernel, case.dtype) - wanted).max() / np.abs(wanted).max())


def choose_kernel(wanted: str, devices: Devices, case: Case) -> Kernel:
    """Returns a kernel that runs on these devices and agrees with the plain one.

    Args:
        wanted: The value of `--attention`. `auto` tries the platform's kernels, and falls back on the plain one.
        devices: Where the kernel will run.
        case: What the step needs from it.

    Raises:
        UserError: If a kernel was named, and fails or disagrees.
    """
    kernel = _checked(wanted, devices.platform, case)
    return replace(kernel, mesh=devices.mesh) if kernel.name != "plain" and devices.count > 1 else kernel


@lru_cache
def _checked(wanted: str, platform: str, case: Case) -> Kernel:
    # Fused kernels round to bfloat16, so float32 on an accelerator stays with the plain one.
    pays = case.tokens >= _LONG_ROW and case.dtype == jnp.float32 if platform == "cpu" else case.dtype != jnp.float32
    names = (wanted,) if wanted != "auto" else BY_PLATFORM.get(platform, ()) if pays and not case.plain_only else ()
    for name in names:
        if name == "plain":
            break
        for kernel in variants(name):
            if (fault := _fault(kernel, case)) is None:
                return kernel
            if kernel.offsets and not (case.dropout or case.plain_only):
                log.info(f"cuDNN is not given offsets, so a mask is tried: {fault}")
        if wanted != "auto":
            raise UserError(f"--attention={name} cannot be used: {fault}; --attention=auto picks a kernel that can")
        log.warning(f"the {name} attention kernel is not used: {fault}")
    return Kernel()


def _fault(kernel: Kernel, case: Case) -> str | None:
    """Returns the reason why a kernel cannot be used, or None if it can."""
    if case.plain_only:
        return "this encoder's attention has a relative bias or a sliding window, which only the plain kernel computes"
    if case.dropout and kernel.name != "turnwise":
        return "it has no attention dropout, and needs --attention_dropout=0"
    if kernel.name == "pallas" and not fused.has_pallas():
        return f"JAX {jax.__version__} no longer has it"
    try:
        error = disagreement(kernel, replace(case, tokens=min(case.tokens, 128)) if kernel.name == "turnwise" else case)
    except Exception as failure:  # Compilers, drivers and missing libraries each raise their own kinds.
        return f"it failed here ({in_brief(failure)})"
    return None if error <= case.tolerance else f"it is off the plain kernel's result by {error:.2g}"


@dataclass(frozen=True)
class Execution:
    """The choices in computing the encoder that change its result by no more than rounding."""

    kernel: Kernel = Kernel()
    remat: bool = False
    """Whether each layer is computed again for the gradient, to save the memory of its activations."""
    mesh: Any = None
    """The devices among which the optimiser divides its work, if there are several."""


PLAIN = Execution()
