"""One client's stream, with many calls on it."""

from __future__ import annotations

import concurrent.futures
import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import grpc

from graphkiln.errors import Cancelled, InvalidArguments
from graphkiln.v1.service_pb2 import SessionRequest, SessionResponse

from ..runtime.cancellation import Cancellation
from ..runtime.holdings import Holdings
from ..runtime.ledger import Reservation
from ..runtime.limits import Limits
from ..runtime.registry import Registry
from .execution import Execution
from .failures import as_error, encode_error
from .operations import Operations
from .outbox import Outbox
from .transfers import Upload, download

# Handing an execution to another thread costs about this much, so none so brief is ever handed over.
TINY_SECONDS = 1e-4
# Nor is one of up to this length, while the client has been making one call at a time.
QUICK_SECONDS = 0.05
# That shows only while the reading thread is free, so of such a run of calls these are handed over all the same.
FIRST_WATCHED, WATCHED_EVERY = 3, 16

Work = Callable[[Cancellation], Iterable[SessionResponse]]


class Backlog:
    """The calls of all sessions that run or wait, each on a thread."""

    def __init__(self, limits: Limits) -> None:
        self.places = threading.Semaphore(limits.calls)
        # Each session may also have one thread that is sending. Threads start as they are needed.
        self.threads = ThreadPoolExecutor(limits.calls + limits.clients, "session call")


class Session:
    def __init__(
        self, registry: Registry, backlog: Backlog, send: Callable[[SessionResponse], None], abort: Callable[[], object]
    ) -> None:
        """`abort` ends the stream, so that `send` blocks no longer."""
        self._registry, self._backlog, self._outbox, self._abort = registry, backlog, Outbox(send), abort
        self._holdings = Holdings(owned=True)
        self._operations = Operations(registry, self._holdings)
        self._uploads: dict[int, Upload] = {}
        self._running: dict[int, Cancellation] = {}  # Until their last replies are on their way.
        self._tasks: set[Future[None]] = set()
        self._lone_calls = 0  # The latest executions in a row that found no other call under way.

    def serve(self, requests: Iterator[SessionRequest]) -> None:
        self._registry.chores.add(self._close_if_stalled)
        try:
            with contextlib.suppress(grpc.RpcError):
                for request in requests:
                    try:
                        self._dispatch(request)
                    except Exception as error:
                        self._uploads.pop(request.id, None)
                        self._outbox.send(_failure(request.id, error))
                # The client has no more to ask, but is still owed its answers.
                concurrent.futures.wait(self._tasks.copy())
        finally:
            self.cancel_all()
            concurrent.futures.wait(self._tasks.copy())  # Until then it counts as a client, and may stall.
            self._registry.chores.discard(self._close_if_stalled)
            self._uploads.clear()
            self._holdings.clear()

    def cancel_all(self) -> None:
        for cancellation in list(self._running.values()):
            cancellation.cancel(Cancelled("the client went away"))

    def _close_if_stalled(self) -> None:
        if time.monotonic() - self._outbox.blocked_since > self._registry.limits.stall_seconds:
            self._registry.counts["stalled_sessions"] += 1
            self._abort()

    def _dispatch(self, request: SessionRequest) -> None:
        if request.HasField("free"):
            self._holdings.free(request.free.handles, request.free.executable_ids)
        match request.WhichOneof("call"):
            case None:
                pass
            case "execute":
                self._execute(request)
            case "upload":
                self._upload(request)
            case "download":
                self._download(request)
            case "cancel":
                self._uploads.pop(request.id, None)
                if cancellation := self._running.get(request.id):
                    cancellation.cancel(Cancelled("the client gave up"))
            case name:
                self._operate(request, name)

    def _check_room(self, number: int) -> None:
        if number in self._running or number in self._uploads:
            raise InvalidArguments(f"request {number} is still under way")
        count = len(self._running) + len(self._uploads) + 1
        self._registry.limits.check("client_calls", count, "this session's calls under way")

    def _start(self, request: SessionRequest, work: Work) -> None:
        """On another thread, so that this one goes on reading."""
        self._check_room(number := request.id)
        if not self._backlog.places.acquire(blocking=False):
            raise self._registry.limits.refusal("calls", "there would be one more call under way")
        cancellation = self._running[number] = Cancellation(request.timeout_seconds)
        self._submit(self._run, number, work, cancellation)

    def _submit(self, function: Callable[..., None], *arguments: object) -> None:
        self._tasks.add(task := self._backlog.threads.submit(function, *arguments))
        task.add_done_callback(self._tasks.discard)

    def _run(self, number: int, work: Work, cancellation: Cancellation) -> None:
        try:
            cancellation.check()
            replies = work(cancellation)
        except Exception as error:
            replies = [_failure(number, error)]
        finally:
            self._backlog.places.release()
        self._outbox.post(self._to_the_end(number, replies))

    def _to_the_end(self, number: int, replies: Iterable[SessionResponse]) -> Iterator[SessionResponse]:
        try:
            for reply in replies:
                if not reply.more:
                    break
                yield reply
        except Exception as error:
            reply = _failure(number, error)
        del self._running[number]
        yield reply

    def _operate(self, request: SessionRequest, name: str) -> None:
        reservation = Reservation(request.ByteSize(), "a request")

        def work(cancellation: Cancellation, _: Reservation = reservation) -> list[SessionResponse]:
            arguments = [getattr(request, name), cancellation] if name == "compile" else [getattr(request, name)]
            return [SessionResponse(id=request.id, **{name: getattr(self._operations, name)(*arguments)})]

        self._start(request, work)

    def _execute(self, request: SessionRequest) -> None:
        number, execution = request.id, Execution(request.execute, self._registry, self._holdings)

        def reply() -> SessionResponse:
            execution.reply((response := SessionResponse(id=number)).execute)
            return response

        def work(cancellation: Cancellation) -> Iterator[SessionResponse]:
            execution.compute(cancellation)
            return iter(reply, None)

        self._lone_calls = lone = 0 if self._running else self._lone_calls + 1
        brief = QUICK_SECONDS if lone > FIRST_WATCHED and lone % WATCHED_EVERY else TINY_SECONDS
        if execution.expected_seconds < brief and self._registry.team.has_a_free_core:
            execution.compute(Cancellation(request.timeout_seconds))
            self._outbox.send(reply())
        else:
            self._start(request, work)

    def _upload(self, request: SessionRequest) -> None:
        if request.upload.HasField("tensor"):
            self._check_room(request.id)
            coming = sum(upload.size for upload in self._uploads.values())
            self._uploads[request.id] = Upload(request.upload, self._holdings, self._registry, coming)
        # Chunks that were on their way when their upload failed are dropped.
        if upload := self._uploads.get(request.id):
            upload.add(request.upload.chunk)
            if upload.is_complete:
                del self._uploads[request.id]
                self._outbox.send(SessionResponse(id=request.id, upload=upload.finish()))

    def _download(self, request: SessionRequest) -> None:
        """It takes no place in the backlog, so that a full one never wastes a result."""
        self._check_room(number := request.id)
        parts = download(self._holdings.get(request.download.handle), tuple(request.download.strides))
        cancellation = self._running[number] = Cancellation(request.timeout_seconds)

        def replies() -> Iterator[SessionResponse]:
            for message, more in parts:
                cancellation.check()
                yield SessionResponse(id=number, more=more, download=message)

        self._submit(self._outbox.post, self._to_the_end(number, replies()))


def _failure(number: int, error: Exception) -> SessionResponse:
    return SessionResponse(id=number, error=encode_error(as_error(error)))
