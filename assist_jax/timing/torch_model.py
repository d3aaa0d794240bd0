"""The paper's AUX-DST in PyTorch, built on transformers' BERT and loaded with our weights."""

from typing import Any

import jax
import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from assist_jax.encoders.loading import torch_name
from assist_jax.errors import UserError
from assist_jax.trackers.aux_dst import HEADS
from assist_jax.trackers.model import Model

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
