"""The read-once network in PyTorch, loaded with our weights. It follows `trackers/read_once/network.py`.

It has no corrector, so it is never shown a label.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from assist_jax.batching import Role
from assist_jax.dialogue import DONTCARE
from assist_jax.errors import UserError
from assist_jax.models.model import Model
from assist_jax.trackers.read_once.blocks import TURNS_A_BLOCK
from assist_jax.trackers.read_once.candidates import BARRED
from assist_jax.trackers.read_once.inputs import OF_TURN
from assist_jax.trackers.read_once.network import BOUND, FINDING_WEIGHT, HEADS, LEAST, SOURCES
from assist_jax.trackers.read_once.value_ids import EMPTY, value_id
from assist_jax.training.used_words import FrozenWords
from assist_jax_timing.torch_entries import Entries, Matches, Table, Tensors, in_float32, ranges, tensors
from assist_jax_timing.torch_spans import Mentions, Spans, by_place, mentions_of

_GAIN = 5.0


class Heard(NamedTuple):
    """What the slots have gathered from some text, as in `network.Heard`."""

    values: Tensor
    weights: Tensor
    spans: Tensor


class Options(NamedTuple):
    """The ways in which slots can get a value. All but `matches` start with [tables, turns, slots]."""

    matches: Matches
    offset: Tensor
    """What turns the logit of an entry into its log-probability."""
    held: Tensor
    """[..., slots]: the probability of taking each slot's previous value."""
    spans: Tensor
    """[..., SOURCES]: the probability of taking a span of each source."""


class TorchReadOnce:
    """The network as functions of a tree of weights, with SDPA and one product for queries, keys and values.

    Args:
        model: Our model, whose weights and constants are copied.
        device: Where to compute.

    Attributes:
        weights: What is trained, which is all but the word table.
        dropout: The rates for hidden units and for attention weights.
        layer: The function that applies an encoder layer, which may be replaced by a compiled one.
    """

    def __init__(self, model: Model, device: str) -> None:
        self._shape = shape = model.architecture.shape
        if (shape.family, shape.hidden_act) != ("bert", "gelu"):
            raise UserError("the PyTorch sides have only a BERT with GELU; time our side alone with --baselines=")
        words = FrozenWords(model.params, model.tokenizer.unk_id)
        params, constants = words.shorten(model.params), tensors(words.renumber_arrays(model.constants), device)
        layers = [dict(layer) for _, layer in sorted(params["encoder"]["layers"].items())]
        for layer in layers:
            layer["qkv"] = jax.tree.map(lambda *xs: np.hstack(xs), *map(layer.pop, ("query", "key", "value")))

        def copied(path: Any, x: np.ndarray) -> Tensor:
            own = np.array(x.T if path[-1].key == "kernel" else x, order="C")
            return torch.from_numpy(own).to(device).requires_grad_()

        self.weights = jax.tree.map_with_path(copied, params | {"encoder": params["encoder"] | {"layers": layers}})
        self.dropout = (0.0, 0.0)
        self.layer: Callable[..., Tensor] = encoder_layer
        self._words, self._entries = constants["frozen_words"], Entries(constants)
        self._whole = Table(self._entries, torch.arange(len(model.schema.slots), device=device)[None])

    def table(self, slots: Tensor | None) -> Table:
        """Returns the table of some `slots`, [tables, slots], or the one of all the slots."""
        return self._whole if slots is None else Table(self._entries, slots)

    def _slot_vectors(self, slots: Tensor) -> Tensor:
        types = _linear(self.weights["slot_types"], self._entries.types[slots])
        return self._entries.slot_vectors[slots] + _GAIN * types

    def loss(self, batch: Tensors, weights: Tensor) -> Tensor:
        """Returns the loss, summed over slots and averaged over turns. `weights` has one for each kind of label."""
        pieces, spans = self.read(batch)
        is_now, fading = self._reach(batch)
        with in_float32(fading):
            is_whole = batch["is_last"].all()
            now = pieces if is_whole else Heard(*(torch.einsum("rtu,ru...->rt...", is_now, x) for x in pieces))
            past = Heard(
                torch.einsum("rtuh,rushd->rtshd", fading[..., :HEADS], pieces.values),
                torch.einsum("rtuh,rush->rtsh", fading[..., :HEADS], pieces.weights),
                torch.einsum("rtu,rusg->rtsg", fading[..., HEADS], pieces.spans),
            )
        ids = torch.cat([batch["targets"].mT, batch["previous"][..., None]], -1)
        spelled = spans.weights_of(ids, torch.stack([is_now, fading[..., HEADS]], -1))
        shares = spelled / torch.cat([now.spans, past.spans], -1).clamp(min=LEAST)[..., None, :]
        table, real = self.table(batch.get("slots")), batch["real"]
        finding = _finding_losses(now, is_now, spans) * (batch["scope"] > 0) * table.is_open[:, None]
        places = real.flatten().nonzero()[:, 0]

        def learned(x: Tensor) -> Tensor:
            """Leaves out the places that have no loss, unless each row has a table of its own."""
            return x if "slots" in batch else x.flatten(0, 1).index_select(0, places)[None]

        now, past = (Heard(*map(learned, heard)) for heard in (now, past))
        ids, shares, changed, is_active = map(learned, (ids, shares, batch["changed"], batch["scope"] == OF_TURN))
        targets, previous = ids[..., :-1], ids[..., -1]
        options = self.decide(now, past, previous, changed, is_active, shares[..., -1, :].detach(), table)
        chances = (table.logits_of(options.matches, targets) + options.offset[..., None]).exp()
        chances = chances + (options.held[..., None, :] * (targets[..., None] == previous[:, :, None, None])).sum(-1)
        chances = chances + (options.spans[..., None, :] * shares[..., :-1, :]).sum(-1)
        losses = -(chances + LEAST).log() * (is_active[..., None] & (chances > 0))
        losses = (losses + FINDING_WEIGHT * learned(finding)[..., None]) * weights
        mean: Tensor = (losses.sum((2, 3)) * learned(real)).sum() / len(places)
        return mean

    def read(self, batch: Tensors) -> tuple[Heard, Spans]:
        """Returns what the slots hear in each piece, [rows, places, ...], and the spans, as `ReadOnce.read` does."""
        w, m, own = self.weights, mentions_of(batch), batch.get("slots", self._whole.slots)
        slots, is_open = self._slot_vectors(own), self._entries.is_open[own].expand(len(batch["real"]), -1)
        rate = (m.labelled.clamp(min=0) + 0.5) / (m.said.clamp(min=0) + 1)
        evidence = torch.stack([rate.log(), m.labelled.clamp(min=0).log1p() / 2, (m.last - m.first).log1p()], -1)
        trust = (evidence[:, 0] + _GAIN * (evidence * w["trust"]["kernel"]).sum(-1)).exp()
        x, width = self._encode(batch, slots, m, rate), slots.shape[-1]

        queries = _linear(w["queries"], slots).unflatten(-1, (HEADS + 2, width)).transpose(1, 2).flatten(1, 2)
        scores = (x.view(len(slots), -1, width) @ (queries * (width**-0.5 / BOUND)).mT).float()
        weights = (BOUND * scores.tanh()).exp().view(*x.shape[:2], HEADS + 2, -1)
        attention, first, last = weights.split([HEADS, 1, 1], 2)
        with in_float32(x):
            inside = _linear(w["inside"], x.float())[..., 0]
        spans = Spans(first.squeeze(2), last.squeeze(2), inside, trust, is_open, m, batch)

        own = batch["segment_ids"].flatten(0, 1)[..., None] == torch.arange(TURNS_A_BLOCK, device=x.device)
        values = _linear(w["values"], x).unflatten(-1, (HEADS, 1, -1)) * own[:, :, None, :, None]
        summed = torch.einsum("bkhs,bkhpd->bpshd", attention, values).float()
        with in_float32(x):
            totals = torch.einsum("bkp,bkhs->bpsh", own.float(), attention)
        return Heard(by_place(summed, batch), by_place(totals, batch), spans.totals), spans

    def kept(self) -> Heard:
        """Returns the share of each part of the past that outlasts a turn."""
        kept = torch.exp(-self.weights["fading"].exp())
        return Heard(kept[:HEADS, None], kept[:HEADS], kept[HEADS])

    def decide(
        self,
        now: Heard,
        past: Heard,
        previous: Tensor,
        changed: Tensor,
        is_active: Tensor,
        shares: Tensor,
        table: Table,
    ) -> Options:
        """Returns the options of some turns, as `ReadOnce.decide` does. `shares` are those of `previous`."""
        w, filled, sums = self.weights, previous != EMPTY, torch.cat([now.spans, past.spans], -1)
        flags = (filled, changed, table.is_open[:, None].expand_as(filled), previous == value_id(DONTCARE))
        said = sums.log1p()
        signs = [now.weights.log1p() / 4, past.weights.log1p() / 4, said / 4, shares, torch.stack(flags, -1).float()]
        means = [(heard.values / (heard.weights[..., None] + 1e-3)).flatten(-2) for heard in (now, past)]
        names, changes = _linear(w["slot_marks"], self._slot_vectors(table.slots))[:, None].chunk(2, -1)
        x = _linear(w["summaries"], torch.cat(means, -1)) + _linear(w["signs"], torch.cat(signs, -1))
        x = _norm(w["final_norm"], self._mix((x + names + changed[..., None] * changes).float(), is_active | filled))

        keep, empty, entry, added, scaled = _linear(w["gates"], x).float().split([1, 1, 1, SOURCES, SOURCES], -1)
        others = (_matches(_linear(w["refer_keys"], x)).float() - 2).masked_fill(~filled[..., None, :], BARRED)
        held = torch.where(torch.eye(filled.shape[-1], dtype=torch.bool, device=x.device), 4 + 2 * keep, others)
        copied = (added + (0.5 + scaled) * said - 2).masked_fill(sums <= LEAST, BARRED)
        points = _norm(w["point_norm"], _linear(w["project"], x).float())
        matches, entry = table.match(points, empty[..., 0]), entry + (2 * points.shape[-1]) ** 0.5 - 4
        listed = matches.totals[..., None] + entry
        logs = torch.cat([listed, held, copied], -1).log_softmax(-1)
        offset = logs[..., 0] - matches.totals
        return Options(matches, offset, *logs[..., 1:].exp().split([filled.shape[-1], SOURCES], -1))

    def _encode(self, batch: Tensors, slots: Tensor, m: Mentions, rate: Tensor) -> Tensor:
        """Tags the tokens and encodes them, as [all blocks, tokens, hidden]."""
        w, encoder, shape = self.weights, self.weights["encoder"], self._shape
        token, role, kind, position, segment_ids = (
            batch[name].flatten(0, 1) for name in ("token", "role", "shape", "position", "segment_ids")
        )
        is_tagged = (batch["scope"][m.row, m.place, m.slot] == OF_TURN) & (m.group >= 2)
        tokens, own = ranges(m.first, (m.last - m.first + 1) * is_tagged)
        tags = rate.new_zeros(token.numel(), slots.shape[1]).index_put_((tokens, m.slot[own]), rate[own], True)
        tags = tags.clamp_(max=1).unflatten(0, (len(slots), -1)) @ _linear(w["slot_tags"], slots / slots.shape[-1])
        roles, kinds = w["token_tags"]["kernel"].T.tensor_split([len(Role)])
        segments = (torch.arange(len(Role), device=role.device) >= Role.USER).long()
        x = functional.embedding(token, self._words) + functional.embedding(position, encoder["positions"]["embedding"])
        x = x + functional.embedding(role, roles + encoder["segments"]["embedding"][segments])
        x = x + functional.embedding(kind, kinds.contiguous()) + tags.view_as(x)
        x = functional.dropout(_norm(encoder["norm"], x, shape.layer_norm_eps), self.dropout[0])
        mask = segment_ids[:, None, :, None] == segment_ids[:, None, None, :]
        for layer in encoder["layers"]:
            x = self.layer(layer, x, mask, shape.num_attention_heads, shape.layer_norm_eps, *self.dropout)
        return x

    def _mix(self, x: Tensor, is_seen: Tensor) -> Tensor:
        """Applies `HeadLayer`."""
        w, rate = self.weights["layer"], self.dropout[0]
        normed = _norm(w["mixing_norm"], x)
        scores = _matches(_linear(w["mixing_keys"], normed)).masked_fill(~is_seen[..., None, :], BARRED)
        x = x + functional.dropout(_linear(w["mixing_out"], scores.softmax(-1) @ normed), rate)
        expanded = _linear(w["expand"], _norm(w["feed_norm"], x)).relu()
        return x + functional.dropout(_linear(w["contract"], expanded), rate)

    def _reach(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        """Returns how much of each piece counts at each other, as `ReadOnce._reach` does."""
        is_last = batch["is_last"].long()
        places, turns = torch.arange(is_last.shape[1], device=is_last.device), is_last.cumsum(1) - is_last
        back, distance = places[:, None] - places, turns[:, :, None] - turns[:, None]
        is_earlier = (back >= 0) & (back <= batch["turn_number"][..., None])
        faded = torch.exp(-self.weights["fading"].exp() * (distance - 1).clamp(min=0)[..., None])
        return (is_earlier & (distance == 0)).float(), faded * (is_earlier & (distance > 0))[..., None]


def _finding_losses(now: Heard, is_now: Tensor, spans: Spans) -> Tensor:
    """Returns the loss that has each slot find its values in the text, [rows, places, slots]."""
    m = spans.mentions
    found = torch.where(m.group < 2, spans.weights, 1)
    found = torch.zeros_like(now.spans[..., :2]).index_put((m.row, m.place, m.slot, m.group // 2), found, True)
    with in_float32(found):
        spelled, listed = torch.einsum("rtu,rusk->rtsk", is_now, found).unbind(-1)
    losses = now.spans[..., :2].sum(-1).log1p() - torch.where(spelled > LEAST, spelled, 1).log()
    return losses * ((spelled > LEAST) | (listed == 0))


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
