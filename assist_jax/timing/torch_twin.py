"""The tuned PyTorch baseline of the read-once tracker. It gets our packed batches and our short word table too."""

from dataclasses import replace
from itertools import count, islice

import jax
import numpy as np
import torch

from assist_jax.batching.examples import Arrays, is_spoken
from assist_jax.batching.packing import unpack
from assist_jax.earlier.read_once.predictor import decode, rollout_layouts
from assist_jax.timing.torch_read_once import Tensors, TorchReadOnce, encoder_layer, tensors
from assist_jax.timing.torch_sides import TorchSide
from assist_jax.timing.workload import Work, Workload
from assist_jax.trackers.read_once.blocks import build_blocks, pack_blocks
from assist_jax.training.batches import Batches
from assist_jax.training.used_words import UsedWords

_BATCHES_A_SCAN = {"cpu": 4, "cuda": 1}
"""How many batches of the encoder go through the head together, which spreads the cost of its many small calls."""


class TunedReadOnce(TorchSide):
    """A `Side` with SDPA, fused AdamW, a head that skips empty places, and bfloat16 wherever our side has it."""

    _fused = True

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        model, config = workload.model, workload.config
        self._words = words = UsedWords(model.params, workload.examples, model.tokenizer.unk_id)
        self._network = TorchReadOnce(
            model.architecture.shape, words.shorten(model.params), model.constants, self._device
        )
        self._optimiser = self._adamw(jax.tree.leaves(self._network.weights))
        self._weights = torch.tensor(workload.data.weights, device=self._device)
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
            return float(self._network.loss(self._on_device(self._workload.small_batch(turns)), self._weights))

    def train(self, steps: int) -> Work:
        """Takes an epoch's next steps. They all have one shape, so each counts for the epoch's mean."""
        config, layout = self._workload.config, self._batches.padded
        self._network.dropout = (config.dropout, config.attention_dropout)
        for number in islice(self._numbers, steps):
            batch = self._batches[number]
            dropped = is_spoken(batch["role"]) & (np.random.random(batch["role"].shape) < config.word_dropout)
            batch["token"][dropped] = self._workload.model.tokenizer.unk_id
            with self._arithmetic():
                loss = self._network.loss(self._on_device(batch), self._weights)
            loss.backward()
            self._optimiser.step()
            self._optimiser.zero_grad()
        self._wait()
        real = steps * float(self._workload.examples.lengths.sum()) / self._batches.steps
        return Work(real, steps * layout.rows * layout.tokens)

    def rollout(self, dialogues: int) -> Work:
        """Tracks the first `dialogues` dialogues."""
        best, probability, work = self.predict(dialogues)
        decode(self._workload.model.schema, best[..., None], probability[..., None], with_rankings=False)
        return work

    def predict(self, dialogues: int) -> tuple[np.ndarray, np.ndarray, Work]:
        """Returns each slot's best candidate and its probability, both [turns, slots], and the work that it took."""
        model, tokens = self._workload.model, self._workload.tokens[:dialogues]
        examples, counts = model.inputs.examples(tokens), np.array([len(turns) for turns in tokens])  # type: ignore[attr-defined]
        layout = rollout_layouts(model.architecture.config.max_length, self._device, 1)[0]
        plan = pack_blocks(examples.lengths, counts, layout, np.arange(len(counts)))
        plan = plan.take(np.argsort(-(plan.order >= 0).sum(1), kind="stable"))
        parts = [plan.take(slice(start, start + layout.rows)) for start in range(0, len(plan.order), layout.rows)]
        batches = [build_blocks(examples, part, replace(layout, rows=len(part.order))) for part in parts]
        self._network.dropout, together = (0.0, 0.0), _BATCHES_A_SCAN[self._device]
        with torch.inference_mode(), self._arithmetic():
            results = [self._scan(batches[start : start + together]) for start in range(0, len(batches), together)]
        best, probability = (
            unpack(tuple(x.cpu().numpy() for x in own), plan.order) for own in zip(*results, strict=True)
        )
        return best, probability, Work(float(examples.lengths.sum()), len(plan.order) * layout.tokens)

    def _scan(self, batches: list[Arrays]) -> tuple[torch.Tensor, torch.Tensor]:
        """Takes the head through the turns of some batches, whose rows come in falling order of their turns."""
        network, first = self._network, self._network.table["first_entry"]
        read = [network.read(self._on_device(batch)) for batch in batches]
        now = [torch.cat(parts) for parts in zip(*(own for own, _ in read), strict=True)]
        lasting = [*now[:2], torch.cat([own[2] for _, own in read])]
        real, numbers = (np.concatenate([batch[name] for batch in batches]) for name in ("real", "turn_number"))
        goes_on = torch.tensor(numbers > 0, device=self._device)
        best = torch.zeros((*real.shape, len(first)), dtype=torch.int64, device=self._device)
        probability, memory = best.float(), [*(x[:, 0] for x in lasting), best[:, 0], best[:, 0] > 0]
        for turn, rows in enumerate(filter(None, real.sum(0).tolist())):
            *past, previous, changed = (x[:rows] * goes_on[:rows, turn].view(-1, *[1] * (x.ndim - 1)) for x in memory)
            entry, logit, total = network.best(
                network.decide([x[:rows, turn] for x in now], past, first + previous, changed)
            )
            best[:rows, turn], probability[:rows, turn] = entry - first, torch.exp(logit - total)
            state = best[:rows, turn]
            memory = [*network.remember(past, [x[:rows, turn] for x in lasting]), state, state != previous]
        return best, probability

    def _on_device(self, batch: Arrays) -> Tensors:
        return tensors(self._words.renumber_arrays(batch), self._device)
