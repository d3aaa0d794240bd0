"""The attention kernels against the plain one, and how one is chosen."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo as cudnn

from assist_jax import UserError
from assist_jax.nn import fused, kernels, turnwise
from assist_jax.nn.dropout import NO_DROPOUT
from assist_jax.nn.kernels import Case, Kernel, choose_kernel, disagreement
from assist_jax.runtime.devices import Devices

needs_pallas = pytest.mark.skipif(not fused.has_pallas(), reason="this JAX has no Pallas attention for GPUs")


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


@pytest.mark.parametrize("name", [pytest.param("pallas", marks=needs_pallas), "splash"])
def test_a_pallas_kernel_gives_them_too_in_rows_that_it_must_pad(name):
    assert disagreement(Kernel(name, interpret=True), Case(200, 2, 32, jnp.float32)) < 1e-5


@pytest.fixture
def cudnn_with_offsets(monkeypatch):
    """cuDNN runs on a GPU only. This stand-in reads the flat offsets and lengths that JAX would hand to it."""

    def attend(q, k, v, *, q_seqlen, kv_seqlen, q_offsets, kv_offsets, scale):
        tables = q_seqlen, kv_seqlen, q_offsets, kv_offsets
        cudnn.check_layout(q, k, v, None, *tables, None, None, cudnn.AttentionLayout.BTNH)
        lengths, _, offsets, _ = (table.ravel() for table in cudnn._fix_seqlen_offsets(*tables, q, k))
        starts, token = offsets[: len(lengths)] // q[0, 0].size, jnp.arange(q[..., 0, 0].size)[:, None]
        member = (starts <= token) & (token < starts + lengths)
        flat = (x.reshape(-1, *x.shape[2:]) for x in (q, k, v))
        attended = jax.nn.dot_product_attention(*flat, mask=member @ member.T, scale=scale)
        return jnp.where(member.sum(1)[:, None, None] == 1, attended, jnp.nan).reshape(q.shape)

    monkeypatch.setattr(cudnn, "dot_product_attention", attend)


def test_cudnn_is_given_offsets_where_it_takes_them(on, cudnn_with_offsets):
    chosen = choose_kernel("auto", devices := on("gpu"), Case(100, 2, 32, jnp.bfloat16))
    assert chosen == Kernel("cudnn", devices.mesh, offsets=True)


def test_offsets_cover_every_token_of_full_padded_and_empty_rows(cudnn_with_offsets):
    rows = [[0] * 100 + [1] * 28, [0] + [1] * 30 + [-1] * 97, [-1] * 128, [0] * 128]
    q, k, v = np.random.default_rng(0).normal(size=(3, 4, 128, 1, 8)).astype(jnp.bfloat16)
    ours, plain = (
        np.float32(jax.jit(lambda *x, kernel=kernel: kernel(*x, NO_DROPOUT, jnp.bfloat16, 2))(q, k, v, np.array(rows)))
        for kernel in (Kernel("cudnn", Devices().mesh, offsets=True), Kernel())
    )
    np.testing.assert_allclose(ours, plain, atol=3e-2)


def test_cudnn_is_given_a_mask_where_it_refuses_offsets(on, monkeypatch):
    """The call with offsets fails without a GPU, and XLA's form of the call with a mask stands in for cuDNN's."""
    attend = jax.nn.dot_product_attention
    monkeypatch.setattr(jax.nn, "dot_product_attention", lambda *a, implementation, **k: attend(*a, **k))
    assert choose_kernel("cudnn", devices := on("gpu"), Case(100, 2, 32, jnp.bfloat16)) == Kernel("cudnn", devices.mesh)


def test_a_jax_without_pallas_attention_is_named(on, monkeypatch, caplog):
    monkeypatch.setattr(fused, "_PALLAS", "jax.experimental.removed")
    case = Case(128, 1, 8, jnp.bfloat16, gradients=False)
    assert choose_kernel("auto", on("gpu"), case) == Kernel()
    assert f"pallas attention kernel is not used: JAX {jax.__version__} no longer has it" in caplog.text
    with pytest.raises(UserError, match=r"--attention=pallas cannot be used: JAX .* no longer has it"):
        choose_kernel("pallas", on("gpu"), case)


def test_a_kernel_that_lets_turns_see_each_other_is_caught(on, monkeypatch, caplog):
    monkeypatch.setattr(fused, "splash", lambda q, k, v, *_: jax.nn.dot_product_attention(q, k, v, scale=1.0))
    assert choose_kernel("auto", on("tpu"), Case(128, 2, 32, jnp.bfloat16)) == Kernel()
    assert "splash attention kernel is not used: it is off the plain kernel's result" in caplog.text


@needs_pallas
def test_auto_tries_the_next_kernel_when_one_cannot_run(on, monkeypatch, caplog):
    pallas = fused.pallas
    monkeypatch.setattr(fused, "pallas", lambda *arguments: pallas(*arguments[:-1], True))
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
