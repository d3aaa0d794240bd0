"""The encoder's attention kernels: which suits a device, and the check that it agrees with the plain one."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from assist_jax.errors import UserError, in_brief
from assist_jax.nn.attention import self_attention
from assist_jax.nn.dropout import Dropout
from assist_jax.nn.turnwise import turnwise_attention
from assist_jax.runtime.console import log
from assist_jax.runtime.devices import Devices

BY_PLATFORM = {"cpu": ("turnwise",), "gpu": ("cudnn", "pallas"), "tpu": ("splash",)}
"""The kernels that `auto` tries, in order."""
_LONG_ROW = 320
"""In shorter rows `turnwise` has too little to skip."""
_BLOCK = 128


@dataclass(frozen=True)
class Kernel:
    """A way to compute `self_attention`. With a `mesh`, each device computes its own rows."""

    name: str = "plain"
    mesh: Any = None
    interpret: bool = False
    """Whether a Pallas kernel is emulated, which any device can do."""

    def __call__(
        self, q: jax.Array, k: jax.Array, v: jax.Array, segment_ids: jax.Array, dropout: Dropout, dtype: Any
    ) -> jax.Array:
        """q, k, v and the result: [rows, tokens, heads, depth]. What padding gets is finite, and means nothing."""
        if self.name == "plain":
            return self_attention(q, k, v, segment_ids, dropout, dtype)
        rate = dropout.attention_rate
        if rate and self.name != "turnwise":
            raise ValueError(f"the {self.name} kernel has no attention dropout")
        attend: Any = partial(turnwise_attention, rate=rate) if self.name == "turnwise" else partial(self._fused, dtype)
        if self.mesh is not None:
            rows = PartitionSpec("rows")
            specs = (*[rows] * 5, PartitionSpec())
            attend = jax.shard_map(attend, mesh=self.mesh, in_specs=specs, out_specs=rows, check_vma=False)
        attended: jax.Array = attend(q, k, v, segment_ids, jnp.arange(len(q)), dropout.next_salts(rate))
        return attended

    def _fused(
        self, dtype: Any, q: jax.Array, k: jax.Array, v: jax.Array, segment_ids: jax.Array, *_: Any
    ) -> jax.Array:
        tokens, depth = q.shape[1], q.shape[3]
        padding = ((0, 0), (0, -tokens % _BLOCK), (0, 0), (0, 0))
        q, k, v = (jnp.pad(x.astype(dtype), padding) for x in (q * depth**-0.5, k, v))
        segment_ids = jnp.pad(segment_ids, padding[:2], constant_values=-1)
        fused = {"cudnn": _cudnn, "pallas": _pallas, "splash": _splash}[self.name]
        return fused(q, k, v, segment_ids, self.interpret)[:, :tokens].astype(jnp.float32)


def _cudnn(q: jax.Array, k: jax.Array, v: jax.Array, segment_ids: jax.Array, _: bool) -> jax.Array:
    same_turn = segment_ids[:, None, :, None] == segment_ids[:, None, None, :]
    return jax.nn.dot_product_attention(q, k, v, mask=same_turn, scale=1.0, implementation="cudnn")


def _pallas(q: jax.Array, k: jax.Array, v: jax.Array, segment_ids: jax.Array, interpret: bool) -> jax.Array:
    from jax.experimental.pallas.ops.gpu import attention

    blocks = attention.BlockSizes(_BLOCK, 64, 64, 64, 64, 64)
    attended: jax.Array = attention.mha(q, k, v, segment_ids, block_sizes=blocks, interpret=interpret)
    return attended


def _splash(q: jax.Array, k: jax.Array, v: jax.Array, segment_ids: jax.Array, interpret: bool) -> jax.Array:
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    _, tokens, heads, _ = q.shape
    block = max(size for size in (128, 256, 384, 512) if tokens % size == 0)
    kernel = splash.make_splash_mha_single_device(
        splash.MultiHeadMask([splash.FullMask((tokens, tokens))] * heads),
        block_sizes=splash.BlockSizes(block, block, block, block, block, block, use_fused_bwd_kernel=True),
        interpret=interpret,
    )
    attended = jax.vmap(kernel)(
        *(jnp.swapaxes(x, 1, 2) for x in (q, k, v)), splash.SegmentIds(segment_ids, segment_ids)
    )
    return jnp.swapaxes(attended, 1, 2)


@dataclass(frozen=True)
class Case:
    """The attention that a step needs."""

    tokens: int
    heads: int
    depth: int
    dtype: Any
    dropout: float = 0.0
    gradients: bool = True

    @property
    def tolerance(self) -> float:
        """The largest `disagreement` that rounding explains."""
        return 1e-4 if self.dtype == jnp.float32 else 3e-2


def disagreement(kernel: Kernel, case: Case) -> float:
    """The largest error in outputs and gradients against the plain float32 form, as a share of the largest value."""
    rng, shape = np.random.default_rng(0), (2, case.tokens, case.heads, case.depth)
    q, k, v, upstream = rng.standard_normal((4, *shape), np.float32)
    bounds = np.array([[0.1, 0.35, 0.93], [0.7, 1, 1]]) * case.tokens
    segment_ids = (np.arange(case.tokens)[:, None] >= bounds[:, None]).sum(-1, dtype=np.int32)
    segment_ids[segment_ids == 3] = -1

    def results(
        kernel: Kernel, dtype: Any, segment_ids: jax.Array, upstream: jax.Array, *qkv: jax.Array
    ) -> list[jax.Array]:
        def attend(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
            attended = kernel(q, k, v, segment_ids, Dropout(jax.random.key(0), 0, case.dropout), dtype)
            return jnp.where(segment_ids[..., None, None] >= 0, attended, 0)

        if not case.gradients:
            return [attend(*qkv)]
        attended, backward = jax.vjp(attend, *qkv)
        return [attended, *backward(upstream)]

    def run(kernel: Kernel, dtype: Any) -> np.ndarray:
        with jax.default_matmul_precision("highest" if dtype == jnp.float32 else "default"):
            return np.array(jax.jit(partial(results, kernel, dtype))(segment_ids, upstream, q, k, v))

    wanted = run(Kernel(), jnp.float32)
    return float(np.abs(run(kernel, case.dtype) - wanted).max() / np.abs(wanted).max())


def choose_kernel(wanted: str, devices: Devices, case: Case) -> Kernel:
    """The kernel for a value of `--attention`. `auto` falls back on the plain one; a named one is refused instead."""
    kernel = _checked(wanted, devices.platform, case)
    return replace(kernel, mesh=devices.mesh) if kernel.name != "plain" and devices.count > 1 else kernel


@lru_cache
def _checked(wanted: str, platform: str, case: Case) -> Kernel:
    # Fused kernels round to bfloat16, so float32 on an accelerator stays with the plain one.
    pays = case.tokens >= _LONG_ROW and case.dtype == jnp.float32 if platform == "cpu" else case.dtype != jnp.float32
    names = (wanted,) if wanted != "auto" else BY_PLATFORM.get(platform, ()) if pays else ()
    for name in names:
        if name == "plain":
            break
        if (fault := _fault(Kernel(name), case)) is None:
            return Kernel(name)
        if wanted != "auto":
            raise UserError(f"--attention={name} cannot be used: {fault}; --attention=auto picks a kernel that can")
        log.warning(f"the {name} attention kernel is not used: {fault}")
    return Kernel()


def _fault(kernel: Kernel, case: Case) -> str | None:
    if case.dropout and kernel.name != "turnwise":
        return "it has no attention dropout, and needs --attention_dropout=0"
    try:
        error = disagreement(kernel, replace(case, tokens=min(case.tokens, 128)) if kernel.name == "turnwise" else case)
    except Exception as failure:  # Compilers, drivers and missing libraries each raise their own kinds.
        return f"it failed here ({in_brief(failure)})"
    return None if error <= case.tolerance else f"it is off the plain kernel's result by {error:.2g}"


@dataclass(frozen=True)
class Execution:
    """How the encoder is computed. None of it changes the result by more than rounding."""

    kernel: Kernel = Kernel()
    remat: bool = False
    """Whether each layer is computed again for the gradient, instead of being kept."""


PLAIN = Execution()
