"""The read-once network in PyTorch, loaded with our weights. It follows `trackers/read_once/network.py`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from assist_jax.batching.examples import Arrays, Role
from assist_jax.earlier.read_once.reader import BOUND, HEADS
from assist_jax.encoders.bert import BertShape
from assist_jax.encoders.loading import Params
from assist_jax.errors import UserError
from assist_jax.trackers.read_once.blocks import TURNS_A_BLOCK
from assist_jax.trackers.read_once.candidates import BARRED

Tensors = dict[str, Any]
Heard = Sequence[Tensor]
"""The values, weights and mentions of `network.Heard`."""


def tensors(arrays: Arrays, device: str) -> Tensors:
    """Moves named arrays to a device. Integers become int64, with which PyTorch indexes."""
    wide = {name: x.astype(np.int64) if x.dtype.kind == "i" else x for name, x in arrays.items()}
    return {name: torch.tensor(x).to(device, non_blocking=True) for name, x in wide.items()}


class TorchReadOnce:
    """The network as functions of a tree of weights, with SDPA and one product for queries, keys and values.

    Args:
        shape: The encoder's architecture.
        params: Our weights, which are copied.
        constants: The tables of candidates and mentions.
        device: Where to compute.

    Attributes:
        dropout: The rates for hidden units and for attention weights.
        layer: The function that applies an encoder layer, which may be replaced by a compiled one.
    """

    def __init__(self, shape: BertShape, params: Params, constants: Arrays, device: str) -> None:
        if (shape.family, shape.hidden_act) != ("bert", "gelu"):
            raise UserError("the PyTorch sides have only a BERT with GELU; time our side alone with --baselines=")
        layers = [dict(layer) for _, layer in sorted(params["encoder"]["layers"].items())]
        for layer in layers:
            layer["qkv"] = jax.tree.map(lambda *xs: np.hstack(xs), *map(layer.pop, ("query", "key", "value")))

        def copied(path: Any, x: np.ndarray) -> Tensor:
            own = np.array(x.T if path[-1].key == "kernel" else x, order="C")
            return torch.from_numpy(own).to(device).requires_grad_()

        self.weights = jax.tree.map_with_path(copied, params | {"encoder": params["encoder"] | {"layers": layers}})
        self.table, self._shape, self.dropout = tensors(constants, device), shape, (0.0, 0.0)
        self.layer: Callable[..., Tensor] = encoder_layer
        self._norms = self.table["entry_vectors"].square().sum(-1)
        self._entry_slots = self.table["chunk_slots"].repeat_interleave(self._norms.shape[1])
        self._owners = self.table["chunk_slots"] == torch.arange(len(constants["first_entry"]), device=device)[:, None]

    def loss(self, batch: Tensors, weights: Tensor) -> Tensor:
        """Returns the loss, summed over slots and averaged over turns. The head skips the places that hold no turn."""
        now, lasting = self.read(batch)
        places, first, real = batch["turn_number"].shape[1], self.table["first_entry"], batch["real"]
        order = torch.arange(places, device=real.device)
        distance = (order[:, None] - order)[..., None]
        is_earlier = (distance > 0) & (distance <= batch["turn_number"][:, :, None, None])
        shares = is_earlier * torch.exp(-self.weights["fading"].exp() * (distance - 1).clamp(min=0))
        past = (
            torch.einsum("rtuh,rushd->rtshd", shares[..., :HEADS], lasting[0]),
            torch.einsum("rtuh,rush->rtsh", shares[..., :HEADS], lasting[1]),
            shares[..., HEADS] @ lasting[2],
        )
        previous, targets = first + batch["previous"][real].clamp(min=0), batch["targets"][real]
        logits = self.decide([x[real] for x in now], [x[real] for x in past], previous, batch["changed"][real])
        chosen = logits.gather(1, (first + targets.clamp(min=0)).flatten(1)).view_as(targets)
        return ((self.best(logits)[2][:, None] - chosen) * (targets >= 0) * weights).sum() / len(targets)

    def read(self, batch: Tensors) -> tuple[Heard, Heard]:
        """Returns what each turn holds for itself and for later turns, as `ReadOnce.read` does."""
        w, encoder, slots = self.weights, self.weights["encoder"], self.table["slot_vectors"]
        (rows, turns), width = batch["real"].shape, slots.shape[1]
        token, role, position, segment_ids, mention, turn = (
            batch[name].flatten(0, 1) for name in ("token", "role", "position", "segment_ids", "mention", "turn")
        )
        mentioned = self.table["mention_table"][mention]
        x = functional.embedding(token, encoder["words"]["embedding"])
        x = x + functional.embedding(position, encoder["positions"]["embedding"])
        x = x + functional.embedding((role >= Role.USER).long(), encoder["segments"]["embedding"])
        x = x + functional.embedding(role, w["role_tags"]["kernel"].T)
        x = x + (mentioned > 0).float() @ _linear(w["slot_tags"], slots / width)
        x = functional.dropout(_norm(encoder["norm"], x, self._shape.layer_norm_eps), self.dropout[0])
        mask = segment_ids[:, None, :, None] == segment_ids[:, None, None, :]
        for layer in encoder["layers"]:
            x = self.layer(layer, x, mask, self._shape.num_attention_heads, self._shape.layer_norm_eps, *self.dropout)

        scores = functional.linear(x, _linear(w["queries"], slots).view(-1, width) * width**-0.5).float()
        weights = torch.exp(BOUND * torch.tanh(scores / BOUND)).unflatten(-1, (len(slots), HEADS + 2))
        own = (segment_ids[..., None] == torch.arange(TURNS_A_BLOCK, device=x.device)).float()
        values = _linear(w["values"], x).unflatten(-1, (HEADS, 1, -1)) * own[:, :, None, :, None]
        source = (
            torch.arange(rows, device=x.device)[:, None],
            batch["source"] // TURNS_A_BLOCK,
            batch["source"] % TURNS_A_BLOCK,
        )
        summed, totals = (
            by_block.float().unflatten(0, (rows, -1))[source]
            for by_block in (
                torch.einsum("bksh,bkhpd->bpshd", weights[..., :HEADS], values),
                torch.einsum("bkp,bksh->bpsh", own, weights[..., :HEADS]),
            )
        )
        block, place, slot = found = mentioned.nonzero(as_tuple=True)
        entry = self.table["first_entry"][slot] + mentioned[found]
        cells = (block // (len(token) // rows), turn[block, place], entry)
        empty = weights.new_zeros(rows, turns, len(self._entry_slots))
        now, lasting = (empty.index_put(cells, evidence, accumulate=True) for evidence in weights[found].T[HEADS:])
        return (summed, totals, now), (summed, totals, lasting)

    def remember(self, past: Heard, turn: Heard) -> Heard:
        """Returns the past of the next turn."""
        kept = torch.exp(-self.weights["fading"].exp())
        shares = (kept[:HEADS, None], kept[:HEADS], kept[HEADS])
        return [torch.addcmul(new, share, old) for share, old, new in zip(shares, past, turn, strict=True)]

    def decide(self, now: Heard, past: Heard, previous: Tensor, changed: Tensor) -> Tensor:
        """Returns the logit of every entry, [turns, entries], as `ReadOnce.decide` does."""
        w, table, rate = self.weights, self.table, self.dropout[0]
        slots, vectors, filled = table["slot_vectors"], table["entry_vectors"], previous != table["first_entry"]
        said = [heard[2].log1p() for heard in (now, past)]
        signs = [self._slot_sums(heard[2]).log1p() / 4 for heard in (now, past)]
        signs += [*(each.gather(1, previous) / 4 for each in said), filled.float(), changed.float()]
        means = torch.cat([(h[0] / (h[1][..., None] + 1e-3)).flatten(2) for h in (now, past)], -1)
        all_signs = torch.cat([torch.stack(signs, -1), now[1].log1p() / 4, past[1].log1p() / 4], -1)
        x = _linear(w["summaries"], means) + _linear(w["signs"], all_signs) + _linear(w["slot_names"], slots)
        x = x + _linear(w["previous_values"], vectors.flatten(0, 1)[previous]) * (filled[..., None] / 2)
        x = x + changed[..., None] * _linear(w["change_marks"], slots)

        normed = _norm(w["mixing_norm"], x)
        mixed = _matches(_linear(w["mixing_keys"], normed)).softmax(-1) @ normed
        x = x + functional.dropout(_linear(w["mixing_out"], mixed), rate)
        expanded = _linear(w["expand"], _norm(w["feed_norm"], x)).relu()
        x = _norm(w["final_norm"], x + functional.dropout(_linear(w["contract"], expanded), rate))

        now_gate, past_gate, keep, empty = _linear(w["gates"], x).float().unbind(-1)
        points = _norm(w["point_norm"], _linear(w["project"], x).float())
        with torch.autocast(x.device.type, enabled=False):
            products = (points.transpose(0, 1).index_select(0, table["chunk_slots"]) @ vectors.mT).transpose(0, 1)
            squared = points.square().sum(-1)[:, table["chunk_slots"], None] - 2 * products + self._norms
        logits = -squared.clamp(min=1e-6).sqrt().flatten(1)
        for gate, evidence in zip((1 + now_gate, past_gate), said, strict=True):
            logits = torch.addcmul(logits, gate.index_select(1, self._entry_slots), evidence)
        is_own = torch.eye(len(slots), dtype=torch.bool, device=x.device)
        gates = torch.where(is_own, 2 * keep[..., None], _matches(_linear(w["refer_keys"], x)).float())
        offered = table["entry_of_value"][table["entry_values"][previous]].mT
        gates = gates * ((offered >= 0) & (is_own | filled[:, None]))
        cells = torch.cat([offered.clamp(min=0).flatten(1), table["first_entry"].expand_as(previous)], 1)
        logits = logits.scatter_add(1, cells, torch.cat([gates.flatten(1), empty], 1))
        return logits.masked_fill(table["entry_values"] < 0, BARRED)

    def best(self, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns each slot's best entry, its logit, and the log-sum-exp of the slot's logits, all [turns, slots]."""
        peaks, within = logits.detach().unflatten(1, self._norms.shape).max(-1)
        peak, chunk = torch.where(self._owners, peaks[:, None], -torch.inf).max(-1)
        totals = peak + self._slot_sums(torch.exp(logits - peak.index_select(1, self._entry_slots))).log()
        return chunk * self._norms.shape[1] + within.gather(1, chunk), peak, totals

    def _slot_sums(self, by_entry: Tensor) -> Tensor:
        with torch.autocast(by_entry.device.type, enabled=False):
            return by_entry.float().unflatten(1, self._norms.shape).sum(-1) @ self._owners.T.float()


def encoder_layer(
    w: Tensors, x: Tensor, mask: Tensor, heads: int, epsilon: float, dropout: float, attention_dropout: float
) -> Tensor:
    """Applies one layer of BERT to `x`, [blocks, tokens, hidden]. `mask` marks the pairs of tokens of one turn."""
    q, k, v = _linear(w["qkv"], x).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    attended = functional.scaled_dot_product_attention(q, k, v, mask, attention_dropout).transpose(1, 2).flatten(2)
    x = _norm(w["attention_norm"], x + functional.dropout(_linear(w["attention_out"], attended), dropout), epsilon)
    update = _linear(w["contract"], functional.gelu(_linear(w["expand"], x)))
    return _norm(w["output_norm"], x + functional.dropout(update, dropout), epsilon)


def _linear(w: Tensors, x: Tensor) -> Tensor:
    return functional.linear(x, w["kernel"], w.get("bias"))


def _norm(w: Tensors, x: Tensor, epsilon: float = 1e-5) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:], w["scale"], w["bias"], epsilon)


def _matches(keys: Tensor) -> Tensor:
    queries, keys = keys.chunk(2, -1)
    matches: Tensor = queries @ keys.mT * keys.shape[-1] ** -0.5
    return matches
