"""One client's stream, with many calls on it."""

from __future__ import annotations

import concurrent.futures
import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future

import grpc

from graphkiln.errors import Cancelled, DeadlineExceeded, InvalidArguments, Overloaded
from graphkiln.v1.service_pb2 import SessionRequest, SessionResponse

from ..runtime.arrays import Array
from ..runtime.cancellation import Cancellation
from ..runtime.holdings import Holdings
from ..runtime.registry import Registry
from .execution import Execution
from .failures import as_error, encode_error
from .operations import Operations
from .transfers import Upload, download

# An execution that was this quick last time runs on the reading thread, which spares it a handover.
QUICK_SECONDS = 0.05
MOST_OPEN_CALLS = 1024


class Session:
    def __init__(self, registry: Registry, pool: Executor, send: Callable[[SessionResponse], None]) -> None:
        self._registry, self._pool, self._send_unlocked = registry, pool, send
        self._holdings = Holdings(owned=True)
        self._operations = Operations(registry, self._holdings)
        self._sending = threading.Lock()
        self._uploads: dict[int, Upload] = {}
        self._running: dict[int, tuple[Cancellation, Future[None]]] = {}

    def serve(self, requests: Iterator[SessionRequest]) -> None:
        try:
            with contextlib.suppress(grpc.RpcError):
                for request in requests:
                    try:
                        self._dispatch(request)
                    except Exception as error:
                        self._uploads.pop(request.id, None)
                        self._fail(request.id, error)
                # The client has no more to ask, but is still owed its answers.
                concurrent.futures.wait([future for _, future in list(self._running.values())])
        finally:
            self.cancel_all()
            self._uploads.clear()
            self._holdings.clear()

    def cancel_all(self) -> None:
        for cancellation, _ in list(self._running.values()):
            cancellation.cancel(Cancelled("the client went away"))

    def _send(self, response: SessionResponse) -> None:
        with self._sending:
            self._send_unlocked(response)

    def _fail(self, number: int, error: Exception) -> None:
        self._send(SessionResponse(id=number, error=encode_error(as_error(error))))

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
                array = self._holdings.get(request.download.handle)
                self._start(request, lambda cancellation: self._download(request, array, cancellation))
            case "cancel":
                self._uploads.pop(request.id, None)
                if running := self._running.get(request.id):
                    running[0].cancel(Cancelled("the client gave up"))
            case name:
                operation, argument = getattr(self._operations, name), getattr(request, name)
                self._start(
                    request, lambda _: self._send(SessionResponse(id=request.id, **{name: operation(argument)}))
                )

    def _check_room(self, number: int) -> None:
        if number in self._running or number in self._uploads:
            raise InvalidArguments(f"request {number} is still under way")
        if len(self._running) + len(self._uploads) >= MOST_OPEN_CALLS:
            raise Overloaded(f"a session may have {MOST_OPEN_CALLS} calls under way")

    def _start(self, request: SessionRequest, work: Callable[[Cancellation], None]) -> None:
        """On another thread, so that this one goes on reading."""
        self._check_room(request.id)
        cancellation, timer = Cancellation(), None
        if 0 < request.timeout_seconds < threading.TIMEOUT_MAX:
            late = DeadlineExceeded(f"there was no answer within {request.timeout_seconds:.3g} s")
            timer = threading.Timer(request.timeout_seconds, cancellation.cancel, [late])
            timer.daemon = True
            timer.start()

        def run() -> None:
            try:
                cancellation.check()
                work(cancellation)
            except Exception as error:
                self._fail(request.id, error)
            finally:
                if timer:
                    timer.cancel()

        future = self._pool.submit(run)
        self._running[request.id] = (cancellation, future)
        future.add_done_callback(lambda _: self._running.pop(request.id))

    def _execute(self, request: SessionRequest) -> None:
        execution = Execution(request.execute, self._registry, self._holdings)

        def run(cancellation: Cancellation) -> None:
            response = SessionResponse(id=request.id)
            execution.run(cancellation, response.execute)
            self._send(response)

        if execution.expected_seconds < QUICK_SECONDS and not self._registry.team.is_busy:
            run(Cancellation())
        else:
            self._start(request, run)

    def _upload(self, request: SessionRequest) -> None:
        if request.upload.HasField("tensor"):
            self._check_room(request.id)
            self._uploads[request.id] = Upload(request.upload, self._holdings, self._registry)
        # Chunks that were on their way when their upload failed are dropped.
        if upload := self._uploads.get(request.id):
            upload.add(request.upload.chunk)
            if upload.is_complete:
                del self._uploads[request.id]
                self._send(SessionResponse(id=request.id, upload=upload.finish()))

    def _download(self, request: SessionRequest, array: Array, cancellation: Cancellation) -> None:
        for message, more in download(array, request.download.strides):
            cancellation.check()
            self._send(SessionResponse(id=request.id, more=more, download=message))
