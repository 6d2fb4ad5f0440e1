"""Stopping a call that is under way, and waiting in ways that notice."""

from __future__ import annotations

import contextlib
import ctypes
import math
import queue
import threading
import time
from collections.abc import Callable, Iterator

from graphkiln.errors import DeadlineExceeded, Error
from graphkiln_kernels.cpu.team import Control

from .limits import Limits

# How often a wait that cannot be woken looks up.
POLL_SECONDS = 0.05
_Bell: Callable[[], queue.SimpleQueue[None]] = queue.SimpleQueue
_Words = ctypes.c_int64 * Control.WORDS


class Cancellation:
    """One call's deadline and flags. The team reads the flags before each unit of work."""

    __slots__ = ("_bell", "_limit", "_timeout", "cause", "deadline", "waited", "words")

    def __init__(self, timeout: float | None = None) -> None:
        """A timeout that is not positive is none."""
        self.words = _Words()
        self.cause: Error | None = None
        self.deadline = time.monotonic() + timeout if timeout and timeout > 0 else math.inf
        self.waited = 0.0  # Seconds spent waiting for cores, which say nothing of how long the work takes.
        self._timeout, self._bell = timeout, _Bell()
        self._limit: tuple[Limits, str] | None = None

    def limit(self, limits: Limits, name: str) -> None:
        """Bring the deadline forward, if it is further off than this limit allows."""
        if (end := time.monotonic() + getattr(limits, name)) < self.deadline:
            self.deadline, self._limit = end, (limits, name)

    @contextlib.contextmanager
    def limited(self, limits: Limits, name: str) -> Iterator[None]:
        """`limit`, for one part of the call."""
        before = self.deadline, self._limit
        self.limit(limits, name)
        try:
            yield
        finally:
            self.deadline, self._limit = before

    def cancel(self, cause: Error) -> None:
        self.cause = self.cause or cause
        self.words[Control.CANCELLED] = 1
        self.wake()

    def has_ended(self) -> bool:
        if not self.cause and time.monotonic() >= self.deadline:
            self.cancel(
                self._limit[0].refusal(self._limit[1], "the call took too long")
                if self._limit
                else DeadlineExceeded(f"there was no answer within {self._timeout:.3g} s")
            )
        return self.cause is not None

    def check(self) -> None:
        if self.has_ended():
            assert self.cause
            # A copy, as the frames of a raised error would keep the call's tensors alive through this object.
            raise type(self.cause)(*self.cause.args)

    def wake(self) -> None:
        """Have `wait_for` look again."""
        self._bell.put(None)

    def wait_for(self, condition: Callable[[], object]) -> None:
        """Until the condition holds or the call ends. Whoever makes it hold must call `wake`."""
        while not condition() and not self.has_ended():
            try:
                self._bell.get(timeout=min(max(self.deadline - time.monotonic(), 0), threading.TIMEOUT_MAX / 2))
            except queue.Empty:
                continue

    def acquire(self, lock: threading.Lock | threading.Semaphore) -> None:
        while not lock.acquire(timeout=POLL_SECONDS):
            self.check()
