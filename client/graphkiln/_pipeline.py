"""A stream of calls, with a few under way at once and the results in order."""

from __future__ import annotations

import collections
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable
from typing import Any, TypeVar

from ._waiting import Future, Job, Waiter, finish

T = TypeVar("T")
_END = object()


async def pipeline(
    items: Iterable[T] | AsyncIterable[T],
    launch: Callable[[T, Callable[[Job], Future]], tuple[Future, Waiter]],
    depth: int,
    waiter: Waiter,
) -> AsyncGenerator[Any, None]:
    """The result of the job that each item launches. A failure, of a job or of the items, is raised in its place."""
    source = aiter(items) if isinstance(items, AsyncIterable) else iter(items)
    under_way: collections.deque[tuple[Future, Waiter | None]] = collections.deque()
    taking: Future | None = None
    has_more = True

    async def take() -> bool:
        item: Any = await anext(source, _END) if isinstance(source, AsyncIterable) else next(source, _END)
        if item is not _END:
            under_way.append(launch(item, start))
        return item is not _END

    with waiter.workers(depth) as start:
        try:
            # Taking and giving alternate, so that neither a slow source nor a slow reader holds the other side up.
            while has_more or under_way:
                if has_more and taking is None and len(under_way) < depth:
                    taking = waiter.begin(take)
                if taking and taking.done():
                    if taking.exception():
                        under_way.append((taking, None))
                    has_more, taking = not taking.exception() and taking.result(), None
                if under_way and under_way[0][0].done():
                    yield under_way.popleft()[0].result()
                elif taking or len(under_way) >= (depth if has_more else 1):
                    await waiter.until_any(*filter(None, [taking, under_way[0][0] if under_way else None]))
        finally:
            if taking:
                taking.cancel()
            for future, its_waiter in under_way:
                future.cancel()
                if its_waiter:
                    its_waiter.abandon()


def without_loop(results: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """For a pipeline whose waiters block."""
    try:
        while True:
            yield finish(anext(results))
    except StopAsyncIteration:
        return
    finally:
        finish(results.aclose())
