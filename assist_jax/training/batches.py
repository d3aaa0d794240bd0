"""Builds the batch of each training step, which depends only on the seed and the step's number."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from assist_jax.batching.examples import Arrays, Examples
from assist_jax.trackers.model import Architecture


class Batches:
    """An endless sequence of batches, numbered through all epochs.

    Args:
        architecture: The tracker's architecture.
        examples: The turns of an epoch.
        size: The mean number of turns in a batch.
        seed: The seed of each epoch's order.
        devices: A number that the rows of a batch must be a multiple of.
        row_tokens: The length of a row, if the user has fixed it.

    Attributes:
        layout: The shape that the turns are packed for, which does not depend on the devices.
        padded: The shape of a batch, with any empty rows that the devices need.
        steps: The number of batches in an epoch.
    """

    def __init__(
        self,
        architecture: Architecture,
        examples: Examples,
        size: int,
        seed: int,
        devices: int,
        row_tokens: int | None = None,
    ) -> None:
        self._architecture, self._seed = architecture, seed
        self._packer = architecture.spec.packer(examples, size, row_tokens, seed)
        self.layout = self._packer.layout
        self.padded = replace(self.layout, rows=math.ceil(self.layout.rows / devices) * devices)
        self.steps = math.ceil(len(self._packer.plan()) / self.layout.rows)
        self._plan = lru_cache(maxsize=1)(self._plan_epoch)

    def __getitem__(self, number: int) -> Arrays:
        return self.share(number, 0, 1)

    def share(self, number: int, host: int, hosts: int) -> Arrays:
        """Returns the rows of batch `number` that belong to `host`, which is one of `hosts`."""
        epoch, step = divmod(number, self.steps)
        plan, rows = self._plan(epoch)[step], self.padded.rows // hosts
        own = slice(host * rows, (host + 1) * rows)
        if vary := self._architecture.spec.vary:  # Its draws must not depend on the number of hosts.
            rng = np.random.default_rng([self._seed, epoch, step + 1])
            whole = vary(self._packer.build(plan, self.padded), self._architecture.config, epoch, rng)
            return {name: values[own] for name, values in whole.items()}
        return self._packer.build(plan[own], replace(self.padded, rows=rows))

    def turns(self, number: int) -> int:
        """Returns how many turns batch `number` holds, over all hosts."""
        epoch, step = divmod(number, self.steps)
        return self._packer.turns(self._plan(epoch)[step])

    def _plan_epoch(self, epoch: int) -> list[np.ndarray]:
        plan = self._packer.plan(np.random.default_rng([self._seed, epoch]))
        # Spreading the rows evenly leaves no nearly empty last step, whose few turns would weigh too much.
        return np.array_split(plan, self.steps)
