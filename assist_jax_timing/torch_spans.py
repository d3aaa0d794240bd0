"""The read-once tracker's spans in PyTorch. It follows `trackers/read_once/spans.py`.

PyTorch needs no fixed shapes, so the mentions are one list without padding, and their sums are scattered.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from assist_jax.trackers.read_once.blocks import TURNS_A_BLOCK
from assist_jax.trackers.read_once.inputs import LABEL_SPAN, SLOT
from assist_jax.trackers.read_once.spans import GROUPS
from assist_jax.trackers.read_once.turns import BEGINS, ENDS, LONGEST_SPAN, USER
from assist_jax.trackers.read_once.value_ids import span_ids
from assist_jax_timing.torch_entries import Tensors, in_float32


class Mentions(NamedTuple):
    """The mentions of a batch. Each array is [mentions], and the first six are the columns of `batch["mentions"]`."""

    first: Tensor
    last: Tensor
    slot: Tensor
    id: Tensor
    labelled: Tensor
    said: Tensor
    row: Tensor
    place: Tensor
    group: Tensor


class Offers(NamedTuple):
    """Some values and their weights, of one shape."""

    ids: Tensor
    weights: Tensor


def mentions_of(batch: Tensors) -> Mentions:
    """Returns a batch's mentions. Their tokens count from the start of the batch."""
    row, _ = found = (batch["mentions"][..., SLOT] >= 0).nonzero(as_tuple=True)
    first, last, slot, number, labelled, said = batch["mentions"][found].unbind(1)
    first, last = (x + row * batch["role"][0].numel() for x in (first, last))
    group = 2 * (said != LABEL_SPAN) + (batch["role"].take(first) == USER)
    return Mentions(first, last, slot, number, labelled, said, row, batch["turn"].take(first), group)


def by_place(by_block: Tensor, batch: Tensors) -> Tensor:
    """Puts pieces in the order of their dialogues: [all blocks, TURNS_A_BLOCK, ...] to [rows, places, ...]."""
    return by_block[_blocks(batch), batch["source"] % TURNS_A_BLOCK]


class Spans:
    """The spans of a batch.

    Args:
        first: The weight of a span's starting at each token, [all blocks, tokens, slots].
        last: The weight of its ending there.
        inside: Each token's logit for going on with a value, [all blocks, tokens].
        trust: The factor of each listed span, [mentions].
        is_open: Which slots take free spans, [rows, slots].
        mentions: The mentions.
        batch: The batch.

    Attributes:
        weights: The weight of each mention for its slot.
        totals: The sum of each group's weights in each piece, [rows, places, slots, GROUPS].
    """

    def __init__(
        self,
        first: Tensor,
        last: Tensor,
        inside: Tensor,
        trust: Tensor,
        is_open: Tensor,
        mentions: Mentions,
        batch: Tensors,
    ) -> None:
        self.mentions, self._batch, self._last, m = mentions, batch, last, mentions
        segment, role, shape = (batch[name].flatten(0, 1) for name in ("segment_ids", "role", "shape"))
        place, sums = torch.arange(inside.shape[1], device=inside.device), functional.logsigmoid(inside).cumsum(1)
        speech, reach = segment * 8 + role, place - place[:, None]
        is_span = (shape & BEGINS > 0)[..., None] & (shape & ENDS > 0)[:, None]
        is_span &= (reach >= 0) & (reach < LONGEST_SPAN) & (speech[..., None] == speech[:, None])
        self._band = (sums[:, None] - sums[..., None]).clamp(max=0).exp() * is_span

        free = (sums.take(m.last) - sums.take(m.first)).exp() * is_open[m.row, m.slot]
        edges = first.flatten(0, 1)[m.first, m.slot] * last.flatten(0, 1)[m.last, m.slot]
        self.weights = edges * torch.where(m.group < 2, free, trust)

        self._first = first * is_open.repeat_interleave(batch["role"].shape[1], 0)[:, None]
        speakers = torch.arange(2 * TURNS_A_BLOCK, device=inside.device)[:, None]
        self._is_own = (2 * segment + (role == USER))[:, None] == speakers
        with in_float32(inside):
            free = self._is_own.float() @ (self._first * (self._band @ last))
        free = by_place(free.unflatten(1, (TURNS_A_BLOCK, 2)), batch).mT
        listed = self.weights * (m.group >= 2)
        self.totals = functional.pad(free, (0, 2)).index_put((m.row, m.place, m.slot, m.group), listed, accumulate=True)

    def weights_of(self, ids: Tensor, reach: Tensor) -> Tensor:
        """Returns the weight of the spans that spell some labels, as [rows, places, slots, labels, 2 * GROUPS].

        Args:
            ids: The labels, [rows, places, slots, labels].
            reach: How much of each piece counts at each other, as a part of its turn and of its past,
                [rows, places, earlier places, 2].
        """
        m = self.mentions
        own, place, label = (ids[m.row, :, m.slot] == m.id[:, None, None]).nonzero(as_tuple=True)
        weights = self.weights[own, None] * reach[m.row[own], place, m.place[own]]
        cells = (m.row[own], place, m.slot[own], label, m.group[own])
        return weights.new_zeros(*ids.shape, GROUPS, 2).index_put(cells, weights, accumulate=True).mT.flatten(-2)

    def best_offers(self, few: int) -> Offers:
        """Returns the `few` best spans of each group in each piece, [rows, places, slots, GROUPS, few]."""
        batch, m, (_, tokens, slots) = self._batch, self.mentions, self._last.shape
        ends = torch.arange(tokens + LONGEST_SPAN - 1, device=m.row.device).unfold(0, LONGEST_SPAN, 1)
        band = functional.pad(self._band, (0, LONGEST_SPAN - 1)).gather(2, ends.expand(len(self._band), -1, -1))
        last = functional.pad(self._last, (0, 0, 0, LONGEST_SPAN - 1)).unfold(1, LONGEST_SPAN, 1)
        best = self._first * (band[..., None] * last.mT).amax(2)
        block, is_own = _blocks(batch), by_place(self._is_own.unflatten(1, (TURNS_A_BLOCK, 2)), batch)
        free, first = (best.mT.contiguous()[block][:, :, :, None] * is_own[:, :, None]).topk(few)
        block, slot = block[..., None, None, None], torch.arange(slots, device=block.device)[:, None, None]
        extra = (band[block, first] * last[block, first, slot]).argmax(-1)
        first = block * tokens + first
        before, after, scale = (batch[f"hash_{name}"] for name in ("before", "after", "scale"))
        ids = span_ids(before.take(first), after.take(first + extra), scale.take(first)).int().long()

        offers = Offers(functional.pad(ids, (0, 0, 0, 2)), functional.pad(free, (0, 0, 0, 2)))
        order = self.weights.argsort(descending=True, stable=True)
        cells, within = (((m.row * ids.shape[1] + m.place) * slots + m.slot) * GROUPS + m.group)[order].sort(
            stable=True
        )
        ranks = torch.arange(len(cells), device=cells.device) - torch.searchsorted(cells, cells)
        is_kept = ranks < few
        for offered, values in zip(offers, (m.id, self.weights), strict=True):
            offered.put_((cells * few + ranks)[is_kept], values[order[within[is_kept]]])
        return offers


def merged(old: Offers, new: Offers) -> Offers:
    """Returns the best of two sets of offers, as many as the first has, after adding up those of one value."""
    offers = Offers(*(torch.cat(pair, -1) for pair in zip(old, new, strict=True)))
    firsts = (offers.ids[..., None] == offers.ids[..., None, :]).max(-1).indices
    weights, chosen = torch.zeros_like(offers.weights).scatter_add_(-1, firsts, offers.weights).topk(old.ids.shape[-1])
    return Offers(offers.ids.gather(-1, chosen), weights)


def best_value(offers: Offers) -> Offers:
    """Adds up the weights of equal ids along the last axis, and returns the largest sum with its id."""
    ids, order = offers.ids.sort()
    runs = functional.pad((ids[..., 1:] != ids[..., :-1]).cumsum(-1), (1, 0))
    sums = torch.zeros_like(offers.weights).scatter_add_(-1, runs, offers.weights.gather(-1, order))
    weight, chosen = sums.gather(-1, runs).max(-1)
    return Offers(ids.gather(-1, chosen[..., None])[..., 0], weight)


def _blocks(batch: Tensors) -> Tensor:
    """Returns the number among all blocks of each piece's block, [rows, places]."""
    source, (rows, blocks, _) = batch["source"], batch["role"].shape
    numbers: Tensor = source // TURNS_A_BLOCK + blocks * torch.arange(rows, device=source.device)[:, None]
    return numbers
