"""AUX-DST and STAR against a plain NumPy statement of their formulas, one turn and one slot at a time."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from support import (
    ADDITIONS,
    assert_close,
    labelled,
    linear,
    plain_encoder,
    plain_tags,
    random_model,
    softmax,
    turn_tokens,
)

from assist_jax.batching import Layout, Role, build_batch, pack
from assist_jax.corpus import demo
from assist_jax.nn.dropout import NO_DROPOUT
from assist_jax.trackers.paper.aux_dst import distances
from assist_jax.training.step import mixed_loss

SIZES = {"train": 3}
NOISY, TRUE = demo.generate(SIZES, seed=1)["train"], demo.generate(SIZES, seed=1, noisy=False)["train"]
PACKED = Layout(rows=8, tokens=256, turns=6)
KINDS = {"published": {}, "with additions": ADDITIONS, "star": {"kind": "star", "value_vectors": "whitened"}}


@pytest.fixture(scope="module", params=KINDS)
def model(request):
    return random_model(NOISY + TRUE, **KINDS[request.param])


def norm(layer, x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * layer["scale"] + layer["bias"]


def attend(query, keys, values):
    heads = np.split(np.arange(len(query)), 4)
    return np.concatenate([softmax(keys[:, h] @ query[h] / np.sqrt(len(h))) @ values[:, h] for h in heads])


def plain_star(p, slots, gathered):
    x = linear(p["merge_out"], np.maximum(0, linear(p["merge_in"], np.hstack([slots, gathered]))))
    assert len(p["slot_layers"]) == 6
    for _, layer in sorted(p["slot_layers"].items()):
        n = norm(layer["attention_norm"], x)
        keys, values = linear(layer["key"], n), linear(layer["value"], n)
        attended = np.stack([attend(query, keys, values) for query in linear(layer["query"], n)])
        n = norm(layer["feed_norm"], n + linear(layer["attention_out"], attended))
        x = n + linear(layer["contract"], np.maximum(0, linear(layer["expand"], n)))
    return norm(p["slot_norm"], x)


def plain_log_probabilities(model, encode, tokens, previous):
    """For each slot, the log-probability of each candidate."""
    p, config, slots = model.params, model.architecture.config, model.cache.slots.astype(np.float64)
    hidden = encode(tokens["token"], tokens["role"] >= Role.SYSTEM, plain_tags(model, tokens))
    keys, values = linear(p["key"], hidden) + 0.7, linear(p["value"], hidden)  # The paper's key bias has no effect.
    gathered = np.stack([linear(p["attention_out"], attend(linear(p["query"], slot), keys, values)) for slot in slots])
    result = []
    for s, features in enumerate(plain_star(p, slots, gathered) if model.architecture.kind == "star" else gathered):
        point = norm(p["norm"], linear(p["project"], features))
        logits = np.array([-np.linalg.norm(point - model.cache.values[row]) for row in model.cache.rows[s] if row >= 0])
        if config.carry_logit:
            logits[previous[s]] += linear(p["carry"], features)[0]
        if config.mention_logit:
            mentioned = model.constants["mention_table"][tokens["mention"]]
            scores = hidden @ linear(p["pointer"], slots[s]) / np.sqrt(slots.shape[1])
            for candidate in range(1, len(logits)):
                logits[candidate] += np.log1p(np.exp(scores[mentioned[:, s] == candidate]).sum())
        result.append(np.log(softmax(logits)))
    return result


def loss_and_gradients(model, data, plan, layout, dtype=jnp.float32):
    graph, _ = model.architecture.split(dtype)
    batch = build_batch(data.examples, plan, layout)
    return jax.jit(
        jax.value_and_grad(lambda p, c: mixed_loss(nnx.merge(graph, p), batch, c, data.weights, NO_DROPOUT))
    )(model.params, model.constants)


def test_predictions_and_the_mixed_loss_follow_the_formulas(model):
    data = labelled(model, NOISY, TRUE, alpha=0.3)
    examples, plan = data.examples, pack(data.examples.lengths, PACKED)
    targets = examples.per_turn["targets"]
    assert (targets[:, 0] != targets[:, 1]).any()
    graph, encode = model.architecture.split()[0], plain_encoder(model)
    outputs = jax.jit(lambda b, c: nnx.merge(graph, model.params).predict(b, c))(
        build_batch(examples, plan, PACKED), model.constants
    )
    expected_loss = 0.0
    for turn, tokens in enumerate(turn_tokens(examples)):
        plain = plain_log_probabilities(model, encode, tokens, examples.per_turn["previous"][turn])
        for log_p, noisy, pseudo in zip(plain, *targets[turn], strict=True):
            expected_loss -= (0.7 * log_p[noisy] + 0.3 * log_p[pseudo]) / len(examples)
        [cell] = map(tuple, np.argwhere(plan == turn))
        assert_close(outputs["probability"][cell], np.exp([x.max() for x in plain]), 1e-4)
        for log_p, chosen in zip(plain, np.asarray(outputs["candidate"][cell]), strict=True):
            assert log_p[chosen] > log_p.max() - 1e-4
    assert_close(loss_and_gradients(model, data, plan, PACKED)[0], expected_loss, 1e-4)


@pytest.mark.parametrize("model", ["with additions"], indirect=True)
def test_packing_changes_no_loss_or_gradient(model):
    data = labelled(model, NOISY, TRUE, alpha=0.4)
    count = len(data.examples)
    plan = pack(data.examples.lengths, PACKED)
    assert len(plan) < min(count / 3, PACKED.rows), "turns must share rows, and some rows must be empty"
    alone = loss_and_gradients(model, data, np.arange(count)[:, None], Layout(count, 96, 1))
    assert_close(loss_and_gradients(model, data, plan, PACKED), alone, 2e-5)
    assert all(np.abs(weights).max() > 0 for weights in jax.tree.leaves(alone[1]["query"]))


@pytest.mark.parametrize("model", ["with additions"], indirect=True)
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
