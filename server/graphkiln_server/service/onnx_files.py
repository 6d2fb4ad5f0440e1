"""ONNX files that come whole, from clients that have no loader."""

from __future__ import annotations

from graphkiln import wire
from graphkiln.errors import InvalidArguments, Overloaded
from graphkiln.formats import load
from graphkiln.types import DataType
from graphkiln.v1.service_pb2 import CompileRequest

from ..runtime.cancellation import Cancellation
from ..runtime.holdings import Holdings
from ..runtime.ledger import Reservation
from ..runtime.memory import Buffer
from ..runtime.registry import Registry

COPIES = 3  # Of the file and of its weights, on their way to a worker and back.
MOST_GROWTH = 8  # An s64 may take one byte in a file.


def unpack(request: CompileRequest, registry: Registry, holdings: Holdings, cancellation: Cancellation) -> list[Buffer]:
    """Rewrites the request as the SDK would have sent it. Returns what keeps its constants alive."""
    graph = request.graph
    if graph.ops or graph.inputs or graph.outputs or graph.constants:
        raise InvalidArguments("beside an ONNX file, the graph may only choose the engine and the fpmath mode")
    array = holdings.get(request.onnx_handle) if request.HasField("onnx_handle") else None
    if array is not None and array.dtype is not DataType.u8:
        raise InvalidArguments(f"an ONNX file must be uploaded as u8, but that tensor is {array}")
    size = request.ByteSize() if array is None else array.buffer.size
    _copies = Reservation(COPIES * size, "reading an ONNX file")
    content = request.onnx_model if array is None else array.in_order().buffer.bytes.tobytes()
    request.ClearField("onnx")
    # A small file can expand without bound, by its functions or sparse tensors, so a worker reads it.
    loaded, weights = registry.workers.run(_read, content, cancellation=cancellation)
    graph.MergeFromString(loaded)
    return [registry.share_constant(digest, Buffer.holding(data, "a constant")) for digest, data in weights.items()]


def _read(content: bytes) -> tuple[bytes, dict[bytes, bytes]]:
    """The graph's message, and its large constants by their digests."""
    graph = load(content)  # With no folder, external data is refused before any path is made.
    # What comes back lands in the server's own memory before the ledger sees it.
    if (total := sum(x.nbytes for x in graph.constants.values())) > MOST_GROWTH * len(content) + wire.MAX_MESSAGE_BYTES:
        raise Overloaded(f"the ONNX file's sparse tensors expand to {total} bytes; load it with the SDK instead")
    message = wire.encode_graph(graph)
    message.ClearField("engine_kind")
    weights = wire.add_constants(message, graph)
    if message.ByteSize() > wire.MAX_MESSAGE_BYTES:
        raise Overloaded(f"the ONNX file's graph expands to over the {wire.MAX_MESSAGE_BYTES} bytes of a message")
    return message.SerializeToString(), {digest: b"".join(wire.chunks(array)) for digest, array in weights.items()}
