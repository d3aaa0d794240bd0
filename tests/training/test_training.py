"""The step, the loop, and their independence of the devices."""

import dataclasses
import itertools
import json
import shutil
import signal
import threading
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from read_once_support import whole_epoch
from support import ADDITIONS, assert_close, labelled, random_model

from assist_jax import UserError
from assist_jax.batching import Role, build_batch, pack, training_layout
from assist_jax.config import TrainingConfig
from assist_jax.corpus import demo
from assist_jax.errors import Preempted
from assist_jax.nn.dropout import NO_DROPOUT, Dropout
from assist_jax.runtime.devices import Devices
from assist_jax.training import checkpoints, loop, trainer, used_words
from assist_jax.training.step import drop_words, learning_rates, mixed_loss, train_step

DIALOGUES = demo.generate({"train": 12})["train"]
CONFIG = TrainingConfig(batch_size=12)


@pytest.fixture(scope="module")
def model():
    return random_model(DIALOGUES, **ADDITIONS)


def fit(model, folder, devices=1, dialogues=DIALOGUES, **changes):
    """Each epoch scores higher than the last, unless the test says otherwise."""
    scores = iter(range(100))
    job = loop.Job("primary", 2, 1e-3, CONFIG, lambda _: next(scores), "dev", folder / "logs", folder / "checkpoint")
    job = dataclasses.replace(job, **changes)
    return loop.fit(model, labelled(model, dialogues), job, Devices(jax.devices()[:devices]))


@pytest.fixture(scope="module")
def reference(model, tmp_path_factory):
    return fit(model, tmp_path_factory.mktemp("reference"))[0].params


@pytest.mark.parametrize("accumulate", [1, 3])
def test_the_loop_equals_plain_adamw_on_the_whole_word_table(model, tmp_path, monkeypatch, accumulate):
    monkeypatch.setattr(used_words, "_ROUND_TO", 1)  # So that this small vocabulary has rows left out.
    config = TrainingConfig(
        batch_size=12, dropout=0, attention_dropout=0, word_dropout=0, weight_decay=0.5, head_rate_scale=3
    )
    config = dataclasses.replace(config, accumulate=accumulate)
    trained, summary = fit(model, tmp_path, dialogues=DIALOGUES[:5], config=config)

    data, (graph, _) = labelled(model, DIALOGUES[:5]), model.architecture.split()
    assert len(set(data.examples.per_token["token"])) < model.architecture.shape.vocab_size - 50
    layout, rates = training_layout(data.examples.lengths, 12), jnp.array(learning_rates(1e-3, summary["steps"], 0.1))
    decayed = lambda params: jax.tree.map(lambda x: getattr(x, "ndim", 0) == 2, params)  # noqa: E731
    optimizer = optax.chain(
        optax.adamw(lambda step: rates[step], eps=1e-6, weight_decay=0.5, mask=decayed),
        optax.masked(optax.scale(3), {name: name != "encoder" for name in model.params}),
    )

    @jax.jit
    def step(params, state, batch, constants):
        gradients = jax.grad(lambda p: mixed_loss(nnx.merge(graph, p), batch, constants, data.weights, NO_DROPOUT))(
            params
        )
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state

    params, state = model.params, optimizer.init(model.params)
    for epoch in range(2):
        plan = pack(data.examples.lengths, layout, np.random.default_rng([0, epoch]))
        for rows in np.array_split(plan, summary["steps"] // 2):
            params, state = step(params, state, build_batch(data.examples, rows, layout), model.constants)
    assert_close(trained.params, params, 1e-4)


def test_the_rate_warms_up_then_decays_linearly():
    rates = learning_rates(9.0, 20, 0.1)
    assert rates.tolist() == pytest.approx([4.5, 9.0, *np.arange(18, 0, -1) / 2])
    assert learning_rates(1.0, 1, 0.1).tolist() == [1.0]


@pytest.mark.parametrize("devices", [4])
def test_more_devices_give_the_same_weights_with_dropout_on(model, reference, tmp_path, devices):
    assert_close(fit(model, tmp_path, devices)[0].params, reference, 1e-4)


def test_a_seed_repeats_to_the_bit_and_another_differs(model, reference, tmp_path):
    assert_close(fit(model, tmp_path)[0].params, reference, 0)
    other = fit(model, tmp_path, config=dataclasses.replace(CONFIG, seed=1))[0].params
    assert np.abs(other["project"]["kernel"] - reference["project"]["kernel"]).max() > 1e-3


def test_runs_share_one_compiled_step_which_donates_its_state(model, reference, tmp_path, monkeypatch):
    step = train_step(model.architecture, CONFIG, jnp.float32)
    compiled, donated = step._cache_size(), []

    def watched(state, *rest):
        result = step(state, *rest)
        jax.block_until_ready(result)
        donated.append(all(leaf.is_deleted() for leaf in jax.tree.leaves(state)))
        return result

    monkeypatch.setattr(trainer, "train_step", lambda *_: watched)
    fit(model, tmp_path, epochs=3, learning_rate=5e-4, config=dataclasses.replace(CONFIG, seed=5, weight_decay=0))
    assert step._cache_size() == compiled > 0
    assert set(donated) == {True}


def test_the_host_reads_the_devices_only_at_log_lines(model, reference, tmp_path, monkeypatch):
    reads, device_get = [], jax.device_get
    monkeypatch.setattr(jax, "device_get", lambda losses: reads.append(len(losses)) or device_get(losses))
    monkeypatch.setattr("assist_jax.training.monitor._QUIET_SECONDS", 1e9)
    steps = fit(model, tmp_path, epochs=1, log_steps=4)[1]["steps"]
    assert 4 < steps <= 8
    assert reads == [4, steps - 4]


@pytest.mark.parametrize(("last", "kept"), [(4.5, 3), (4.0, 2)])
def test_a_later_epoch_is_kept_unless_it_falls_short_by_the_margin(model, tmp_path, last, kept):
    seen, scores = [], [5.0, 4.25, last]
    trained, summary = fit(model, tmp_path, epochs=3, margin=1.0, validate=lambda p: seen.append(p) or scores.pop(0))
    assert (summary["best_epoch"], loop.kept_score(summary)) == (kept, [4.25, last][kept - 2])
    assert_close(trained.params, seen[kept - 1], 0)


def test_the_best_epoch_is_kept_and_patience_ends_training(model, tmp_path):
    seen, scores = [], [1.0, 5.0, 5.0, 2.0, 9.0]

    def validate(params):
        seen.append(params)
        return scores[len(seen) - 1]

    trained, summary = fit(model, tmp_path, epochs=5, validate=validate, config=dataclasses.replace(CONFIG, patience=2))
    assert (summary["validation_scores"], summary["best_epoch"]) == (scores[:4], 2)
    assert_close(trained.params, seen[1], 0)
    assert (seen[1]["project"]["kernel"] != seen[3]["project"]["kernel"]).any()


def test_a_stopped_stage_goes_on_to_the_same_bits(model, reference, tmp_path, caplog):
    def stop(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(model, tmp_path, validate=stop, checkpoint_secs=0, log_steps=3)
    with caplog.at_level("INFO", "assist_jax"):
        assert_close(fit(model, tmp_path)[0].params, reference, 0)
    assert "resumed at step" in caplog.text


@pytest.fixture
def after_step(monkeypatch):
    """Has a function called with the trainer and the number of steps taken, after each of them."""

    def install(function):
        step, taken = trainer.Trainer.step, itertools.count(1)

        def watched(self, batch):
            loss = step(self, batch)
            function(self, next(taken))
            return loss

        monkeypatch.setattr(trainer.Trainer, "step", watched)

    return install


def saved_step(folder):
    return json.loads((folder / "checkpoint" / "progress.json").read_text())["progress"]["step"]


@pytest.mark.parametrize(("devices", "tolerance"), [(1, 0), (4, 1e-4)])
def test_sigterm_saves_the_step_and_any_devices_go_on(model, reference, tmp_path, after_step, devices, tolerance):
    after_step(lambda _, taken: taken == 3 and signal.raise_signal(signal.SIGTERM))
    with pytest.raises(Preempted, match="saved at step 3"):
        fit(model, tmp_path)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert_close(fit(model, tmp_path, devices)[0].params, reference, tolerance)


def test_sigterm_does_not_wait_for_validation(model, reference, tmp_path):
    def validate(_):
        signal.raise_signal(signal.SIGTERM)
        pytest.fail("the validation went on")

    with pytest.raises(Preempted):
        fit(model, tmp_path, validate=validate)
    trained, summary = fit(model, tmp_path)
    assert summary["validation_scores"] == [0, 1]
    assert_close(trained.params, reference, 0)


def test_training_goes_on_while_a_checkpoint_is_written(model, reference, tmp_path, after_step, monkeypatch):
    went_on, save = threading.Event(), checkpoints.save_checkpoint
    after_step(lambda _, taken: taken == 4 and went_on.set())
    waits = []
    monkeypatch.setattr(checkpoints, "save_checkpoint", lambda *a: waits.append(went_on.wait(20)) or save(*a))
    rising = itertools.count()  # The last checkpoint may be of either epoch, and the second must be the best.
    fit(model, tmp_path, checkpoint_secs=0, validate=lambda _: next(rising))
    assert waits and all(waits)
    assert_close(fit(model, tmp_path, validate=lambda _: next(rising))[0].params, reference, 0)


def test_a_full_disk_is_named_and_the_last_checkpoint_kept(model, reference, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"No space left.*free some space"):
        patch.setattr(
            shutil, "disk_usage", lambda _: usage._replace(free=0) if (tmp_path / "checkpoint").exists() else usage
        )
        patch.setattr(checkpoints.Checkpointer, "busy", lambda self: self.wait())
        fit(model, tmp_path, checkpoint_secs=0)
    assert saved_step(tmp_path) == 1
    assert_close(fit(model, tmp_path)[0].params, reference, 0)


def test_numbers_that_are_not_finite_stop_training_and_are_never_saved(model, tmp_path, after_step, monkeypatch):
    def spoil(self, taken):
        if taken == 3:
            self.state = self.state._replace(params=jax.tree.map(lambda x: x * np.nan, self.state.params))

    after_step(spoil)
    monkeypatch.setattr(checkpoints.Checkpointer, "busy", lambda self: self.wait())
    with pytest.raises(UserError, match=r"not finite by step 4.*--primary_learning_rate"):
        fit(model, tmp_path, checkpoint_secs=0)
    assert saved_step(tmp_path) == 2


def test_remat_and_the_turnwise_kernel_on_two_devices_give_the_same_weights(model, reference, tmp_path):
    trained, summary = fit(model, tmp_path, 2, config=dataclasses.replace(CONFIG, remat=True, attention="turnwise"))
    assert summary["attention"] == "turnwise"
    assert_close(trained.params, reference, 1e-4)


def test_dropout_masks_have_their_rate_and_are_independent():
    def masks(seed):
        dropout = Dropout(jax.random.key(seed), hidden=0.25)
        return [np.asarray(dropout.hidden(jnp.ones((400, 500)))) for _ in range(2)]

    (first, second), (other_seed, _) = masks(0), masks(1)
    assert np.unique(first).tolist() == pytest.approx([0, 4 / 3])
    assert first.mean() == pytest.approx(1, abs=0.005)
    for other in (second, other_seed, np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.01


def test_word_dropout_spares_the_state_and_the_markers():
    role = np.repeat(np.arange(len(Role))[:, None], 4000, axis=1)
    token = drop_words({"role": role, "token": np.full(role.shape, 7)}, Dropout(jax.random.key(0)), 0.1, 1)["token"]
    rates = dict(zip(Role, np.mean(token == 1, axis=1).tolist(), strict=True))
    assert [rates[r] for r in (Role.OPENING, Role.STATE, Role.CLOSING)] == [0, 0, 0]
    assert [rates[r] for r in (Role.HISTORY, Role.SYSTEM, Role.USER)] == pytest.approx([0.1] * 3, abs=0.02)


def test_inputs_hold_the_noisy_previous_state_under_any_alpha(model):
    true = demo.generate({"train": 12}, noisy=False)["train"]
    mixed, plain = labelled(model, DIALOGUES, true, 0.6), labelled(model, DIALOGUES)
    assert_close(mixed.examples.per_token, plain.examples.per_token, 0)
    assert_close(mixed.examples.per_turn["targets"][:, 1], labelled(model, true).examples.per_turn["targets"][:, 0], 0)
    assert mixed.weights.ravel().tolist() == pytest.approx([0.4, 0.6])


def test_on_an_accelerator_each_epochs_weights_stay_there_and_outlast_the_next_step(tmp_path):
    model, config = random_model(DIALOGUES, "read_once"), dataclasses.replace(CONFIG, precision="float32")
    found = []
    for platform in ("cpu", "gpu"):
        devices, scores = Devices(jax.devices()[:1]), iter([2, 1])
        devices.platform = platform
        job = loop.Job("primary", 2, 1e-3, config, lambda _, s=scores: next(s), "dev", tmp_path, tmp_path / platform)
        found.append(loop.fit(model, labelled(model, DIALOGUES), job, devices)[0].params)
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(found[1]))
    assert_close(*found, 0)
    assert not checkpoints.all_finite([jnp.ones(2), jnp.array(np.nan)])


def test_a_batch_that_only_reads_earlier_turns_again_has_no_loss(model):
    data, (graph, _) = labelled(model, DIALOGUES), model.architecture.split()
    packer = model.architecture.spec.packer(data.examples, 12, None, 0)
    batch = packer.build(packer.plan()[:1], dataclasses.replace(packer.layout, rows=1))
    constants = jax.device_put(model.constants)
    loss = jax.jit(lambda b: mixed_loss(nnx.merge(graph, model.params), b, constants, data.weights, NO_DROPOUT))
    assert loss(batch) > 0 and loss(batch | {"real": np.zeros_like(batch["real"])}) == 0


def test_other_work_is_done_in_a_thread_of_its_own_meanwhile(model, reference, tmp_path):
    threads = []
    trained, _ = fit(model, tmp_path, meanwhile=lambda: threads.append(threading.current_thread()))
    assert len(threads) == 1 and threads[0] is not threading.current_thread()
    assert_close(trained.params, reference, 0)


def test_the_read_once_tracker_leaves_its_layers_biases_and_gains_alone_in_16_bits_only(tmp_path):
    model, moved = random_model(DIALOGUES, "read_once"), {}
    for precision in ("float32", "bfloat16"):
        config = dataclasses.replace(CONFIG, precision=precision)
        layers = fit(model, tmp_path / precision, config=config, max_steps=3)[0].params["encoder"]["layers"]
        pairs = zip(jax.tree.leaves_with_path(layers), jax.tree.leaves(model.params["encoder"]["layers"]), strict=True)
        moved[precision] = {path[-1].key for (path, new), old in pairs if not np.array_equal(new, old)}
    assert moved["float32"] - moved["bfloat16"] == {"bias", "scale"} and moved["bfloat16"]


def test_slot_dropout_changes_the_loss_of_the_read_once_tracker():
    model = random_model(DIALOGUES, "read_once")
    data, (graph, _) = labelled(model, DIALOGUES), model.architecture.split()
    batch = whole_epoch(model, data.examples)

    @partial(jax.jit, static_argnums=0)
    def loss(rate):
        dropout = Dropout(jax.random.key(0), 0, 0, rate)
        return mixed_loss(
            nnx.merge(graph, model.params), *jax.device_put((batch, model.constants)), data.weights, dropout
        )

    assert np.isfinite(loss(0.5)) and loss(0.5) != loss(0.0)
