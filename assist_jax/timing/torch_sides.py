"""The two PyTorch baselines of AUX-DST. Their turns come tokenised, which the paper's code does anew each epoch."""

import time
from typing import Any, cast

import numpy as np
import torch

from assist_jax.batching.examples import Examples, Role, is_spoken
from assist_jax.timing.torch_model import Batch, TorchDst, TunedDst
from assist_jax.timing.workload import LEARNING_RATE, Work, Workload
from assist_jax.trackers.turn_by_turn.interface import TurnInputs

_ROLLOUT_TOKENS = {"cpu": 2048, "cuda": 65536}
_MOST_PADDING = {"cpu": 0.1, "cuda": 0.3}


class TorchSide:
    """What all PyTorch sides share: the device, the precision, the optimiser, and the figures about them."""

    _fused = False

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        precision = workload.config.precision
        self._half = self._fused and (self._device == "cuda" if precision == "auto" else precision == "bfloat16")

    def products(self, size: int) -> float:
        """Returns the seconds that one product of two `size` by `size` matrices takes."""
        matrix = torch.randn(size, size, device=self._device, dtype=torch.bfloat16 if self._half else torch.float32)
        result = matrix @ matrix
        self._wait()
        began = time.perf_counter()
        for _ in range(3):
            torch.matmul(matrix, matrix, out=result)
        self._wait()
        return (time.perf_counter() - began) / 3

    def device_bytes(self) -> int | None:
        """Returns the most memory that was in use on the GPU, or None on a CPU."""
        return torch.cuda.max_memory_allocated() if self._device == "cuda" else None

    def notes(self) -> dict[str, Any]:
        """Returns this side's platform, precision and number of threads."""
        precision = "bfloat16" if self._half else "float32"
        platform = "gpu" if self._device == "cuda" else "cpu"
        return {"platform": platform, "precision": precision, "threads": torch.get_num_threads()}

    def _adamw(self, weights: list[Any]) -> torch.optim.AdamW:
        groups: Any = [
            {"params": [w for w in weights if w.ndim > 1], "weight_decay": self._workload.config.weight_decay},
            {"params": [w for w in weights if w.ndim == 1], "weight_decay": 0.0},
        ]
        return torch.optim.AdamW(groups, LEARNING_RATE, eps=1e-6, fused=self._fused or None)

    def _arithmetic(self) -> Any:
        return torch.autocast(self._device, torch.bfloat16, enabled=self._half)

    def _wait(self) -> None:
        if self._device == "cuda":
            torch.cuda.synchronize()


class ReferenceStyle(TorchSide):
    """A `Side` that works as the paper's code does: float32, random padded batches, and a rollout turn by turn."""

    _network_kind = TorchDst

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        config = workload.config
        self._network = self._network_kind(workload.model, config.dropout, config.attention_dropout).to(self._device)
        self._optimiser = self._adamw(list(self._network.parameters()))
        self._weights: list[float] = workload.data.weights.ravel().tolist()
        lengths = workload.examples.lengths
        batches = np.array_split(self._order(lengths), max(1, round(len(lengths) / config.batch_size)))
        self._epoch = sorted(batches, key=lambda turns: len(turns) * lengths[turns].max())
        self._epoch_tokens = sum(len(turns) * int(lengths[turns].max()) for turns in batches)

    def loss(self, turns: int) -> float:
        """Returns the mean loss of the first `turns` turns, in float32 and without dropout."""
        with torch.no_grad():
            return float(self._network.eval().loss(self._pad(self._workload.examples, np.arange(turns)), self._weights))

    def train(self, steps: int) -> Work:
        """Takes `steps` batches from evenly over an epoch's range of sizes, and counts the epoch's share of padding."""
        self._network.train()
        computed = 0
        for number in np.random.default_rng(0).permutation(steps):
            turns = self._epoch[int((number + 0.5) / steps * len(self._epoch))]
            batch = self._pad(self._workload.examples, turns, self._workload.config.word_dropout)
            with self._arithmetic():
                loss = self._network.loss(batch, self._weights)
            loss.backward()
            self._optimiser.step()
            self._optimiser.zero_grad()
            computed += batch["token"].numel()
        self._wait()
        return Work(computed * float(self._workload.examples.lengths.sum()) / self._epoch_tokens, computed)

    def rollout(self, dialogues: int) -> Work:
        """Tracks the first `dialogues` dialogues."""
        self._network.eval()
        inputs, real, computed = cast(TurnInputs, self._workload.model.inputs), 0, 0
        with torch.inference_mode(), self._arithmetic():
            for wave in self._waves(dialogues):
                contexts = [self._workload.context(*turn) for turn in wave]
                examples = inputs.examples(contexts)
                groups = self._groups(examples.lengths)
                best = [self._network.predict(self._pad(examples, turns)) for turns in groups]
                order = np.argsort(np.concatenate(groups))
                probability, candidate = (torch.cat(parts).cpu().numpy()[order] for parts in zip(*best, strict=True))
                inputs.decode({"candidate": candidate, "probability": probability}, [c.previous for c in contexts])
                real += int(examples.lengths.sum())
                computed += sum(len(turns) * int(examples.lengths[turns].max()) for turns in groups)
        return Work(real, computed)

    def _order(self, lengths: np.ndarray) -> np.ndarray:
        return np.random.default_rng(0).permutation(len(lengths))

    def _waves(self, dialogues: int) -> list[list[tuple[int, int]]]:
        return [[(d, turn)] for d, turns in enumerate(self._workload.tokens[:dialogues]) for turn in range(len(turns))]

    def _groups(self, lengths: np.ndarray) -> list[np.ndarray]:
        """Splits turns into batches, longest first, each within a budget of tokens and of padding."""
        groups: list[list[int]] = []
        real = 0
        for turn in np.argsort(-lengths).tolist():
            padded = (len(groups[-1]) + 1) * lengths[groups[-1][0]] if groups else np.inf
            real += lengths[turn]
            if padded > _ROLLOUT_TOKENS[self._device] or 1 - real / padded > _MOST_PADDING[self._device]:
                groups.append([])
                real = lengths[turn]
            groups[-1].append(turn)
        return [np.array(group) for group in groups]

    def _pad(self, examples: Examples, turns: np.ndarray, word_dropout: float = 0.0) -> Batch:
        mask = np.arange(examples.lengths[turns].max()) < examples.lengths[turns, None]
        source = np.where(mask, examples.starts[turns, None] + np.arange(mask.shape[1]), 0)
        token, role = (examples.per_token[name][source] for name in ("token", "role"))
        if word_dropout:
            token[is_spoken(role) & (np.random.random(role.shape) < word_dropout)] = (
                self._workload.model.tokenizer.unk_id
            )
        arrays = {"token": token.astype(np.int64), "segment": (role >= Role.SYSTEM).astype(np.int64), "mask": mask}
        if "targets" in examples.per_turn:
            arrays["targets"] = examples.per_turn["targets"][turns].astype(np.int64)
        return {name: torch.from_numpy(array).to(self._device, non_blocking=True) for name, array in arrays.items()}


class Tuned(ReferenceStyle):
    """A `Side` tuned for speed: `TunedDst`, batches sorted by length, fused AdamW, and a batched rollout."""

    _network_kind = TunedDst
    _fused = True

    def use_compile(self, wanted: bool) -> None:
        """Switches `torch.compile` on or off. One compiled layer, with dynamic shapes, serves all layers."""
        for layer in self._network.encoder.encoder.layer:
            vars(layer).pop("forward", None)
            if wanted:
                layer.forward = torch.compile(layer.forward, dynamic=True)

    def _order(self, lengths: np.ndarray) -> np.ndarray:
        return np.argsort(lengths, kind="stable")

    def _waves(self, dialogues: int) -> list[list[tuple[int, int]]]:
        counts = [len(turns) for turns in self._workload.tokens[:dialogues]]
        return [[(d, turn) for d, count in enumerate(counts) if turn < count] for turn in range(max(counts))]
