"""The batch of each training step, as a function of the seed and the step's number alone."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from assist_jax.batching.examples import Arrays, Examples
from assist_jax.batching.packing import gather, pack, training_layout
from assist_jax.models.model import Architecture
from assist_jax.models.trackers import TRACKERS


class Batches:
    """An endless run of epochs, each of `steps` batches of the shape `padded`."""

    def __init__(self, architecture: Architecture, examples: Examples, size: int, seed: int, devices: int) -> None:
        self._architecture, self._examples, self._seed = architecture, examples, seed
        self.layout = training_layout(examples.lengths, size)
        self.padded = replace(self.layout, rows=math.ceil(self.layout.rows / devices) * devices)
        self.steps = math.ceil(len(pack(examples.lengths, self.layout)) / self.layout.rows)
        self._plan = lru_cache(maxsize=1)(self._plan_epoch)

    def __getitem__(self, number: int) -> Arrays:
        epoch, step = divmod(number, self.steps)
        batch = gather(self._examples, self._plan(epoch)[step], self.padded)
        if vary := TRACKERS[self._architecture.kind].vary:
            return vary(batch, self._architecture.config, epoch, np.random.default_rng([self._seed, epoch, step + 1]))
        return batch

    def _plan_epoch(self, epoch: int) -> list[np.ndarray]:
        plan = pack(self._examples.lengths, self.layout, np.random.default_rng([self._seed, epoch]))
        # Spreading the rows evenly leaves no nearly empty last step, whose few turns would weigh too much.
        return np.array_split(plan, self.steps)
