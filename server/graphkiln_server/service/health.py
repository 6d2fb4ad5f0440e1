"""The standard health service. The unnamed service is readiness."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from graphkiln import wire

LIVENESS = "liveness"
_READINESS = ("", wire.SERVICE, "inference.GRPCInferenceService")


class _Servicer(health.HealthServicer):
    def Watch(self, request: Any, context: Any, send_response_callback: Any = None) -> Any:
        """The library keeps every name that was ever watched, and anyone may send one."""
        if request.service not in (LIVENESS, *_READINESS):
            request = health_pb2.HealthCheckRequest(service="unknown")
        return super().Watch(request, context, send_response_callback)


class Health:
    def __init__(self, pool: ThreadPoolExecutor) -> None:
        self._servicer = _Servicer(experimental_thread_pool=pool)
        self._servicer.set(LIVENESS, health_pb2.HealthCheckResponse.SERVING)
        self.set_ready(False)

    def add_to(self, server: grpc.Server) -> None:
        health_pb2_grpc.add_HealthServicer_to_server(self._servicer, server)

    def is_serving(self, service: str = "") -> bool:
        reply = self._servicer.Check(health_pb2.HealthCheckRequest(service=service), None)  # type: ignore[arg-type]
        return bool(reply.status == reply.SERVING)

    def fail(self) -> None:
        """For good, and liveness too, so that the server is restarted."""
        self._servicer.enter_graceful_shutdown()

    def set_ready(self, ready: bool) -> None:
        statuses = health_pb2.HealthCheckResponse
        for service in _READINESS:
            self._servicer.set(service, statuses.SERVING if ready else statuses.NOT_SERVING)
