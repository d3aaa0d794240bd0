"""Packs a training set for the earlier read-once trackers."""

import numpy as np

from assist_jax.batching.examples import Arrays, Examples
from assist_jax.batching.packing import Layout
from assist_jax.trackers.read_once.blocks import Limit, build_blocks, pack_blocks, training_layout


class BlockPacker:
    """Packs a training set into rows once. Each epoch then takes the rows in another order."""

    def __init__(self, examples: Examples, batch_size: int, row_tokens: int | None, seed: int) -> None:
        assert examples.dialogue_turns is not None
        self._examples, lengths, counts = examples, examples.lengths, examples.dialogue_turns
        whole = (examples.whole_run or examples).lengths
        self.layout = training_layout(whole, lengths.max(), batch_size, row_tokens)
        order = np.random.default_rng(seed).permutation(len(counts))
        self._plan = pack_blocks(lengths, counts, self.layout, order, self._limit(examples))

    def _limit(self, examples: Examples) -> Limit | None:
        """Returns a further test that a row's turns must pass, if there is one."""
        return None

    def plan(self, rng: np.random.Generator | None = None) -> np.ndarray:
        """Returns the numbers of the rows, in the order of an epoch."""
        return np.arange(len(self._plan.order)) if rng is None else rng.permutation(len(self._plan.order))

    def turns(self, plan: np.ndarray) -> int:
        """Returns how many turns some rows hold."""
        return int((self._plan.order[plan] >= 0).sum())

    def build(self, plan: np.ndarray, layout: Layout) -> Arrays:
        """Builds the batch of some rows."""
        return build_blocks(self._examples, self._plan.take(plan), layout)
