"""Rewrites the JAX primitives that jax2onnx lacks, or gets wrong, in terms of simpler ones."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core


def run_rewritten(traced: Any, *arguments: Any) -> list[Any]:
    """Computes a closed jaxpr with its calls inlined, and with the primitives in `_RULES` replaced."""
    jaxpr = traced.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *arguments], strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [v.val if isinstance(v, core.Literal) else values[v] for v in variables]

    for equation in jaxpr.eqns:
        primitive, operands = equation.primitive, read(equation.invars)
        if rule := _RULES.get(primitive.name):
            results = rule(primitive, *operands, **equation.params)
        else:
            results = primitive.bind(*operands, **equation.params)
        values.update(zip(equation.outvars, results if primitive.multiple_results else [results], strict=True))
    return read(jaxpr.outvars)


def _with_batch_indices(indices: jax.Array, axes: Sequence[int]) -> jax.Array:
    """Puts each index vector's own place along these axes in front of it, which is all that a batched lookup means."""
    places = [lax.broadcasted_iota(indices.dtype, (*indices.shape[:-1], 1), int(axis)) for axis in axes]
    return jnp.concatenate([*places, indices], axis=-1)


def _gather(primitive: Any, operand: jax.Array, indices: jax.Array, dimension_numbers: Any, **params: Any) -> Any:
    if operand.dtype == bool:  # As in `_select`.
        return _gather(primitive, jnp.int32(operand), indices, dimension_numbers, **params) > 0
    offsets, collapsed, indexed, batched, index_axes = (tuple(map(int, axes)) for axes in dimension_numbers)
    plain = lax.GatherDimensionNumbers(offsets, tuple(sorted(batched + collapsed)), batched + indexed)
    return primitive.bind(operand, _with_batch_indices(indices, index_axes), dimension_numbers=plain, **params)


def _scatter(
    primitive: Any, operand: jax.Array, indices: jax.Array, updates: jax.Array, dimension_numbers: Any, **params: Any
) -> Any:
    window, inserted, indexed, batched, index_axes = (tuple(map(int, axes)) for axes in dimension_numbers)
    plain = lax.ScatterDimensionNumbers(window, tuple(sorted(batched + inserted)), batched + indexed)
    return primitive.bind(operand, _with_batch_indices(indices, index_axes), updates, dimension_numbers=plain, **params)


def _select(primitive: Any, which: jax.Array, *cases: jax.Array) -> Any:
    """Chooses among booleans as integers, because onnxruntime has no `Where` for them."""
    if cases[0].dtype != bool:
        return primitive.bind(which, *cases)
    return primitive.bind(which, *(jnp.int32(case) for case in cases)) > 0


def _remainder(primitive: Any, x: jax.Array, y: jax.Array) -> Any:
    """Divides integers instead, because jax2onnx's own rule fails on a symbolic size."""
    return x - lax.div(x, y) * y if jnp.issubdtype(x.dtype, jnp.integer) else primitive.bind(x, y)


_RULES: dict[str, Callable[..., Any]] = {
    "custom_jvp_call": lambda _, *operands, call_jaxpr, **params: run_rewritten(call_jaxpr, *operands),
    "stack": lambda _, *parts, axis: lax.concatenate([lax.expand_dims(part, [axis]) for part in parts], axis),
    "unstack": lambda _, x, axis: [lax.index_in_dim(x, i, axis, keepdims=False) for i in range(x.shape[axis])],
    "select_n": _select,
    "rem": _remainder,
    "gather": _gather,
    "scatter": _scatter,
    "scatter-add": _scatter,
}
