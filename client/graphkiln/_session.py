"""Many calls on one bidirectional stream, told apart by their ids."""

from __future__ import annotations

import collections
import contextlib
import itertools
import math
import numbers
import os
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import grpc

from . import errors, wire
from .v1.service_pb2 import Cancel, SessionRequest, SessionResponse

# Chunks of an upload that may wait to be sent. This bounds the memory that one takes.
CHUNKS_IN_FLIGHT = 4
# An item for each chunk of one upload that has been sent. A Semaphore would do, but Ctrl-C can leave that locked.
Room: TypeAlias = queue.SimpleQueue[None]
_BROKEN_STREAM = {
    grpc.StatusCode.RESOURCE_EXHAUSTED: errors.Overloaded,
    grpc.StatusCode.UNAUTHENTICATED: errors.Unauthenticated,
}


def _end_of(timeout: object) -> float | None:
    if not isinstance(timeout, (float, int, numbers.Real)) or math.isnan(timeout):
        raise errors.InvalidArguments(f"a timeout must be a number of seconds or None, not {timeout!r}")
    return time.monotonic() + seconds if (seconds := float(timeout)) < threading.TIMEOUT_MAX else None


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        self._timeout, self._end = timeout, None if timeout is None else _end_of(timeout)

    def remaining(self) -> float | None:
        if self._end is None:
            return None
        if (left := self._end - time.monotonic()) <= 0:
            raise self.exceeded()
        return left

    def exceeded(self) -> errors.Error:
        return errors.DeadlineExceeded(f"there was no answer within {self._timeout} s")


class Session:
    def __init__(self, address: str) -> None:
        self.failure: errors.Error | None = None
        # Filled by finalizers, which may run on any thread at any time, so these take no lock.
        self.freed_handles: collections.deque[int] = collections.deque()
        self.freed_executables: collections.deque[str] = collections.deque()
        self._address, self._process_id = address, os.getpid()
        self._ids = itertools.count(1)
        self._outgoing: queue.SimpleQueue[tuple[bytes, Room | None] | None] = queue.SimpleQueue()
        self._receivers: dict[int, Callable[[SessionResponse | errors.Error], None]] = {}
        is_local = address.startswith(("unix:", "localhost:", "127.", "[::1]"))
        # A pool of its own, so that a new session does not inherit an old one's wait before reconnecting.
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", not is_local)]
        self._channel = grpc.insecure_channel(address, [*wire.CHANNEL_OPTIONS, *options])
        open_stream: grpc.StreamStreamMultiCallable[bytes, SessionResponse] = self._channel.stream_stream(
            f"/{wire.SERVICE}/Session", response_deserializer=SessionResponse.FromString
        )
        self._stream = open_stream(self._requests())
        threading.Thread(target=self._read, name="graphkiln replies", daemon=True).start()

    def _requests(self) -> Iterator[bytes]:
        for data, room in iter(self._outgoing.get, None):
            yield data
            if room:
                room.put(None)

    def _read(self) -> None:
        failure: errors.Error = errors.Unavailable(f"the server at {self._address} ended the connection")
        try:
            for response in self._stream:
                self._receivers.get(response.id, self._discard)(response)
        except grpc.RpcError as error:
            kind = _BROKEN_STREAM.get(error.code(), errors.Unavailable)
            failure = kind(f"the connection to {self._address} failed: {error.details()}")
        finally:
            self.failure = self.failure or failure
            self.hang_up()
            for receiver in list(self._receivers.values()):
                receiver(self.failure)
            self._channel.close()

    def _discard(self, response: SessionResponse | errors.Error) -> None:
        """Nobody waits for this reply any longer, so free what it brought."""
        if isinstance(response, SessionResponse):
            self.freed_handles.extend(tensor.handle for tensor in response.execute.outputs if tensor.new)
            self.freed_handles.extend([response.upload.tensor.handle] * response.upload.tensor.new)
            self.freed_executables.extend(filter(None, [response.compile.compiled.id]))

    def _send(self, request: SessionRequest, room: Room | None = None) -> None:
        for freed, field in ((self.freed_handles, "handles"), (self.freed_executables, "executable_ids")):
            if freed:
                with contextlib.suppress(IndexError):
                    while True:
                        getattr(request.free, field).append(freed.popleft())
        data = request.SerializeToString()
        if len(data) > wire.MAX_MESSAGE_BYTES:
            raise errors.Overloaded(f"the request has {len(data)} bytes, over the limit of {wire.MAX_MESSAGE_BYTES}")
        self._outgoing.put((data, room))

    def flush(self) -> None:
        """Send the frees that are waiting for a request to ride on."""
        self._send(SessionRequest())

    def call(
        self,
        request: SessionRequest,
        deadline: Deadline,
        *,
        chunks: Iterable[SessionRequest] | None = None,
        on_reply: Callable[[SessionResponse], None] | None = None,
    ) -> SessionResponse:
        """Send `request` and then `chunks`, and return the last reply. `on_reply` sees each as it comes."""
        inbox: queue.SimpleQueue[SessionResponse | errors.Error] = queue.SimpleQueue()
        room = None if chunks is None else Room()

        def receive(reply: SessionResponse | errors.Error) -> None:
            if isinstance(reply, SessionResponse) and on_reply and not reply.HasField("error"):
                on_reply(reply)
            if isinstance(reply, errors.Error) or not reply.more:
                inbox.put(reply)
                if room:
                    room.put(None)

        number = request.id = next(self._ids)
        request.timeout_seconds = deadline.remaining() or 0
        self._receivers[number] = receive
        try:
            if self.failure:
                receive(self.failure)
            self._send(request)
            if chunks and room:
                for count, chunk in enumerate(itertools.takewhile(lambda _: inbox.empty(), chunks)):
                    if count >= CHUNKS_IN_FLIGHT:
                        room.get(timeout=deadline.remaining())
                    chunk.id = number
                    self._send(chunk, room)
            reply = inbox.get(timeout=deadline.remaining())
        except BaseException as error:
            self._receivers[number] = self._discard
            if not inbox.empty():
                self._discard(inbox.get())
            self._send(SessionRequest(id=number, cancel=Cancel()))
            raise deadline.exceeded() if isinstance(error, queue.Empty) else error from None
        finally:
            del self._receivers[number]
        if isinstance(reply, errors.Error):
            raise type(reply)(*reply.args)
        if reply.HasField("error"):
            raise errors.BY_REASON.get(reply.error.reason, errors.Error)(reply.error.message)
        return reply

    def hang_up(self) -> None:
        """Ask no more, so that the server ends the stream. It takes no lock, and so suits a finalizer."""
        self._outgoing.put(None)

    def close(self) -> None:
        self.failure = errors.Unavailable("the client is closed")
        if os.getpid() == self._process_id:  # A forked child must leave its parent's connection alone.
            self._channel.close()
