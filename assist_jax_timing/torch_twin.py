"""The tuned PyTorch baseline of the read-once tracker. It gets our packed batches, and its word table is frozen too."""

from collections.abc import Sequence
from itertools import count, islice
from typing import cast

import jax
import numpy as np
import torch
from torch import Tensor

from assist_jax.batching import is_spoken
from assist_jax.trackers.interface import History, Reading
from assist_jax.trackers.read_once.inputs import ReadOnceInputs
from assist_jax.trackers.read_once.predictor import decode, rollout_layouts
from assist_jax.training.batches import Batches
from assist_jax.training.muon import suits_muon
from assist_jax_timing.torch_aux_dst import TorchSide
from assist_jax_timing.torch_entries import tensors
from assist_jax_timing.torch_read_once import TorchReadOnce, encoder_layer
from assist_jax_timing.torch_rollout import roll_out
from assist_jax_timing.workload import LEARNING_RATE, Work, Workload

_QUINTIC, _STEPS, _MOMENTUM, _ADAM_SIZE = (3.4445, -4.775, 2.0315), 5, 0.9, 0.2


class Muon:
    """Updates some weights, with all the matrices of one shape in one batch.

    Args:
        weights: Each weight, and the number of equal matrices that lie one below another in it.
        rate: The learning rate.
        decay: The weight decay.
    """

    def __init__(self, weights: Sequence[tuple[Tensor, int]], rate: float, decay: float) -> None:
        self._weights, self._rate, self._decay = weights, rate, decay
        self._means = [torch.zeros_like(weight) for weight, _ in weights]

    @torch.no_grad()
    def step(self) -> None:
        """Takes a step, and clears the gradients."""
        by_shape: dict[torch.Size, list[tuple[Tensor, Tensor]]] = {}
        for (weight, parts), mean in zip(self._weights, self._means, strict=True):
            if weight.grad is None:
                continue
            ahead, weight.grad = mean.lerp_(weight.grad, 1 - _MOMENTUM).lerp(weight.grad, 1 - _MOMENTUM), None
            for matrix, own in zip(weight.chunk(parts), ahead.chunk(parts), strict=True):
                pair = (matrix.T, own.T) if len(matrix) > matrix.shape[1] else (matrix, own)
                by_shape.setdefault(pair[0].shape, []).append(pair)
        linear, cubic, quintic = _QUINTIC
        for shape, pairs in by_shape.items():
            x = torch.stack([ahead for _, ahead in pairs])
            x /= x.norm(dim=(1, 2), keepdim=True) + 1e-12
            for _ in range(_STEPS):
                gram = x @ x.mT
                x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
            size = self._rate * _ADAM_SIZE * shape[1] ** 0.5
            for (matrix, _), direction in zip(pairs, x, strict=True):
                matrix.mul_(1 - self._rate * self._decay).sub_(direction, alpha=size)


_DIALOGUES_AT_ONCE = {"cpu": 128, "cuda": 2048}
"""How many dialogues go through the head together, which spreads the cost of its many small calls."""


class TunedReadOnce(TorchSide):
    """A `Side` with SDPA, fused AdamW or batched Muon, a head that skips empty places, and our side's precision."""

    _fused = True

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        model, config = workload.model, workload.config
        self._network = TorchReadOnce(model, self._device)
        matrices, others = [], []
        for path, weight in jax.tree.leaves_with_path(self._network.weights):
            parts = 3 if "qkv" in jax.tree_util.keystr(path) else 1
            if config.optimiser == "muon" and suits_muon(path[-1].key, weight.chunk(parts)[0]):
                matrices.append((weight, parts))
            else:
                others.append(weight)
        self._muon, self._optimiser = Muon(matrices, LEARNING_RATE, config.weight_decay), self._adamw(others)
        self._weights = torch.tensor(workload.data.weights.ravel(), device=self._device)
        self._batches = Batches(
            model.architecture, workload.examples, config.batch_size, config.seed, 1, config.row_tokens
        )
        self._numbers = (number % self._batches.steps for number in count())

    def use_compile(self, wanted: bool) -> None:
        """Switches `torch.compile` on or off. One compiled layer serves all layers."""
        self._network.layer = torch.compile(encoder_layer, dynamic=False) if wanted else encoder_layer

    def loss(self, turns: int) -> float:
        """Returns the mean loss of a batch of about `turns` turns, in float32 and without dropout."""
        self._network.dropout = (0.0, 0.0)
        with torch.no_grad():
            return float(self._network.loss(tensors(self._workload.small_batch(turns), self._device), self._weights))

    def train(self, steps: int) -> Work:
        """Takes an epoch's next steps. They all have one shape, so each counts for the epoch's mean."""
        config, layout = self._workload.config, self._batches.padded
        self._network.dropout = (config.dropout, config.attention_dropout)
        for number in islice(self._numbers, steps):
            batch = self._batches[number]
            dropped = is_spoken(batch["role"]) & (np.random.random(batch["role"].shape) < config.word_dropout)
            batch["token"][dropped] = self._workload.model.tokenizer.unk_id
            with self._arithmetic():
                loss = self._network.loss(tensors(batch, self._device), self._weights)
            loss.backward()
            with self._arithmetic():
                self._muon.step()
            self._optimiser.step()
            self._optimiser.zero_grad()
        self._wait()
        real = steps * float(self._workload.examples.lengths.sum()) / self._batches.steps
        return Work(real, steps * layout.rows * layout.tokens)

    def rollout(self, dialogues: int) -> Work:
        """Tracks the first `dialogues` dialogues."""
        return self.predict(dialogues)[1]

    def predict(self, dialogues: int) -> tuple[list[list[Reading]], Work]:
        """Returns the readings of the first `dialogues` dialogues, and the work that they took."""
        model, tokens, step = self._workload.model, self._workload.tokens[:dialogues], _DIALOGUES_AT_ONCE[self._device]
        inputs = cast(ReadOnceInputs, model.inputs)
        layout = rollout_layouts(model.architecture.config.max_length, self._device, 1)[0]
        self._network.dropout, readings, real, computed = (0.0, 0.0), [], 0, 0
        for group in (tokens[start : start + step] for start in range(0, len(tokens), step)):
            examples = inputs.examples(group)
            with torch.inference_mode(), self._arithmetic():
                ids, probabilities, rows = roll_out(self._network, examples, layout, self._device)
            ends = np.flatnonzero(examples.per_turn["turn_number"] == 0)[1:]
            found = zip(group, np.split(ids[..., None], ends), np.split(probabilities[..., None], ends), strict=True)
            readings += [decode(inputs, History(turns), 0, own, chances, ranked=False) for turns, own, chances in found]
            real, computed = real + int(examples.lengths.sum()), computed + rows * layout.tokens
        return readings, Work(real, computed)
