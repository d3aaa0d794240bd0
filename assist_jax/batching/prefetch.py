"""Builds batches ahead of the step that needs them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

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
