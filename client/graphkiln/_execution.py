"""One run of an executable, from the caller's arguments to its results."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import wire
from ._arrays import Data, as_array
from ._checks import checked, checked_items
from ._session import Session
from ._sources import Binding, Source
from ._tensors import BaseRemoteTensor
from ._transfers import Handle, download, download_strided, upload
from ._waiting import Waiter
from .errors import InvalidArguments, InvalidDataType, InvalidShape, NotFound, TensorLost
from .graph import LogicalTensor, PortKey
from .strides import zeros
from .types import DataType
from .v1.service_pb2 import ExecuteRequest, ExecuteResponse, SessionRequest

Inputs: TypeAlias = Mapping[Any, Data | BaseRemoteTensor]
Destinations: TypeAlias = Mapping[Any, NDArray[Any] | BaseRemoteTensor]

# A served model may be replaced again just as a call catches up with it, but not time after time.
MOST_REBINDS = 8


def checked_inputs(inputs: Inputs, source: Source) -> Inputs:
    if type(inputs) is not dict and not isinstance(inputs, Mapping):
        raise InvalidArguments(f"the inputs must be a mapping from the ports {list(source.latest.inputs)} to arrays")
    return inputs


class Execution:
    """It may be attempted in one session after another, so an attempt that breaks off must not touch the inputs."""

    def __init__(
        self,
        source: Source,
        waiter: Waiter,
        resident: Callable[[Handle], BaseRemoteTensor],
        inputs: Inputs,
        keep: bool | Collection[PortKey],
        into: Destinations | None,
        donate: Collection[PortKey],
        scratchpad: BaseRemoteTensor | None = None,
    ) -> None:
        self._source, self._waiter, self._resident = source, waiter, resident
        self._inputs = checked_inputs(inputs, source)
        self.keep = keep if keep is True else () if keep is False else checked_items(keep, Hashable, "`keep`")
        self._into = {} if into is None else checked(into, Mapping, "`into`")
        self._donate = () if type(donate) is tuple and not donate else checked_items(donate, Hashable, "`donate`")
        self._scratchpad = None if scratchpad is None else checked(scratchpad, BaseRemoteTensor, "a scratchpad")

    async def attempt(self, session: Session) -> dict[Any, Any]:
        source, rebinds = self._source, 0
        while True:
            if (binding := source.bindings.get(session.stream)) is None:
                self._check_residents(session)
                binding = await source.bind(session, self._waiter)
            if not binding.has_run:
                binding.has_run, session.in_use[id(source)] = True, source
            request = SessionRequest()
            try:
                self._describe_outputs(request.execute, binding, session)
                large = self._describe_inputs(request.execute, binding, session)
            except (InvalidArguments, InvalidDataType, InvalidShape):
                if rebinds or not source.ports_may_change:
                    raise
                rebinds = 1  # The caller may know of a version that this client has not seen yet.
                source.unbind(session.stream, binding)
                continue
            try:
                return await self._exchange(request, large, binding, session)
            except NotFound as error:
                # The executable was evicted or replaced, so nothing has run.
                if isinstance(error, TensorLost) or (rebinds := rebinds + 1) > MOST_REBINDS:
                    raise
                source.unbind(session.stream, binding)

    async def _exchange(
        self, request: SessionRequest, large: Mapping[int, NDArray[Any]], binding: Binding, session: Session
    ) -> dict[Any, Any]:
        temporaries: list[Handle] = []
        try:
            for port, array in large.items():
                sent = await upload(session, array, self._waiter, order=binding.orders.get(port, ()))
                temporaries.append(Handle(session, sent))
                request.execute.inputs.add(id=port, handle=sent.handle)
            reply = await self._source.call(session, request, "execute", self._waiter)
            return await self._collect(reply, binding, session, temporaries)
        finally:
            if temporaries:  # Now, as a traceback may keep them from being collected.
                for handle in temporaries:
                    handle.release()
                session.stream.flush()

    def _check_residents(self, session: Session) -> None:
        """A call that has lost a tensor should not first wait for a server, or for a compile."""
        for value in (*self._inputs.values(), *self._into.values(), self._scratchpad):
            if isinstance(value, BaseRemoteTensor):
                value._number_in(session)

    def _describe_inputs(self, execute: ExecuteRequest, binding: Binding, session: Session) -> dict[int, NDArray[Any]]:
        """Small arrays ride in the request. Returns the larger ones, which must be uploaded for it."""
        execute.executable_id = binding.id
        large, room = {}, wire.CHUNK_BYTES
        for key, value in self._inputs.items():
            port = _port(binding.inputs, key, "input")
            if isinstance(value, BaseRemoteTensor):
                execute.inputs.add(id=port.id, handle=value._number_in(session))
                continue
            array = as_array(value, port.label, port.dtype.numpy)
            if array.nbytes > room:
                large[port.id] = array
                continue
            room -= array.nbytes
            execute.inputs.append(wire.encode_array(array, port.id, binding.orders.get(port.id, ())))
        if self._scratchpad:
            execute.scratchpad = self._scratchpad._number_in(session)
        for key in self._donate:
            execute.donate.append(_port(binding.inputs, key, "input").id)
            execute.keep_donated = True  # The server cannot know whether the caller will see the call succeed.
        return large

    def _describe_outputs(self, execute: ExecuteRequest, binding: Binding, session: Session) -> None:
        if binding.strides:
            execute.strided = True
        for key in binding.outputs if self.keep is True else self.keep:
            execute.keep.append(_port(binding.outputs, key, "output").id)
        for key, destination in self._into.items():
            port = _port(binding.outputs, key, "output")
            if isinstance(destination, BaseRemoteTensor):
                execute.into[port.id] = destination._number_in(session)
            else:
                _check_destination(destination, port)

    async def _collect(
        self, reply: ExecuteResponse, binding: Binding, session: Session, temporaries: list[Handle]
    ) -> dict[Any, Any]:
        into, results = self._into, dict[Any, Any]()
        fetched = []
        for key, message in zip(binding.outputs, reply.outputs, strict=True):
            if isinstance(destination := into.get(key), BaseRemoteTensor):
                results[key] = destination
            elif not message.new and key in binding.strides:
                array = wire.decode_array(message)
                results[key] = zeros(array.dtype, array.shape, binding.strides[key])
                results[key][...] = array
            elif not message.new:
                results[key] = wire.decode_array(message).copy()
            elif destination is None and (self.keep is True or key in self.keep):
                results[key] = self._resident(Handle(session, message))
            else:
                results[key] = handle = Handle(session, message)
                temporaries.append(handle)
                fetched.append(key)
        for key, destination in into.items():
            _check_fit(destination, results[key], binding.outputs[key])
        for key in fetched:
            if key in binding.strides and key not in into:
                results[key] = await download_strided(results[key], self._waiter, binding.strides[key])
            else:
                results[key] = await download(results[key], self._waiter, self._direct_destination(key))
        for key, destination in into.items():
            if results[key] is not destination:
                destination[...] = results[key]  # type: ignore[index]
                results[key] = destination
        for donated in (self._inputs[key] for key in self._donate):
            if isinstance(donated, BaseRemoteTensor) and all(donated is not other for other in into.values()):
                donated._handle.release()
        return results

    def _direct_destination(self, key: PortKey) -> NDArray[Any] | None:
        """Not one that is also an input: if the download broke off, the next attempt would read half an output."""
        destination = self._into.get(key)
        if not isinstance(destination, np.ndarray) or not destination.flags.c_contiguous:
            return None
        arrays = (as_array(x, "an input") for x in self._inputs.values() if not isinstance(x, BaseRemoteTensor))
        return None if any(np.may_share_memory(destination, array) for array in arrays) else destination


def _port(ports: Mapping[PortKey, LogicalTensor], key: PortKey, side: str) -> LogicalTensor:
    if (port := ports.get(key)) is None:
        raise InvalidArguments(f"there is no {side} {key!r}; the {side}s are {list(ports)}")
    return port


def _check_destination(array: object, port: LogicalTensor) -> None:
    """As far as the port's description tells. It comes before the call, which may use up donated inputs."""
    if not isinstance(array, np.ndarray) or not array.flags.writeable:
        raise InvalidArguments(f"`into` needs a writeable array or a resident tensor for {port.label}")
    if port.dtype is not DataType.undef and array.dtype != port.dtype.numpy:
        raise InvalidDataType(f"{port.label} is {port.dtype.numpy}, but its array in `into` is {array.dtype}")
    if not port.admits(array.shape):
        raise InvalidShape(f"{port.label} is {port}, but its array in `into` has shape {array.shape}")


def _check_fit(
    destination: NDArray[Any] | BaseRemoteTensor, result: NDArray[Any] | Handle, port: LogicalTensor
) -> None:
    if destination.dtype != result.dtype:
        raise InvalidDataType(f"{port.label} is {result.dtype}, but its array in `into` is {destination.dtype}")
    if destination.shape != result.shape:
        raise InvalidShape(f"{port.label} has shape {result.shape}, but its array in `into` has {destination.shape}")
