"""Muon (Jordan et al., 2024): a weight matrix moves along its momentum with all singular values made about equal.

The directions are scaled to the size of AdamW's (Liu et al., 2025), so that one learning rate serves both. The momentum
is AdamW's own mean of the gradients, so a checkpoint holds the same arrays under either optimiser.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec

from assist_jax.nn.precision import product

_QUINTIC = (3.4445, -4.775, 2.0315)
"""The published coefficients of a Newton-Schulz step. It drives singular values towards 1, give or take a third."""
_STEPS = 5
_MOMENTUM = 0.9
_ADAM_SIZE = 0.2
"""The usual root mean square of AdamW's direction."""
_NARROWEST = 32
"""A narrower layer, such as a few gates, has too few singular values to gain, and is left to AdamW."""
_SMALL = 768**3
"""A matrix that takes no more products than this is padded to join others, which is quicker than a stack of its own."""


def suits_muon(name: str, weight: Any) -> bool:
    """Tells whether a weight is the matrix of a hidden layer, and so no embedding, bias or narrow output."""
    return name == "kernel" and weight.ndim == 2 and min(weight.shape) >= _NARROWEST


@jax.named_scope("muon")
def muon_directions(
    means: Sequence[jax.Array], gradients: Sequence[jax.Array], dtype: Any = jnp.float32, mesh: Any = None
) -> list[jax.Array]:
    """Returns each matrix's direction of descent.

    Args:
        means: Each matrix's running mean of the gradients, which already includes this step's.
        gradients: This step's.
        dtype: The type in which products are computed. Below float32, an accelerator stacks the matrices.
        mesh: The devices that share the work of each stack, if there are several.
    """
    # Nesterov's momentum.
    ahead = [(_MOMENTUM * m + (1 - _MOMENTUM) * g).astype(dtype) for m, g in zip(means, gradients, strict=True)]
    if dtype == jnp.float32:
        found = _one_by_one(ahead)
    elif mesh is not None and mesh.size > 1:
        found = _stacked(ahead, mesh)
    else:
        found = jax.lax.platform_dependent(ahead, cpu=_one_by_one, default=_stacked)
    return [x.astype(jnp.float32) * _ADAM_SIZE * max(x.shape) ** 0.5 for x in found]


def _one_by_one(matrices: Sequence[jax.Array]) -> list[jax.Array]:
    """Orthogonalises each matrix by itself, which suits a CPU, where padding costs as much as real work."""
    return [_orthogonalised(x.T).T if len(x) > x.shape[1] else _orthogonalised(x) for x in matrices]


def _stacked(matrices: Sequence[jax.Array], mesh: Any = None) -> list[jax.Array]:
    """Orthogonalises the matrices in stacks, so that a few large products do the work of many small ones."""
    found: dict[int, jax.Array] = {}
    for shape, members in _stacks([x.shape for x in matrices]).items():
        padded = [
            jnp.pad(matrices[n], [(0, a - b) for a, b in zip(shape, matrices[n].shape, strict=True)]) for n in members
        ]
        found |= zip(members, _shared(jnp.stack(padded), mesh), strict=False)
    return [found[n][: len(x), : x.shape[1]] for n, x in enumerate(matrices)]


def _stacks(shapes: Sequence[tuple[int, ...]]) -> dict[tuple[int, ...], list[int]]:
    """Returns the shape of each stack, and the matrices in it. Padding with zeros changes no direction.

    Tall matrices do not join wide ones, since turning them round would take longer than a stack of their own.
    """
    stacks: dict[tuple[int, ...], list[int]] = {}
    for number, (rows, columns) in sorted(enumerate(shapes), key=lambda own: sorted(own[1]), reverse=True):
        fitting = ((a, b) for a, b in stacks if rows <= a and columns <= b and a * b * min(a, b) <= _SMALL)
        stacks.setdefault(next(fitting, (rows, columns)), []).append(number)
    return stacks


def _shared(stack: jax.Array, mesh: Any) -> jax.Array:
    """Orthogonalises a stack, of which each device takes a part. The result may end in some matrices of zeros."""
    if mesh is None or len(stack) < mesh.size:
        return _orthogonalised(stack)
    stack = jnp.pad(stack, ((0, -len(stack) % mesh.size), (0, 0), (0, 0)))
    whole, parts = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in ((), mesh.axis_names))
    own = jax.lax.with_sharding_constraint(jax.lax.with_sharding_constraint(stack, whole), parts)
    result: jax.Array = jax.lax.with_sharding_constraint(
        jax.lax.with_sharding_constraint(_orthogonalised(own), parts), whole
    )
    return result


def _orthogonalised(x: jax.Array) -> jax.Array:
    """Makes the singular values of [..., rows, columns] about 1."""
    norm = jnp.linalg.norm(x.astype(jnp.float32), axis=(-2, -1), keepdims=True)
    x, (linear, cubic, quintic) = (x / (norm + 1e-12)).astype(x.dtype), _QUINTIC
    is_tall = x.shape[-2] > x.shape[-1]
    times = partial(product, "...ij,...jk->...ik", dtype=x.dtype, result_dtype=x.dtype)
    for _ in range(_STEPS):
        gram = times(x.mT, x) if is_tall else times(x, x.mT)
        once, twice = gram.astype(jnp.float32), times(gram, gram).astype(jnp.float32)
        factor = (linear * jnp.eye(gram.shape[-1]) + cubic * once + quintic * twice).astype(x.dtype)
        x = times(x, factor) if is_tall else times(factor, x)
    return x
