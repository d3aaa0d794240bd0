"""MetaASSIST (Ye et al., 2022), which learns the weights of the noisy and the pseudo labels during training.

Each step first takes a virtual optimiser step, and differentiates the loss on a clean batch through it. That gradient
updates the weigher, the small model that gives the weights. The real step then uses the new weights.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from assist_jax.batching import Arrays, Examples
from assist_jax.config import TrainingConfig
from assist_jax.encoders.loading import Params
from assist_jax.models.model import Architecture
from assist_jax.nn.dropout import NO_DROPOUT, Dropout
from assist_jax.nn.precision import matmul_precision
from assist_jax.training.step import Controls, TrainState, adamw, drop_words, mixed_loss
from assist_jax.training.used_words import with_words

PUBLISHED_RATES = {"meta_s1": 5e-5, "meta_s2": 1e-5, "meta_s3": 3e-5}
_FEATURES, _WIDTH = 5, 768
_OWN_LABELS = np.array([[1], [0]], np.float32)
# The slope of Adam's root is infinite for a weight that has had no gradient. The root of this is negligible.
_EPS_ROOT = 1e-24


@dataclass(frozen=True)
class Meta:
    """The settings of MetaASSIST, and the clean turns that guide it.

    The `scheme` is `meta_s1` (one alpha for each slot), `meta_s2` (an alpha computed from each slot's losses) or
    `meta_s3` (two independent weights computed from them). `batch_size` counts clean turns, and `learning_rate` is the
    weigher's.
    """

    scheme: str
    clean: Examples
    batch_size: int
    learning_rate: float


class MetaState(NamedTuple):
    """The fields of a `TrainState`, followed by the weigher's own weights and optimiser state."""

    params: Params
    adam: optax.ScaleByAdamState
    weigher: Params
    weigher_adam: Any
    weight_sums: Any
    """The sum over all steps of each step's mean weights, [labels, slots]."""


def initial_meta_state(state: TrainState, meta: Meta, slots: int, seed: int) -> MetaState:
    """Returns the state before the first step, on the host. Every label's weight starts at one half.

    Args:
        state: The tracker's initial state.
        meta: The scheme, which decides the form of the weigher.
        slots: The number of slots.
        seed: The seed of the weigher's initial weights.
    """
    rng, bound = np.random.default_rng(seed), _FEATURES**-0.5

    def mlp() -> Params:
        kernel, bias = rng.uniform(-bound, bound, (_FEATURES, _WIDTH)), rng.uniform(-bound, bound, _WIDTH)
        return {"kernel": kernel, "bias": bias, "out_kernel": np.zeros(_WIDTH), "out_bias": np.zeros(1)}

    weigher: Params = {"logits": np.zeros(slots)} if meta.scheme == "meta_s1" else {"pseudo": mlp()}
    weigher |= {"noisy": mlp()} if meta.scheme == "meta_s3" else {}
    weigher = jax.tree.map(np.float32, weigher)
    adam = jax.device_get(optax.scale_by_adam().init(weigher))
    return MetaState(*state, weigher, adam, np.zeros((2, slots), np.float32))


def label_weights(weigher: Params, losses: jax.Array) -> jax.Array:
    """Returns the weight of each loss, in the shape of `losses`. No gradient flows into the losses.

    Args:
        weigher: The weigher's parameters.
        losses: [..., labels, slots], with the noisy label first and the pseudo label second.
    """
    noisy, pseudo = jnp.unstack(jax.lax.stop_gradient(losses), axis=-2)
    features = jnp.stack([noisy, pseudo, noisy - pseudo, pseudo - noisy, noisy + pseudo], axis=-1)

    def mlp(p: Params) -> jax.Array:
        return jax.nn.sigmoid(jax.nn.relu(features @ p["kernel"] + p["bias"]) @ p["out_kernel"] + p["out_bias"])

    if "logits" in weigher:
        alpha = jnp.broadcast_to(jax.nn.sigmoid(weigher["logits"]), noisy.shape)
    else:
        alpha = mlp(weigher["pseudo"])
    return jnp.stack([mlp(weigher["noisy"]) if "noisy" in weigher else 1 - alpha, alpha], axis=-2)


class Lookahead:
    """One forward pass over a batch, from which a step can be taken under any weights of its labels.

    Args:
        kind: The tracker's name.
        graph: Its graph, for `nnx.merge`.
        state: The state before the step.
        batch: The noisy batch, which holds a clean one under `clean`.
        constants: The arrays of `Model.constants`.
        controls: The learning rates and the weight decay.
        dropout: The source of dropout masks.
    """

    def __init__(
        self,
        kind: str,
        graph: Any,
        state: TrainState,
        batch: Arrays,
        constants: Arrays,
        controls: Controls,
        dropout: Dropout,
    ) -> None:
        self._kind, self._graph, self._state = kind, graph, state
        self._batch, self._constants, self._controls = batch, constants, controls
        self.shares = (batch["real"] / jnp.maximum(1, batch["real"].sum()))[..., None, None]
        self.losses, self._backward = jax.vjp(
            lambda params: nnx.merge(graph, with_words(params, constants)).slot_losses(batch, constants, dropout),
            state.params,
        )

    def step(self, weights: jax.Array) -> TrainState:
        """Returns the state after an optimiser step under `weights`, [rows, turns, labels, slots]."""
        [gradients] = self._backward(weights * self.shares)
        return adamw(self._state, gradients, self._controls, self._kind, _EPS_ROOT)

    def clean_loss(self, weights: jax.Array) -> jax.Array:
        """Returns the loss on the clean batch after a step under `weights`. The weigher learns to lower it."""
        network = nnx.merge(self._graph, with_words(self.step(weights).params, self._constants))
        return mixed_loss(network, self._batch["clean"], self._constants, jnp.asarray(_OWN_LABELS), NO_DROPOUT)


def meta_step(
    architecture: Architecture, config: TrainingConfig, dtype: Any, meta: Meta
) -> Callable[[Any, Arrays, Arrays, Controls], tuple[Any, jax.Array]]:
    """Returns a jitted step like `train_step`'s, for a `MetaState` and a batch with a second one under `clean`.

    Args:
        architecture: The tracker to train.
        config: The dropout rates.
        dtype: The type of the activations.
        meta: The weigher's settings.
    """
    rates = (config.dropout, config.attention_dropout, config.word_dropout, meta.learning_rate)
    return _meta_step(architecture, dtype, *rates)


@lru_cache(maxsize=8)
def _meta_step(
    architecture: Architecture, dtype: Any, hidden: float, attention: float, words: float, rate: float
) -> Any:
    graph, _ = architecture.split(dtype)

    def learn(state: MetaState, batch: Arrays, constants: Arrays, controls: Controls) -> tuple[MetaState, jax.Array]:
        dropout = Dropout(jax.random.fold_in(jax.random.key(controls.seed), state.adam.count), hidden, attention)
        batch = drop_words(batch, dropout, words, controls.unk_id)
        before = TrainState(state.params, state.adam)
        ahead = Lookahead(architecture.kind, graph, before, batch, constants, controls, dropout)
        gradients = jax.grad(lambda weigher: ahead.clean_loss(label_weights(weigher, ahead.losses)))(state.weigher)
        directions, adam = optax.scale_by_adam().update(gradients, state.weigher_adam)
        weigher = jax.tree.map(lambda weight, direction: weight - rate * direction, state.weigher, directions)
        weights = label_weights(weigher, ahead.losses)
        sums = state.weight_sums + (weights * ahead.shares).sum((0, 1))
        return MetaState(*ahead.step(weights), weigher, adam, sums), (weights * ahead.shares * ahead.losses).sum()

    @partial(jax.jit, donate_argnums=0)
    def step(state: MetaState, batch: Arrays, constants: Arrays, controls: Controls) -> tuple[MetaState, jax.Array]:
        with matmul_precision(dtype):
            return learn(state, batch, constants, controls)

    return step
