"""The one account of the server's memory. Whatever is large is reserved here before it is allocated."""

from __future__ import annotations

import ctypes
import math
import threading
import time
from collections.abc import Callable

from .limits import DEFAULTS

# The heap is asked to return its free pages once this much has been freed.
TRIMMED_BYTES = 64 << 20


class Ledger:
    def __init__(self) -> None:
        self.limits, self.used = DEFAULTS, 0
        # Each drops the spare memory that it has not needed since the time that it is given.
        self.keepers: list[Callable[[float], None]] = []
        # Each drops one thing that is costly to make again, and says whether it had any.
        self.caches: list[Callable[[], bool]] = []
        # A collection may end a reservation on a thread that has the lock.
        self._lock = threading.RLock()
        self._most_since_trim = 0

    def take(self, count: int, purpose: str) -> None:
        while True:
            with self._lock:
                if (total := self.used + count) <= self.limits.memory_bytes:
                    self.used = total
                    return
            if count > self.limits.memory_bytes or not self._make_room():
                raise self.limits.refusal("memory_bytes", f"{purpose} would take {count} bytes, making {total} in all")

    def give(self, count: int) -> None:
        with self._lock:
            self.used -= count

    def _make_room(self) -> bool:
        before = self.used
        for give_back in self.keepers:
            give_back(math.inf)
        return self.used < before or any(evict() for evict in self.caches)

    def tend(self) -> None:
        """Return what has long been idle to the system."""
        for give_back in self.keepers:
            give_back(time.monotonic() - self.limits.arena_idle_seconds)
        self._most_since_trim = max(self._most_since_trim, self.used)
        if self.used < self._most_since_trim - TRIMMED_BYTES:
            self._most_since_trim = self.used
            ctypes.CDLL(None).malloc_trim(0)


# Memory belongs to the process, so there is one.
LEDGER = Ledger()


class Reservation:
    """Bytes that are counted for as long as this lives."""

    __slots__ = ("count",)

    def __init__(self, count: int, purpose: str) -> None:
        self.count = 0
        LEDGER.take(count, purpose)
        self.count = count

    def grow_to(self, count: int, purpose: str) -> None:
        if count > self.count:
            LEDGER.take(count - self.count, purpose)
            self.count = count

    def __del__(self, give: Callable[[int], None] = LEDGER.give) -> None:
        give(self.count)  # Bound early, as the module's names are gone when the interpreter exits.
