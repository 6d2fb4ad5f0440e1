"""Which session a call goes to, and what happens when that one is lost or the server asks the client to move."""

from __future__ import annotations

import contextlib
import math
import os
import random
import threading
import time
import weakref
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ._embedded import EmbeddedServer
from ._endpoint import Endpoint
from ._session import Session
from ._stream import ConnectionLostError, Stream
from ._waiting import BlockingWaiter, Waiter, finish
from .errors import DeadlineExceeded, Error, Unavailable
from .v1.service_pb2 import DescribeRequest, SessionRequest

T = TypeVar("T")

# The pause before connecting again doubles from the first of these to the second.
SHORTEST_PAUSE, LONGEST_PAUSE = 0.025, 1.0
# A call that has seen this many working servers go may be what ends them.
MOST_LOSSES = 5
# Between tries to move to another session, and for one.
MOVE_PAUSE, MOVE_SECONDS = 5.0, 600.0

_CONNECTIONS: weakref.WeakSet[Connection] = weakref.WeakSet()
_JITTER = random.SystemRandom()  # Clients that seed their generators alike must still spread out.


class Connection:
    def __init__(self, place: Endpoint | EmbeddedServer, waiter: type[Waiter], retry_seconds: float) -> None:
        self.waiter, self.retry_seconds = waiter, retry_seconds
        self.server = place if isinstance(place, EmbeddedServer) else None
        self.locate = place.locate if isinstance(place, EmbeddedServer) else lambda: place
        self.session: Session | None = None
        self._successor: Session | None = None  # It is ready, and takes over once the other has no anchors.
        self._lock, self._closed = threading.Lock(), False
        self._streams: weakref.WeakSet[Stream] = weakref.WeakSet()
        self._pause = self._next_move = 0.0
        _CONNECTIONS.add(self)

    async def persist(
        self,
        attempt: Callable[[Session], Awaitable[T]],
        *,
        anchored: bool = False,
        retry_seconds: float | None = None,
    ) -> T:
        """Make an attempt, and again in a new session whenever its own is lost.

        That repeats no effect. All that a call can change is its session's tensors, and an attempt
        that names those is refused before it is sent to any other. An attempt that leaves tensors on
        the server must be `anchored`, so that the client does not move away from them.
        """
        anchor, losses, last_loss, give_up_at = object() if anchored else None, 0, "", math.inf
        while True:
            session = self.session
            if anchored or session is None or session.stream.spent_at or session.stream.move:
                session = self._choose(anchor)
            try:
                return await attempt(session)
            except ConnectionLostError as error:
                now, had_answered, last_loss = time.monotonic(), session.stream.has_answered, str(error)
                if had_answered or give_up_at == math.inf:
                    give_up_at = now + (self.retry_seconds if retry_seconds is None else retry_seconds)
                losses += had_answered
                if now > give_up_at or losses >= MOST_LOSSES:
                    raise Unavailable(last_loss) from None
            except DeadlineExceeded as error:
                if last_loss and not session.stream.has_answered:
                    raise DeadlineExceeded(f"{error}, as {last_loss}") from None
                raise
            finally:
                session.anchors.discard(anchor)

    def _choose(self, anchor: object = None) -> Session:
        with self._lock:
            if self._closed:
                raise Unavailable("the client is closed")
            session = self.session
            if self._successor and (session is None or session.stream.spent_at or not session.anchors):
                ready, self._successor = self._successor, None
                session = session if ready.stream.spent_at else ready
            if session is None or session.stream.spent_at:
                session = self._open(self._delay_after(session.stream) if session else 0)
            elif session.stream.move and not session.anchors and time.monotonic() >= self._next_move:
                self._next_move, sessions = math.inf, (session, self._open(0))
                threading.Thread(target=self._move, args=sessions, name="graphkiln move", daemon=True).start()
            if anchor:
                session.anchors.add(anchor)
            self.session = session
            return session

    def _open(self, delay: float) -> Session:
        self._streams.add(stream := Stream(self.locate, delay))
        return Session(stream)

    def _delay_after(self, spent: Stream) -> float:
        """All calls share the next stream, so a client knocks once for each pause, however many threads it has."""
        self._pause = 0 if spent.has_answered else min(max(2 * self._pause, SHORTEST_PAUSE), LONGEST_PAUSE)
        return spent.spent_at + self._pause * _JITTER.uniform(0.5, 1) - time.monotonic()

    def _move(self, old: Session, new: Session) -> None:
        """Calls stay with the old session until the new one has their executables, so none waits for a compile."""
        pause = MOVE_PAUSE
        try:
            with contextlib.suppress(Error, ConnectionLostError):
                finish(_prepare(old, new, BlockingWaiter(MOVE_SECONDS)))
                if self.session is old:
                    self._successor, pause = new, 0
                    self._choose()
        finally:
            self._next_move = time.monotonic() + pause

    def close(self) -> None:
        with self._lock:
            self._closed, self.session = True, None
            streams = list(self._streams)
        try:
            for stream in streams:
                stream.close()
        finally:
            if self.server:
                self.server.stop()

    def _after_fork(self) -> None:
        """The streams' threads did not come along, nor did any that held a lock. The parent's channels stay open."""
        for stream in self._streams:
            stream.fail(ConnectionLostError("the connection belongs to the parent process"))
        self._lock, self._streams, self._next_move = threading.Lock(), weakref.WeakSet(), 0
        self.session = self._successor = None
        if self.server:
            self.server.lock = threading.Lock()


async def _prepare(old: Session, new: Session, waiter: Waiter) -> None:
    await new.call(SessionRequest(describe=DescribeRequest()), waiter)
    for reference in old.in_use.valuerefs():
        if used := reference():
            await used.bind(new, waiter)


def _after_fork() -> None:
    for connection in _CONNECTIONS:
        connection._after_fork()


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_after_fork)
