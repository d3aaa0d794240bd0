"""Matrix products, GELU and LayerNorm in mixed precision.

Weights are always float32. With bfloat16, products read bfloat16 operands and accumulate in float32, and the
activations between layers are stored as bfloat16. With float32, every function here is the plain operation.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

SPREAD = nnx.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
"""Initialises weights as PyTorch's Linear does, which is what the published learning rates were tuned for."""


def matmul_precision(dtype: Any) -> AbstractContextManager[Any]:
    """Returns the context in which to trace a network whose activations have this `dtype`.

    By default a GPU rounds the operands of a float32 product to TF32, and a TPU to bfloat16. For float32 the context
    forbids that, so that all devices compute the same thing.
    """
    context: AbstractContextManager[Any] = jax.default_matmul_precision(
        "highest" if dtype == jnp.float32 else "default"
    )
    return context


def product(spec: str, a: jax.Array, b: jax.Array, dtype: Any, result_dtype: Any = jnp.float32) -> jax.Array:
    """Computes `einsum(spec, a, b)` with both operands rounded to `dtype`, in the backward pass too.

    Left to itself, JAX would multiply a float32 gradient by a bfloat16 operand, which runs at float32 speed. Each
    operand's gradient has that operand's own type, so a float32 weight's is not rounded.

    Args:
        spec: An einsum formula in which every index is in at least two of the three terms.
        a: The left operand.
        b: The right operand.
        dtype: The type in which the operands are multiplied.
        result_dtype: The type in which the result is written, if `dtype` is not float32.
    """
    if dtype == jnp.float32:
        return jnp.einsum(spec, a, b)
    return _rounded(spec, dtype, (a.dtype, b.dtype, result_dtype), a, b)


def in_float32(function: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
    """Computes `function(*arrays)` in float32, and returns the result in the type of the first array.

    This is for cheap work, such as an activation function or LayerNorm. With bfloat16 arrays the backward pass does
    that work again, so that no float32 intermediate has to be kept in memory.
    """
    dtype = arrays[0].dtype
    if dtype == jnp.float32:
        return function(*arrays)
    result: jax.Array = jax.checkpoint(lambda *xs: function(*(x.astype(jnp.float32) for x in xs)).astype(dtype))(
        *arrays
    )
    return result


class Dense(nnx.Linear):
    """A linear layer that multiplies in its `dtype`, adds its bias in float32, and returns the type of its input."""

    def __call__(self, inputs: jax.Array, out_sharding: Any = None) -> jax.Array:
        """Maps `inputs` of shape [items, in_features] to [items, out_features]. `out_sharding` is ignored."""
        return _with_bias(product("ni,io->no", inputs, self.kernel[...], self.dtype, inputs.dtype), self)

    def rounded(self, inputs: jax.Array) -> jax.Array:
        """Applies the layer with its bias rounded to the type of `inputs`, so that cuBLAS adds it in the product."""
        assert self.bias is not None
        return _add_rounded(product("ni,io->no", inputs, self.kernel[...], self.dtype, inputs.dtype), self.bias[...])


def together(inputs: jax.Array, *layers: Any) -> list[jax.Array]:
    """Applies several `Dense` layers to the same inputs.

    In float32 they are one wide product, which a CPU runs faster than several narrow ones. Otherwise each has its own,
    since on an accelerator it costs more to split the result.

    Args:
        inputs: [items, in_features].
        *layers: Layers of the same size and `dtype`.

    Returns:
        The inputs, and then each layer's output, [items, out_features]. A residual sum should take these inputs, so
        that its gradient is added within the layers' own products.
    """
    if inputs.dtype != jnp.float32:
        same, *copies = _copies(inputs, 1 + len(layers))
        return [same, *(layer.rounded(own) for layer, own in zip(layers, copies, strict=True))]
    kernels = jnp.hstack([layer.kernel[...] for layer in layers])
    outputs = jnp.hsplit(product("ni,io->no", inputs, kernels, layers[0].dtype, inputs.dtype), len(layers))
    return [inputs, *map(_with_bias, outputs, layers)]


def _with_bias(outputs: jax.Array, layer: Any) -> jax.Array:
    """Adds the bias in float32, which also makes its gradient a float32 sum."""
    biased: jax.Array = outputs + layer.bias[...]
    return biased.astype(outputs.dtype)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def _copies(x: jax.Array, count: int) -> list[jax.Array]:
    """Hides from XLA that some arrays are the same, so that it does not join their products."""
    hidden: list[jax.Array] = jax.lax.optimization_barrier([x] * count)
    return hidden


# XLA lets cuBLAS add a sum to a product only if the product is the left operand, or the sum is no product itself.
_copies.defvjp(
    lambda x, count: (_copies(x, count), None),
    lambda count, _, gradients: (reduce(lambda total, gradient: gradient + total, gradients),),
)


@jax.custom_vjp
def _add_rounded(outputs: jax.Array, bias: jax.Array) -> jax.Array:
    return outputs + bias.astype(outputs.dtype)


_add_rounded.defvjp(
    lambda outputs, bias: (_add_rounded(outputs, bias), None),
    lambda _, gradient: (gradient, gradient.sum(0, dtype=jnp.float32)),
)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _rounded(spec: str, dtype: Any, types: tuple[Any, ...], a: jax.Array, b: jax.Array) -> jax.Array:
    """Computes `product`. `types` holds the types of `a`, of `b` and of the result."""
    return _forward(spec, dtype, types, a, b)[0]


def _forward(spec: str, dtype: Any, types: tuple[Any, ...], a: jax.Array, b: jax.Array) -> tuple[jax.Array, Any]:
    a, b = a.astype(dtype), b.astype(dtype)
    return _multiply(spec, a, b, types[2]), (a, b)


def _backward(spec: str, dtype: Any, types: tuple[Any, ...], saved: Any, gradient: jax.Array) -> tuple[jax.Array, ...]:
    (a, b), (left, right, out), gradient = saved, spec.replace("->", ",").split(","), gradient.astype(dtype)
    return (
        _multiply(f"{out},{right}->{left}", gradient, b, types[0]),
        _multiply(f"{left},{out}->{right}", a, gradient, types[1]),
    )


def _multiply(spec: str, a: jax.Array, b: jax.Array, result_dtype: Any) -> jax.Array:
    """Multiplies two rounded operands in the form that the device computes fastest."""

    def on_cpu(a: jax.Array, b: jax.Array) -> jax.Array:
        # XLA uses a CPU's bfloat16 instructions only if the result is float32 and the left operand is summed over its
        # last axis. It would undo a plain transposition, but not one that is flattened behind a barrier.
        if spec == "ni,no->io":
            transposed = jax.lax.optimization_barrier(a.T.ravel()).reshape(a.shape[::-1])
            return jnp.dot(transposed, b, preferred_element_type=jnp.float32).astype(result_dtype)
        return jnp.einsum(spec, a, b, preferred_element_type=jnp.float32).astype(result_dtype)

    result: jax.Array = jax.lax.platform_dependent(
        a, b, cpu=on_cpu, default=partial(jnp.einsum, spec, preferred_element_type=result_dtype)
    )
    return result


_rounded.defvjp(_forward, _backward)


# GELU and LayerNorm for 16-bit activations, written so that XLA moves as few bytes as it can.
#
# On an accelerator their time is that of reading and writing memory. Left to itself, XLA keeps a float32 copy of each
# residual sum, and computes GELU in a kernel of its own.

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
