"""The batch of each training step, as a function of the seed and the step's number alone."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from assist_jax.batching.dialogue_packing import layout_for, pack_examples
from assist_jax.batching.examples import Arrays, Examples
from assist_jax.batching.packing import build_batch
from assist_jax.trackers.model import Architecture
from assist_jax.trackers.registry import TRACKERS


class Batches:
    """An endless run of epochs, each of `steps` batches of the shape `padded`."""

    def __init__(
        self,
        architecture: Architecture,
        examples: Examples,
        size: int,
        seed: int,
        devices: int,
        row_tokens: int | None = None,
    ) -> None:
        self._architecture, self._examples, self._seed = architecture, examples, seed
        self.layout = layout_for(examples, size, row_tokens)
        self.padded = replace(self.layout, rows=math.ceil(self.layout.rows / devices) * devices)
        self.steps = math.ceil(len(pack_examples(examples, self.layout)) / self.layout.rows)
        self._plan = lru_cache(maxsize=1)(self._plan_epoch)

    def __getitem__(self, number: int) -> Arrays:
        return self.share(number, 0, 1)

    def share(self, number: int, host: int, hosts: int) -> Arrays:
        """One host's rows of a batch."""
        epoch, step = divmod(number, self.steps)
        plan, rows = self._plan(epoch)[step], self.padded.rows // hosts
        own = slice(host * rows, (host + 1) * rows)
        if vary := TRACKERS[self._architecture.kind].vary:  # Its draws must not depend on the number of hosts.
            rng = np.random.default_rng([self._seed, epoch, step + 1])
            whole = vary(build_batch(self._examples, plan, self.padded), self._architecture.config, epoch, rng)
            return {name: values[own] for name, values in whole.items()}
        return build_batch(self._examples, plan[own], replace(self.padded, rows=rows))

    def turns(self, number: int) -> int:
        """How many turns a batch holds."""
        epoch, step = divmod(number, self.steps)
        return int((self._plan(epoch)[step] >= 0).sum())

    def _plan_epoch(self, epoch: int) -> list[np.ndarray]:
        plan = pack_examples(self._examples, self.layout, np.random.default_rng([self._seed, epoch]))
        # Spreading the rows evenly leaves no nearly empty last step, whose few turns would weigh too much.
        return np.array_split(plan, self.steps)
