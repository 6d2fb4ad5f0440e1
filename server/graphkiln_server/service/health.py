"""The standard health service. The unnamed service is readiness.

The library's servicer is not used. It sends while it holds a lock that gRPC's one polling thread takes when a watcher
leaves, and a send ends only once that thread has polled. So one watcher leaving as another comes stops the server.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import grpc
from grpc_health.v1 import health_pb2_grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from graphkiln import wire

LIVENESS = "liveness"
_READINESS = ("", wire.SERVICE, "inference.GRPCInferenceService")
# For sending to watchers, so that one that does not read holds up no check.
SENDING_THREADS = 16

Send = Callable[[HealthCheckResponse], None]


class Health(health_pb2_grpc.HealthServicer):
    def __init__(self) -> None:
        self._is_ready, self._has_failed = False, False
        self._watchers: set[Callable[[], None]] = set()
        self._senders = ThreadPoolExecutor(SENDING_THREADS, "watch")

    def add_to(self, server: grpc.Server) -> None:
        health_pb2_grpc.add_HealthServicer_to_server(self, server)

    def is_serving(self, service: str = "") -> bool:
        return not self._has_failed and (self._is_ready or service == LIVENESS)

    def set_ready(self, ready: bool) -> None:
        self._is_ready = ready
        self._announce()

    def fail(self) -> None:
        """For good, and liveness too, so that the server is restarted."""
        self._has_failed = True
        self._announce()

    def _announce(self) -> None:
        for tell in self._watchers.copy():
            self._senders.submit(tell)

    def _response(self, service: str | None) -> HealthCheckResponse:
        if service is None:
            return HealthCheckResponse(status="SERVICE_UNKNOWN")
        return HealthCheckResponse(status="SERVING" if self.is_serving(service) else "NOT_SERVING")

    def Check(self, request: HealthCheckRequest, context: grpc.ServicerContext) -> HealthCheckResponse:
        if (service := _known(request)) is None:
            context.abort(grpc.StatusCode.NOT_FOUND, "there is no such service")
        return self._response(service)

    def Watch(self, request: HealthCheckRequest, context: grpc.ServicerContext, send: Send) -> None:  # type: ignore[override]
        service, sending, last = _known(request), threading.Lock(), None

        def tell() -> None:
            nonlocal last
            with sending:
                if (response := self._response(service)) != last:
                    send(last := response)

        self._watchers.add(tell)
        if not context.add_callback(lambda: self._watchers.remove(tell)):
            self._watchers.remove(tell)
        self._senders.submit(tell)

    # gRPC then passes `send`, and a watch keeps no thread.
    Watch.experimental_non_blocking = True  # type: ignore[attr-defined]


def _known(request: HealthCheckRequest) -> str | None:
    """Anyone may send a name, of any length, so only ours are kept."""
    return request.service if request.service in (LIVENESS, *_READINESS) else None
