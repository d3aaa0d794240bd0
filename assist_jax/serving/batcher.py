"""Joins the requests that arrive while the model is busy into its next batch."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

A = TypeVar("A")
B = TypeVar("B")


class Batcher(Generic[A, B]):
    """Runs `work` in a thread, on one batch at a time. A lone request waits for no other."""

    def __init__(self, work: Callable[[Sequence[A]], Sequence[B]], most: int = 64) -> None:
        self._work, self._most = work, most
        self._waiting: list[tuple[A, asyncio.Future[B]]] = []
        self._running: asyncio.Task[None] | None = None

    async def __call__(self, item: A) -> B:
        """Adds `item` to the next batch, and returns its result once that batch is done."""
        answer: asyncio.Future[B] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, answer))
        if self._running is None or self._running.done():
            self._running = asyncio.create_task(self._drain())
        return await answer

    async def _drain(self) -> None:
        while batch := self._waiting[: self._most]:
            del self._waiting[: self._most]
            await self._answer(batch)

    async def _answer(self, batch: list[tuple[A, asyncio.Future[B]]]) -> None:
        try:
            results = await asyncio.to_thread(self._work, [item for item, _ in batch])
        except Exception as error:
            if len(batch) > 1:  # One request's failure must not be the others'.
                for entry in batch:
                    await self._answer([entry])
            elif not batch[0][1].done():
                batch[0][1].set_exception(error)
            return
        for (_, answer), result in zip(batch, results, strict=True):
            if not answer.done():
                answer.set_result(result)
