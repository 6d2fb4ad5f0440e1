"""Who has the cores. No more calls run than there are cores, and the rest wait here.

Calls of like length wait in one queue, and go in order. The queues share time equally, so a short
call never waits out long ones, and long ones are never starved. After each slice of time, a call
that is running takes its place at the front of its queue again.
"""

from __future__ import annotations

import collections
import math
import threading
import time
from collections.abc import Callable

from .cancellation import Cancellation
from .workspace import Workspace

# The first queue is for calls up to this long, and each next one for calls so many times longer.
SHORTEST_SECONDS = 0.002
LENGTH_RATIO = 8
# The queue of calls that have never been timed. Their first slice shows where they belong.
UNTIMED = -1
# A call that has not been heard from for so long is inside one huge unit of work.
STUCK_SECONDS = 2


class Turn:
    """One native call's claim on the cores."""

    __slots__ = ("cancellation", "expected", "is_running", "since", "team_size", "used", "workspace")
    since: float
    team_size: int

    def __init__(self, expected: float | None, cancellation: Cancellation) -> None:
        self.expected, self.cancellation = expected, cancellation
        self.used, self.is_running = 0.0, False
        self.workspace: Workspace | None = None

    @property
    def queue(self) -> int:
        if not (seconds := max(self.expected or 0, self.used)):
            return UNTIMED
        return max(math.ceil(math.log(seconds / SHORTEST_SECONDS, LENGTH_RATIO)), 0)


class Turns:
    def __init__(self, cores: int, share_cores: Callable[[list[Turn]], None], vacate: Callable[[Turn], None]) -> None:
        """Under the lock, `share_cores` is told who runs whenever that changes, and `vacate` who has ended."""
        self.lock = threading.Lock()
        self.running: list[Turn] = []
        self._cores, self._share_cores, self._vacate = cores, share_cores, vacate
        self._queues: dict[int, collections.deque[Turn]] = {}  # None of them is empty.
        self._served: dict[int, float] = {}  # Seconds, for each queue.
        self._least_served = 0.0

    @property
    def waiting(self) -> int:
        with self.lock:
            return sum(map(len, self._queues.values()))

    def begin(self, turn: Turn) -> None:
        """Returns when the turn runs, or its call has ended."""
        with self.lock:
            if len(self.running) < self._cores:
                self._start(turn)
                self._share_cores(self.running)
                return
            self._queue_for(turn).append(turn)
        self._wait(turn)

    def give_way(self, turn: Turn) -> None:
        """At the end of a slice. Returns as `begin` does."""
        with self.lock:
            self._stop(turn)
            self._queue_for(turn).appendleft(turn)
            self._start_next()
        self._wait(turn)

    def end(self, turn: Turn) -> None:
        with self.lock:
            self._stop(turn)
            self._vacate(turn)
            if self._queues or self.running:
                self._start_next()

    def pass_over_stuck(self) -> None:
        """Calls that cannot give way must not keep everyone else out. The system shares the cores with them."""
        with self.lock:
            for turn in [turn for turn in self.running if time.monotonic() - turn.since > STUCK_SECONDS]:
                self._stop(turn)
                self._start_next()

    def _queue_for(self, turn: Turn) -> collections.deque[Turn]:
        return self._queues.setdefault(turn.queue, collections.deque())

    def _service(self, queue: int) -> float:
        """A queue earns no credit while it is empty."""
        return max(self._served.get(queue, 0), self._least_served)

    def _start(self, turn: Turn) -> None:
        turn.since, turn.is_running = time.monotonic(), True
        self.running.append(turn)

    def _stop(self, turn: Turn) -> None:
        if turn.is_running:
            seconds = time.monotonic() - turn.since
            if self._queues:
                self._served[turn.queue] = self._service(turn.queue) + seconds
            turn.used, turn.is_running = turn.used + seconds, False
            self.running.remove(turn)

    def _start_next(self) -> None:
        while self._queues and len(self.running) < self._cores:
            self._least_served, queue = min((self._service(queue), queue) for queue in self._queues)
            self._dequeue(turn := self._queues[queue][0])
            self._start(turn)
            turn.cancellation.wake()
        if self.running:
            self._share_cores(self.running)

    def _dequeue(self, turn: Turn) -> None:
        (waiting := self._queues[turn.queue]).remove(turn)
        if not waiting:
            del self._queues[turn.queue]

    def _wait(self, turn: Turn) -> None:
        started = time.monotonic()
        turn.cancellation.wait_for(lambda: turn.is_running)
        with self.lock:  # Also so that whoever started this turn has given it its cores.
            if not turn.is_running and turn in self._queues.get(turn.queue, ()):
                self._dequeue(turn)
        turn.cancellation.waited += time.monotonic() - started
