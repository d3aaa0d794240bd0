"""The forms of GELU, LayerNorm and a bias that an accelerator uses give the plain ones' values and gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from assist_jax.encoders.bert import ACTIVATIONS
from assist_jax.nn import precision
from assist_jax.nn.precision import Dense

X, UPSTREAM = np.random.default_rng(0).normal(0.5, 2, (2, 40, 24)).astype(np.float32)


def assert_alike(ours, plain, arguments, tolerance):
    def results(function):
        output, backward = jax.vjp(lambda *own: function(*own).astype(jnp.float32), *arguments)
        return output, backward(UPSTREAM)

    for found, wanted in zip(
        *(jax.tree.leaves(jax.jit(results, static_argnums=0)(f)) for f in (ours, plain)), strict=True
    ):
        assert np.abs(found - wanted).max() <= tolerance * np.abs(wanted).max()


@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-5), (jnp.bfloat16, 1e-2)])
def test_layer_norm(dtype, tolerance):
    def plain(x, scale, bias):
        return jax.nn.standardize(x, epsilon=1e-3) * scale + bias

    assert_alike(lambda *own: precision.layer_norm(*own, 1e-3, dtype), plain, (X, X[0], X[1]), tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-3), (jnp.bfloat16, 1e-2)])
def test_gelu(dtype, tolerance):
    assert_alike(lambda x: precision.gelu(x.astype(dtype)), ACTIVATIONS["gelu"], (X,), tolerance)


def test_a_rounded_bias_gets_a_float32_sum_as_its_gradient():
    graph, state = nnx.split(Dense(24, 24, dtype=jnp.bfloat16, bias_init=nnx.initializers.normal(1), rngs=nnx.Rngs(0)))

    def plain(state):
        return X @ state["kernel"][...] + state["bias"][...]

    assert_alike(lambda state: nnx.merge(graph, state).rounded(X.astype(jnp.bfloat16)), plain, (state,), 1e-2)
