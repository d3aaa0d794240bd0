"""Sorts requests by how much work they are, so that a long one never blocks a short one, and batches them."""

import asyncio
import math
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from fastapi import HTTPException, Request

from assist_jax.console import ON_PAUSE
from assist_jax.errors import UserError
from assist_jax.serving.requests import Asked
from assist_jax.serving.tracker import known_states

if TYPE_CHECKING:
    from assist_jax.trackers.interface import Reading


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


class Lane(NamedTuple):
    """A queue with a thread of its own, which gives way to the lanes before it."""

    most_work: float
    batch: int
    waiting: int
    retry_seconds: int


LANES = (Lane(4, 64, 256, 1), Lane(20, 32, 128, 2), Lane(math.inf, 1, 32, 10))
"""The longest requests go one at a time, which keeps each of their steps short, and lets one be dropped halfway."""


def work_of(asked: Asked) -> float:
    """Returns about how many turns' time a request takes. A turn whose state is given still has to be read."""
    turns, values = asked.turns, sum(len(own) for own in (asked.catalogue or {}).values() if isinstance(own, list))
    known, characters = len(known_states(turns[:-1])), sum(len(turn.system) + len(turn.user) for turn in turns)
    return len(turns) - known + known / 8 + characters / 4000 + values / 1000


class Lanes:
    """Answers each request in the first lane that takes its amount of work. `track` reads a batch of dialogues."""

    def __init__(self, track: Callable[[Sequence[Asked]], Sequence["Reading | UserError"]]) -> None:
        self._batchers: dict[Lane, Batcher[Asked, Reading | UserError]] = {}
        for lane in LANES:
            self._batchers[lane] = Batcher(track, lane.batch, lane.waiting, tuple(self._batchers.values()))

    async def __call__(self, request: Request, asked: Asked) -> "Reading | UserError":
        """Returns the reading of a request's last turn, unless its lane is full or its client goes away."""
        work = work_of(asked)
        lane = next(lane for lane in self._batchers if work <= lane.most_work)
        reading, gone = asyncio.create_task(self._batchers[lane](asked)), asyncio.create_task(_departure(request))
        try:
            await asyncio.wait((reading, gone), return_when=asyncio.FIRST_COMPLETED)
            if not reading.done():
                raise HTTPException(400, "the connection was closed before the answer; keep it open")
            return reading.result()
        except Full:
            raise unavailable("too many requests of this size are waiting", lane.retry_seconds) from None
        finally:
            reading.cancel()
            gone.cancel()


def unavailable(cause: str, seconds: int) -> HTTPException:
    """Returns the refusal of a request that should be sent again after some `seconds`."""
    return HTTPException(503, f"{cause}; send it again in {seconds} s", {"Retry-After": str(seconds)})


async def _departure(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
