"""Listening, and stopping."""

from __future__ import annotations

import contextlib
import logging
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import grpc

from graphkiln import wire
from graphkiln.errors import Unavailable

from ..runtime.ledger import LEDGER
from ..runtime.registry import Registry
from .gate import Gate
from .handlers import service_handler
from .journal import Journal
from .security import Security, host_and_port
from .settings import Settings

log = logging.getLogger(__name__)

# A server that is draining stops once it has had no call for so long.
QUIET_SECONDS = 0.5
# Then, for clients to hang up. Cutting one off makes gRPC write to its standard error.
GRACE_SECONDS = 0.5
OPTIONS = (
    *wire.CHANNEL_OPTIONS,
    # With port sharing, a second server would silently take half of the calls.
    ("grpc.so_reuseport", 0),
    # Clients may ping, and the server does, so that the tensors of a client whose host vanished are freed.
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.keepalive_time_ms", 120_000),
    ("grpc.http2.max_pings_without_data", 0),
)


class Server:
    def __init__(self, settings: Settings, registry: Registry) -> None:
        self._settings, self._registry, self._security = settings, registry, Security(settings)
        self._journal, self._stopping = Journal(registry.catalog), threading.Event()
        self._gate = Gate(self._security, registry.limits, self._journal)
        if settings.token_file:
            registry.chores.add(self._gate.end_revoked_streams)
        # Streams outlive a connection's age. It makes clients that have no session look for new replicas.
        age = [("grpc.max_connection_age_ms", int(settings.rotate_seconds * 1000) + 1)]
        self._server = grpc.server(
            self._gate.calls,
            [service_handler(registry, settings, self._journal, self._stopping)],
            [self._gate],
            [*OPTIONS, *(age if settings.rotate_seconds else ())],
        )
        self._set_ready: Callable[[bool], None] = lambda _: None
        self._health_server: grpc.Server | None = None
        self.other_addresses: dict[str, str] = {}

    def add_standard_services(self) -> None:
        """For all but an embedded server, which has no use for them and no time to import them."""
        from . import reflection  # noqa: PLC0415
        from .health import Health  # noqa: PLC0415
        from .kserve.service import Inference  # noqa: PLC0415

        health = Health()
        self._server.add_generic_rpc_handlers([Inference(self._registry, self._journal, health).handler()])
        reflection.add_to(self._server)
        health.add_to(self._server)
        self._set_ready, self._registry.gpus.on_failure = health.set_ready, health.fail
        if address := self._settings.health_listen:
            self._health_server = grpc.server(ThreadPoolExecutor(thread_name_prefix="probe"), options=OPTIONS)
            health.add_to(self._health_server)
            self.other_addresses["health"] = _start(self._health_server, address, None)

    def add_observers(self) -> None:
        """Their libraries are slow to import, so only those that are wanted are."""
        if address := self._settings.metrics_listen:
            from .metrics import Metrics  # noqa: PLC0415

            gauges = {
                "sessions": ("Open sessions and other two-way streams.", lambda: len(self._gate.sessions.tasks)),
                "calls_under_way": ("Calls that run or wait.", lambda: len(self._journal.under_way)),
                "executions_waiting": ("Executions that wait for cores.", lambda: self._registry.waiting_executions),
                "reserved_bytes": ("Memory in the ledger.", lambda: LEDGER.used),
            }
            metrics = Metrics(address, self._registry, gauges)
            self._journal.observers.append(metrics.observe)
            self.other_addresses["metrics"] = metrics.address
        if endpoint := self._settings.otlp_endpoint:
            from .tracing import Tracing  # noqa: PLC0415

            self._journal.observers.append(Tracing(endpoint).observe)

    def start(self) -> str:
        """Returns the address with its real port. Until now that was closed, so balancers passed this server by."""
        self._set_ready(True)
        return _start(self._server, self._settings.listen, self._security.credentials)

    def drain(self, hurry: Callable[[], bool]) -> None:
        """Take no new connection, tell sessions to move, and go on until the calls stop coming."""
        self._set_ready(False)
        self._stopping.set()
        started, journal = time.monotonic(), self._journal
        stopped = self._server.stop(self._settings.drain_seconds + GRACE_SECONDS)
        log.info("draining %d calls and %d sessions", len(journal.under_way), len(self._gate.sessions.tasks))
        while time.monotonic() < started + self._settings.drain_seconds and not hurry() and not stopped.wait(0.05):
            is_busy = journal.under_way or self._gate.calls.tasks
            if not is_busy and time.monotonic() > journal.last_ended + QUIET_SECONDS:
                break
        log.info("stopping with %d calls under way", len(journal.under_way))

    def stop(self) -> None:
        self._server.stop(GRACE_SECONDS).wait()
        if self._health_server:
            self._health_server.stop(None)


def _start(server: grpc.Server, address: str, credentials: grpc.ServerCredentials | None) -> str:
    if is_socket := address.startswith("unix:"):
        _refuse_live_socket(address)
    else:
        host_and_port(address)
    try:
        port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
    except RuntimeError:
        raise Unavailable(f"cannot listen on {address}: it is in use, or is not an address of this machine") from None
    server.start()
    return address if is_socket else f"{address.rpartition(':')[0]}:{port}"


def _refuse_live_socket(address: str) -> None:
    """gRPC would take the path from the server that has it."""
    with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(OSError):
        probe.connect(address.removeprefix("unix:"))
        raise Unavailable(f"cannot listen on {address}: another server is there")
