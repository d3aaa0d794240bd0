"""GELU and LayerNorm for 16-bit activations, written so that XLA moves as few bytes as it can.

On an accelerator their time is that of reading and writing memory. Left to itself, XLA keeps a float32 copy of each
residual sum, and computes GELU in a kernel of its own.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

_SLOPE, _CUBIC = (2 / math.pi) ** 0.5, 0.044715


@jax.custom_vjp
def gelu(x: jax.Array) -> jax.Array:
    """Computes GELU in its tanh form, which cuBLAS can apply within a product. It is within 0.0005 of the exact one."""
    result: jax.Array = jax.lax.platform_dependent(x, cuda=jax.nn.gelu, default=_gelu_in_float32)
    return result


def _gelu_in_float32(x: jax.Array) -> jax.Array:
    return jax.nn.gelu(x.astype(jnp.float32)).astype(x.dtype)


def _gelu_backward(x: jax.Array, gradient: jax.Array) -> tuple[jax.Array]:
    # The barriers keep XLA from sharing float32 terms with other kernels, which would take them through memory.
    x, gradient = jax.lax.optimization_barrier((x, gradient))
    wide = x.astype(jnp.float32)
    half = (1 + jnp.tanh(_SLOPE * wide * (1 + _CUBIC * wide * wide))) / 2
    slope = half * (1 + 2 * _SLOPE * wide * (1 - half) * (1 + 3 * _CUBIC * wide * wide))
    return (jax.lax.optimization_barrier((gradient * slope).astype(x.dtype)),)


gelu.defvjp(lambda x: (gelu(x), x), _gelu_backward)


@partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def layer_norm(x: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float, dtype: Any) -> jax.Array:
    """Normalises float32 `x`, [items, width], and returns it in `dtype`. It is stored in that type meanwhile."""
    return _norm_forward(x, scale, bias, epsilon, dtype)[0]


def _norm_forward(x: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: float, dtype: Any) -> tuple[jax.Array, Any]:
    stored, sums, squares = jax.lax.optimization_barrier((x.astype(dtype), x.sum(-1), jnp.square(x).sum(-1)))
    mean = sums[:, None] / len(scale)
    factor = jax.lax.rsqrt(jnp.maximum(squares[:, None] / len(scale) - mean**2, 0) + epsilon)
    return ((stored - mean) * factor * scale + bias).astype(dtype), (stored, mean, factor, scale)


def _norm_backward(epsilon: float, dtype: Any, saved: Any, gradient: jax.Array) -> tuple[jax.Array, ...]:
    """Goes over the rows twice: for their sums, and then for the gradient. Each pass normalises them for itself."""
    (x, mean, factor, scale), gradient = jax.lax.optimization_barrier((saved, gradient))
    scaled = gradient * scale
    sums = scaled.sum(-1, keepdims=True), (scaled * (x - mean) * factor).sum(-1, keepdims=True)
    x, gradient, (level, along) = jax.lax.optimization_barrier((x, gradient, sums))
    normal = (x - mean) * factor
    of_x = factor * (gradient * scale - (level + normal * along) / len(scale))
    return of_x, (gradient * normal).sum(0), gradient.sum(0, dtype=jnp.float32)


layer_norm.defvjp(_norm_forward, _norm_backward)
