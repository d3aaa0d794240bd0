"""The training step, which is one pure function of the state and a batch."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from assist_jax.batching import Arrays, is_spoken
from assist_jax.config import TrainingConfig
from assist_jax.encoders.loading import Params
from assist_jax.models.model import Architecture
from assist_jax.models.registry import TRACKERS
from assist_jax.nn.dropout import Dropout
from assist_jax.nn.kernels import PLAIN, Execution
from assist_jax.nn.precision import matmul_precision
from assist_jax.runtime.devices import compiler_options
from assist_jax.trackers.interface import Network
from assist_jax.training.muon import muon_directions, suits_muon
from assist_jax.training.used_words import with_words


class TrainState(NamedTuple):
    """The weights and the optimiser's state. `adam.count` is the number of steps taken."""

    params: Params
    adam: optax.ScaleByAdamState


class Controls(NamedTuple):
    """The settings that a step takes as arrays, so that runs which differ only in them share a compiled step."""

    rates: Any
    """The learning rate of each step, padded with zeros to a power of two."""
    head_rate_scale: Any
    """The learning rate outside the encoder, as a multiple of `rates`."""
    weight_decay: Any
    label_weights: Any
    """The weight of each kind of label in the loss, [labels, 1] or [labels, slots]."""
    seed: Any
    unk_id: Any
    """The id that word dropout puts in a token's place."""


def initial_state(params: Params) -> TrainState:
    """Returns the state before the first step from these `params`, as NumPy arrays on the host."""
    # Unlike zeros_like, np.zeros takes no memory until it is written to.
    mean, variance = (jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), params) for _ in range(2))
    return TrainState(params, optax.ScaleByAdamState(np.int32(0), mean, variance))


def learning_rates(peak: float, steps: int, warmup_share: float) -> np.ndarray:
    """Returns each step's learning rate, [steps], which rises linearly and then falls linearly towards zero.

    Args:
        peak: The highest rate.
        steps: The number of steps in the whole training.
        warmup_share: The share of the steps over which the rate rises.
    """
    step, warmup = np.arange(steps), int(warmup_share * steps)
    return np.asarray(peak * np.where(step < warmup, (step + 1) / max(1, warmup), (steps - step) / (steps - warmup)))


def mixed_loss(
    network: Network, batch: Arrays, constants: Arrays, weights: jax.Array, dropout: Dropout, turns: Any = None
) -> jax.Array:
    """Computes ASSIST's loss: a weighted sum over the kinds of label, summed over slots and averaged over turns.

    Args:
        network: The tracker.
        batch: Packed turns, as `build_batch` returns them.
        constants: The arrays of `Model.constants`, such as the slots' and the candidates' vectors.
        weights: The weight of each kind of label, [labels, 1] or [labels, slots].
        dropout: The source of dropout masks.
        turns: What the sum is divided by, if the batch is only part of a step. By default, the batch's real turns.
    """
    per_turn = (network.slot_losses(batch, constants, dropout) * weights).sum(axis=(-2, -1))
    return jnp.where(batch["real"], per_turn, 0).sum() / jnp.maximum(1, batch["real"].sum() if turns is None else turns)


def drop_words(batch: Arrays, dropout: Dropout, rate: float, unk_id: jax.Array) -> Arrays:
    """Returns the batch with some spoken tokens replaced. The previous state and the markers are never touched.

    Args:
        batch: A batch with `token` and `role`, each [rows, tokens].
        dropout: The source of dropout masks.
        rate: The share of spoken tokens to replace.
        unk_id: The id of [UNK], which replaces them.
    """
    dropped = is_spoken(batch["role"]) & dropout.dropped(batch["role"].shape, rate)
    return batch | {"token": jnp.where(dropped, unk_id, batch["token"])}


@jax.named_scope("adamw")
def adamw(
    state: TrainState,
    gradients: Params,
    controls: Controls,
    kind: str,
    eps_root: float = 0.0,
    muon: Callable[..., list[jax.Array]] | None = None,
) -> TrainState:
    """Returns the state after one step of AdamW. Biases and LayerNorm's weights are not decayed.

    Args:
        state: The state before the step.
        gradients: The loss's gradient, in the structure of `state.params`.
        controls: The learning rates and the weight decay.
        kind: The tracker's name, which decides whether weights outside the encoder decay.
        eps_root: What is added under Adam's square root. To differentiate through the step, make it tiny but not zero.
        muon: A form of `muon_directions`, if the hidden layers' matrices take those instead of Adam's.
    """
    directions, adam = optax.scale_by_adam(eps=1e-6, eps_root=eps_root).update(gradients, state.adam)
    rate = controls.rates[state.adam.count]
    if muon:
        means, own = (dict(jax.tree.leaves_with_path(tree)) for tree in (adam.mu, gradients))
        paths = [path for path, mean in means.items() if suits_muon(path[-1].key, mean)]
        found = dict(zip(paths, muon([means[path] for path in paths], [own[path] for path in paths]), strict=True))
        directions = jax.tree.map_with_path(found.get, directions)
        # Muon has no use for a variance, so none is kept up to date.
        unused = jax.tree.map_with_path(lambda path, old, new: old if path in found else new, state.adam.nu, adam.nu)
        adam = adam._replace(nu=unused)

    def update(path: tuple[Any, ...], weight: Any, direction: Any) -> Any:
        pretrained = path[0].key in ("encoder", "pooler")
        if path[-1].key not in ("bias", "scale") and (pretrained or TRACKERS[kind].quirks.decays_head):
            direction += controls.weight_decay * weight
        return weight - (rate if pretrained else rate * controls.head_rate_scale) * direction

    return TrainState(jax.tree.map_with_path(update, state.params, directions), adam)


def train_step(
    architecture: Architecture, config: TrainingConfig, dtype: Any, execution: Execution = PLAIN
) -> Callable[[TrainState, Arrays, Arrays, Controls], tuple[TrainState, jax.Array]]:
    """Returns the jitted step. Calls with equal arguments share one, so that it is compiled once.

    Args:
        architecture: The tracker to train.
        config: The optimiser, the dropout rates, and the number of parts in which a step is computed.
        dtype: The type of the activations. With float32, products are true float32 on every device.
        execution: The attention kernel, and whether layers are computed again for the gradient.

    Returns:
        A function from the state, a batch, the constants and the controls to the next state and the loss. It donates
        the state, and runs on whatever mesh its arguments are sharded over.
    """
    rates = (config.dropout, config.attention_dropout, config.word_dropout, config.slot_dropout)
    return _train_step(architecture, dtype, execution, config.accumulate, *rates, config.optimiser == "muon")


@lru_cache(maxsize=8)
def _train_step(
    architecture: Architecture,
    dtype: Any,
    execution: Execution,
    parts: int,
    hidden: float,
    attention: float,
    words: float,
    slots: float,
    muon: bool,
) -> Any:
    graph, _ = architecture.split(dtype, execution)

    @partial(jax.jit, donate_argnums=0, compiler_options=compiler_options())
    def step(state: TrainState, batch: Arrays, constants: Arrays, controls: Controls) -> tuple[TrainState, jax.Array]:
        def is_held(path: tuple[Any, ...]) -> bool:
            """In 16 bits, a tracker that leaves its word table alone does so with its layers' biases and gains too.

            Their gradients would be a tenth of an accelerator's step, since each reads a whole layer's activations.
            """
            is_vector = path[0].key == "encoder" and path[1].key == "layers" and path[-1].key in ("bias", "scale")
            return is_vector and dtype != jnp.float32 and "frozen_words" in constants

        def as_used(path: tuple[Any, ...], weight: jax.Array) -> jax.Array:
            # Muon rounds these matrices' gradients anyway, so devices may as well exchange them in 16 bits.
            if muon and path[0].key == "encoder" and path[1].key == "layers" and path[-1].key == "kernel":
                return jax.named_scope("encoder")(jnp.astype)(weight, dtype)
            return jax.lax.stop_gradient(weight) if is_held(path) else weight

        def kept(old: Params, new: Params) -> Any:
            return jax.tree.map_with_path(lambda path, *both: both[not is_held(path)], old, new)

        @jax.value_and_grad
        def learn(params: Params, rows: Arrays, key: jax.Array) -> jax.Array:
            dropout, params = Dropout(key, hidden, attention, slots), jax.tree.map_with_path(as_used, params)
            rows = drop_words(rows, dropout, words, controls.unk_id)
            network = nnx.merge(graph, with_words(params, constants))
            return mixed_loss(network, rows, constants, controls.label_weights, dropout, batch["real"].sum())

        key = jax.random.fold_in(jax.random.key(controls.seed), state.adam.count)
        with matmul_precision(dtype):
            loss, gradients = _summed(partial(learn, state.params), batch, key, parts)
            directions = partial(muon_directions, dtype=dtype, mesh=execution.mesh) if muon else None
            params, adam = adamw(state, gradients, controls, architecture.kind, muon=directions)
        adam = adam._replace(mu=kept(state.adam.mu, adam.mu), nu=kept(state.adam.nu, adam.nu))
        return TrainState(kept(state.params, params), adam), loss

    return step


def _summed(function: Callable[[Arrays, jax.Array], Any], batch: Arrays, key: jax.Array, parts: int) -> Any:
    """Sums `function` over parts of the batch. A part takes every nth row, so that no row changes device."""
    if parts == 1:
        return function(batch, key)
    split = jax.tree.map(lambda x: jnp.swapaxes(x.reshape(-1, parts, *x.shape[1:]), 0, 1), batch)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, jax.tree.map(lambda x: x[0], split), key))
    return jax.lax.scan(
        lambda total, part: (jax.tree.map(jnp.add, total, function(*part)), None),
        zeros,
        (split, jax.random.split(key, parts)),
    )[0]
