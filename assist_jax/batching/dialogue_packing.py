"""Packs whole dialogues into rows, for a tracker whose turns depend on each other within a batch."""

from dataclasses import replace

import numpy as np

from assist_jax.batching.examples import Arrays, Examples
from assist_jax.batching.packing import Layout, build_batch, pack, training_layout


class RowPacker:
    """The usual `Packer`. It packs every epoch anew, and the encoder takes each row as one sequence."""

    def __init__(self, examples: Examples, batch_size: int, row_tokens: int | None, seed: int) -> None:
        self._examples, self.layout = examples, layout_for(examples, batch_size, row_tokens)

    def plan(self, rng: np.random.Generator | None = None) -> np.ndarray:
        """Returns the turns of each row of an epoch, as `pack` does."""
        return pack_examples(self._examples, self.layout, rng)

    def turns(self, plan: np.ndarray) -> int:
        """Returns how many turns some rows hold."""
        return int((plan >= 0).sum())

    def build(self, plan: np.ndarray, layout: Layout) -> Arrays:
        """Builds the batch of some rows."""
        return build_batch(self._examples, plan, layout)


def layout_for(examples: Examples, batch_size: int, row_tokens: int | None = None) -> Layout:
    """Returns the shape of a training batch of about `batch_size` turns, as `training_layout` does for lone turns."""
    if (counts := examples.dialogue_turns) is None:
        return training_layout(examples.lengths, batch_size, row_tokens)
    totals = _dialogue_lengths(examples, counts)
    layout = training_layout(totals, max(1, round(batch_size / counts.mean())), row_tokens)
    # Shuffling exchanges only dialogues of equal length, so this many places are enough in every epoch.
    most_turns = np.zeros(totals.max() + 1, int)
    np.maximum.at(most_turns, totals, counts)
    plan = pack(totals, _roomy(layout, totals))
    return replace(layout, turns=int(np.where(plan >= 0, most_turns[totals[plan]], 0).sum(1).max()))


def pack_examples(examples: Examples, layout: Layout, rng: np.random.Generator | None = None) -> np.ndarray:
    """Puts every turn in a row, as `pack` does. With `dialogue_turns`, a dialogue stays together and in order.

    Returns:
        Turn numbers of shape [all rows, layout.turns], with -1 for an empty place.
    """
    if (counts := examples.dialogue_turns) is None:
        return pack(examples.lengths, layout, rng)
    totals, firsts = _dialogue_lengths(examples, counts), np.cumsum(counts) - counts
    rows = pack(totals, _roomy(layout, totals), rng)
    plan = np.full((len(rows), layout.turns), -1, np.int32)
    for row, dialogues in zip(plan, rows, strict=True):
        turns = np.concatenate([firsts[d] + np.arange(counts[d]) for d in dialogues[dialogues >= 0]])
        row[: len(turns)] = turns
    return plan


def _dialogue_lengths(examples: Examples, counts: np.ndarray) -> np.ndarray:
    return np.asarray(np.add.reduceat(examples.lengths, np.cumsum(counts) - counts))


def _roomy(layout: Layout, totals: np.ndarray) -> Layout:
    """Returns the layout with a place for as many dialogues as could ever fit a row."""
    return replace(layout, turns=layout.tokens // int(totals.min()))
