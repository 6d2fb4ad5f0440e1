"""Calls that could run as one batch, and the gathering of those that have to wait.

Nothing waits for company. A call runs at once if a lane is free. Those that come meanwhile would
have waited anyway, and the first of them then leads as many as suit a batch.
"""

from __future__ import annotations

import threading
from dataclasses import dataclass

from .arrays import Array
from .cancellation import Cancellation


@dataclass(eq=False, slots=True)
class Member:
    inputs: dict[int, Array]
    cancellation: Cancellation
    leads: bool = False
    is_settled: bool = False
    outputs: dict[int, Array] | None = None  # Settled with none, it must run alone.

    def settle(self, outputs: dict[int, Array] | None) -> None:
        self.outputs, self.is_settled = outputs, True
        self.cancellation.wake()


class Line:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: list[Member] = []
        self._lanes_taken = self.members = 0

    def enter(self, member: Member, lanes: int, most: int) -> list[Member] | None:
        """The batch that `member` is to run, before it calls `leave`. None if it was settled, or its call ended."""
        with self._lock:
            self.members += 1
            if self._lanes_taken < lanes:
                self._lanes_taken += 1
                return [member]
            self._waiting.append(member)
        member.cancellation.wait_for(lambda: member.leads or member.is_settled)
        with self._lock:
            if member.leads:
                # Equal shares for the lanes, and one more that is on its way to the clients and back.
                others = min(most, -(-self.members // (lanes + 1))) - 1
                batch, self._waiting = [member, *self._waiting[:others]], self._waiting[others:]
                return batch
            if member in self._waiting:
                self._waiting.remove(member)
                self.members -= 1
            return None

    def leave(self, batch: list[Member]) -> None:
        with self._lock:
            self.members -= len(batch)
            if self._waiting:
                (leader := self._waiting.pop(0)).leads = True
                leader.cancellation.wake()
            else:
                self._lanes_taken -= 1
