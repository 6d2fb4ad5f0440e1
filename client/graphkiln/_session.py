"""Calls on a stream, many at a time."""

from __future__ import annotations

import contextlib
import itertools
import queue
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Protocol

from . import errors
from ._framing import Chunk
from ._stream import ConnectionLostError, Stream
from ._waiting import Inbox, Waiter
from .v1.service_pb2 import MOVE_STOPPING, Cancel, SessionRequest, SessionResponse

# Chunks of an upload that may wait to be sent. This bounds the memory that one takes.
CHUNKS_IN_FLIGHT = 4


class Bindable(Protocol):
    async def bind(self, session: Session, waiter: Waiter) -> object:
        """Make it ready for use in a session."""


def _trace_context() -> str:
    """The current span as a W3C traceparent. An application that has not imported OpenTelemetry has none."""
    if (tracing := sys.modules.get("opentelemetry.trace")) is None:
        return ""
    span = tracing.get_current_span().get_span_context()
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}" if span.is_valid else ""


class Session:
    """The server's side of it lasts while anything holds this: the client, a call under way, or a tensor."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        # What the client would lose by moving: the user's tensors, and calls that will bring some.
        self.anchors: set[object] = set()
        # What to make ready in another session before moving there.
        self.in_use: weakref.WeakValueDictionary[int, Bindable] = weakref.WeakValueDictionary()
        self._ids = itertools.count(1)

    def __del__(self) -> None:
        self.stream.hang_up()

    async def call(
        self,
        request: SessionRequest,
        waiter: Waiter,
        *,
        chunks: Iterable[Chunk] | None = None,
        store: Callable[[Chunk], None] | None = None,
    ) -> SessionResponse:
        """Send a request and the `chunks` of its upload, `store` those of its download, and return the last reply."""
        stream, inbox, is_over = self.stream, waiter.open_inbox(), False

        def receive(reply: SessionResponse | Exception) -> None:
            if store and not is_over and not isinstance(reply, Exception):
                store(reply.download.chunk)
            if isinstance(reply, Exception) or not reply.more:
                inbox.put(reply)
                if is_over:
                    _discard_all(inbox, stream)

        number = request.id = next(self._ids)
        request.timeout_seconds = waiter.remaining() or 0
        request.trace_context = _trace_context()
        try:
            stream.receivers[number] = receive
            reply: SessionResponse | Exception | None = stream.failure
            if reply is None and chunks is not None:
                reply = await self._send_chunks(request, chunks, inbox, waiter)
            elif reply is None:
                stream.send(request)
            while reply is None:
                reply = await waiter.take(inbox)
            if isinstance(reply, Exception):
                raise type(reply)(*reply.args)  # Many calls may get the one failure.
        except BaseException:
            is_over = True
            _discard_all(inbox, stream)
            if not stream.failure:
                stream.send(SessionRequest(id=number, cancel=Cancel()))
            raise
        finally:
            stream.receivers.pop(number, None)
        if reply.HasField("error"):
            raise self._refusal(reply)
        return reply

    async def _send_chunks(
        self, request: SessionRequest, chunks: Iterable[Chunk], inbox: Inbox, waiter: Waiter
    ) -> SessionResponse | Exception | None:
        """Returns the reply if it comes early, as a refusal does."""
        for count, chunk in enumerate(chunks):
            reply = await waiter.take(inbox) if count >= CHUNKS_IN_FLIGHT else None
            if isinstance(reply, SessionResponse | Exception):
                return reply
            self.stream.send(SessionRequest(id=request.id) if count else request, chunk, inbox)
        return None

    def _refusal(self, reply: SessionResponse) -> Exception:
        kind = errors.BY_REASON.get(reply.error.reason, errors.Error)
        if reply.move == MOVE_STOPPING and kind in (errors.Unavailable, errors.Cancelled):
            self.stream.retire()
            return ConnectionLostError(reply.error.message)
        return kind(reply.error.message)


def _discard_all(inbox: Inbox, stream: Stream) -> None:
    with contextlib.suppress(queue.Empty):
        while True:
            if isinstance(reply := inbox.get_nowait(), SessionResponse):
                stream.discard(reply)
