"""One call to an executable, from its request to its reply."""

from __future__ import annotations

import contextlib
import copy
import math

from graphkiln import wire
from graphkiln.errors import Error, InvalidArguments
from graphkiln.v1.service_pb2 import ExecuteRequest, ExecuteResponse

from ..runtime.arrays import Array
from ..runtime.call import Call
from ..runtime.cancellation import Cancellation
from ..runtime.flow import Values
from ..runtime.holdings import Holdings
from ..runtime.registry import MissingConstantsError, Registry
from .explanation import explanation
from .transfers import decode_tensor


def _bytes_to_send(array: Array, strides: tuple[int, ...]) -> int:
    return wire.byte_count(array.dtype, array.shape, strides) if strides else array.buffer.size


class Execution:
    """A call that has been checked, and that holds its inputs."""

    def __init__(self, request: ExecuteRequest, registry: Registry, holdings: Holdings) -> None:
        # The request itself is not kept, as it has a second copy of the inputs.
        self._holdings = holdings
        executable = holdings.executables.get(key := request.executable_id) or registry.find(key)
        signature = executable.code.signature
        assert signature is not None
        given = request.inputs[: len(signature.inputs) + 1]  # One too many shows the fault as well as millions do.
        inputs = {tensor.id: decode_tensor(tensor, holdings) for tensor in given}
        if len(inputs) < len(given):
            raise InvalidArguments("an input is given twice")
        self._inputs, self._outputs = inputs, [port.id for port in signature.outputs]
        self._strides = (
            {x.id: x.strides for x in signature.outputs if x.strides and x.known_shape} if request.strided else {}
        )
        self._keep, self._into = set(request.keep), dict(request.into) if request.into else {}
        donated = frozenset(request.donate)
        self._spent: set[int] = set()
        if donated and not request.keep_donated:
            self._spent = {tensor.handle for tensor in request.inputs if tensor.id in donated} - {*self._into.values()}
        if stray := self._keep.union(self._into).difference(self._outputs):
            raise InvalidArguments(f"tensor {min(stray)} is not an output of this executable")
        if self._into and len(set(self._into.values())) < len(self._into):
            raise InvalidArguments("two outputs cannot be stored in one resident tensor")
        self._call = Call(registry, executable, inputs, donated)
        self._in_place: dict[int, int] = {}  # The handles to overwrite, by input.
        if donated and self._into and executable.engine is registry.cpu and self._can_store_outputs():
            stores = {(source, self._into.get(port)) for port, source in self._call.overwritable.items()}
            self._in_place = {x.id: x.handle for x in request.inputs if x.id in donated and (x.id, x.handle) in stores}
        self._scratchpad = request.scratchpad
        if self._scratchpad:
            self._scratchpad_bytes = needed = executable.stage.scratchpad_bytes
            if (size := holdings.get(self._scratchpad).buffer.size) < needed:
                raise InvalidArguments(f"the scratchpad needs {needed} bytes, but has {size}")
        explains = request.HasField("explain")
        self._subject = (registry, executable, inputs, copy.deepcopy(request.explain)) if explains else None
        self.expected_seconds = math.inf if explains else self._call.expected_seconds
        self._outcome: Values | ExecuteResponse

    def _can_store_outputs(self) -> bool:
        """A call that overwrites an input must not be refused afterwards."""
        try:
            for port, shape, _ in self._call.outputs():
                if port.id in self._into:
                    self._holdings.check_fit(self._into[port.id], port.dtype, shape)
            self._holdings.check_room(sum(size for port, _, size in self._call.outputs() if port.id not in self._into))
        except Error:
            return False
        return True

    def run(self, cancellation: Cancellation, response: ExecuteResponse) -> None:
        self.compute(cancellation)
        self.reply(response)

    def compute(self, cancellation: Cancellation) -> None:
        try:
            if self._subject:
                self._outcome = ExecuteResponse(explanation=explanation(*self._subject, cancellation))
            elif self._in_place or self._scratchpad:
                self._outcome = self._run_in_held_tensors(cancellation)
            else:
                self._outcome = self._call.run(cancellation)
        except MissingConstantsError as error:
            self._outcome = ExecuteResponse(missing_constants=error.digests)

    def _run_in_held_tensors(self, cancellation: Cancellation) -> Values:
        """The server's own memory stands in for a tensor that something else still reads."""
        holdings, scratchpad = self._holdings, None
        with contextlib.ExitStack() as afterwards:
            for port, handle in self._in_place.items():
                self._inputs[port] = holdings.give_up(handle, self._inputs.pop(port))
                afterwards.callback(holdings.take_back, handle, self._inputs[port])
            if (handle := self._scratchpad) and (lent := holdings.give_up(handle, holdings.get(handle))).is_spare:
                afterwards.callback(holdings.take_back, handle, lent)
                scratchpad = lent.buffer.part(0, self._scratchpad_bytes)
                afterwards.callback(scratchpad.bytes.fill, 0)  # It may have held a named model's weights.
            return self._call.run(cancellation, scratchpad)

    def reply(self, response: ExecuteResponse) -> None:
        """Apart from `compute`, so that outputs stay in the ledger's sight until they can be sent."""
        response.SetInParent()
        if isinstance(values := self._outcome, ExecuteResponse):
            response.CopyFrom(values)
            return
        for port, handle in self._into.items():
            self._holdings.check_fit(handle, *values[port][:2])
        room, staying = wire.CHUNK_BYTES, []
        for port in self._outputs:
            array = values[port]
            message = response.outputs.add(id=port, data_type=array.dtype.number, dims=array.shape)
            if port in self._into:
                message.handle = self._into[port]
            elif port in self._keep or (count := _bytes_to_send(array, strides := self._strides.get(port, ()))) > room:
                staying.append(message)
            else:
                message.data = array.with_strides(strides).bytes.tobytes()
                if strides:
                    message.strides.extend(strides)
                room -= count
        # This may be refused, so it comes before anything else changes.
        handles = self._holdings.add(*[values[message.id] for message in staying]) if staying else ()
        for message, handle in zip(staying, handles, strict=True):
            message.handle, message.new = handle, True
        for port, handle in self._into.items():
            self._holdings.replace(handle, values[port])
        if self._spent:
            self._holdings.free(self._spent, ())
