"""Muon's direction, and which weights take it."""

import jax
import numpy as np
import optax
import pytest
from support import labelled, random_model

from assist_jax import UserError
from assist_jax.config import TrainingConfig
from assist_jax.corpus import demo
from assist_jax.runtime.devices import Devices
from assist_jax.training import muon
from assist_jax.training.trainer import Trainer, check_meta


def direction_of(mean, gradient):
    return np.asarray(muon.muon_directions([mean], [gradient])[0])


@pytest.mark.parametrize("devices", [1, 4])
def test_stacked_padded_and_shared_in_bfloat16_the_directions_stay_those_of_float32(devices):
    rng, shapes = np.random.default_rng(0), [(48, 48)] * 3 + [(32, 40), (96, 48), (48, 96), (40, 32), (48, 4000)]
    means, gradients = ([rng.normal(size=shape).astype(np.float32) for shape in shapes] for _ in range(2))
    mesh = Devices(jax.devices()[:devices]).mesh
    stacked = jax.jit(lambda *own: muon.muon_directions(*own, jax.numpy.bfloat16, mesh))(means, gradients)
    for found, mean, gradient in zip(stacked, means, gradients, strict=True):
        wanted = direction_of(mean, gradient)
        assert np.linalg.norm(found - wanted) < 0.06 * np.linalg.norm(wanted)


@pytest.mark.parametrize("shape", [(32, 80), (80, 32)])
def test_the_direction_is_that_of_optax_at_the_size_of_adams(shape):
    gradients = np.random.default_rng(0).normal(size=(3, *shape)).astype(np.float32)
    theirs = optax.contrib.scale_by_muon(beta=0.9)
    expected, _ = theirs.update(gradients[0], theirs.init(gradients[0]))
    direction = direction_of(0.1 * gradients[0], gradients[0])
    assert np.corrcoef(direction.ravel(), np.ravel(expected))[0, 1] > 0.9999
    assert np.sqrt(np.mean(direction**2)) == pytest.approx(0.2, abs=0.04)
    singular = np.linalg.svd(direction_of(*gradients[1:] * np.geomspace(1, 30, shape[1])), compute_uv=False)
    assert singular.max() / singular.min() < 2


def test_a_matrix_without_a_gradient_stays_where_it_is():
    assert not np.any(direction_of(*np.zeros((2, 32, 32), np.float32)))


def test_a_step_differs_from_adamws_in_the_hidden_matrices_alone(monkeypatch):
    monkeypatch.setattr(muon, "_NARROWEST", 8)
    dialogues = demo.generate({"train": 4})["train"]
    model, stepped = random_model(dialogues), []
    for optimiser in ("adamw", "muon"):
        config = TrainingConfig(batch_size=12, optimiser=optimiser)
        trainer = Trainer(model, labelled(model, dialogues), config, 1, 1e-2, Devices(jax.devices()[:1]))
        trainer.start()
        trainer.step(trainer.batch(0)[0])
        stepped.append(trainer.params(1))
    gaps = jax.tree.leaves_with_path(jax.tree.map(lambda a, b: np.abs(a - b).max(), *stepped))
    assert {path[-1].key for path, gap in gaps if gap > 1e-3} == {"kernel"}


def test_metaassist_refuses_it():
    with pytest.raises(UserError, match="--optimiser=adamw"):
        check_meta(TrainingConfig(optimiser="muon"), "meta_s1")
