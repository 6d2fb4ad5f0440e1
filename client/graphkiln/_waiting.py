"""The two ways to wait: by blocking a thread, or on an asyncio loop.

Every operation is written once, as a coroutine that waits only through a `Waiter`. With
`BlockingWaiter` such a coroutine never suspends, so `finish` runs it to its end with no event loop.
"""

from __future__ import annotations

import abc
import asyncio
import concurrent.futures
import contextlib
import contextvars
import functools
import math
import queue
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

from ._checks import checked_seconds
from .errors import Cancelled, DeadlineExceeded, Error

P = ParamSpec("P")
T = TypeVar("T")
# Any thread may put. Unlike a Semaphore or a Queue, it cannot be left locked by Ctrl-C.
Inbox: TypeAlias = "queue.SimpleQueue[Any]"
Future: TypeAlias = "concurrent.futures.Future[Any] | asyncio.Future[Any]"
Job: TypeAlias = Callable[[], Coroutine[Any, Any, Any]]


def finish(operation: Awaitable[T]) -> T:
    try:
        operation.__await__().send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("a blocking operation tried to wait on an event loop")


def blocking(method: Callable[Concatenate[Any, P], Awaitable[T]]) -> Callable[Concatenate[Any, P], T]:
    """The public form of an operation, for threads."""

    @functools.wraps(awaitable(method))
    def wait(self: Any, /, *arguments: P.args, **options: P.kwargs) -> T:
        return finish(method(self, *arguments, **options))

    return wait


def awaitable(method: T) -> T:
    """The public form of an operation, for asyncio. Help and tracebacks then show its public name."""
    method.__name__ = method.__qualname__ = method.__name__.lstrip("_")  # type: ignore[attr-defined]
    return method


class Waiter(abc.ABC):
    """How one operation waits, and for how long."""

    _end: float | None = None
    _inbox: Inbox | None = None

    def __init__(self, timeout: float | None = None) -> None:
        self._timeout = timeout
        if timeout is not None and (seconds := checked_seconds(timeout, "a timeout")) < threading.TIMEOUT_MAX:
            self._end = time.monotonic() + seconds

    def remaining(self) -> float | None:
        if self._end is None:
            return None
        if (left := self._end - time.monotonic()) <= 0:
            raise self._exceeded()
        return left

    def _exceeded(self) -> Error:
        return DeadlineExceeded(f"there was no answer within {self._timeout} s")

    def abandon(self) -> None:
        """From any thread: end the operation as soon as can be."""
        self._end = -math.inf
        if self._inbox:
            self._inbox.put(Cancelled("the call was abandoned"))

    async def until_any(self, *futures: Future) -> None:
        inbox = self.open_inbox()
        for future in futures:
            future.add_done_callback(inbox.put)
        await self.take(inbox)

    @abc.abstractmethod
    def open_inbox(self) -> Inbox: ...

    @abc.abstractmethod
    async def take(self, inbox: Inbox) -> Any: ...

    @abc.abstractmethod
    async def compute(self, work: Callable[[], T]) -> T:
        """For work that would hold up an event loop."""

    @abc.abstractmethod
    def begin(self, job: Job) -> Future:
        """Run a job on this thread: beside the caller if that can be done, and otherwise now."""

    @abc.abstractmethod
    def workers(self, count: int) -> contextlib.AbstractContextManager[Callable[[Job], Future]]:
        """Gives a way to run up to `count` jobs beside the caller."""


class BlockingWaiter(Waiter):
    def open_inbox(self) -> Inbox:
        self._inbox = queue.SimpleQueue()
        return self._inbox

    async def take(self, inbox: Inbox) -> Any:
        try:
            return inbox.get(timeout=self.remaining())
        except queue.Empty:
            raise self._exceeded() from None

    async def compute(self, work: Callable[[], T]) -> T:
        return work()

    def begin(self, job: Job) -> Future:
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        try:
            future.set_result(finish(job()))
        except Exception as error:
            future.set_exception(error)
        return future

    @contextlib.contextmanager
    def workers(self, count: int) -> Iterator[Callable[[Job], Future]]:
        pool = concurrent.futures.ThreadPoolExecutor(count, "graphkiln map")
        try:
            yield lambda job: pool.submit(contextvars.copy_context().run, lambda: finish(job()))
        finally:
            pool.shutdown(wait=False)  # The collector may end a `map` on one of these very threads.


class _LoopInbox(queue.SimpleQueue):  # type: ignore[type-arg]
    def __init__(self) -> None:
        self.loop, self.stirred = asyncio.get_running_loop(), asyncio.Event()

    def put(self, item: Any, *_: Any, **__: Any) -> None:
        super().put(item)
        with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody waits.
            self.loop.call_soon_threadsafe(self.stirred.set)


class AsyncWaiter(Waiter):
    def open_inbox(self) -> Inbox:
        self._inbox = _LoopInbox()
        return self._inbox

    async def take(self, inbox: Inbox) -> Any:
        assert isinstance(inbox, _LoopInbox)
        while inbox.empty():
            inbox.stirred.clear()
            alarm = inbox.loop.call_later(left, inbox.stirred.set) if (left := self.remaining()) else None
            try:
                await inbox.stirred.wait()
            finally:
                if alarm:
                    alarm.cancel()
        return inbox.get()

    async def compute(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    def begin(self, job: Job) -> Future:
        return asyncio.create_task(job())

    def workers(self, count: int) -> contextlib.AbstractContextManager[Callable[[Job], Future]]:
        return contextlib.nullcontext(self.begin)
