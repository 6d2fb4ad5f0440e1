"""Graphs and arrays as protobuf messages, and back. The client and the server both use this."""

from __future__ import annotations

import hashlib
import math
import numbers
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import strides
from .errors import InvalidArguments, InvalidGraphOp, Unimplemented
from .graph import Graph, LogicalTensor, Op, Operator, Partition
from .types import MAX_RANK, DataType, Engine, FpmathMode, LayoutType, OpKind, PropertyType
from .v1 import graph_pb2 as messages

SERVICE = "graphkiln.v1.GraphService"
CHUNK_BYTES = 1 << 20
# The compiler sees the data of constants up to this size, which covers shapes, axes and zero points.
SMALL_CONSTANT_BYTES = 8 << 10
HASHED_BYTES_FOR_A_THREAD = 32 << 20
MAX_MESSAGE_BYTES = 64 << 20
CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
)


def byte_count(dtype: DataType, shape: Sequence[int], steps: Sequence[int] = ()) -> int:
    if len(shape) > MAX_RANK or min(shape, default=0) < 0 or math.prod(filter(None, shape)) >> 56:
        raise InvalidArguments(f"{list(shape[: MAX_RANK + 1])} is not the shape of an array")
    return (strides.element_count(shape, steps) if steps else math.prod(shape)) * dtype.numpy.itemsize


def bytes_of(array: NDArray[Any]) -> memoryview:
    """A view of an array that is dense and row-major."""
    return np.asarray(array).reshape(-1).view(np.uint8).data


def chunks(array: NDArray[Any]) -> Iterator[bytes | memoryview]:
    """An array's bytes in row-major order, at least one piece. Whatever its strides, it is never copied whole."""
    native = array.dtype.newbyteorder("<")
    if array.nbytes <= CHUNK_BYTES:
        yield array.astype(native, copy=False).tobytes()
    elif array.flags.c_contiguous and array.dtype == native:
        data = bytes_of(array)
        yield from (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))
    elif array[0].nbytes > CHUNK_BYTES:
        for part in array:
            yield from chunks(part)
    else:
        rows = CHUNK_BYTES // array[0].nbytes
        for start in range(0, len(array), rows):
            yield from chunks(array[start : start + rows])


def header(array: NDArray[Any], port: int = 0) -> messages.Tensor:
    return messages.Tensor(id=port, data_type=DataType.of(array.dtype).number, dims=array.shape)


def in_order(array: NDArray[Any], order: strides.Order, message: messages.Tensor) -> NDArray[Any]:
    """The array to send row by row, so that it arrives with its axes in `order`. The message is told so."""
    if not order or len(order) != array.ndim:
        return array
    message.strides.extend(strides.dense_strides(array.shape, order))
    return array.transpose(order)


def encode_array(array: NDArray[Any], port: int = 0, order: strides.Order = ()) -> messages.Tensor:
    message = header(array, port)
    message.data = b"".join(chunks(in_order(array, order, message)))
    return message


def decode_content(message: messages.Tensor) -> tuple[DataType, tuple[int, ...], bytes]:
    """The type, the shape, and data of the right length for them."""
    dtype, shape, data = DataType(message.data_type), tuple(message.dims), message.data
    if len(data) != (needed := byte_count(dtype, shape, message.strides)):
        raise InvalidArguments(f"{dtype}{list(shape)} takes {needed} bytes, but {len(data)} came")
    return dtype, shape, data


def decode_array(message: messages.Tensor) -> NDArray[Any]:
    """A read-only view of the message's data."""
    (dtype, shape, data), steps = decode_content(message), message.strides
    return strides.view(data, dtype.numpy, shape, steps) if steps else np.frombuffer(data, dtype.numpy).reshape(shape)


def encode_logical(tensor: LogicalTensor | None) -> messages.LogicalTensor:
    if tensor is None:
        return messages.LogicalTensor(omitted=True)
    if not isinstance(tensor, LogicalTensor):
        raise InvalidArguments(f"a port must be a LogicalTensor, not {type(tensor).__name__}")
    dims = [messages.Dim(name=dim) if isinstance(dim, str) else messages.Dim(size=dim) for dim in tensor.shape or ()]
    return messages.LogicalTensor(
        id=tensor.id,
        data_type=tensor.dtype.number,
        shape=None if tensor.shape is None else messages.Shape(dims=dims),
        layout_type=tensor.layout_type.number,
        strides=[min(step, (1 << 63) - 1) for step in tensor.strides or ()],
        layout_id=tensor.layout_id,
        property_type=tensor.property_type.number,
        name=tensor.name,
    )


def decode_logical(message: messages.LogicalTensor) -> LogicalTensor:
    dims = [dim.size if dim.HasField("size") else dim.name for dim in message.shape.dims]
    return LogicalTensor(
        message.id,
        DataType(message.data_type),
        dims if message.HasField("shape") else None,
        LayoutType(message.layout_type),
        strides=message.strides,
        layout_id=message.layout_id,
        property_type=PropertyType(message.property_type),
        name=message.name,
    )


def _encode_attribute(value: Any) -> messages.Attribute:
    match value:
        case bool() | np.bool_():
            return messages.Attribute(boolean=bool(value))
        case numbers.Integral():
            return messages.Attribute(s64=int(value))
        case numbers.Real():
            return messages.Attribute(f32=float(value))
        case str():
            return messages.Attribute(text=value)
        case np.ndarray():
            return messages.Attribute(tensor=encode_array(value))
        case Graph():
            nested = encode_graph(value)
            nested.constants.extend(encode_array(array, port) for port, array in value.constants.items())
            return messages.Attribute(graph=nested)
        case [*items] if all(isinstance(item, numbers.Integral) for item in items):
            return messages.Attribute(s64_list=messages.Attribute.Integers(values=items))
        case [*items] if all(isinstance(item, numbers.Real) for item in items):
            return messages.Attribute(f32_list=messages.Attribute.Floats(values=items))
        case [*items] if all(isinstance(item, str) for item in items):
            return messages.Attribute(text_list=messages.Attribute.Strings(values=items))
    raise ValueError(f"{type(value).__name__} is not a type of attribute")


def _decode_attribute(message: messages.Attribute) -> Any:
    match message.WhichOneof("value"):
        case None:
            return None
        case "tensor":
            return decode_array(message.tensor)
        case "graph" if message.graph.constants:
            raise Unimplemented("a nested graph cannot have constants of its own: give them to the outermost graph")
        case "graph":
            return decode_graph(message.graph)
        case kind:
            return tuple(getattr(message, kind).values) if kind.endswith("_list") else getattr(message, kind)


def _encode_op(op: Op) -> messages.Op:
    message = messages.Op(
        id=op.id, name=op.name, inputs=map(encode_logical, op.inputs), outputs=map(encode_logical, op.outputs)
    )
    if isinstance(op.kind, OpKind):
        message.op_kind = op.kind.number
    else:
        message.operator.CopyFrom(messages.Operator(**vars(op.kind)))
    for name, value in op.attributes.items():
        try:
            message.attributes[name].CopyFrom(_encode_attribute(value))
        except (TypeError, ValueError) as error:
            raise InvalidGraphOp(f"{op.label}: attribute {name}: {error}") from None
    return message


def _decode_op(message: messages.Op) -> Op:
    def ports(tensors: Sequence[messages.LogicalTensor]) -> list[LogicalTensor | None]:
        found = [None if tensor.omitted else decode_logical(tensor) for tensor in tensors]
        while found and found[-1] is None:
            found.pop()
        return found

    if message.WhichOneof("kind") is None:
        raise InvalidArguments(f"op {message.id} has no kind")
    named = Operator(message.operator.domain, message.operator.name, message.operator.version)
    return Op(
        message.id,
        named if message.HasField("operator") else OpKind(message.op_kind),
        ports(message.inputs),
        ports(message.outputs),
        name=message.name,
        attributes={name: _decode_attribute(value) for name, value in message.attributes.items()},
    )


def encode_graph(graph: Graph) -> messages.Graph:
    """Without its constants, which travel in their own ways."""
    return messages.Graph(
        engine_kind=graph.engine.number,
        fpmath_mode=graph.fpmath_mode.number,
        fpmath_applies_to_integers=graph.fpmath_applies_to_integers,
        ops=map(_encode_op, graph.ops),
        inputs=map(encode_logical, graph.inputs),
        outputs=map(encode_logical, graph.outputs),
    )


def add_constants(message: messages.Graph, graph: Graph) -> dict[bytes, NDArray[Any]]:
    """The small ones as data, and the others by their SHA-256. Returns those others."""
    digests = _digests({port: array for port, array in graph.constants.items() if array.nbytes > SMALL_CONSTANT_BYTES})
    for port, array in sorted(graph.constants.items()):
        message.constants.append(header(array, port) if port in digests else encode_array(array, port))
        if port in digests:
            message.constants[-1].sha256 = digests[port]
    return {digest: graph.constants[port] for port, digest in digests.items()}


def _digests(arrays: dict[int, NDArray[Any]]) -> dict[int, bytes]:
    """Hashing is most of the wait for a model that a server has cached, and it releases the GIL."""
    digests, waiting = dict.fromkeys(arrays, b""), iter(sorted(arrays, key=lambda port: -arrays[port].nbytes))

    def work() -> None:
        for port in waiting:
            digest = hashlib.sha256()
            for chunk in chunks(arrays[port]):
                digest.update(chunk)
            digests[port] = digest.digest()

    # Not an executor, which refuses work from a thread that outlives the main one.
    count = min(sum(array.nbytes for array in arrays.values()) // HASHED_BYTES_FOR_A_THREAD, os.cpu_count() or 1)
    helpers = [threading.Thread(target=work) for _ in range(count - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    return digests


def decode_graph(message: messages.Graph) -> Graph:
    """Without its constants."""
    if message.functions:
        raise Unimplemented("a graph's own functions are not supported")
    graph = Graph(
        map(_decode_op, message.ops),
        engine=Engine(message.engine_kind),
        inputs=map(decode_logical, message.inputs),
        outputs=map(decode_logical, message.outputs),
    )
    graph.set_fpmath_mode(FpmathMode(message.fpmath_mode), message.fpmath_applies_to_integers)
    return graph


def encode_partition(partition: Partition) -> messages.Partition:
    return messages.Partition(
        id=partition.id,
        op_ids=partition.op_ids,
        supported=partition.is_supported,
        input_ports=map(encode_logical, partition.input_ports),
        output_ports=map(encode_logical, partition.output_ports),
    )


def decode_partition(message: messages.Partition, graph: Graph) -> Partition:
    inputs, outputs = (tuple(map(decode_logical, ports)) for ports in (message.input_ports, message.output_ports))
    return Partition(message.id, tuple(message.op_ids), message.supported, inputs, outputs, graph)
