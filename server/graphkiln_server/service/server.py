"""Listening, and stopping."""

from __future__ import annotations

import contextlib
import ipaddress
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc

from graphkiln import wire
from graphkiln.errors import InvalidArguments, Unavailable

from ..runtime.registry import Registry
from .handlers import service_handler

# Each open session takes a thread, and so does each slow call in one. Threads start as they are needed.
MOST_CONNECTIONS = 1024
MOST_SLOW_CALLS = 256
# For calls to finish and clients to hang up. Cutting one off makes gRPC write to its standard error.
GRACE_SECONDS = 0.5


def is_local(address: str) -> bool:
    if address.startswith("unix:"):
        return True
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 0xFFFF:
        raise InvalidArguments(f"{address!r} is not HOST:PORT or unix:PATH")
    with contextlib.suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    return False


def _refuse_live_socket(address: str) -> None:
    """gRPC would take the path from the server that has it."""
    with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(OSError):
        probe.connect(address.removeprefix("unix:"))
        raise Unavailable(f"cannot listen on {address}: another server is there")


@contextlib.contextmanager
def listening(address: str, registry: Registry) -> Iterator[str]:
    """Serve inside the block. Gives the address with its real port."""
    server = grpc.server(
        ThreadPoolExecutor(MOST_CONNECTIONS, "call"),
        [service_handler(registry, ThreadPoolExecutor(MOST_SLOW_CALLS, "session call"))],
        # With port sharing, a second server would silently take half of the calls.
        options=[*wire.CHANNEL_OPTIONS, ("grpc.so_reuseport", 0)],
        maximum_concurrent_rpcs=MOST_CONNECTIONS,
    )
    if is_socket := address.startswith("unix:"):
        _refuse_live_socket(address)
    try:
        port = server.add_insecure_port(address)
    except RuntimeError:
        raise Unavailable(f"cannot listen on {address}: it is in use, or is not an address of this machine") from None
    server.start()
    try:
        yield address if is_socket else f"{address.rpartition(':')[0]}:{port}"
    finally:
        server.stop(GRACE_SECONDS).wait()
