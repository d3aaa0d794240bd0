"""The paper's AUX-DST in PyTorch, loaded with our weights, and its two baselines. Their turns come tokenised."""

import time
from typing import Any, cast

import jax
import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from assist_jax.batching import Examples, Role, is_spoken
from assist_jax.encoders.loading import torch_name
from assist_jax.errors import UserError
from assist_jax.models.model import Model
from assist_jax.trackers.paper.aux_dst import HEADS
from assist_jax.trackers.paper.turn_by_turn import TurnInputs
from assist_jax_timing.workload import LEARNING_RATE, Work, Workload

Batch = dict[str, Any]
"""Padded turns: `token`, `segment` and `mask` are [turns, tokens], and `targets` is [turns, labels, slots]."""


class TorchDst(nn.Module):
    """AUX-DST written plainly: eager attention, slot queries projected for every input, and a loop over the slots.

    Args:
        model: Our model, whose weights and frozen vectors are copied.
        dropout: The rate for hidden units.
        attention_dropout: The rate for attention weights.
    """

    attention = "eager"
    slots: Tensor
    values: Tensor
    barred: Tensor

    def __init__(self, model: Model, dropout: float, attention_dropout: float) -> None:
        super().__init__()
        shape, width = model.architecture.shape, model.architecture.shape.hidden_size
        if shape.family != "bert":
            raise UserError(f"the PyTorch sides have no {shape.family} encoder; time our side alone with --baselines=")
        config = transformers.BertConfig(
            **shape.described(),
            hidden_dropout_prob=dropout,
            attention_probs_dropout_prob=attention_dropout,
            attn_implementation=self.attention,
            use_cache=False,
        )
        self.encoder = transformers.BertModel(config, add_pooling_layer=False)
        self.query, self.value, self.attention_out, self.project = (nn.Linear(width, width) for _ in range(4))
        self.key, self.norm, self.dropout = (
            nn.Linear(width, width, bias=False),
            nn.LayerNorm(width),
            nn.Dropout(dropout),
        )
        self.load_state_dict(_state_dict(model))
        cache = model.cache.arrays()
        self.counts: list[int] = cache["is_candidate"].sum(1).tolist()
        self.register_buffer("slots", torch.tensor(cache["slot_vectors"]))
        self.register_buffer("values", torch.tensor(cache["value_vectors"]))
        self.register_buffer("barred", torch.tensor(~cache["is_candidate"]))

    def points(self, batch: Batch) -> Tensor:
        """Returns the point from which each slot measures distances to its candidates, [turns, slots, hidden]."""
        hidden = self.encoder(batch["token"], batch["mask"], batch["segment"]).last_hidden_state
        gathered = self.attend(hidden, batch["mask"][:, None, None]).transpose(1, 2).flatten(2)
        points: Tensor = self.norm(self.project(self.dropout(self.attention_out(gathered))).float())
        return points

    def attend(self, hidden: Tensor, mask: Tensor) -> Tensor:
        """Lets each slot attend to the tokens, and returns [turns, heads, slots, depth].

        Args:
            hidden: The encoder's output, [turns, tokens, hidden].
            mask: Marks the real tokens, [turns, 1, 1, tokens].
        """
        q, k, v = map(
            _heads, (self.query(self.slots.expand(len(hidden), -1, -1)), self.key(hidden), self.value(hidden))
        )
        return (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(~mask, -1e9).softmax(-1) @ v

    def loss(self, batch: Batch, weights: list[float]) -> Tensor:
        """Returns the loss, with one of `weights` for each kind of label, summed over slots and averaged over turns."""
        losses = [
            weight * functional.cross_entropy(logits, batch["targets"][:, kind, slot])
            for slot, logits in enumerate(self._slot_logits(batch))
            for kind, weight in enumerate(weights)
        ]
        return torch.stack(losses).sum()

    def predict(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Returns each slot's highest probability and the candidate that has it, each [turns, slots]."""
        best = [logits.softmax(-1).max(-1) for logits in self._slot_logits(batch)]
        return torch.stack([b.values for b in best], 1), torch.stack([b.indices for b in best], 1)

    def _slot_logits(self, batch: Batch) -> list[Tensor]:
        pairs = zip(self.points(batch).unbind(1), self.values, self.counts, strict=True)
        return [-(points[:, None] - values[:count]).norm(dim=-1) for points, values, count in pairs]


class TunedDst(TorchDst):
    """The same model with SDPA, the key projection folded into the slot queries, and all distances in one product."""

    attention = "sdpa"

    def attend(self, hidden: Tensor, mask: Tensor) -> Tensor:
        """Computes the same as `TorchDst.attend`, without projecting the tokens to keys."""
        queries = _heads(self.query(self.slots)[None])[0]
        folded = queries @ self.key.weight.unflatten(0, (HEADS, -1)) * queries.shape[-1] ** -0.5
        scores = (hidden @ folded.flatten(0, 1).T).mT.unflatten(1, (HEADS, -1))
        return scores.masked_fill(~mask, -torch.inf).softmax(-1) @ _heads(self.value(hidden))

    def loss(self, batch: Batch, weights: list[float]) -> Tensor:
        """Returns the loss, with one of `weights` for each kind of label, summed over slots and averaged over turns."""
        chosen = self._logits(batch).log_softmax(-1).gather(-1, batch["targets"].mT).sum(1).mean(0)
        return -(weights[0] * chosen[0] + weights[1] * chosen[1])

    def predict(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Returns each slot's highest probability and the candidate that has it, each [turns, slots]."""
        best = self._logits(batch).softmax(-1).max(-1)
        return best.values, best.indices

    def _logits(self, batch: Batch) -> Tensor:
        points = self.points(batch)
        if not hasattr(self, "_norms"):
            self._norms = self.values.square().sum(-1)
        with torch.autocast(points.device.type, enabled=False):
            products = torch.einsum("tsh,sch->tsc", points, self.values)
            squared = points.square().sum(-1, keepdim=True) - 2 * products + self._norms
            return (-squared.clamp(min=1e-6).sqrt()).masked_fill(self.barred, -1e9)


def _heads(x: Tensor) -> Tensor:
    return x.reshape(*x.shape[:2], HEADS, -1).transpose(1, 2)


def _state_dict(model: Model) -> dict[str, Tensor]:
    weights = {}
    for path, array in jax.tree.leaves_with_path(model.params):
        top, *rest = (part.key for part in path)
        weights[f"{top}.{torch_name(rest)}"] = torch.tensor(
            np.array(array.T if rest[-1] == "kernel" else array, order="C")
        )
    return weights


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
