"""ONNX files that come whole, from clients that have no loader."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Sequence

from graphkiln import wire
from graphkiln.errors import InvalidArguments
from graphkiln.formats import load
from graphkiln.types import DataType
from graphkiln.v1.service_pb2 import CompileRequest

from ..runtime.cancellation import Cancellation
from ..runtime.executable import Executable
from ..runtime.holdings import Holdings
from ..runtime.memory import Buffer
from ..runtime.registry import Registry

# A variant may need the weights as they were before packing, and such a client cannot send them singly.
_ORIGINALS: weakref.WeakKeyDictionary[Executable, Sequence[Buffer]] = weakref.WeakKeyDictionary()


def unpack(request: CompileRequest, registry: Registry, holdings: Holdings, cancellation: Cancellation) -> list[Buffer]:
    """Rewrites the request as the SDK would have sent it. Returns what keeps its constants alive."""
    graph = request.graph
    if graph.ops or graph.inputs or graph.outputs or graph.constants:
        raise InvalidArguments("beside an ONNX file, the graph may only choose the engine and the fpmath mode")
    content = request.onnx_model
    if request.HasField("onnx_handle"):
        if (array := holdings.get(request.onnx_handle)).dtype is not DataType.u8:
            raise InvalidArguments(f"an ONNX file must be uploaded as u8, but that tensor is {array}")
        content = array.in_order().buffer.bytes.tobytes()
    request.ClearField("onnx")
    # A small file can expand without bound, by its functions or sparse tensors, so a worker reads it.
    loaded, weights = registry.workers.run(_read, content, cancellation=cancellation)
    graph.MergeFromString(loaded)
    return [registry.share_constant(digest, Buffer.holding(data, "a constant")) for digest, data in weights.items()]


def keep(executable: Executable, originals: Sequence[Buffer]) -> None:
    if originals:
        _ORIGINALS[executable] = originals


def _read(content: bytes) -> tuple[bytes, dict[bytes, bytes]]:
    """The graph's message, and its large constants by their digests."""
    graph = load(content)  # With no folder, external data is refused before any path is made.
    message, weights = wire.encode_graph(graph), {}
    message.ClearField("engine_kind")
    for port, array in sorted(graph.constants.items()):
        tensor = wire.encode_array(array, port)
        if len(data := tensor.data) > wire.SMALL_CONSTANT_BYTES:
            tensor.sha256 = hashlib.sha256(data).digest()
            weights[tensor.sha256] = data
        message.constants.append(tensor)
    return message.SerializeToString(), weights
