"""What every call meets first, before any of its messages is read: its token is checked, and it needs a thread.

A stream keeps its thread while it is open. Refusals and health checks have threads of their own, so
they are answered however many clients there are.
"""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import grpc

from graphkiln.errors import Error

from ..runtime.limits import Limits
from .journal import Journal
from .methods import abort, entry_for
from .security import Security

log = logging.getLogger(__name__)

HEALTH_CHECKS = (
    "/grpc.health.v1.Health/",
    "/inference.GRPCInferenceService/ServerLive",
    "/inference.GRPCInferenceService/ServerReady",
)
HEALTH_THREADS = 64
REFUSING_THREADS = 2
T = TypeVar("T")


class Pool(ThreadPoolExecutor):
    """It knows how many tasks it has. Threads start as they are needed."""

    def __init__(self, size: int, name: str) -> None:
        super().__init__(size, name)
        self.tasks: set[Future[Any]] = set()

    def submit(self, task: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        try:
            self.tasks.add(future := super().submit(task, *arguments, **keywords))
        except RuntimeError as error:
            # It would end gRPC's one polling thread. The task has been queued, and gRPC only counts the futures.
            log.error("a call waits for a thread: %s", error)
            return Future()
        future.add_done_callback(self.tasks.discard)
        return future


def _moved(handler: Any, shape: str, pool: ThreadPoolExecutor) -> Any:
    """The same handler, to be run on another pool than the server's."""
    behavior = getattr(handler, shape)
    moved = functools.wraps(behavior)(functools.partial(behavior))
    moved.experimental_thread_pool = pool  # type: ignore[attr-defined]
    make = getattr(grpc, f"{shape}_rpc_method_handler")
    return make(moved, handler.request_deserializer, handler.response_serializer)


class Gate(grpc.ServerInterceptor):
    """gRPC calls it on one thread, which then submits the call, so the counts cannot be overtaken."""

    def __init__(self, security: Security, limits: Limits, journal: Journal) -> None:
        self._security, self._limits, self._journal = security, limits, journal
        self.sessions, self.calls = Pool(limits.clients, "session"), Pool(limits.calls, "call")
        self._health, self._refusing = Pool(HEALTH_THREADS, "health"), Pool(REFUSING_THREADS, "refusal")
        self._authorizations: dict[grpc.ServicerContext, str] = {}  # Of the open two-way streams.
        self._lapsed: set[str] = set()

    def intercept_service(self, continuation: Callable[[Any], Any], details: Any) -> Any:
        if (handler := continuation(details)) is None:
            return None
        if details.method.startswith(HEALTH_CHECKS):
            return _moved(handler, "unary_stream" if handler.response_streaming else "unary_unary", self._health)
        try:
            self._security.authenticate(authorization := dict(details.invocation_metadata).get("authorization", ""))
            if handler.stream_stream:
                self._limits.check("clients", len(self.sessions.tasks) + 1, "the open sessions")
                return _moved(self._revocable(handler, authorization), "stream_stream", self.sessions)
            self._limits.check("calls", len(self.calls.tasks) + 1, "the plain calls under way")
        except Error as error:
            return self._refusal(details.method.rpartition("/")[2], error.with_traceback(None))
        return handler

    def _revocable(self, handler: Any, authorization: str) -> Any:
        @functools.wraps(handler.stream_stream)
        def behavior(requests: object, context: grpc.ServicerContext, *send: object) -> Any:
            def forget() -> None:
                del self._authorizations[context]

            self._authorizations[context] = authorization
            if not context.add_callback(forget):
                forget()
            return handler.stream_stream(requests, context, *send)

        return handler._replace(stream_stream=behavior)

    def end_revoked_streams(self) -> None:
        """Those whose tokens are refused twice in a row, as one look may meet a file that is half written."""
        streams, before, self._lapsed = self._authorizations.copy(), self._lapsed, set()
        for authorization in set(streams.values()):
            try:
                self._security.authenticate(authorization)
            except Error:
                self._lapsed.add(authorization)
        for context, authorization in streams.items():
            if authorization in before and authorization in self._lapsed:
                context.cancel()

    def _refusal(self, method: str, error: Error) -> Any:
        def refuse(_: object, context: grpc.ServicerContext) -> None:
            self._journal.end(self._journal.begin(entry_for(method, context)), error.reason, str(error))
            abort(context, error)

        # As a stream, whatever the method is, so that it waits for no message.
        return _moved(grpc.stream_unary_rpc_method_handler(refuse), "stream_unary", self._refusing)
