"""How an executable gets onto a server, and onto the next one: by a compile, or by a model's name."""

from __future__ import annotations

import abc
import concurrent.futures
import threading
from collections.abc import Sequence
from contextvars import copy_context
from typing import Any, TypeAlias

from numpy.typing import NDArray

from . import wire
from ._progress import Activity
from ._session import Session
from ._stream import Stream
from ._transfers import Handle, upload
from ._waiting import BlockingWaiter, Waiter, finish
from .errors import InvalidArguments, InvalidGraph
from .graph import Graph, LogicalTensor, PortKey
from .strides import nearest_order
from .v1 import graph_pb2
from .v1.service_pb2 import CompileRequest, QueryRequest, SessionRequest

# One try to get an executable into a session. Its result is what went wrong, if anything.
Turn: TypeAlias = "concurrent.futures.Future[Exception | None]"


class Binding:
    """An executable as one session knows it. If the session holds it, that ends when this is released or collected."""

    def __init__(self, compiled: graph_pb2.CompiledPartition, held_by: Stream | None) -> None:
        self.id, self.compiled, self._held_by = compiled.id, compiled, held_by
        self.inputs, self.outputs = _by_key(compiled.inputs), _by_key(compiled.outputs)
        # The few ports that are not row-major: inputs by id, and outputs by key.
        self.orders = {
            x.id: nearest_order(x.shape or (), x.strides or ()) for x in self.inputs.values() if x.has_own_strides
        }
        self.strides = {key: x.strides or () for key, x in self.outputs.items() if x.has_own_strides}
        self.has_run = False

    def release(self) -> None:
        stream, self._held_by = self._held_by, None
        if stream:
            stream.freed_executables.append(self.id)

    __del__ = release


def _by_key(messages: Sequence[graph_pb2.LogicalTensor]) -> dict[PortKey, LogicalTensor]:
    ports: dict[PortKey, LogicalTensor] = {}
    for port in map(wire.decode_logical, messages):
        if (other := ports.setdefault(port.key, port)).id != port.id:
            raise InvalidGraph(f"the ports with ids {other.id} and {port.id} are both named {port.key!r}")
    return ports


class Source(abc.ABC):
    latest: Binding
    ports_may_change = False

    def __init__(self) -> None:
        self.bindings: dict[Stream, Binding] = {}
        self.activity = Activity("Compiling")
        self._large_constants: dict[bytes, NDArray[Any]] = {}
        self._under_way: dict[Stream, Turn] = {}

    @abc.abstractmethod
    async def _send_for(self, session: Session, waiter: Waiter) -> Binding: ...

    async def obtain(self, session: Session, waiter: Waiter) -> None:
        for ended in [known for known in list(self.bindings) if known.failure]:
            self.bindings.pop(ended, None)
        self.latest = self.bindings[session.stream] = await self._send_for(session, waiter)

    async def bind(self, session: Session, waiter: Waiter) -> Binding:
        """However many calls find it missing from a session, one thread obtains it again while they wait.

        No call does that itself. If their timeouts were shorter than a compile, none would ever finish it.
        """
        while (binding := self.bindings.get(session.stream)) is None:
            if (turn := self._under_way.get(session.stream)) is None:
                turn = concurrent.futures.Future()
                work = self._restore, session, turn
                threading.Thread(target=copy_context().run, args=work, name="graphkiln healing", daemon=True).start()
            await waiter.until_any(turn)
            if turn.done() and (failure := turn.result()):
                raise type(failure)(*failure.args)  # Many calls may get the one failure.
        return binding

    def _restore(self, session: Session, turn: Turn) -> None:
        stream, failure = session.stream, None
        try:
            if self._under_way.setdefault(stream, turn) is turn and stream not in self.bindings:
                finish(self.obtain(session, BlockingWaiter()))
        except Exception as error:
            failure = type(error)(*error.args)  # Its traceback would keep the session.
        finally:
            if self._under_way.get(stream) is turn:
                del self._under_way[stream]
            turn.set_result(failure)

    def unbind(self, stream: Stream, binding: Binding) -> None:
        """The server no longer has it."""
        if self.bindings.get(stream) is binding:
            self.bindings.pop(stream, None)

    def release(self) -> None:
        bindings, self.bindings = self.bindings, {}
        for stream, binding in list(bindings.items()):
            binding.release()
            stream.flush()

    async def call(self, session: Session, request: SessionRequest, field: str, waiter: Waiter) -> Any:
        """That field of the reply to a request, after uploading whichever constants it asks for."""
        uploaded: dict[bytes, Handle] = {}
        try:
            while missing := (reply := getattr(await session.call(request, waiter), field)).missing_constants:
                # The server names an upload by what it received, so a changed array stays missing.
                if any(digest in uploaded for digest in missing):
                    raise InvalidArguments("a constant's array was changed after it was given to compile")
                arrays = {digest: self._large_constants[digest] for digest in missing}
                self.activity.start("Uploading weights", sum(array.nbytes for array in arrays.values()))
                for digest, array in arrays.items():
                    message = await upload(session, array, waiter, constant=True, advance=self.activity.advance)
                    uploaded[digest] = Handle(session, message)
                self.activity.start("Packing weights")
            return reply
        finally:
            if uploaded:
                uploaded.clear()
                session.stream.flush()


class Compilation(Source):
    def __init__(self, graph: Graph, ports: Sequence[LogicalTensor], device: int) -> None:
        super().__init__()
        self.request = CompileRequest(
            graph=wire.encode_graph(graph), ports=map(wire.encode_logical, ports), device=device
        )
        self._large_constants = wire.add_constants(self.request.graph, graph)

    async def _send_for(self, session: Session, waiter: Waiter) -> Binding:
        reply = await self.call(session, SessionRequest(compile=self.request), "compile", waiter)
        return Binding(reply.compiled, session.stream)


class ServedModel(Source):
    ports_may_change = True

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    async def _send_for(self, session: Session, waiter: Waiter) -> Binding:
        reply = await session.call(SessionRequest(query=QueryRequest(executable_id=f"models/{self.name}")), waiter)
        return Binding(reply.query.compiled, None)
