"""A primitive on the server."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np

from ._checks import checked, checked_items
from ._executable import BaseExecutable, Kernel
from ._primitive_ports import Request, Wish, buffers_of, checked_index
from ._tensors import BaseRemoteTensor
from ._waiting import awaitable, blocking
from .arguments import Arg, argument_name
from .descriptors import FormatKind, MemoryDesc
from .errors import InvalidArguments
from .graph import LogicalTensor, PortKey
from .memory import Memory, has_array_form


class BasePrimitive:
    def __init__(self, executable: BaseExecutable, request: Request) -> None:
        self._executable, self._absent = executable, request.absent
        self._needs = [Arg.SCRATCHPAD] * request.owns_scratchpad
        self._constants = {index: request.inputs[index] for index in request.constants}
        inputs = {index: desc for index, desc in request.inputs.items() if index not in request.constants}
        self._reads = {index: _keys(request.input_ports(index)) for index in inputs}
        self._writes = {index: _keys(request.output_ports(index)) for index in request.outputs}
        self.inputs = {index: self._resolved(desc, self._reads[index]) for index, desc in inputs.items()}
        self.outputs = {index: self._resolved(wish, self._writes[index]) for index, wish in request.outputs.items()}

    def _resolved(self, wish: Wish, keys: list[PortKey]) -> MemoryDesc:
        if isinstance(wish, MemoryDesc) and not wish.is_unresolved:
            return wish
        return MemoryDesc.of_port(self._executable.query_logical_tensor(keys[0]))

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        return self._executable.kernels

    def query(self, index: int) -> MemoryDesc:
        """An argument's descriptor, with what was left open filled in. It is empty for one that is not used."""
        if index == Arg.SCRATCHPAD:
            return MemoryDesc([self._executable.scratchpad_bytes], "u8")
        return self.outputs.get(index) or self.inputs.get(index) or self._constants.get(index) or MemoryDesc()

    async def _execute(
        self, arguments: Mapping[int, Any], *, keep: bool | Collection[int] = False, timeout: float | None = None
    ) -> dict[int, Any]:
        """Run it, and return the outputs by index. Those among `arguments` are written in place.

        An output is an array where NumPy can describe its layout, and otherwise a `Memory`. `keep` leaves
        all outputs on the server, or the listed ones. An opaque one always stays there.
        """
        self._check_indices(checked(arguments, Mapping, "a primitive's arguments"))
        kept = list(self.outputs) if keep is True else checked_items(keep or (), Hashable, "`keep`")
        if stray := [index for index in kept if index not in self.outputs]:
            raise InvalidArguments(f"`keep` names {argument_name(checked_index(stray[0]))}, which is not an output")
        feed: dict[PortKey, Any] = {}
        for index, desc in self.inputs.items():
            feed.update(zip(self._reads[index], buffers_of(index, desc, arguments[index]), strict=True))
        into: dict[PortKey, Any] = {}
        for index, desc in self.outputs.items():
            given = arguments.get(index)
            if desc.format_kind is FormatKind.opaque and (given is None or _is_unfilled(given, desc)):
                kept.append(index)
            elif given is not None:
                into.update(zip(self._writes[index], buffers_of(index, desc, given), strict=True))
        resident = [key for index in kept for key in self._writes[index] if key not in into]
        scratchpad = _if_resident(arguments.get(Arg.SCRATCHPAD))
        results = await self._executable._run(feed, keep=resident, into=into, scratchpad=scratchpad, timeout=timeout)
        return {
            index: _output(desc, [results[key] for key in self._writes[index]], arguments.get(index))
            for index, desc in self.outputs.items()
        }

    def _check_indices(self, arguments: Mapping[int, Any]) -> None:
        if missing := [argument_name(index) for index in (*self.inputs, *self._needs) if index not in arguments]:
            raise InvalidArguments(f"these arguments are missing: {', '.join(missing)}")
        for index in arguments.keys() - self.inputs.keys() - self.outputs.keys() - self._absent - {Arg.SCRATCHPAD}:
            if not _is_unfilled(arguments[index], MemoryDesc()):
                state = "fixed as a constant" if index in self._constants else "not named"
                raise InvalidArguments(f"{argument_name(checked_index(index))} was {state} when the primitive was made")

    async def _close(self) -> None:
        """Let the server evict it."""
        await self._executable._close()

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(argument_name, side)) for side in (self.inputs, self.outputs))
        return f"{type(self).__name__}(({inputs}) -> ({outputs}))"


def _keys(ports: list[LogicalTensor]) -> list[PortKey]:
    return [port.key for port in ports]


def _if_resident(scratchpad: Any) -> BaseRemoteTensor | None:
    """The server cannot work in this process's memory, and uses its own instead."""
    buffer = scratchpad.buffers[0] if isinstance(scratchpad, Memory) and scratchpad.buffers else scratchpad
    return buffer if isinstance(buffer, BaseRemoteTensor) else None


def _is_unfilled(value: object, desc: MemoryDesc) -> bool:
    return isinstance(value, Memory) and not value.buffers and value.desc == desc


def _output(desc: MemoryDesc, buffers: list[Any], given: Any) -> Any:
    if _is_unfilled(given, desc):
        given.buffers = tuple(buffers)
    elif isinstance(given, Memory) and given.is_packed:
        given.pack(buffers[0])
    if given is not None:
        return given
    if has_array_form(desc):
        return buffers[0]
    if desc.format_kind is FormatKind.sparse:
        desc = MemoryDesc.sparse(desc.shape, desc.dtype, desc.encoding, buffers[0].shape[0])
    if isinstance(buffers[0], BaseRemoteTensor):
        return Memory(desc, *buffers)
    memory = Memory(desc)
    for destination, buffer in zip(memory.stored(), buffers, strict=True):
        np.copyto(np.asarray(destination), buffer)
    return _output(desc, buffers, memory)


class Primitive(BasePrimitive):
    """Made by `Client.primitive`."""

    execute = blocking(BasePrimitive._execute)
    close = blocking(BasePrimitive._close)


class AsyncPrimitive(BasePrimitive):
    """A `Primitive` of an `AsyncClient`."""

    execute = awaitable(BasePrimitive._execute)
    close = awaitable(BasePrimitive._close)
