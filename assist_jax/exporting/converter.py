"""Converts a JAX function to ONNX with jax2onnx 0.13.0, whose internals this file alone knows."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import jax2onnx
import onnx_ir
from jax import lax
from jax.extend import core
from jax2onnx.plugins.jax import lax as lax_plugins
from onnx_ir.passes.common import RemoveUnusedNodesPass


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


def convert(function: Callable[..., Any], inputs: Mapping[str, Any], outputs: Sequence[str], path: Path) -> None:
    """Writes the graph of `function` to `path`, and its weights beside it, where no limit of 2 GB applies.

    Args:
        function: A function from arrays to a list of arrays.
        inputs: The shape and the type of each argument, by its name. A size may be symbolic.
        outputs: The names of the results.
        path: The file to write.

    Raises:
        NotImplementedError: If the function uses an operation that jax2onnx lacks.
    """
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs.values()]
    # jax2onnx swaps functions of JAX and Flax for its own while it traces, so it is only shown the finished trace.
    with jax.disable_jit():  # This also unrolls scans.
        traced = jax.make_jaxpr(function)(*shapes)
    for plugin in pkgutil.iter_modules(lax_plugins.__path__):
        import_module(f"{lax_plugins.__name__}.{plugin.name}")
    import_module("jax2onnx.plugins.jax.core.dim_as_value")
    with (
        # A trace needs only the plugins above. The others take ten times as long to import, and some fail to.
        mock.patch("jax2onnx.plugins.plugin_system._already_imported_plugins", True),
        # Its optimiser takes a symbolic size as equal to any other, and so drops reshapes that are needed.
        mock.patch("jax2onnx.converter.conversion_api.optimize_graph"),
    ):
        model = jax2onnx.to_onnx(
            partial(run_rewritten, traced), shapes, return_mode="ir", input_names=list(inputs), output_names=outputs
        )
    RemoveUnusedNodesPass()(model)
    for value in (value for node in model.graph for value in node.outputs if not value.is_graph_output()):
        value.shape = value.type = None  # Some are incomplete, and onnxruntime infers them all.
    onnx_ir.save(model, path, external_data=f"{path.name}.data")
