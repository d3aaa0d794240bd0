"""The read-once tracker's entries in PyTorch. It follows `trackers/read_once/candidates.py`.

The head's arrays are [tables, turns, slots, ...]. There is one table if all turns have all the slots.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from assist_jax.batching import Arrays
from assist_jax.trackers.read_once.candidates import BARRED

Tensors = dict[str, Any]


def tensors(arrays: Arrays, device: str) -> Tensors:
    """Moves named arrays to a device. Integers become int64, with which PyTorch indexes."""
    wide = {name: x.astype(np.int64) if x.dtype.kind == "i" else x for name, x in arrays.items()}
    return {name: torch.tensor(x).to(device, non_blocking=True) for name, x in wide.items()}


def in_float32(x: Tensor) -> Any:
    """Returns a context in which products on the device of `x` are not cast to bfloat16."""
    return torch.autocast(x.device.type, enabled=False)


def ranges(starts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Returns `counts[i]` consecutive numbers from each `starts[i]`, end to end, and the `i` of each."""
    owners = torch.repeat_interleave(counts)
    return torch.arange(len(owners), device=owners.device) + (starts - counts.cumsum(0) + counts)[owners], owners


class Entries:
    """Every slot's entries in chunks, with their vectors gathered and their norms computed once."""

    def __init__(self, constants: Tensors) -> None:
        numbers, self.ids, self.counts = (constants[name] for name in ("entry_numbers", "entry_ids", "chunk_counts"))
        self.slot_vectors, self.is_open, self.types = (constants[n] for n in ("slot_vectors", "is_open", "types"))
        self.firsts, owners = self.counts.cumsum(0) - self.counts, torch.repeat_interleave(self.counts)[:, None]
        self.vectors = constants["value_vectors"][constants["value_rows"][owners, numbers.abs()]]
        self.norms = self.vectors.square().sum(-1).masked_fill(numbers < 0, BARRED**2)
        chunk, place = found = (numbers >= 0).nonzero(as_tuple=True)
        self._keys, order = ((owners << 32) + self.ids)[found].sort()
        self._places = ((chunk - self.firsts[owners[chunk, 0]]) * numbers.shape[1] + place)[order]

    def find(self, slots: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the place of each value among its slot's entries, and whether it is one of them."""
        keys = ((slots << 32) + ids).contiguous()
        nearest = torch.searchsorted(self._keys, keys).clamp(max=len(self._keys) - 1)
        is_entry = self._keys[nearest] == keys
        return self._places[nearest] * is_entry, is_entry


class Matches(NamedTuple):
    """How near each slot's point is to its entries."""

    logits: Tensor
    """[chunks, turns, size]"""
    peaks: Tensor
    """[chunks, turns]: the highest of each chunk's logits."""
    totals: Tensor
    """[tables, turns, slots]: the log-sum-exp of each slot's."""


class Table:
    """The entries of some `slots`, [tables, slots], with the chunks of all the tables end to end."""

    def __init__(self, entries: Entries, slots: Tensor) -> None:
        self._entries, self.slots, counts = entries, slots, entries.counts[slots.flatten()]
        self.is_open = entries.is_open[slots]
        source, self._owners = ranges(entries.firsts[slots.flatten()], counts)
        self._vectors, self._norms, self._ids = entries.vectors[source], entries.norms[source], entries.ids[source]
        self._firsts, within = counts.cumsum(0) - counts, torch.arange(int(counts.max()), device=slots.device)
        self._chunks = self._firsts[:, None] + within.minimum(counts[:, None] - 1)
        self._is_repeated = within >= counts[:, None]

    def match(self, points: Tensor, empty: Tensor) -> Matches:
        """Measures the distances from `points`. `empty` is added to the logit of each slot's empty value."""
        points, empty = (x.transpose(1, 2).flatten(0, 1) for x in (points, empty))
        squares = points.square().sum(-1, keepdim=True).index_select(0, self._owners) + self._norms[:, None]
        with in_float32(points):
            squares = torch.baddbmm(squares, points.index_select(0, self._owners), self._vectors.mT, alpha=-2)
        logits = -squares.clamp(min=1e-6).sqrt()
        logits[self._firsts, :, 0] += empty
        peaks = logits.detach().amax(-1)
        peak = peaks[self._chunks].amax(1)
        sums = torch.zeros_like(peak).index_add(0, self._owners, (logits - peak[self._owners, :, None]).exp().sum(-1))
        return Matches(logits, peaks, self._by_table(peak + sums.log()))

    def has(self, ids: Tensor) -> Tensor:
        """Tells which values, [tables, turns, slots, any], are entries of their slot."""
        return self._entries.find(self.slots[:, None, :, None], ids)[1]

    def logits_of(self, matches: Matches, ids: Tensor) -> Tensor:
        """Returns the logits of some values, [tables, turns, slots, any]. One that is no entry gets `BARRED`."""
        places, is_entry = self._entries.find(self.slots[:, None, :, None], ids)
        size, turns = self._ids.shape[1], torch.arange(ids.shape[1], device=ids.device)[:, None, None]
        chunks = self._firsts.view_as(self.slots)[:, None, :, None] + places // size
        return matches.logits[chunks, turns, places % size].masked_fill(~is_entry, BARRED)

    def best(self, matches: Matches, few: int) -> tuple[Tensor, Tensor]:
        """Returns the ids and the logits of each slot's `few` best entries, which lie in its `few` best chunks."""
        peaks = matches.peaks[self._chunks].masked_fill_(self._is_repeated[..., None], -torch.inf).mT
        peaks, within = peaks.topk(min(few, peaks.shape[-1]))
        chunks, turns = self._chunks.gather(1, within.flatten(1)).view_as(within), peaks.shape[1]
        logits = matches.logits[chunks, torch.arange(turns, device=chunks.device)[:, None]]
        logits, places = logits.masked_fill_(peaks.isinf()[..., None], BARRED).flatten(2).topk(few)
        size = self._ids.shape[1]
        return self._by_table(self._ids[chunks.gather(2, places // size), places % size]), self._by_table(logits)

    def _by_table(self, x: Tensor) -> Tensor:
        by_table: Tensor = x.unflatten(0, self.slots.shape).transpose(1, 2)
        return by_table
