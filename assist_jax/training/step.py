"""The training step: one pure function of the state and a batch."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from assist_jax.batching.examples import Arrays, is_spoken
from assist_jax.config import TrainingConfig
from assist_jax.encoders.loading import Params
from assist_jax.nn.dropout import Dropout
from assist_jax.nn.kernels import PLAIN, Execution
from assist_jax.trackers.interface import Network
from assist_jax.trackers.model import Architecture
from assist_jax.trackers.registry import TRACKERS


class TrainState(NamedTuple):
    """What a step changes. `adam.count` is the number of steps taken."""

    params: Params
    adam: optax.ScaleByAdamState


class Controls(NamedTuple):
    """What differs between runs of one architecture. These are arrays, so that a sweep compiles once."""

    rates: Any
    """[steps], padded with zeros to a power of two: the learning rate of each step."""
    head_rate_scale: Any
    weight_decay: Any
    label_weights: Any
    seed: Any
    unk_id: Any


def initial_state(params: Params) -> TrainState:
    """The state before the first step, on the host."""
    mean, variance = (jax.tree.map(np.zeros_like, params) for _ in range(2))
    return TrainState(params, optax.ScaleByAdamState(np.int32(0), mean, variance))


def learning_rates(peak: float, steps: int, warmup_share: float) -> np.ndarray:
    """A linear rise to `peak`, then a linear fall towards 0: [steps]."""
    step, warmup = np.arange(steps), int(warmup_share * steps)
    return np.asarray(peak * np.where(step < warmup, (step + 1) / max(1, warmup), (steps - step) / (steps - warmup)))


def mixed_loss(
    network: Network, batch: Arrays, constants: Arrays, weights: jax.Array, dropout: Dropout, turns: Any = None
) -> jax.Array:
    """Weighted over the kinds of label, summed over slots, and averaged over the batch's real turns, or `turns`."""
    per_turn = (network.slot_losses(batch, constants, dropout) * weights).sum(axis=(-2, -1))
    return jnp.where(batch["real"], per_turn, 0).sum() / (batch["real"].sum() if turns is None else turns)


def drop_words(batch: Arrays, dropout: Dropout, rate: float, unk_id: jax.Array) -> Arrays:
    """Turns a share of the spoken tokens into [UNK]. The state and the markers are never touched."""
    dropped = is_spoken(batch["role"]) & dropout.dropped(batch["role"].shape, rate)
    return batch | {"token": jnp.where(dropped, unk_id, batch["token"])}


def adamw(state: TrainState, gradients: Params, controls: Controls, kind: str, eps_root: float = 0.0) -> TrainState:
    """One step of AdamW for a tracker of this `kind`. To differentiate through it, give a tiny `eps_root`."""
    directions, adam = optax.scale_by_adam(eps=1e-6, eps_root=eps_root).update(gradients, state.adam)
    rate = controls.rates[state.adam.count]

    def update(path: tuple[Any, ...], weight: jax.Array, direction: jax.Array) -> jax.Array:
        pretrained = path[0].key in ("encoder", "pooler")
        if path[-1].key not in ("bias", "scale") and (pretrained or TRACKERS[kind].decays_head):
            direction += controls.weight_decay * weight
        return weight - (rate if pretrained else rate * controls.head_rate_scale) * direction

    return TrainState(jax.tree.map_with_path(update, state.params, directions), adam)


def train_step(
    architecture: Architecture, config: TrainingConfig, dtype: Any, execution: Execution = PLAIN
) -> Callable[[TrainState, Arrays, Arrays, Controls], tuple[TrainState, jax.Array]]:
    """The jitted step. It donates the state, and runs on whatever mesh its arguments are sharded over."""
    rates = (config.dropout, config.attention_dropout, config.word_dropout)
    return _train_step(architecture, dtype, execution, config.accumulate, *rates)


@lru_cache(maxsize=8)
def _train_step(
    architecture: Architecture,
    dtype: Any,
    execution: Execution,
    parts: int,
    hidden: float,
    attention: float,
    words: float,
) -> Any:
    graph, _ = architecture.split(dtype, execution)

    @partial(jax.jit, donate_argnums=0)
    def step(state: TrainState, batch: Arrays, constants: Arrays, controls: Controls) -> tuple[TrainState, jax.Array]:
        @jax.value_and_grad
        def learn(params: Params, rows: Arrays, key: jax.Array) -> jax.Array:
            dropout = Dropout(key, hidden, attention)
            rows = drop_words(rows, dropout, words, controls.unk_id)
            network = nnx.merge(graph, params)
            return mixed_loss(network, rows, constants, controls.label_weights, dropout, batch["real"].sum())

        key = jax.random.fold_in(jax.random.key(controls.seed), state.adam.count)
        loss, gradients = _summed(partial(learn, state.params), batch, key, parts)
        return adamw(state, gradients, controls, architecture.kind), loss

    return step


def _summed(function: Callable[[Arrays, jax.Array], Any], batch: Arrays, key: jax.Array, parts: int) -> Any:
    """The sum of `function` over parts of the batch. A part takes every nth row, so that no row changes device."""
    if parts == 1:
        return function(batch, key)
    split = jax.tree.map(lambda x: jnp.swapaxes(x.reshape(-1, parts, *x.shape[1:]), 0, 1), batch)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, jax.tree.map(lambda x: x[0], split), key))
    return jax.lax.scan(
        lambda total, part: (jax.tree.map(jnp.add, total, function(*part)), None),
        zeros,
        (split, jax.random.split(key, parts)),
    )[0]
