"""A session's replies on their way out. Sending blocks while the client does not read, so few threads may do it."""

from __future__ import annotations

import collections
import math
import threading
import time
from collections.abc import Callable, Iterator

from graphkiln.v1.service_pb2 import SessionResponse


class Outbox:
    def __init__(self, send: Callable[[SessionResponse], None]) -> None:
        self._send, self._sending, self._lock = send, threading.Lock(), threading.Lock()
        self._queue: collections.deque[Iterator[SessionResponse]] = collections.deque()
        self._is_draining = False
        self.blocked_since = math.inf

    def send(self, response: SessionResponse) -> None:
        """For the session's own thread. While this blocks, the client's requests wait too."""
        with self._sending:
            self.blocked_since = time.monotonic()
            try:
                self._send(response)
            finally:
                self.blocked_since = math.inf

    def post(self, replies: Iterator[SessionResponse]) -> None:
        """For a shared thread, which leaves them to another if one is sending. Each is made only as it goes."""
        with self._lock:
            self._queue.append(replies)
            if self._is_draining:
                return
            self._is_draining = True
        while True:
            with self._lock:
                if not self._queue:
                    self._is_draining = False
                    return
                replies = self._queue.popleft()
            response = next(replies)
            self.send(response)
            if response.more:
                self._queue.append(replies)  # Behind the others, so that a download holds none of them up.
