"""Alpha without a sweep: the closed form, and MetaASSIST's gradient."""

import random
from dataclasses import replace

import jax
import numpy as np
import optax
import pytest
from support import (
    assert_close,
    labelled,
    random_model,
    small_config,
    small_run,
    train,
    training_data_of,
)

from assist_jax import UserError
from assist_jax.batching import Layout, build_batch, pack
from assist_jax.config import META_SCHEMES, RunConfig
from assist_jax.corpus import demo, jsonl
from assist_jax.corpus.readers import read_file
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.models.model import Model
from assist_jax.nn.dropout import NO_DROPOUT
from assist_jax.runs import validation
from assist_jax.runs.executor import run_assist
from assist_jax.runs.tables import scores_table
from assist_jax.scoring.label_errors import estimate_alpha
from assist_jax.training.meta import Lookahead, Meta, initial_meta_state, label_weights
from assist_jax.training.step import Controls, TrainState, initial_state


def labels(count, errors, seed):
    """One-turn dialogues whose slots are truly `0`, and independently wrong at these rates."""
    rng = random.Random(seed)
    draw = lambda rate: str(rng.randrange(1, 200) if rng.random() < rate else 0)  # noqa: E731
    return [Dialogue(str(i), (Turn(state={slot: draw(rate) for slot, rate in errors.items()}),)) for i in range(count)]


def blank(dialogues):
    return [Dialogue(d.id, tuple(replace(turn, state={}) for turn in d.turns)) for d in dialogues]


def test_the_estimate_finds_theorem_1s_alpha_for_each_slot():
    noisy, pseudo = {"a": 0.09, "b": 0.02, "c": 0.0, "d": 0.05}, {"a": 0.03, "b": 0.08, "c": 0.05, "d": 0.0}
    clean, predicted = labels(3000, dict.fromkeys(noisy, 0), 0), labels(3000, pseudo, 1)
    estimate = estimate_alpha(clean, predicted, labels(3000, noisy, 2), labels(3000, pseudo, 1), list(noisy))
    np.testing.assert_allclose(estimate.alpha, [0.75, 0.2, 0, 1], atol=0.08)  # Each is drawn towards the mean of all.
    np.testing.assert_allclose(estimate.noisy_error, list(noisy.values()), atol=0.012)


def test_labels_that_never_differ_give_a_finite_alpha():
    same = labels(5, {"a": 0.5}, 0)
    assert estimate_alpha(same, same, same, same, ["a"]).alpha.tolist() == [0]


def test_auto_leans_to_the_noisy_labels_where_a_weak_auxiliary_model_is_worse(data, run_copy):
    run = small_run(small_config(data, run_copy, alpha="auto", overwrite=True))
    results, truth = run_assist(run), demo.generate({"train": 120}, noisy=False)["train"]
    alphas = results["primary"]["alphas"]

    def errors(dialogues, slot):
        pairs = (pair for d, t in zip(dialogues, truth, strict=True) for pair in zip(d.states, t.states, strict=True))
        return sum(state.get(slot) != true.get(slot) for state, true in pairs)

    pseudo = read_file(run.folder / "pseudo_labels.jsonl")
    worse = [slot for slot in alphas if errors(pseudo, slot) > 1.5 * errors(run.dialogues("train"), slot)]
    assert len(worse) >= 5
    assert all(alphas[slot] < 0.5 for slot in worse)
    assert_close(
        training_data_of(run, "primary", Model.load(run_copy / "aux")).data.weights[1],
        np.array([*alphas.values()]),
        1e-4,
    )
    assert "alpha=auto" in scores_table(results)
    assert f"hotel-area {alphas['hotel-area']:.2f}" in scores_table(results)


def test_auto_without_a_fold_is_refused_before_any_training(data, tmp_path):
    with pytest.raises(UserError, match="--heldout_share above 0"):
        run_assist(small_run(small_config(data, tmp_path, alpha="auto", heldout_share=0.0)))
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("alpha", ["often", 1.5, float("nan")])
def test_another_alpha_is_refused(alpha):
    with pytest.raises(UserError, match=f"--alpha={alpha} is"):
        RunConfig(alpha=alpha)


def test_the_gradient_through_the_virtual_step_matches_finite_differences():
    noisy, true = (demo.generate({"train": 3}, seed=1, noisy=noisy)["train"] for noisy in (True, False))
    model, layout, rng = (
        random_model(noisy + true, value_vectors="whitened"),
        Layout(8, 256, 6),
        np.random.default_rng(0),
    )
    own, clean = labelled(model, noisy, blank(true)).examples, labelled(model, true).examples
    batch, guide = (build_batch(examples, pack(examples.lengths, layout), layout) for examples in (own, clean))
    # Adam's very first step is the gradient's sign, which has no slope; this state is some way into training.
    moments = (jax.tree.map(lambda x, c=c: np.full_like(x, c), model.params) for c in (0.0, 1e-3))
    state = TrainState(model.params, optax.ScaleByAdamState(np.int32(50), *moments))
    controls = Controls(np.full(64, 0.003, np.float32), 1.0, 0.01, None, 0, 0)
    graph, _ = model.architecture.split()
    weighers = [
        initial_meta_state(initial_state({}), Meta(scheme, clean, 8, 0), len(model.schema.slots), 0).weigher
        for scheme in META_SCHEMES
    ]
    weighers = jax.tree.map(lambda x: x + rng.normal(0, 0.01, x.shape).astype(np.float32), weighers)

    @jax.jit
    def slopes(state, constants, controls):
        ahead = Lookahead("aux_dst", graph, state, batch | {"clean": guide}, constants, controls, NO_DROPOUT)

        # Every scheme goes through one compiled step, which takes its weights as a choice among the three.
        def loss(weighers, choice):
            weights = jax.numpy.stack([label_weights(weigher, ahead.losses) for weigher in weighers])
            return ahead.clean_loss(weights[choice])

        def one(choice):
            gradient = jax.grad(loss)(weighers, choice)
            size = optax.tree.norm(gradient)
            reach = jax.numpy.array([0.1, 0.01, 0.01])[choice]
            ends = jax.lax.map(
                lambda h: loss(optax.tree.add_scale(weighers, h / size, gradient), choice), reach * np.array([1, -1])
            )
            return size, (ends[0] - ends[1]) / (2 * reach)

        return jax.lax.map(one, np.arange(3))

    exact, numeric = slopes(state, model.constants, controls)
    assert (exact > 0.01).all()
    np.testing.assert_allclose(exact, numeric, rtol=0.03)


def test_the_schemes_weigh_as_published():
    losses = np.random.default_rng(0).uniform(0, 5, (4, 2, 3)).astype(np.float32)
    s1, s2, s3 = (initial_meta_state(initial_state({}), Meta(s, None, 8, 0), 3, 0).weigher for s in META_SCHEMES)
    assert all((label_weights(weigher, losses) == 0.5).all() for weigher in (s1, s2, s3))
    s3["pseudo"]["out_kernel"] += 0.01
    noisy, pseudo = losses[0, :, 1]
    hidden = np.array([noisy, pseudo, noisy - pseudo, pseudo - noisy, noisy + pseudo]) @ s3["pseudo"]["kernel"]
    alpha = 1 / (1 + np.exp(-0.01 * np.maximum(0, hidden + s3["pseudo"]["bias"]).sum()))
    assert hidden.shape == (768,)
    assert_close(label_weights(s3, losses)[0, :, 1], np.array([0.5, alpha]), 1e-5)
    assert_close(label_weights({"pseudo": s3["pseudo"]}, losses)[0, :, 1], np.array([1 - alpha, alpha]), 1e-5)


def test_a_meta_scheme_learns_which_labels_to_trust_and_resumes_to_the_same_bits(data, run_copy, monkeypatch):
    flags = {"alpha": "meta_s1", "meta_learning_rate": 0.1, "overwrite": True, "checkpoint_secs": 0, "log_steps": 40}
    run = small_run(small_config(data, run_copy, **flags))
    jsonl.write((run.folder / "pseudo_labels.jsonl"), blank(run.dialogues("train")))
    alphas = train(run, "primary")["alphas"]
    assert np.mean([*alphas.values()]) < 0.35, "pseudo labels that are all empty deserve little weight"

    whole, once = Model.load(run_copy / "primary").params, iter([validation.score])
    (run_copy / "primary").rename(run_copy / "whole")
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(validation, "score", lambda *arguments: next(once)(*arguments))
        train(run, "primary")
    assert any((run_copy / "checkpoints").iterdir())
    assert train(run, "primary")["alphas"] == alphas
    assert_close(Model.load(run_copy / "primary").params, whole, 0)
