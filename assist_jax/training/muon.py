"""Muon (Jordan et al., 2024): a weight matrix moves along its momentum with all singular values made about equal.

The directions are scaled to the size of AdamW's (Liu et al., 2025), so that one learning rate serves both. The momentum
is AdamW's own mean of the gradients, so a checkpoint holds the same arrays under either optimiser.
"""

from typing import Any

import jax
import jax.numpy as jnp

_QUINTIC = (3.4445, -4.775, 2.0315)
"""The published coefficients of a Newton-Schulz step. It drives singular values towards 1, give or take a third."""
_STEPS = 5
_MOMENTUM = 0.9
_ADAM_SIZE = 0.2
"""The usual root mean square of AdamW's direction."""
_NARROWEST = 32
"""A narrower layer, such as a few gates, has too few singular values to gain, and is left to AdamW."""


def suits_muon(name: str, weight: Any) -> bool:
    """Tells whether a weight is the matrix of a hidden layer, and so no embedding, bias or narrow output."""
    return name == "kernel" and weight.ndim == 2 and min(weight.shape) >= _NARROWEST


def muon_direction(mean: jax.Array, gradient: jax.Array) -> jax.Array:
    """Returns a matrix's direction of descent, from its `gradient` and the running `mean` that already includes it."""
    ahead = _MOMENTUM * mean + (1 - _MOMENTUM) * gradient  # Nesterov's momentum.
    is_tall = ahead.shape[0] > ahead.shape[1]
    x = (ahead.T if is_tall else ahead) / (jnp.linalg.norm(ahead) + 1e-12)
    linear, cubic, quintic = _QUINTIC
    for _ in range(_STEPS):
        gram = x @ x.T
        x = linear * x + (cubic * gram + quintic * gram @ gram) @ x
    direction: jax.Array = (x.T if is_tall else x) * _ADAM_SIZE * max(x.shape) ** 0.5
    return direction
