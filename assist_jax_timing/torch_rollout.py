"""The read-once rollout in PyTorch. It gives the best value of `trackers/read_once/rollout.py`, and no runners-up.

The encoder reads packed rows. The head then takes the same turn of all the dialogues at once, so that it has few
calls, and never sees an empty place.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from assist_jax.batching import Layout
from assist_jax.dialogue import NONE
from assist_jax.trackers.read_once.blocks import pack_blocks
from assist_jax.trackers.read_once.inputs import OF_TURN, ReadOnceExamples, ranges
from assist_jax.trackers.read_once.network import LEAST
from assist_jax.trackers.read_once.rollout import RANKS
from assist_jax.trackers.read_once.rows import Room, RowLimit, build_rows
from assist_jax.trackers.read_once.value_ids import EMPTY, value_id
from assist_jax_timing.torch_entries import Table, tensors
from assist_jax_timing.torch_read_once import Heard, TorchReadOnce
from assist_jax_timing.torch_spans import Offers, best_value, merged

_FEW, _ROW_SLOTS = 3, 48
"""As in our rollout: the values that are kept of each source, and the slots of a row."""


def roll_out(
    network: TorchReadOnce, examples: ReadOnceExamples, layout: Layout, device: str
) -> tuple[np.ndarray, np.ndarray, int]:
    """Tracks some dialogues.

    Returns:
        The id of each slot's value and its probability, both [pieces, slots], and the number of rows that were encoded.
        Only a turn's last piece has values.
    """
    assert examples.dialogue_turns is not None
    counts, scope, is_last = examples.dialogue_turns, examples.per_turn["scope"], examples.per_turn["is_last"]
    starts = np.cumsum(counts) - counts
    used, every = scope[starts] > 0, scope.shape[1]
    most = max(1, int(used.sum(1).max()))
    room = Room(len(examples.mentions), min(every, max(most, _ROW_SLOTS)))  # Mentions never close a row here.
    # If the rows have only their own slots, then so does each dialogue in the head.
    slots = np.argsort(~used, axis=1, kind="stable")[:, :most] if room.slots < every else np.indices(used.shape)[1]
    own_slots = np.repeat(slots, counts, axis=0)
    pieces, places, rows = _read(network, examples, own_slots, layout, room, device)
    _join_pieces(pieces, places, is_last)

    turns = np.add.reduceat(is_last.astype(int), starts)
    order, ends = np.argsort(-turns, kind="stable"), np.flatnonzero(is_last)
    firsts = (np.cumsum(turns) - turns)[order]
    waves = [ends[firsts[turns[order] > turn] + turn] for turn in range(turns.max())]
    chosen = np.concatenate(waves)
    is_active = np.take_along_axis(scope, own_slots, axis=1)[chosen] == OF_TURN
    own = tensors({"places": places[chosen], "is_active": is_active, "slots": slots[order]}, device)
    by_wave = (own[name].split(list(map(len, waves))) for name in ("places", "is_active"))
    found = _scan(network, pieces, list(zip(*by_wave, strict=True)), own["slots"] if room.slots < every else None)
    ids, probabilities = np.zeros(scope.shape, np.int32), np.zeros(scope.shape, np.float32)
    for spread, values in zip((ids, probabilities), found, strict=True):
        spread[chosen[:, None], own_slots[chosen]] = values.cpu().numpy()
    return ids, probabilities, rows


def _read(
    network: TorchReadOnce, examples: ReadOnceExamples, slots: np.ndarray, layout: Layout, room: Room, device: str
) -> tuple[list[Tensor], np.ndarray, int]:
    """Returns the arrays of `Heard` and `Offers` for each piece's `slots`, each piece's place in them, and the rows."""
    assert examples.dialogue_turns is not None
    counts, parts = examples.dialogue_turns, []
    plan = pack_blocks(examples.lengths, counts, layout, np.arange(len(counts)), RowLimit(examples, room))
    for start in range(0, len(plan.order), layout.rows):
        part = plan.take(slice(start, start + layout.rows))
        mentions = int((examples.mention_counts[part.order] * (part.order >= 0)).sum(1).max())
        batch = build_rows(examples, part, replace(layout, rows=len(part.order)), Room(mentions, room.slots))
        row, place = np.nonzero(batch["real"])
        cells = {"row": row, "place": place}
        if "slots" in batch:
            columns = (slots[part.order[row, place], :, None] == batch["slots"][row, None]).argmax(-1)
            cells = {"row": row[:, None], "place": place[:, None], "column": columns}
        heard, spans = network.read(tensors(batch, device))
        real = tuple(tensors(cells, device).values())
        parts.append([x[real] for x in (*heard, *spans.best_offers(_FEW))])
    return list(map(torch.cat, zip(*parts, strict=True))), np.argsort(plan.order[plan.order >= 0]), len(plan.order)


def _join_pieces(pieces: list[Tensor], places: np.ndarray, is_last: np.ndarray) -> None:
    """Adds what each piece of a long turn has gathered to the next, so that the last has the whole turn's."""
    counts = np.diff(np.flatnonzero(is_last), prepend=-1)
    numbers, (*heard, ids, weights) = ranges(0 * counts, counts), pieces
    for number in range(1, counts.max()):
        own = np.flatnonzero(numbers == number)
        old, new = (torch.tensor(places[x], device=ids.device) for x in (own - 1, own))
        for sums in heard:
            sums[new] += sums[old]
        ids[new], weights[new] = merged(Offers(ids[old], weights[old]), Offers(ids[new], weights[new]))


def _scan(
    network: TorchReadOnce, pieces: list[Tensor], waves: list[tuple[Tensor, Tensor]], slots: Tensor | None
) -> Offers:
    """Returns the best values of all waves end to end. A wave has the places of some turns, and their active slots."""
    places, is_active = waves[0]
    memory = [torch.zeros_like(x[places]) for x in pieces] + [torch.zeros_like(is_active, dtype=torch.int64)]
    memory, kept, found = [*memory, torch.zeros_like(is_active)], network.kept(), []
    axis = int(slots is not None)
    for places, is_active in waves:
        *now, ids, weights = (x.index_select(0, places).unsqueeze(axis) for x in pieces)
        *past, old_ids, old_weights, previous, changed = (x[: len(places)].unsqueeze(axis) for x in memory)
        table = network.table(None if slots is None else slots[: len(places)])
        offers = Offers(torch.cat([ids, old_ids], -2), torch.cat([weights, old_weights], -2))
        best = _best(network, Heard(*now), Heard(*past), offers, previous, changed, is_active.unsqueeze(axis), table)
        past = [torch.addcmul(new, share, old) for share, old, new in zip(kept, past, now, strict=True)]
        offers = merged(Offers(old_ids, kept.spans * old_weights), Offers(ids, weights))
        memory = [x.squeeze(axis) for x in (*past, *offers, best.ids, best.ids != previous)]
        found.append([x.squeeze(axis) for x in best])
    return Offers(*map(torch.cat, zip(*found, strict=True)))


def _best(
    network: TorchReadOnce,
    now: Heard,
    past: Heard,
    offers: Offers,
    previous: Tensor,
    changed: Tensor,
    is_active: Tensor,
    table: Table,
) -> Offers:
    """Returns each slot's best value with its probability. All arrays start with [tables, turns, slots]."""
    shares = offers.weights / torch.cat([now.spans, past.spans], -1).clamp(min=LEAST)[..., None]
    own_shares = (shares * (offers.ids == previous[..., None, None])).sum(-1)
    options = network.decide(now, past, previous, changed, is_active, own_shares, table)
    entries, logits = table.best(options.matches, RANKS)
    stays = options.held.diagonal(dim1=-2, dim2=-1)
    taken, others = options.held.diagonal_scatter(torch.zeros_like(stays), 0, -2, -1).topk(min(_FEW, stays.shape[-1]))
    values = previous.gather(2, others.flatten(2)).view_as(others)
    taken = taken * (table.is_open[:, None, :, None] | table.has(values))
    chances = [stays[..., None], (logits + options.offset[..., None]).exp(), taken]
    chances.append((options.spans[..., None] * shares).flatten(-2))
    ids = torch.cat([previous[..., None], entries, values, offers.ids.flatten(-2)], -1)
    ids.masked_fill_((ids == value_id(NONE)) | (ids == value_id("not mentioned")), EMPTY)
    best = best_value(Offers(ids, torch.cat(chances, -1)))
    return Offers(torch.where(is_active, best.ids, previous), torch.where(is_active, best.weights, 1))
