"""Matrix products whose operands may be bfloat16 and whose result is always float32."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

SPREAD = nnx.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
"""New weights as PyTorch's Linear draws them, which the published rates were tuned for."""


def product(spec: str, a: jax.Array, b: jax.Array, dtype: Any) -> jax.Array:
    """`einsum(spec, a, b)` with both operands rounded to `dtype`, in the backward pass too.

    Left to itself, JAX would multiply the float32 gradient by a bfloat16 operand, which runs at float32 speed.
    Every index must be in at least two of the three terms.
    """
    return jnp.einsum(spec, a, b) if dtype == jnp.float32 else _rounded(spec, dtype, a, b)


class Dense(nnx.Linear):
    """A linear layer over [items, features] that multiplies in its `dtype`, and adds and returns in float32."""

    def __call__(self, inputs: jax.Array, out_sharding: Any = None) -> jax.Array:
        """[items, in] to [items, out]."""
        assert self.bias is not None
        return product("ni,io->no", inputs, self.kernel[...], self.dtype) + self.bias[...]


def together(inputs: jax.Array, *layers: Any) -> list[jax.Array]:
    """What each of some `Dense` layers of one size gives, from one product: a wide one runs faster than narrow ones."""
    outputs = product("ni,io->no", inputs, jnp.hstack([layer.kernel[...] for layer in layers]), layers[0].dtype)
    return [part + layer.bias[...] for part, layer in zip(jnp.hsplit(outputs, len(layers)), layers, strict=True)]


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _rounded(spec: str, dtype: Any, a: jax.Array, b: jax.Array) -> jax.Array:
    return _forward(spec, dtype, a, b)[0]


def _forward(spec: str, dtype: Any, a: jax.Array, b: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    a, b = a.astype(dtype), b.astype(dtype)
    return jnp.einsum(spec, a, b, preferred_element_type=jnp.float32), (a, b)


def _backward(spec: str, dtype: Any, saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array, ...]:
    (a, b), (left, right, out) = saved, spec.replace("->", ",").split(",")
    return _forward(f"{out},{right}->{left}", dtype, gradient, b)[0], _forward(
        f"{left},{out}->{right}", dtype, a, gradient
    )[0]


_rounded.defvjp(_forward, _backward)
