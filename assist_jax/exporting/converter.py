"""Converts a JAX function to ONNX with jax2onnx 0.13.0, whose internals this file alone knows."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax2onnx
import onnx_ir
from jax2onnx.plugins.jax import lax as lax_plugins
from onnx_ir.passes.common import RemoveUnusedNodesPass

from assist_jax.exporting.rewriting import run_rewritten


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
