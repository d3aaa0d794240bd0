"""What the training loop is given, and the batch of each step, which depends only on the seed and the step's number."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeVar

import numpy as np

from assist_jax.batching import Arrays, Examples
from assist_jax.dialogue import Dialogue
from assist_jax.models.model import Architecture
from assist_jax.trackers.interface import Inputs, Tokens


@dataclass(frozen=True)
class TrainingSet:
    """Examples whose `targets` have shape [turns, labels, ...], and the weight of each kind of label."""

    examples: Examples
    weights: np.ndarray
    """[labels, 1], or [labels, slots] for a weight a slot."""
    copies: int = 1
    """How many times the examples hold each dialogue, in other variants. So many epochs make one pass over them."""


def training_set(
    inputs: Inputs,
    dialogues: Sequence[Dialogue],
    tokens: Tokens,
    pseudo: Sequence[Dialogue] | None = None,
    alpha: float | np.ndarray = 0.0,
    shown: Sequence[Dialogue] | None = None,
    whole_run: Examples | None = None,
    copies: int = 1,
) -> TrainingSet:
    """Returns the set whose loss is `alpha * loss(pseudo) + (1 - alpha) * loss(the dialogues' own labels)`.

    Args:
        inputs: The tracker's host side.
        dialogues: The dialogues with their own labels.
        tokens: Their tokens.
        pseudo: The same dialogues with pseudo labels, if there are any.
        alpha: The weight of the pseudo labels: one number, or one for each slot.
        shown: The dialogues whose states the tracker sees as the previous ones, if not `dialogues`.
        whole_run: The turns of all the run's stages, if they are to decide the step's shape.
        copies: How many times each dialogue is among them.
    """
    # There are always two kinds of label, so that every stage runs the same compiled step.
    examples = inputs.training_examples(tokens, [dialogues, pseudo or dialogues], shown or dialogues)
    weights = np.array([1 - alpha, alpha], np.float32).reshape(2, -1)
    return TrainingSet(replace(examples, whole_run=whole_run), weights, copies)


A = TypeVar("A")
B = TypeVar("B")


def prefetch(build: Callable[[A], B], items: Iterable[A], ahead: int = 4) -> Iterator[B]:
    """Yields `build(item)` for each item in order, while a thread keeps the next `ahead` results ready."""
    with ThreadPoolExecutor(1, thread_name_prefix="prefetch") as pool:
        pending: deque[Future[B]] = deque()
        for item in items:
            pending.append(pool.submit(build, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class Batches:
    """An endless sequence of batches, numbered through all epochs.

    Args:
        architecture: The tracker's architecture.
        examples: The turns to learn from.
        size: The mean number of turns in a batch.
        seed: The seed of each epoch's order.
        devices: A number that the rows of a batch must be a multiple of.
        row_tokens: The length of a row, if the user has fixed it.
        copies: The number of epochs that share one pass over the examples.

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
        copies: int = 1,
    ) -> None:
        self._architecture, self._seed, self._copies = architecture, seed, copies
        self._packer = architecture.spec.packer(examples, size, row_tokens, seed)
        self.layout = self._packer.layout
        self.padded = replace(self.layout, rows=math.ceil(self.layout.rows / devices) * devices)
        self.steps = math.ceil(len(self._packer.plan()) / (self.layout.rows * copies))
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
        number, part = divmod(epoch, self._copies)
        plan = self._packer.plan(np.random.default_rng([self._seed, number]))
        if self._copies > 1:  # Where the rows do not divide evenly, some are taken twice.
            size = math.ceil(len(plan) / self._copies)
            plan = plan[np.arange(part * size, (part + 1) * size) % len(plan)]
        # Spreading the rows evenly leaves no nearly empty last step, whose few turns would weigh too much.
        return np.array_split(plan, self.steps)
