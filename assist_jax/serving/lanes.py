"""Sorts requests by how much work they are, so that a long one never stands in front of a short one."""

import asyncio
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from fastapi import HTTPException, Request

from assist_jax.errors import UserError
from assist_jax.inference.given import known_states
from assist_jax.serving.batcher import Batcher, Full
from assist_jax.serving.requests import Asked

if TYPE_CHECKING:
    from assist_jax.trackers.predictor import Reading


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
