"""Runs a function on only the items that need it, with shapes that stay fixed under jit."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def where_needed(function: Callable[[jax.Array, jax.Array], Any], needed: jax.Array, size: int) -> Any:
    """Computes `function` for the items that `needed` marks. The result can be differentiated.

    The marked items are gathered into groups of a fixed size. The first group always runs, and a condition skips the
    further ones when they are empty, so the result is exact for any number of items.

    Args:
        function: Takes flat indices into `needed`, [size], and which of them are marked, [size]. It returns a tree of
            arrays of shape [size, ...].
        needed: Booleans of any shape.
        size: How many items are computed at once. One group should usually be enough.

    Returns:
        The same tree, with arrays of shape [*needed.shape, ...] that are zero for the unmarked items.
    """
    flat, size = needed.ravel(), min(size, needed.size)
    count, groups = flat.sum(), -(-flat.size // size)
    indices = jnp.nonzero(flat, size=groups * size)[0].reshape(groups, size)
    marked = (jnp.arange(groups * size) < count).reshape(groups, size)

    def spread(results: Any, group: slice) -> Any:
        cells = jnp.where(marked[group], indices[group], flat.size)
        return jax.tree.map(
            lambda x: jnp.zeros((flat.size, *x.shape[2:]), x.dtype).at[cells].add(x, mode="drop"), results
        )

    first = function(indices[0], marked[0])
    results = spread(jax.tree.map(lambda x: x[None], first), slice(1))

    # Checkpoints keep the groups that are seldom run from setting memory aside for their backward pass.
    @jax.checkpoint
    def one_more(group: tuple[jax.Array, jax.Array]) -> Any:
        return jax.lax.cond(group[1][0], jax.checkpoint(function), lambda *_: _zeros(first), *group)

    @jax.checkpoint
    def the_rest() -> Any:
        return spread(jax.lax.map(one_more, (indices[1:], marked[1:])), slice(1, None))

    if groups > 1:
        results = jax.tree.map(jnp.add, results, jax.lax.cond(count > size, the_rest, lambda: _zeros(results)))
    return jax.tree.map(lambda x: x.reshape(*needed.shape, *x.shape[1:]), results)


def _zeros(tree: Any) -> Any:
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), tree)
