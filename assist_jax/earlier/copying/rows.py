"""Gives each row of a batch the slots of its own dialogues only, so that other services cost it nothing."""

import math
from functools import reduce
from operator import or_

import numpy as np

from assist_jax.batching.examples import Arrays, Examples
from assist_jax.batching.packing import Layout
from assist_jax.config import ModelConfig
from assist_jax.earlier.copying.inputs import OF_TURN, CopyingExamples
from assist_jax.earlier.read_once.packer import BlockPacker
from assist_jax.trackers.read_once.blocks import Limit

_BY_SLOT = ("scope", "targets", "previous", "changed", "given")
_HIDDEN_SHARES = (0.0, 0.0, 0.3, 0.3, 1.0)
"""A training row hides one of these shares of the open slots' candidates."""
_UNFRAMED_SHARE = 0.15
"""The share of training rows that are told only each dialogue's services, and not each turn's."""


def with_row_slots(batch: Arrays, examples: Examples, count: int) -> Arrays:
    """Returns a batch whose rows each have `count` slots.

    `slots`, [rows, count], says which they are. `listed`, [rows, blocks, tokens, count], replaces `mention`.
    """
    assert isinstance(examples, CopyingExamples)
    is_used = ((batch["scope"] > 0) & batch["real"][..., None]).any(1)
    slots = np.sort(np.argsort(~is_used, axis=1, kind="stable")[:, :count]).astype(np.int32)
    own = {name: values for name, values in batch.items() if name != "mention"}
    for name in own.keys() & _BY_SLOT:
        own[name] = np.take_along_axis(own[name], slots.reshape(len(slots), *[1] * (own[name].ndim - 2), -1), axis=-1)
    return own | {"slots": slots, "listed": examples.listed[batch["mention"][..., None], slots[:, None, None]]}


def slot_limit(examples: Examples, count: int) -> Limit | None:
    """Returns a test of whether some turns' dialogues have `count` slots at most, unless all turns would pass it."""
    if count >= (scope := examples.per_turn["scope"]).shape[1]:
        return None
    masks = [int.from_bytes(own.tobytes()) for own in np.packbits(scope > 0, axis=1)]
    return lambda turns: reduce(or_, map(masks.__getitem__, turns)).bit_count() <= count


class CopyingPacker(BlockPacker):
    """A `BlockPacker` whose rows have a few more slots than the dialogues of a full row have on average."""

    def _limit(self, examples: Examples) -> Limit | None:
        whole = examples.whole_run or examples
        used = (whole.per_turn["scope"][whole.per_turn["turn_number"] == 0] > 0).sum(1)
        wanted = max(used.max(), (examples.per_turn["scope"] > 0).sum(1).max())
        wanted = max(wanted, 1.1 * used.sum() * self.layout.tokens / whole.lengths.sum())
        self._slots = min(8 * math.ceil(wanted / 8), whole.per_turn["scope"].shape[1])
        return slot_limit(examples, self._slots)

    def build(self, plan: np.ndarray, layout: Layout) -> Arrays:
        """Builds the batch of some rows."""
        return with_row_slots(super().build(plan, layout), self._examples, self._slots)


def hide_candidates(batch: Arrays, config: ModelConfig, epoch: int, rng: np.random.Generator) -> Arrays:
    """Makes a training batch look as if some of its values had never been seen, so that only copying finds them.

    The network hides the candidates that each row's `salt` and `hidden_share` pick.
    """
    draws = rng.random((len(batch["real"]), 3))  # A row's draws do not depend on how many rows follow it.
    is_unframed = draws[:, 2, None, None] < _UNFRAMED_SHARE
    return batch | {
        "salt": (draws[:, 0] * 2**30).astype(np.int32) * 2 + 1,
        "hidden_share": np.array(_HIDDEN_SHARES, np.float32)[(draws[:, 1] * len(_HIDDEN_SHARES)).astype(int)],
        "scope": np.where(is_unframed & (batch["scope"] > 0), OF_TURN, batch["scope"]).astype(np.int8),
    }
