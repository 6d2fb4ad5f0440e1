"""What takes a stream's bytes to the server and back: gRPC in this process, or in another if this one was forked.

gRPC's core does not survive a fork while a stream is open. Its own fork handlers then give up, and
a child that makes a call may abort or hang. So such a child leaves gRPC to a fresh interpreter.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import grpc

from . import wire

_grpc_process_id: int | None = None


class Route(NamedTuple):
    address: str
    options: list[tuple[str, Any]]
    headers: tuple[tuple[str, str], ...]
    pems: tuple[bytes | None, bytes | None, bytes | None] | None  # For TLS: the CA, the key and the certificate.


class Ending(NamedTuple):
    code: str
    details: str


class Carrier:
    def __init__(self) -> None:
        self._is_cancelled = False
        self._interrupt: Callable[[], object] | None = None

    def cancel(self) -> None:
        """From any thread, before or during `carry`."""
        self._is_cancelled = True
        if interrupt := self._interrupt:
            interrupt()

    @contextlib.contextmanager
    def _cancelled_by(self, interrupt: Callable[[], object]) -> Iterator[None]:
        self._interrupt = interrupt
        try:
            if self._is_cancelled:
                interrupt()
            yield
        finally:
            self._interrupt = None

    def carry(self, route: Route, requests: Iterator[bytes], deliver: Callable[[bytes], None]) -> Ending:
        """Returns when the stream has ended."""
        global _grpc_process_id
        _grpc_process_id = _grpc_process_id or os.getpid()
        way = self._through_grpc if _grpc_process_id == os.getpid() else self._through_courier
        return way(route, requests, deliver)

    def _through_grpc(self, route: Route, requests: Iterator[bytes], deliver: Callable[[bytes], None]) -> Ending:
        with (
            grpc.insecure_channel(route.address, route.options)
            if route.pems is None
            else grpc.secure_channel(route.address, grpc.ssl_channel_credentials(*route.pems), route.options)
        ) as channel:
            method: Any = channel.stream_stream(f"/{wire.SERVICE}/Session")
            call = method(requests, metadata=route.headers)
            with self._cancelled_by(call.cancel), contextlib.suppress(grpc.RpcError):
                for data in call:
                    deliver(data)
            call.__traceback__ = None  # A call that fails raises itself, which makes a cycle.
            return Ending(call.code().name, call.details() or "the server ended it")

    def _through_courier(self, route: Route, requests: Iterator[bytes], deliver: Callable[[bytes], None]) -> Ending:
        from multiprocessing.connection import Pipe  # noqa: PLC0415 - few processes need it

        def forward() -> None:
            with contextlib.suppress(OSError):
                outgoing.send(route)
                for request in requests:
                    outgoing.send(request)
                outgoing.send(None)

        # Each of our ends belongs to one thread, and closes when that is done with it.
        (far_incoming, outgoing), (incoming, far_outgoing) = Pipe(duplex=False), Pipe(duplex=False)
        with far_incoming, far_outgoing:
            ends = far_incoming.fileno(), far_outgoing.fileno()
            script = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as it; it.be_courier{ends}"
            command = [sys.executable, "-c", script, *sys.path]
            nothing = subprocess.DEVNULL
            courier = subprocess.Popen(command, stdin=nothing, stdout=nothing, pass_fds=ends, start_new_session=True)
        threading.Thread(target=forward, name="graphkiln requests", daemon=True).start()
        with courier, incoming, self._cancelled_by(courier.kill):
            try:
                while isinstance(reply := incoming.recv(), bytes):
                    deliver(reply)
                return Ending(*reply)
            except (EOFError, OSError):
                return Ending("UNAVAILABLE", "the process that carried it has ended")
            finally:
                courier.kill()


def be_courier(incoming_descriptor: int, outgoing_descriptor: int) -> None:
    """The whole life of the other process. It ends with its stream, or when its client does."""
    from multiprocessing.connection import Connection  # noqa: PLC0415

    incoming, outgoing = Connection(incoming_descriptor), Connection(outgoing_descriptor)

    def or_exit(exchange: Callable[..., Any], *message: object) -> Any:
        try:
            return exchange(*message)
        except (EOFError, OSError):
            os._exit(0)

    route, requests = or_exit(incoming.recv), iter(lambda: or_exit(incoming.recv), None)
    or_exit(outgoing.send, Carrier().carry(route, requests, lambda data: or_exit(outgoing.send, data)))
