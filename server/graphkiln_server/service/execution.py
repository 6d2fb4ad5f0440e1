"""One call to an executable, from its request to its reply."""

from __future__ import annotations

import math

from graphkiln import wire
from graphkiln.errors import InvalidArguments
from graphkiln.v1.service_pb2 import ExecuteRequest, ExecuteResponse

from ..runtime.call import Call
from ..runtime.cancellation import Cancellation
from ..runtime.holdings import Holdings
from ..runtime.registry import MissingConstantsError, Registry
from .explanation import explanation
from .transfers import decode_tensor


class Execution:
    """A call that has been checked, and that holds its inputs."""

    def __init__(self, request: ExecuteRequest, registry: Registry, holdings: Holdings) -> None:
        self._request, self._holdings = request, holdings
        executable = holdings.executables.get(key := request.executable_id) or registry.find(key)
        signature = executable.code.signature
        assert signature is not None
        inputs = {tensor.id: decode_tensor(tensor, holdings) for tensor in request.inputs}
        if len(inputs) < len(request.inputs):
            raise InvalidArguments("an input is given twice")
        self._outputs = [port.id for port in signature.outputs]
        self._keep, self._into = set(request.keep), dict(request.into) if request.into else {}
        self._donated = frozenset(request.donate)
        if stray := self._keep.union(self._into).difference(self._outputs):
            raise InvalidArguments(f"tensor {min(stray)} is not an output of this executable")
        if self._into and len(set(self._into.values())) < len(self._into):
            raise InvalidArguments("two outputs cannot be stored in one resident tensor")
        self._call = Call(registry, executable, inputs, self._donated)
        self._subject = (registry, executable, inputs) if request.HasField("explain") else None
        self.expected_seconds = math.inf if self._subject else self._call.expected_seconds

    def run(self, cancellation: Cancellation, response: ExecuteResponse) -> None:
        response.SetInParent()
        try:
            if self._subject:
                response.explanation.CopyFrom(explanation(*self._subject, self._request.explain, cancellation))
                return
            values = self._call.run(cancellation)
        except MissingConstantsError as error:
            response.missing_constants.extend(error.digests)
            return
        for port, handle in self._into.items():
            self._holdings.check_fit(handle, *values[port][:2])
        if self._donated and not self._request.keep_donated:
            handles = {tensor.handle for tensor in self._request.inputs if tensor.id in self._donated}
            self._holdings.free(handles.difference(self._into.values()), ())
        room = wire.CHUNK_BYTES
        for port in self._outputs:
            array = values[port]
            message = response.outputs.add(id=port, data_type=array.dtype.number, dims=array.shape)
            if port in self._into:
                message.handle = self._into[port]
                self._holdings.replace(message.handle, array)
            elif port in self._keep or array.buffer.size > room:
                message.handle, message.new = self._holdings.add(array), True
            else:
                message.data = array.in_order().buffer.bytes.tobytes()
                room -= array.buffer.size
