"""What can be asked of a server, from threads or from asyncio."""

from __future__ import annotations

import copy
import importlib.util
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Generic, NoReturn, TypeVar

from numpy.typing import DTypeLike

from . import wire
from ._arrays import Data, as_array
from ._checks import checked, checked_items, checked_seconds
from ._connection import Connection
from ._embedded import EmbeddedServer
from ._endpoint import TLS, Endpoint, Token
from ._executable import AsyncExecutable, BaseExecutable, Executable
from ._primitive import AsyncPrimitive, BasePrimitive, Primitive
from ._primitive_ports import Request
from ._progress import Activity, showing
from ._session import Session
from ._sources import Compilation, ServedModel, Source
from ._tensors import AsyncRemoteTensor, BaseRemoteTensor, RemoteTensor
from ._transfers import Handle, upload
from ._waiting import AsyncWaiter, BlockingWaiter, Waiter, awaitable, blocking, finish
from .arguments import Arg
from .descriptors import MemoryDesc
from .errors import InvalidArguments
from .graph import Graph, LogicalTensor, Op, Partition
from .types import DataType, Engine, FpmathMode, Policy
from .v1.service_pb2 import DescribeRequest, PartitionRequest, SessionRequest, SessionResponse

CONNECT_SECONDS = 20.0
RETRY_SECONDS = 30.0
# Long enough to get past one replica's death, and short enough that a wrong address fails at once.
FIRST_RETRY_SECONDS = 0.2

ExecutableType = TypeVar("ExecutableType", bound=BaseExecutable)
TensorType = TypeVar("TensorType", bound=BaseRemoteTensor)
PrimitiveType = TypeVar("PrimitiveType", bound=BasePrimitive)


@dataclass(frozen=True)
class ServerInfo:
    """The counts are since the server started, except `resident_tensors`: those that this client holds."""

    target: str
    threads: int
    compiles: int
    disk_loads: int
    uploaded_bytes: int
    resident_tensors: int
    models: tuple[str, ...]
    gpus: tuple[str, ...]


class BaseClient(Generic[ExecutableType, TensorType, PrimitiveType]):
    """Each operation is a private coroutine here, which `Client` and `AsyncClient` make public in their own ways."""

    _waiter_class: type[Waiter]
    _executable_class: type[ExecutableType]
    _tensor_class: type[TensorType]
    _primitive_class: type[PrimitiveType]

    def __init__(
        self,
        address: str | None = None,
        *,
        token: Token | None = None,
        tls: TLS | bool | None = None,
        retry_seconds: float = RETRY_SECONDS,
        progress: bool | None = None,
    ) -> None:
        """The arguments are those of `connect`. Nothing is started or contacted before the first call."""
        if address is None and (token is not None or tls):
            raise InvalidArguments("`token` and `tls` are for a server at an address, and none is given")
        if progress and importlib.util.find_spec("rich") is None:
            raise InvalidArguments("progress bars need the rich package: `pip install rich`")
        place = EmbeddedServer() if address is None else Endpoint(address, token, tls)
        self._connection = Connection(place, self._waiter_class, checked_seconds(retry_seconds, "`retry_seconds`"))
        self._shows_progress = address is None if progress is None else progress

    @property
    def address(self) -> str:
        return self._connection.locate().address

    async def _open(self, timeout: float | None) -> None:
        try:
            if self._connection.server:
                await self._waiter_class().compute(self._connection.locate)
            waiter, request = self._waiter_class(timeout), SessionRequest(describe=DescribeRequest())
            await self._connection.persist(
                lambda session: session.call(request, waiter), retry_seconds=FIRST_RETRY_SECONDS
            )
        except BaseException:
            await self._close()
            raise

    async def _call(self, request: SessionRequest, timeout: float | None) -> SessionResponse:
        """For a request that leaves nothing on the server."""
        waiter = self._waiter_class(timeout)
        return await self._connection.persist(lambda session: session.call(request, waiter))

    async def _partition(
        self, graph: Graph | Op, policy: Policy | str = Policy.fusion, *, timeout: float | None = None
    ) -> list[Partition]:
        """The graph's partitions, in an order that can be run as it is. One op is a graph of its own."""
        graph = Graph([graph]) if isinstance(graph, Op) else graph
        message = await self._waiter_class().compute(lambda: wire.encode_graph(_checked(graph)))
        request = PartitionRequest(graph=message, policy=Policy(policy).number)
        reply = await self._call(SessionRequest(partition=request), timeout)
        return [wire.decode_partition(part, graph) for part in reply.partition.partitions]

    async def _compile(
        self,
        graph: Graph | Partition,
        *,
        inputs: Iterable[LogicalTensor] = (),
        outputs: Iterable[LogicalTensor] = (),
        constants: Mapping[Any, Data] | None = None,
        engine: Engine | str = Engine.cpu,
        device: int = 0,
        fpmath_mode: FpmathMode | str | None = None,
        timeout: float | None = None,
    ) -> ExecutableType:
        """Compile a whole graph or one partition, or find it in the server's caches.

        `inputs` and `outputs` replace the descriptions of the ports with the same ids. `constants`
        fixes the data of inputs, so that weights are packed once; leave those arrays unchanged
        while the executable is in use, as a restarted server or another replica may ask for them.
        `device` is a place in `describe().gpus`.
        """
        waiter = self._waiter_class(timeout)
        if isinstance(graph, Partition) and not graph.is_supported:
            raise InvalidArguments(f"partition {graph.id} is not supported, so the caller must compute its ops")
        if checked(device, int, "`device`") not in range(1 << 32):
            raise InvalidArguments(f"there is no device {device}: they are counted from 0")
        chosen = graph.subgraph() if isinstance(graph, Partition) else copy.copy(_checked(graph))
        chosen.engine = Engine(engine)
        chosen.fpmath_mode = chosen.fpmath_mode if fpmath_mode is None else FpmathMode(fpmath_mode)
        ports = [*checked_items(inputs, LogicalTensor, "`inputs`"), *checked_items(outputs, LogicalTensor, "`outputs`")]
        chosen.constants = _constants(
            chosen, ports, {} if constants is None else checked(constants, Mapping, "`constants`")
        )
        source = await waiter.compute(lambda: Compilation(chosen, ports, device))
        with showing(source.activity, self._shows_progress):
            return await self._executable(source, waiter)

    async def _model(self, name: str, *, timeout: float | None = None) -> ExecutableType:
        """A model that the server was started with. When the server replaces it, runs go to the new version."""
        return await self._executable(ServedModel(checked(name, str, "a model's name")), self._waiter_class(timeout))

    async def _executable(self, source: Source, waiter: Waiter) -> ExecutableType:
        await self._connection.persist(lambda session: source.obtain(session, waiter))
        return self._executable_class(self._connection, source)

    async def _primitive(
        self,
        /,
        kind: str,
        inputs: Mapping[Any, Any],
        outputs: Mapping[Any, Any] | Iterable[int],
        *,
        constants: Mapping[Any, Any] | None = None,
        engine: Engine | str = Engine.cpu,
        device: int = 0,
        fpmath_mode: FpmathMode | str | None = None,
        timeout: float | None = None,
        **attributes: Any,
    ) -> PrimitiveType:
        """One of oneDNN's primitives, by the name of its C++ class, such as "convolution_forward".

        `inputs` and `outputs` map argument indices to descriptors, or to values that have them. An output
        may have only a type, or nothing. `constants` are inputs whose data is fixed, as for `compile`.
        """
        request = Request(inputs, outputs, {} if constants is None else constants)
        graph = request.graph(kind, attributes)
        executable = await self._compile(graph, engine=engine, device=device, fpmath_mode=fpmath_mode, timeout=timeout)
        return self._primitive_class(executable, request)

    async def _reorder(
        self,
        value: Any,
        desc: MemoryDesc,
        *,
        keep: bool = False,
        engine: Engine | str = Engine.cpu,
        timeout: float | None = None,
    ) -> Any:
        """`value` in another layout, encoding or type: a reorder primitive, made and executed once."""
        reorder = await self._primitive("reorder", {Arg.FROM: value}, {Arg.TO: desc}, engine=engine, timeout=timeout)
        return (await reorder._execute({Arg.FROM: value}, keep=keep, timeout=timeout))[Arg.TO]

    async def _upload(
        self, array: Data, *, dtype: DataType | DTypeLike | None = None, timeout: float | None = None
    ) -> TensorType:
        """Copy an array to the server, to use in many calls. It is converted to `dtype` as a run's input would be."""
        waiter, data = (
            self._waiter_class(timeout),
            as_array(array, "the data", None if dtype is None else DataType.named(dtype).numpy),
        )

        async def attempt(session: Session) -> TensorType:
            with showing(
                Activity("Uploading", data.nbytes), self._shows_progress and data.nbytes > wire.CHUNK_BYTES
            ) as activity:
                message = await upload(session, data, waiter, advance=activity.advance)
                return self._tensor_class(self._connection, Handle(session, message))

        return await self._connection.persist(attempt, anchored=True)

    async def _describe(self, *, timeout: float | None = None) -> ServerInfo:
        """The server's instruction set, threads, counters and models."""
        reply = (await self._call(SessionRequest(describe=DescribeRequest()), timeout)).describe
        values = (getattr(reply, field.name) for field in fields(ServerInfo))
        return ServerInfo(*(value if isinstance(value, str | int | float) else tuple(value) for value in values))  # type: ignore[arg-type]

    async def _close(self) -> None:
        """End the connection, and the embedded server if there is one. Calls under way raise `Unavailable`."""
        await self._waiter_class().compute(self._connection.close)

    def __reduce__(self) -> NoReturn:
        raise InvalidArguments("a client cannot be copied or pickled; connect again in the other process")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'' if self._connection.server else repr(self.address)})"


_Blocking = BaseClient[Executable, RemoteTensor, Primitive]
_Async = BaseClient[AsyncExecutable, AsyncRemoteTensor, AsyncPrimitive]


class Client(_Blocking):
    """Made by `connect`. Threads may share one. If the connection is lost, calls carry on over another."""

    _waiter_class, _executable_class, _tensor_class = BlockingWaiter, Executable, RemoteTensor
    _primitive_class = Primitive
    partition = blocking(_Blocking._partition)
    compile = blocking(_Blocking._compile)
    model = blocking(_Blocking._model)
    primitive = blocking(_Blocking._primitive)
    reorder = blocking(_Blocking._reorder)
    upload = blocking(_Blocking._upload)
    describe = blocking(_Blocking._describe)
    close = blocking(_Blocking._close)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Async):
    """A `Client` whose operations are awaited. `async with` connects at once, so a wrong address fails there."""

    _waiter_class, _executable_class, _tensor_class = AsyncWaiter, AsyncExecutable, AsyncRemoteTensor
    _primitive_class = AsyncPrimitive
    partition = awaitable(_Async._partition)
    compile = awaitable(_Async._compile)
    model = awaitable(_Async._model)
    primitive = awaitable(_Async._primitive)
    reorder = awaitable(_Async._reorder)
    upload = awaitable(_Async._upload)
    describe = awaitable(_Async._describe)
    close = awaitable(_Async._close)

    async def __aenter__(self) -> AsyncClient:
        await self._open(CONNECT_SECONDS)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def connect(
    address: str | None = None,
    *,
    token: Token | None = None,
    tls: TLS | bool | None = None,
    timeout: float | None = CONNECT_SECONDS,
    retry_seconds: float = RETRY_SECONDS,
    progress: bool | None = None,
) -> Client:
    """Connect to `host:port` or `unix:path`. With no address, start a private server that ends with the client.

    `token` is a bearer token, or a function that gives the current one. `tls` is True to trust the
    public authorities, or a `TLS`. A call whose server goes away keeps trying for `retry_seconds`.
    `progress` shows long compiles and uploads on a terminal; by default, only a private server's.
    """
    client = Client(address, token=token, tls=tls, retry_seconds=retry_seconds, progress=progress)
    finish(client._open(timeout))
    return client


def _checked(graph: Graph) -> Graph:
    if not isinstance(graph, Graph):
        raise InvalidArguments(f"a Graph is needed, not {type(graph).__name__}; `graphkiln.load` reads one from a file")
    return graph


def _constants(graph: Graph, ports: Iterable[LogicalTensor], given: Mapping[Any, Data]) -> dict[int, Any]:
    """The graph's own and the given ones, by id, as arrays of their tensors' types."""
    tensors = graph.tensors()
    ids = {tensor.key: tensor.id for tensor in tensors.values()}
    if unknown := [key for key in given if key not in ids]:
        raise InvalidArguments(f"a constant is given for {unknown[0]!r}, which is not a tensor of the graph")
    types = {port.id: port.dtype for port in (*tensors.values(), *ports) if port.dtype is not DataType.undef}
    values: dict[int, Any] = graph.constants | {ids[key]: value for key, value in given.items()}
    return {
        port: as_array(value, f"the constant for tensor {port}", types[port].numpy if port in types else None)
        for port, value in values.items()
    }
