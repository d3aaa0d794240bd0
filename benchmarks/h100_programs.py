"""The training step and the rollout of a recipe, with their arguments, as they would run on some devices."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from assist_jax.nn.kernels import Execution, Kernel, choose_kernel
from assist_jax.runtime.devices import Devices
from assist_jax.settings import Settings
from assist_jax.trackers.interface import History
from assist_jax.trackers.read_once.rollout import rollout_step
from assist_jax.training.step import train_step
from assist_jax.training.trainer import Trainer
from assist_jax_timing.workload import LEARNING_RATE, Workload, build_workload, timed_config


class Program(NamedTuple):
    """A jitted function, its arguments and their shardings, and how many turns or tokens one call works through."""

    function: Any
    arguments: tuple[Any, ...]
    shardings: tuple[Any, ...]
    work: float


def recipe_workload(recipe: str, data: str, flags: Sequence[str], devices: int) -> Workload:
    """Returns a recipe's tracker with an untrained head, and the turns that it is given."""
    own = {name: value or True for name, _, value in (flag.removeprefix("--").partition("=") for flag in flags)}
    return build_workload(timed_config(Settings(recipe, data=data, **own), devices))


def step_program(workload: Workload, devices: Devices) -> Program:
    """Returns the training step. Its work is the mean number of turns in a full batch."""
    config, dtype = workload.config, devices.dtype(workload.config.precision)
    trainer = Trainer(workload.model, workload.data, replace(config, attention="plain"), 1, LEARNING_RATE, Devices())
    layout, mesh = trainer.batches.layout, devices.mesh if devices.count > 1 else None
    kernel = _kernel(workload, devices, layout.tokens // layout.blocks, dtype, config.attention_dropout)
    step = train_step(workload.model.architecture, config, dtype, Execution(kernel, config.remat, mesh))
    shardings = (devices.replicated, devices.by_rows, devices.replicated, devices.replicated)
    turns = len(workload.turn_lengths) * layout.rows / len(trainer.batches._packer.plan())
    return Program(step, (trainer.state, trainer.batches[0], *trainer._fixed), shardings, turns)


def rollout_program(workload: Workload, device: Devices) -> Program:
    """Returns the rollout that `predict` runs on one device. Its work is the real tokens of a full batch."""
    host, calls, model = Devices(jax.devices()[:1]), [], workload.model
    host.platform = device.platform
    predictor: Any = model.predictor(host, model.architecture.quick_precision(host), "plain")
    step = predictor._step

    def recorded(*arguments: Any) -> Any:
        calls.append(arguments)
        return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), step.eval_shape(*arguments))

    predictor._step = recorded
    predictor.read(list(map(History, workload.tokens)))
    fullest = max(calls, key=lambda arguments: int((arguments[2]["segment_ids"] >= 0).sum()))
    segment_ids = fullest[2]["segment_ids"]
    kernel = _kernel(workload, device, segment_ids.shape[-1], predictor.dtype, None)
    rollout = rollout_step(model.architecture, predictor.dtype, Execution(kernel))
    return Program(rollout, fullest, (device.replicated,) * 4, int((np.asarray(segment_ids) >= 0).sum()))


def _kernel(workload: Workload, devices: Devices, tokens: int, dtype: Any, dropout: float | None) -> Kernel:
    """Returns the kernel that passes its check on these devices, or the first to be tried if they are not there."""
    case = workload.model.architecture.attention(tokens, dtype, dropout)
    if devices.platform == jax.default_backend():
        return choose_kernel(workload.config.attention, devices, case)
    return first_kernel(devices, case)


def first_kernel(devices: Devices, case: Any) -> Kernel:
    """Returns the attention kernel that H100s would try first."""
    is_plain = case.dropout or case.plain_only or case.dtype == np.float32
    return Kernel() if is_plain else Kernel("cudnn", devices.mesh if devices.count > 1 else None, offsets=True)
