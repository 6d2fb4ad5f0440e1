"""A connection to a server."""

from __future__ import annotations

import copy
import os
import threading
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from numpy.typing import ArrayLike

from . import wire
from ._embedded import EmbeddedServer
from ._executable import Executable
from ._session import Deadline, Session
from ._tensors import RemoteTensor, as_array, upload
from .errors import InvalidArguments, Unavailable
from .graph import Graph, LogicalTensor, Partition, checked, checked_items
from .types import Engine, FpmathMode, Policy
from .v1.service_pb2 import DescribeRequest, PartitionRequest, SessionRequest

CONNECT_SECONDS = 20.0
_CLIENTS: weakref.WeakSet[Client] = weakref.WeakSet()


@dataclass(frozen=True)
class ServerInfo:
    """The counts are since the server started, except `resident_tensors`: those that this client holds."""

    target: str
    threads: int
    compiles: int
    disk_loads: int
    uploaded_bytes: int
    resident_tensors: int


def connect(address: str | None = None, *, timeout: float | None = CONNECT_SECONDS) -> Client:
    """Connect to `host:port` or `unix:path`. With no address, start a private server that ends with the client."""
    client = Client(address)
    try:
        client.describe(timeout=timeout)
    except BaseException:
        client.close()
        raise
    return client


class Client:
    """Made by `connect`. Threads may share one. If the connection is lost, the next call opens another."""

    def __init__(self, address: str | None) -> None:
        self._server = EmbeddedServer() if address is None else None
        self.address = self._server.address if self._server else checked(address, str, "an address")
        self._lock = threading.Lock()
        self._closed = False
        self._open_session()
        _CLIENTS.add(self)

    def _open_session(self) -> None:
        self._session = Session(self.address)
        # The session's threads keep it alive, so it must be told when the client is collected.
        self._hang_up = weakref.finalize(self, self._session.hang_up)
        self._hang_up.atexit = False  # Other exit handlers may still make calls.

    def _connected(self) -> Session:
        if self._session.failure:
            with self._lock:
                if self._closed:
                    raise Unavailable("the client is closed")
                if self._session.failure:
                    self._session.close()
                    self._hang_up()
                    if self._server and self._server.has_died:
                        self._server = EmbeddedServer()
                        self.address = self._server.address
                    self._open_session()
        return self._session

    def _after_fork(self) -> None:
        """The session's threads did not come along, nor did any that held the lock."""
        self._lock = threading.Lock()
        self._session.failure = Unavailable("the connection belongs to the parent process")

    def partition(
        self, graph: Graph, policy: Policy | str = Policy.fusion, *, timeout: float | None = None
    ) -> list[Partition]:
        """The graph's partitions, in an order that can be run as it is."""
        request = PartitionRequest(graph=wire.encode_graph(_checked(graph)), policy=Policy(policy).number)
        reply = self._connected().call(SessionRequest(partition=request), Deadline(timeout))
        return [wire.decode_partition(message, graph) for message in reply.partition.partitions]

    def compile(
        self,
        graph: Graph | Partition,
        *,
        inputs: Iterable[LogicalTensor] = (),
        outputs: Iterable[LogicalTensor] = (),
        constants: Mapping[Any, ArrayLike] | None = None,
        engine: Engine | str = Engine.cpu,
        fpmath_mode: FpmathMode | str | None = None,
        timeout: float | None = None,
    ) -> Executable:
        """Compile a whole graph or one partition, or find it in the server's caches.

        `inputs` and `outputs` replace the descriptions of the ports with the same ids. `constants`
        fixes the data of inputs, so that weights are packed once; leave those arrays unchanged
        while the executable is in use, as a restarted server may ask for them again.
        """
        deadline = Deadline(timeout)
        if isinstance(graph, Partition) and not graph.is_supported:
            raise InvalidArguments(f"partition {graph.id} is not supported, so the caller must compute its ops")
        chosen = graph.subgraph() if isinstance(graph, Partition) else copy.copy(_checked(graph))
        chosen.engine = Engine(engine)
        chosen.fpmath_mode = chosen.fpmath_mode if fpmath_mode is None else FpmathMode(fpmath_mode)
        ports = [*checked_items(inputs, LogicalTensor, "`inputs`"), *checked_items(outputs, LogicalTensor, "`outputs`")]
        constants = {} if constants is None else checked(constants, Mapping, "`constants`")
        ids = {tensor.key: tensor.id for tensor in chosen.tensors().values()} if constants else {}
        if unknown := [key for key in constants if key not in ids]:
            raise InvalidArguments(f"a constant is given for {unknown[0]!r}, which is not a tensor of the graph")
        given = chosen.constants | {ids[key]: value for key, value in constants.items()}
        chosen.constants = {port: as_array(value, f"the constant for tensor {port}") for port, value in given.items()}
        return Executable(self._connected, chosen, ports, deadline)

    def upload(self, array: ArrayLike, *, timeout: float | None = None) -> RemoteTensor:
        """Copy an array to the server, to use in many calls."""
        session = self._connected()
        return RemoteTensor(session, upload(session, as_array(array, "the data"), Deadline(timeout)), self)

    def describe(self, *, timeout: float | None = None) -> ServerInfo:
        reply = self._connected().call(SessionRequest(describe=DescribeRequest()), Deadline(timeout)).describe
        return ServerInfo(*(getattr(reply, field.name) for field in fields(ServerInfo)))

    def close(self) -> None:
        """End the connection, and the embedded server if there is one."""
        with self._lock:
            self._closed = True
            self._session.close()
        if self._server:
            self._server.stop()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _after_fork() -> None:
    for client in _CLIENTS:
        client._after_fork()


os.register_at_fork(after_in_child=_after_fork)


def _checked(graph: Graph) -> Graph:
    if not isinstance(graph, Graph):
        raise InvalidArguments(f"a Graph is needed, not {type(graph).__name__}; `graphkiln.load` reads one from a file")
    return graph
