"""One gRPC stream on a channel of its own: requests go out from a queue, and replies go to whoever has their id."""

from __future__ import annotations

import collections
import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from . import errors, wire
from ._carriers import Carrier, Ending, Route
from ._endpoint import Endpoint
from ._framing import Chunk, with_chunk
from ._waiting import Inbox
from .v1.service_pb2 import MOVE_UNSPECIFIED, SessionRequest, SessionResponse

# Trying again at once would meet the same answer.
_REFUSALS: dict[str, type[Exception]] = {
    kind.code: kind
    for kind in (errors.Overloaded, errors.PermissionDenied, errors.Unauthenticated, errors.Unimplemented)
}


class ConnectionLostError(Exception):
    """Another stream may do better. Users never see this."""


class Stream:
    """It connects on a thread of its own, after `delay` seconds. Requests may be sent at once, and wait for that."""

    def __init__(self, locate: Callable[[], Endpoint], delay: float) -> None:
        self.failure: Exception | None = None
        self.has_answered = False
        self.spent_at = 0.0  # Once it is of no more use for new calls: when that came about.
        self.move = MOVE_UNSPECIFIED
        self.receivers: dict[int, Callable[[SessionResponse | Exception], None]] = {}
        # Filled by finalizers, which may run on any thread at any time, so these take no lock.
        self.freed_handles: collections.deque[int] = collections.deque()
        self.freed_executables: collections.deque[str] = collections.deque()
        self._outgoing: queue.SimpleQueue[tuple[bytes, Inbox | None] | None] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._carrier = Carrier()
        self._thread = threading.Thread(target=self._live, args=(locate, delay), name="graphkiln stream", daemon=True)
        self._thread.start()

    def _live(self, locate: Callable[[], Endpoint], delay: float) -> None:
        try:
            if not self._closing.wait(delay):
                route = locate().route()
                del locate  # It would keep an embedded server from being collected.
                self.fail(self._failure_for(self._carrier.carry(route, self._requests(), self._deliver), route))
        except errors.Error as error:
            self.fail(error.with_traceback(None))
        except Exception as error:
            self.fail(errors.Unavailable(f"cannot connect: {error!r}"))
        finally:
            self.hang_up()
            assert self.failure
            for receiver in list(self.receivers.values()):
                receiver(self.failure)

    def _failure_for(self, ending: Ending, route: Route) -> Exception:
        message = f"the connection to {route.address} failed: {ending.details}"
        # A server that wants more of TLS than the client offers just hangs up.
        if not self.has_answered and ending.details.endswith(("Socket closed", "Connection reset by peer")):
            hint = "a client certificate" if route.pems else "TLS"
            message += f". If the server needs {hint}, pass `tls=graphkiln.TLS(...)`"
        return _REFUSALS.get(ending.code, ConnectionLostError)(message)

    def _deliver(self, data: bytes) -> None:
        reply = SessionResponse.FromString(data)
        self.has_answered, self.move = True, reply.move
        if receiver := self.receivers.get(reply.id):
            receiver(reply)
        else:
            self.discard(reply)

    def discard(self, reply: SessionResponse) -> None:
        """Nobody waits for this reply any longer, so free what it brought."""
        self.freed_handles.extend(x.handle for x in (*reply.execute.outputs, reply.upload.tensor) if x.new)
        self.freed_executables.extend(filter(None, [reply.compile.compiled.id]))

    def _requests(self) -> Iterator[bytes]:
        for data, sender in iter(self._outgoing.get, None):
            yield data
            if sender:
                sender.put(None)

    def send(self, request: SessionRequest, chunk: Chunk | None = None, sender: Inbox | None = None) -> None:
        """`chunk` is the next part of an upload. `sender` gets None once the request has left."""
        if self.freed_handles:
            _drain(self.freed_handles, request.free.handles)
        if self.freed_executables:
            _drain(self.freed_executables, request.free.executable_ids)
        data = request.SerializeToString() if chunk is None else with_chunk(request, chunk)
        request.ClearField("free")  # The request may be sent again.
        if len(data) > wire.MAX_MESSAGE_BYTES:
            raise errors.Overloaded(f"the request has {len(data)} bytes, over the limit of {wire.MAX_MESSAGE_BYTES}")
        self._outgoing.put((data, sender))

    def flush(self) -> None:
        """Send the frees that are waiting for a request to ride on."""
        if (self.freed_handles or self.freed_executables) and not self.failure:
            self.send(SessionRequest())

    def retire(self) -> None:
        self.spent_at = self.spent_at or time.monotonic()

    def fail(self, failure: Exception) -> None:
        self.retire()
        self.failure = self.failure or failure

    def hang_up(self) -> None:
        """Ask no more, so that the server ends the stream. It takes no lock, and so suits a finalizer."""
        self._outgoing.put(None)

    def close(self) -> None:
        self.fail(errors.Unavailable("the client is closed"))
        self._closing.set()
        self._carrier.cancel()
        if self._thread is not threading.current_thread():
            self._thread.join()


def _drain(source: collections.deque[Any], destination: Any) -> None:
    with contextlib.suppress(IndexError):
        while True:
            destination.append(source.popleft())
