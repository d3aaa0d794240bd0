"""Our side of the benchmark: the same trainer and predictor that the stages use."""

import time
from collections.abc import Sequence
from itertools import count, islice
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from assist_jax.batching import Context
from assist_jax.models.registry import TRACKERS
from assist_jax.nn.dropout import NO_DROPOUT
from assist_jax.nn.precision import matmul_precision
from assist_jax.runtime.devices import Devices, compiler_options
from assist_jax.trackers.interface import Reading
from assist_jax.trackers.paper.turn_by_turn import TurnPredictor
from assist_jax.training.batches import prefetch
from assist_jax.training.step import mixed_loss
from assist_jax.training.trainer import Trainer
from assist_jax_timing.workload import LEARNING_RATE, Work, Workload


class _FromLabels(TurnPredictor):
    """Goes on from each turn's labelled previous state; `Workload.context` says why."""

    def __init__(self, workload: Workload, devices: Devices) -> None:
        super().__init__(workload.model, devices, workload.config.precision, workload.config.attention)
        self._workload, self._numbers = workload, {id(turns): n for n, turns in enumerate(workload.tokens)}

    def read_turns(self, contexts: Sequence[Context]) -> tuple[list[Reading], int]:
        return super().read_turns([self._workload.context(self._numbers[id(c.tokens)], c.turn) for c in contexts])


class JaxSide:
    """A `Side` on the first device, as the baselines use one too."""

    def __init__(self, workload: Workload) -> None:
        self._workload, self.devices = workload, Devices(jax.devices()[:1])
        self._trainer = Trainer(workload.model, workload.data, workload.config, 30, LEARNING_RATE, self.devices)
        self._trainer.start()
        self._numbers = (number % self._trainer.steps for number in count())
        # Only a turn-by-turn tracker's speed depends on what it predicts.
        model, config = workload.model, workload.config
        self._predictor: Any = (
            _FromLabels(workload, self.devices)
            if issubclass(TRACKERS[model.architecture.kind].predictor, TurnPredictor)
            else model.predictor(self.devices, config.precision, config.attention)
        )
        self._warm = False

    def loss(self, turns: int) -> float:
        """Returns the mean loss of the first turns, in float32 and without dropout."""
        model, data = self._workload.model, self._workload.data
        graph, batch = model.architecture.split()[0], self._workload.small_batch(turns)
        with jax.default_matmul_precision("highest"):
            loss = jax.jit(
                lambda p, b, c: mixed_loss(nnx.merge(graph, p), b, c, jnp.asarray(data.weights), NO_DROPOUT),
                compiler_options=compiler_options(),
            )
            return float(loss(model.params, batch, model.constants))

    def train(self, steps: int) -> Work:
        """Takes an epoch's next steps. They all have one shape, so each counts for the epoch's mean."""
        trainer = self._trainer
        for batch, _ in prefetch(trainer.batch, islice(self._numbers, steps)):
            trainer.step(batch)
        jax.block_until_ready(trainer.state)
        computed = steps * trainer.batches.padded.rows * trainer.batches.padded.tokens
        return Work(computed * trainer.real_share, computed)

    def rollout(self, dialogues: int) -> Work:
        """Tracks the first dialogues."""
        predictor = self._predictor
        if not self._warm and isinstance(predictor, TurnPredictor):  # It has several shapes of batch.
            predictor.warm_up()
        self._warm, predictor.real_tokens, predictor.computed_tokens = True, 0, 0
        predictor.track(self._workload.tokens[:dialogues])
        return Work(predictor.real_tokens, predictor.computed_tokens)

    def products(self, size: int) -> float:
        """Returns the seconds that one product of two square matrices takes."""
        matrix = jax.random.normal(jax.random.key(0), (size, size), self.devices.dtype(self._workload.config.precision))
        with matmul_precision(matrix.dtype):
            jnp.matmul(matrix, matrix).block_until_ready()
            began = time.perf_counter()
            jax.block_until_ready([jnp.matmul(matrix, matrix) for _ in range(3)])
        return (time.perf_counter() - began) / 3

    def device_bytes(self) -> int | None:
        """Returns the most memory that was in use on an accelerator, or None on a CPU."""
        return (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")

    def notes(self) -> dict[str, Any]:
        """Returns the device, precision, kernels and shapes that this side used."""
        padded, dtype = self._trainer.batches.padded, self.devices.dtype(self._workload.config.precision)
        return {
            "device": self.devices.describe(),
            "platform": self.devices.platform,
            "precision": jnp.dtype(dtype).name,
            "attention": {"train": self._trainer.kernel.name, "rollout": self._predictor.kernel.name},
            "step": f"{padded.rows} x {padded.tokens} tokens",
        }
