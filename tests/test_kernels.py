"""The attention kernels against the plain one, and how one is chosen."""

import jax.numpy as jnp
import pytest

from assist_jax import UserError
from assist_jax.nn import kernels, turnwise
from assist_jax.nn.kernels import Case, Kernel, choose_kernel, disagreement
from assist_jax.runtime.devices import Devices


@pytest.fixture
def on():
    """Devices that claim a platform."""

    def devices(platform):
        claimed = Devices()
        claimed.platform = platform
        return claimed

    kernels._checked.cache_clear()
    yield devices
    kernels._checked.cache_clear()


def test_turnwise_gives_the_plain_outputs_and_gradients_under_the_same_dropout(monkeypatch):
    monkeypatch.setattr(turnwise, "WINDOWS", (8, 24))
    assert disagreement(Kernel("turnwise"), Case(72, 3, 8, jnp.float32, dropout=0.3)) < 1e-5


@pytest.mark.parametrize("name", ["pallas", "splash"])
def test_a_pallas_kernel_gives_them_too_in_rows_that_it_must_pad(name):
    assert disagreement(Kernel(name, interpret=True), Case(200, 2, 32, jnp.float32)) < 1e-5


def test_cudnn_is_asked_for_attention_within_turns(monkeypatch):
    """It runs on a GPU only, so XLA's form of the same call stands in."""
    attend = kernels.jax.nn.dot_product_attention
    monkeypatch.setattr(kernels.jax.nn, "dot_product_attention", lambda *a, implementation, **k: attend(*a, **k))
    assert 1e-4 < disagreement(Kernel("cudnn"), case := Case(100, 2, 32, jnp.bfloat16)) < case.tolerance


def test_a_kernel_that_lets_turns_see_each_other_is_caught(on, monkeypatch, caplog):
    monkeypatch.setattr(
        kernels, "_splash", lambda q, k, v, *_: kernels.jax.nn.dot_product_attention(q, k, v, scale=1.0)
    )
    assert choose_kernel("auto", on("tpu"), Case(128, 2, 32, jnp.bfloat16)) == Kernel()
    assert "splash attention kernel is not used: it is off the plain kernel's result" in caplog.text


def test_auto_tries_the_next_kernel_when_one_cannot_run(on, monkeypatch, caplog):
    pallas = kernels._pallas
    monkeypatch.setattr(kernels, "_pallas", lambda *arguments: pallas(*arguments[:-1], True))
    chosen = choose_kernel("auto", devices := on("gpu"), Case(128, 2, 32, jnp.bfloat16, gradients=False))
    assert chosen == Kernel("pallas", devices.mesh)
    assert "cudnn attention kernel is not used: it failed here" in caplog.text


def test_attention_dropout_is_never_dropped_silently(on, caplog):
    case = Case(512, 2, 32, jnp.bfloat16, dropout=0.1)
    assert choose_kernel("auto", on("tpu"), case) == Kernel()
    assert "needs --attention_dropout=0" in caplog.text
    with pytest.raises(UserError, match=r"--attention=splash cannot be used.*--attention_dropout=0"):
        choose_kernel("splash", on("tpu"), case)


@pytest.mark.parametrize(
    ("platform", "tokens", "name"), [("cpu", 512, "turnwise"), ("cpu", 200, "plain"), ("gpu", 512, "plain")]
)
def test_auto_in_float32(on, platform, tokens, name):
    assert choose_kernel("auto", on(platform), Case(tokens, 2, 8, jnp.float32, gradients=False)).name == name
