"""Joins the requests that arrive while the model is busy into its next batch."""

import asyncio
import math
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

from assist_jax.runtime.pauses import ON_PAUSE

A = TypeVar("A")
B = TypeVar("B")

_LONGEST_PAUSE = 0.1
"""The seconds after which work goes on for a step anyway, so that a stream of short requests cannot starve it."""


class Full(Exception):
    """As many requests are waiting as may."""


class _Abandoned(Exception):
    """Nobody waits for the batch any more."""


class Batcher(Generic[A, B]):
    """Runs `work` in a thread, on one batch at a time. A lone request waits for no other.

    A call that is cancelled leaves the queue, and a batch whose calls have all been cancelled ends at its next `pause`.

    Args:
        work: Returns a result for each of some items.
        most: The most items in a batch.
        limit: The most items that may wait for a batch. A further call raises `Full`.
        after: The batchers that go first. While one of them is busy, `work` waits at each `pause`.
    """

    def __init__(
        self,
        work: Callable[[Sequence[A]], Sequence[B]],
        most: int = 64,
        limit: float = math.inf,
        after: Sequence["Batcher[Any, Any]"] = (),
    ) -> None:
        self._work, self._most, self._limit, self._after = work, most, limit, after
        self._waiting: dict[asyncio.Future[B], A] = {}
        self._running: asyncio.Task[None] | None = None
        self._idle = threading.Event()
        self._idle.set()

    async def __call__(self, item: A) -> B:
        """Adds `item` to the next batch, and returns its result once that batch is done."""
        if len(self._waiting) >= self._limit:
            raise Full
        answer: asyncio.Future[B] = asyncio.get_running_loop().create_future()
        self._waiting[answer] = item
        if self._running is None or self._running.done():
            self._running = asyncio.create_task(self._drain())
        try:
            return await answer
        finally:
            self._waiting.pop(answer, None)

    async def _drain(self) -> None:
        self._idle.clear()
        try:
            while answers := list(self._waiting)[: self._most]:
                await self._answer({answer: self._waiting.pop(answer) for answer in answers})
        finally:
            self._idle.set()

    async def _answer(self, batch: dict[asyncio.Future[B], A]) -> None:
        try:
            results = await asyncio.to_thread(self._run, batch)
        except Exception as error:
            for answer, item in batch.items():
                if answer.done():
                    continue
                if len(batch) > 1:  # One request's failure must not be the others'.
                    await self._answer({answer: item})
                else:
                    answer.set_exception(error)
            return
        for answer, result in zip(batch, results, strict=True):
            if not answer.done():
                answer.set_result(result)

    def _run(self, batch: dict[asyncio.Future[B], A]) -> Sequence[B]:
        ON_PAUSE.set(partial(self._pause, batch))
        self._pause(batch)
        return self._work(list(batch.values()))

    def _pause(self, batch: dict[asyncio.Future[B], A]) -> None:
        for other in self._after:
            other._idle.wait(_LONGEST_PAUSE)
        if all(answer.done() for answer in batch):
            raise _Abandoned
