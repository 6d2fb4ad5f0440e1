"""A compiled graph on the server."""

from __future__ import annotations

import copy
import functools
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Collection, Coroutine, Generator, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Concatenate, NoReturn, ParamSpec

import numpy as np

from ._arrays import as_array
from ._connection import Connection
from ._execution import Destinations, Execution, Inputs, checked_inputs
from ._pipeline import pipeline, without_loop
from ._sources import Source
from ._tensors import AsyncRemoteTensor, BaseRemoteTensor, RemoteTensor
from ._waiting import Future, Job, Waiter, awaitable, blocking
from .errors import InvalidArguments
from .graph import LogicalTensor, PortKey
from .printing import ports

P = ParamSpec("P")


@dataclass(frozen=True)
class Kernel:
    """One step of an executable, and the ops whose arithmetic it does."""

    name: str
    op_ids: tuple[int, ...]


class BaseExecutable:
    _tensor_class: ClassVar[type[BaseRemoteTensor]]

    def __init__(self, connection: Connection, source: Source) -> None:
        self._connection, self._source, self._closed = connection, source, False
        self._resident = functools.partial(self._tensor_class, connection)

    @property
    def inputs(self) -> dict[PortKey, LogicalTensor]:
        """The ports that every run must give, with their types and shapes."""
        return self._source.latest.inputs

    @property
    def outputs(self) -> dict[PortKey, LogicalTensor]:
        return self._source.latest.outputs

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        return tuple(Kernel(kernel.name, tuple(kernel.op_ids)) for kernel in self._source.latest.compiled.kernels)

    @property
    def constant_bytes(self) -> int:
        """The memory that its constants take on the server, as they are packed."""
        return self._source.latest.compiled.constant_bytes

    @property
    def inplace_ports(self) -> list[tuple[PortKey, PortKey]]:
        """Pairs of an input and an output that share memory, if the one is donated and the other stored into it."""
        pairs = sorted(self._source.latest.compiled.inplace_ports.items())
        return [(self.query_logical_tensor(x).key, self.query_logical_tensor(y).key) for x, y in pairs]

    @property
    def scratchpad_bytes(self) -> int:
        """The least size of a run's `scratchpad`. It is 0 where sizes vary, and on a GPU."""
        return self._source.latest.compiled.scratchpad_bytes

    def query_logical_tensor(self, port: PortKey) -> LogicalTensor:
        """A port's resolved description, by its name or its id."""
        for tensor in (*self.inputs.values(), *self.outputs.values()):
            if port in (tensor.key, tensor.id):
                return tensor
        raise InvalidArguments(f"{port!r} is not a port of this executable")

    async def _run(
        self,
        inputs: Inputs,
        *,
        keep: bool | Collection[PortKey] = False,
        into: Destinations | None = None,
        donate: Collection[PortKey] = (),
        scratchpad: BaseRemoteTensor | None = None,
        timeout: float | None = None,
    ) -> dict[Any, Any]:
        """Run on arrays or resident tensors, and return the outputs by port.

        `keep` leaves all outputs on the server, or the listed ones, and returns them as resident
        tensors. `into` gives an array or a resident tensor to store an output in.

        `donate` lists inputs whose resident tensors are freed once the call succeeds. An output that
        is such an input with more joined to its end, as a key/value cache is, then grows in place.
        `scratchpad` is a resident tensor to work in, in place of the server's own memory.
        """
        waiter = self._connection.waiter(timeout)
        return await self._execute(
            Execution(self._source, waiter, self._resident, inputs, keep, into, donate, scratchpad)
        )

    def _execute(self, execution: Execution) -> Coroutine[Any, Any, dict[Any, Any]]:
        if self._closed:
            raise InvalidArguments("the executable is closed")
        return self._connection.persist(execution.attempt, anchored=bool(execution.keep))

    def _map(
        self,
        feeds: Iterable[Inputs] | AsyncIterable[Inputs],
        *,
        keep: bool | Collection[PortKey] = False,
        depth: int = 4,
        timeout: float | None = None,
    ) -> AsyncGenerator[dict[Any, Any], None]:
        """Run on each of many inputs, and give the outputs in order. Uploads, runs and downloads overlap.

        At most `depth` calls are under way or unread, so the feeds may be endless. Arrays are copied
        as they are taken, so a source may fill the same ones again. `timeout` is for each call.
        """
        if isinstance(feeds, Mapping) or not isinstance(feeds, Iterable | AsyncIterable):
            raise InvalidArguments(
                f"`map` takes many sets of inputs, such as a list of dicts, not a {type(feeds).__name__}"
            )
        if not isinstance(depth, int) or depth < 1:
            raise InvalidArguments(f"`depth` must be a positive integer, not {depth!r}")

        def launch(inputs: Inputs, start: Callable[[Job], Future]) -> tuple[Future, Waiter]:
            waiter = self._connection.waiter(timeout)
            copies = {key: self._snapshot(key, value) for key, value in checked_inputs(inputs, self._source).items()}
            execution = Execution(self._source, waiter, self._resident, copies, keep, None, ())
            call = start(lambda: self._execute(execution))
            for value in copies.values():
                if isinstance(value, BaseRemoteTensor):
                    value._lend(call)
            return call, waiter

        return pipeline(feeds, launch, depth, self._connection.waiter())

    def _snapshot(self, key: PortKey, value: Any) -> Any:
        if isinstance(value, BaseRemoteTensor):
            return value
        if (port := self.inputs.get(key)) is None:
            return copy.deepcopy(value)  # A served model's next version may have that port.
        return np.array(as_array(value, port.label, port.dtype.numpy), order="C")

    async def _close(self) -> None:
        """Let the server evict it."""
        self._closed = True
        self._source.release()

    def __reduce__(self) -> NoReturn:
        raise InvalidArguments("an executable cannot be copied or pickled; compile again, which finds it in the cache")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(({ports(self.inputs)}) -> ({ports(self.outputs)}))"


def _iterating(
    method: Callable[Concatenate[Any, P], AsyncGenerator[dict[Any, Any], None]],
) -> Callable[Concatenate[Any, P], Generator[dict[Any, Any], None, None]]:
    @functools.wraps(awaitable(method))
    def iterate(self: Any, /, *arguments: P.args, **options: P.kwargs) -> Generator[dict[Any, Any], None, None]:
        return without_loop(method(self, *arguments, **options))

    return iterate


class Executable(BaseExecutable):
    """Made by `Client.compile` or `Client.model`. It outlives a lost connection, by finding its way onto the next."""

    _tensor_class = RemoteTensor
    run = blocking(BaseExecutable._run)
    map = _iterating(BaseExecutable._map)
    close = blocking(BaseExecutable._close)

    def __enter__(self) -> Executable:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncExecutable(BaseExecutable):
    """An `Executable` of an `AsyncClient`."""

    _tensor_class = AsyncRemoteTensor
    run = awaitable(BaseExecutable._run)
    map = awaitable(BaseExecutable._map)
    close = awaitable(BaseExecutable._close)

    async def __aenter__(self) -> AsyncExecutable:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
