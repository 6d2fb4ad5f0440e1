"""A compiled graph on the server."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import wire
from ._session import Deadline, Session
from ._tensors import RemoteTensor, as_array, free_soon, upload
from .errors import InvalidArguments, InvalidDataType, InvalidGraph, InvalidShape
from .graph import Graph, LogicalTensor, PortKey, checked, checked_items
from .types import DataType
from .v1 import graph_pb2
from .v1.service_pb2 import CompileRequest, CompileResponse, SessionRequest

Inputs = Mapping[Any, ArrayLike | RemoteTensor]


@dataclass(frozen=True)
class Kernel:
    """One step of an executable, and the ops whose arithmetic it does."""

    name: str
    op_ids: tuple[int, ...]


def _digest(array: NDArray[Any]) -> bytes:
    digest = hashlib.sha256()
    for chunk in wire.chunks(array):
        digest.update(chunk)
    return digest.digest()


class Executable:
    """Made by `Client.compile`. It outlives a lost connection, by compiling again on the next one."""

    def __init__(
        self, connect: Callable[[], Session], graph: Graph, ports: Sequence[LogicalTensor], deadline: Deadline
    ) -> None:
        self._connect, self._closed = connect, False
        self._held: tuple[Session, str] | None = None
        self._request = CompileRequest(graph=wire.encode_graph(graph), ports=map(wire.encode_logical, ports))
        self._large_constants: dict[bytes, NDArray[Any]] = {}
        for port, array in sorted(graph.constants.items()):
            if array.nbytes <= wire.SMALL_CONSTANT_BYTES:
                message = wire.encode_array(array, port)
            else:
                message = wire.header(array, port)
                message.sha256 = _digest(array)
                self._large_constants[message.sha256] = array
            self._request.graph.constants.append(message)
        compiled = self._compile(connect(), deadline)
        self.inputs, self.outputs = _by_key(compiled.inputs), _by_key(compiled.outputs)
        self.kernels = tuple(Kernel(kernel.name, tuple(kernel.op_ids)) for kernel in compiled.kernels)
        self.constant_bytes: int = compiled.constant_bytes

    def _call(self, session: Session, request: SessionRequest, deadline: Deadline) -> Any:
        """The reply to a compile or an execution, after uploading whichever constants it asks for."""
        uploaded: dict[bytes, RemoteTensor] = {}
        try:
            while True:
                reply = getattr(session.call(request, deadline), str(request.WhichOneof("call")))
                if not reply.missing_constants:
                    return reply
                # The server names an upload by what it received, so a changed array stays missing.
                if any(digest in uploaded for digest in reply.missing_constants):
                    raise InvalidArguments("a constant's array was changed after it was given to compile")
                for digest in reply.missing_constants:
                    array = self._large_constants[digest]
                    uploaded[digest] = RemoteTensor(session, upload(session, array, deadline, constant=True))
                request.ClearField("free")
        finally:
            free_soon(uploaded.values(), session)

    def _compile(self, session: Session, deadline: Deadline) -> graph_pb2.CompiledPartition:
        reply: CompileResponse = self._call(session, SessionRequest(compile=self._request), deadline)
        self._release()
        self._held = (session, reply.compiled.id)
        self._id = reply.compiled.id  # Unlike `_held`, which other threads may clear at any time, it is always set.
        return reply.compiled

    def query_logical_tensor(self, port: PortKey) -> LogicalTensor:
        """A port's resolved description, by its name or its id."""
        for tensor in (*self.inputs.values(), *self.outputs.values()):
            if port in (tensor.key, tensor.id):
                return tensor
        raise InvalidArguments(f"{port!r} is not a port of this executable")

    @overload
    def run(
        self,
        inputs: Inputs,
        *,
        keep: Literal[False] = False,
        into: None = None,
        donate: Collection[PortKey] = (),
        timeout: float | None = None,
    ) -> dict[Any, NDArray[Any]]: ...

    @overload
    def run(
        self,
        inputs: Inputs,
        *,
        keep: bool | Collection[PortKey] = False,
        into: Mapping[Any, NDArray[Any] | RemoteTensor] | None = None,
        donate: Collection[PortKey] = (),
        timeout: float | None = None,
    ) -> dict[Any, Any]: ...

    def run(
        self,
        inputs: Inputs,
        *,
        keep: bool | Collection[PortKey] = False,
        into: Mapping[Any, NDArray[Any] | RemoteTensor] | None = None,
        donate: Collection[PortKey] = (),
        timeout: float | None = None,
    ) -> dict[Any, Any]:
        """Run on arrays or resident tensors, and return the outputs by port.

        `keep` leaves all outputs on the server, or the listed ones, and returns them as resident
        tensors. `into` gives an array or a resident tensor to store an output in.

        `donate` lists inputs whose resident tensors are freed once the call succeeds. An output that
        is such an input with more joined to its end, as a key/value cache is, then grows in place.
        """
        deadline, session = Deadline(timeout), self._connect()
        if self._closed:
            raise InvalidArguments("the executable is closed")
        if (held := self._held) is None or held[0] is not session:
            self._compile(session, deadline)
        request = SessionRequest()
        execute = request.execute
        execute.executable_id = self._id
        temporaries = self._bind_inputs(inputs, execute.inputs, session, deadline)
        if donate != ():
            donate = checked_items(donate, Hashable, "`donate`")
            execute.donate.extend(_port(self.inputs, key, "input").id for key in donate)
        kept = () if keep is False else self.outputs if keep is True else checked_items(keep, Hashable, "`keep`")
        execute.keep.extend(_port(self.outputs, key, "output").id for key in kept)
        into = {} if into is None else checked(into, Mapping, "`into`")
        for key, buffer in into.items():
            port = _port(self.outputs, key, "output")
            if isinstance(buffer, RemoteTensor):
                execute.into[port.id] = buffer.handle_in(session)
            else:
                _check_destination(buffer, port)

        try:
            replies = self._call(session, request, deadline).outputs
            for key in donate:
                if isinstance(donated := inputs[key], RemoteTensor) and not any(donated is x for x in into.values()):
                    donated.forget()
            results: dict[Any, Any] = {
                key: RemoteTensor(session, reply, self._connect) if reply.new else reply
                for key, reply in zip(self.outputs, replies, strict=True)
            }
            for key, result in results.items():
                if isinstance(destination := into.get(key), RemoteTensor):
                    results[key] = destination
                elif destination is not None or key not in kept:
                    temporaries += [result] * isinstance(result, RemoteTensor)
                    results[key] = _fetch(result, destination, self.outputs[key], deadline)
            return results
        finally:
            free_soon(temporaries, session)

    def _bind_inputs(self, inputs: Inputs, messages: Any, session: Session, deadline: Deadline) -> list[RemoteTensor]:
        """Small arrays ride in the request. Returns the larger ones, which are uploaded for this call."""
        if not isinstance(inputs, Mapping):
            raise InvalidArguments(f"the inputs must be a mapping from the ports {list(self.inputs)} to arrays")
        uploaded, room = [], wire.CHUNK_BYTES
        for key, value in inputs.items():
            port = _port(self.inputs, key, "input")
            if not isinstance(value, RemoteTensor):
                array = as_array(value, port.label)
                if array.dtype.newbyteorder("=") != port.dtype.numpy:
                    raise InvalidDataType(
                        f"{port.label} is {port}, so its array must be {port.dtype.numpy}, not {array.dtype}"
                    )
                if array.nbytes <= room:
                    room -= array.nbytes
                    messages.append(wire.encode_array(array, port.id))
                    continue
                value = RemoteTensor(session, upload(session, array, deadline))
                uploaded.append(value)
            messages.add(id=port.id, handle=value.handle_in(session))
        return uploaded

    def _release(self) -> None:
        held, self._held = self._held, None
        if held:
            held[0].freed_executables.append(held[1])

    def close(self) -> None:
        """Let the server evict it."""
        held, self._closed = self._held, True
        self._release()
        if held:
            held[0].flush()

    __del__ = _release

    def __enter__(self) -> Executable:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(f"{k}: {t}" for k, t in side.items()) for side in (self.inputs, self.outputs))
        return f"Executable(({inputs}) -> ({outputs}))"


def _by_key(messages: Sequence[graph_pb2.LogicalTensor]) -> dict[PortKey, LogicalTensor]:
    ports: dict[PortKey, LogicalTensor] = {}
    for port in map(wire.decode_logical, messages):
        if (other := ports.setdefault(port.key, port)).id != port.id:
            raise InvalidGraph(f"the ports with ids {other.id} and {port.id} are both named {port.key!r}")
    return ports


def _check_destination(array: object, port: LogicalTensor) -> None:
    """As far as the port's description tells. It comes before the call, which may use up donated inputs."""
    if not isinstance(array, np.ndarray) or not array.flags.writeable:
        raise InvalidArguments(f"`into` needs a writeable array or a resident tensor for {port.label}")
    if port.dtype is not DataType.undef and array.dtype != port.dtype.numpy:
        raise InvalidDataType(f"{port.label} is {port.dtype.numpy}, but its array in `into` is {array.dtype}")
    if not port.admits(array.shape):
        raise InvalidShape(f"{port.label} is {port}, but its array in `into` has shape {array.shape}")


def _port(ports: Mapping[PortKey, LogicalTensor], key: PortKey, side: str) -> LogicalTensor:
    if (port := ports.get(key)) is None:
        raise InvalidArguments(f"there is no {side} {key!r}; the {side}s are {list(ports)}")
    return port


def _fetch(
    result: RemoteTensor | graph_pb2.Tensor, destination: NDArray[Any] | None, port: LogicalTensor, deadline: Deadline
) -> NDArray[Any]:
    source = result if isinstance(result, RemoteTensor) else wire.decode_array(result)
    if destination is None:
        destination = np.empty(source.shape, source.dtype)
    elif destination.dtype != source.dtype:
        raise InvalidDataType(f"{port.label} is {source.dtype}, but its array in `into` is {destination.dtype}")
    elif destination.shape != source.shape:
        raise InvalidShape(f"{port.label} has shape {source.shape}, but its array in `into` has {destination.shape}")
    if isinstance(source, RemoteTensor):
        if destination.flags.c_contiguous:
            return source.download(destination, deadline)
        source = source.download(np.empty(source.shape, source.dtype), deadline)
    destination[...] = source
    return destination
