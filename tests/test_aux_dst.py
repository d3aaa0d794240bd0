"""AUX-DST against a plain NumPy statement of its formulas, one turn and one slot at a time."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from support import ADDITIONS, assert_close, labelled, random_model

from assist_jax.batching.examples import Role
from assist_jax.batching.packing import Layout, gather, pack
from assist_jax.corpus import demo
from assist_jax.models.aux_dst import distances
from assist_jax.models.dropout import NO_DROPOUT
from assist_jax.training.step import mixed_loss

SIZES = {"train": 3}
NOISY, TRUE = demo.generate(SIZES, seed=1)["train"], demo.generate(SIZES, seed=1, noisy=False)["train"]
PACKED = Layout(rows=8, tokens=256, turns=6)


@pytest.fixture(scope="module", params=[{}, ADDITIONS], ids=["published", "with additions"])
def model(request):
    return random_model(NOISY + TRUE, **request.param)


def softmax(x):
    return np.exp(x - x.max()) / np.exp(x - x.max()).sum()


def plain_log_probabilities(model, encode, tokens, previous):
    """For each slot, the log-probability of each candidate. `encode` is BERT, which test_bert.py checks."""
    p = jax.tree.map(lambda x: np.asarray(x, np.float64), model.params)
    config, slots = model.architecture.config, model.cache.slots.astype(np.float64)
    width = slots.shape[1]

    def linear(name, x):
        return x @ p[name]["kernel"] + p[name].get("bias", 0)

    tags = np.zeros((len(tokens["token"]), width))
    if config.token_tags:
        mentioned = model.constants["mention_table"][tokens["mention"]]
        for position, role in enumerate(tokens["role"]):
            tags[position] = p["role_tags"]["kernel"][role] + linear(
                "slot_tags", slots[mentioned[position] > 0].sum(0) / width
            )
    hidden = encode(tokens, tags)
    keys, values = linear("key", hidden) + 0.7, linear("value", hidden)  # The paper's key bias, which has no effect.
    result = []
    for s, slot in enumerate(slots):
        query, attended = linear("query", slot), []
        for head in np.split(np.arange(width), 4):
            attended.append(softmax(keys[:, head] @ query[head] / np.sqrt(len(head))) @ values[:, head])
        features = linear("attention_out", np.concatenate(attended))
        point = linear("project", features)
        point = (point - point.mean()) / np.sqrt(point.var() + 1e-5) * p["norm"]["scale"] + p["norm"]["bias"]
        logits = np.array([-np.linalg.norm(point - model.cache.values[row]) for row in model.cache.rows[s] if row >= 0])
        if config.carry_logit:
            logits[previous[s]] += linear("carry", features)[0]
        if config.mention_logit:
            scores = hidden @ linear("pointer", slot) / np.sqrt(width)
            for candidate in range(1, len(logits)):
                logits[candidate] += np.log1p(np.exp(scores[mentioned[:, s] == candidate]).sum())
        result.append(np.log(softmax(logits)))
    return result


def loss_and_gradients(model, data, plan, layout, dtype=jnp.float32):
    graph, _ = model.architecture.split(dtype)
    batch = gather(data.examples, plan, layout)
    return jax.jit(
        jax.value_and_grad(lambda p, c: mixed_loss(nnx.merge(graph, p), batch, c, data.weights, NO_DROPOUT))
    )(model.params, model.constants)


def test_predictions_and_the_mixed_loss_follow_the_formulas(model):
    data = labelled(model, NOISY, TRUE, alpha=0.3)
    examples, plan = data.examples, pack(data.examples.lengths, PACKED)
    targets = examples.per_turn["targets"]
    assert (targets[:, 0] != targets[:, 1]).any()
    graph, _ = model.architecture.split()
    bert = jax.jit(lambda *inputs, extra: nnx.merge(graph, model.params).encoder(*inputs, extra=extra))

    def encode(tokens, tags):
        length = len(tags)
        inputs = (tokens["token"], np.arange(length), tokens["role"] >= Role.SYSTEM, np.ones(length, int))
        padded = (np.pad(x, (0, 96 - length))[None] for x in inputs)
        return np.asarray(bert(*padded, extra=np.pad(tags, ((0, 96 - length), (0, 0)))[None])[0, :length], np.float64)

    outputs = jax.jit(lambda b, c: nnx.merge(graph, model.params).predict(b, c))(
        gather(examples, plan, PACKED), model.constants
    )
    expected_loss = 0.0
    for turn, (start, length) in enumerate(zip(examples.starts, examples.lengths, strict=True)):
        tokens = {name: values[start : start + length] for name, values in examples.per_token.items()}
        plain = plain_log_probabilities(model, encode, tokens, examples.per_turn["previous"][turn])
        for log_p, noisy, pseudo in zip(plain, *targets[turn], strict=True):
            expected_loss -= (0.7 * log_p[noisy] + 0.3 * log_p[pseudo]) / len(examples)
        [cell] = map(tuple, np.argwhere(plan == turn))
        assert_close(outputs["probability"][cell], np.exp([x.max() for x in plain]), 1e-4)
        for log_p, chosen in zip(plain, np.asarray(outputs["candidate"][cell]), strict=True):
            assert log_p[chosen] > log_p.max() - 1e-4
    assert_close(loss_and_gradients(model, data, plan, PACKED)[0], expected_loss, 1e-4)


def test_packing_changes_no_loss_or_gradient(model):
    data = labelled(model, NOISY, TRUE, alpha=0.4)
    count = len(data.examples)
    plan = pack(data.examples.lengths, PACKED)
    assert len(plan) < min(count / 3, PACKED.rows), "turns must share rows, and some rows must be empty"
    alone = loss_and_gradients(model, data, np.arange(count)[:, None], Layout(count, 96, 1))
    assert_close(loss_and_gradients(model, data, plan, PACKED), alone, 2e-5)
    assert all(np.abs(weights).max() > 0 for weights in jax.tree.leaves(alone[1]["query"]))


def test_bfloat16_stays_near_float32_and_keeps_the_loss_in_float32(model):
    data = labelled(model, NOISY)
    plan = pack(data.examples.lengths, PACKED)
    (exact, exact_gradients), (loss, gradients) = (
        loss_and_gradients(model, data, plan, PACKED, dtype) for dtype in (jnp.float32, jnp.bfloat16)
    )
    assert loss.dtype == jnp.float32
    assert 0 < abs(loss - exact) < 0.01 * exact
    ours, theirs = (np.concatenate([x.ravel() for x in jax.tree.leaves(g)]) for g in (gradients, exact_gradients))
    assert np.linalg.norm(ours - theirs) < 0.05 * np.linalg.norm(theirs)


def test_gradients_are_finite_where_the_output_equals_a_value():
    values = np.random.default_rng(0).normal(size=(3, 5, 8)).astype(np.float32)
    values[0, 2] = 0
    gradient = jax.grad(lambda points: distances(points, values).sum())(values[:, 2])
    assert np.isfinite(gradient).all()


def test_all_distances_are_one_product():
    program = str(jax.make_jaxpr(distances)(np.ones((7, 30, 8), np.float32), np.ones((30, 50, 8), np.float32)))
    assert program.count("dot_general") == 1
