"""The protocol's tensors as ours, and back."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln import wire
from graphkiln.errors import InvalidArguments, InvalidDataType, Unimplemented
from graphkiln.types import DataType

from ...runtime.arrays import Array
from ...runtime.memory import Buffer

# By the protocol's name: our type, and the field that may list its elements.
_TYPES = {
    "BOOL": (DataType.boolean, "bool_contents"),
    "UINT8": (DataType.u8, "uint_contents"),
    "UINT16": (DataType.u16, "uint_contents"),
    "UINT32": (DataType.u32, "uint_contents"),
    "UINT64": (DataType.u64, "uint64_contents"),
    "INT8": (DataType.s8, "int_contents"),
    "INT16": (DataType.s16, "int_contents"),
    "INT32": (DataType.s32, "int_contents"),
    "INT64": (DataType.s64, "int64_contents"),
    "FP16": (DataType.f16, None),
    "BF16": (DataType.bf16, None),
    "FP32": (DataType.f32, "fp32_contents"),
    "FP64": (DataType.f64, "fp64_contents"),
}
NAMES = {dtype: name for name, (dtype, _) in _TYPES.items()}
# Triton's ways to pass something other than the tensor itself. Ignoring one would give a wrong answer.
_REFUSED_PARAMETERS = ("shared_memory_region", "classification")


def check_parameters(tensor: Any) -> None:
    for name in _REFUSED_PARAMETERS:
        if name in tensor.parameters:
            raise Unimplemented(f"tensor {tensor.name[:80]!r} has the parameter {name}, which is not supported")


def decode(tensor: Any, raw: bytes | None) -> Array:
    check_parameters(tensor)
    label = f"input {tensor.name[:80]!r}"
    if tensor.datatype not in _TYPES:
        raise InvalidDataType(f"{label} has the type {tensor.datatype[:80]!r}, which is not one of {', '.join(_TYPES)}")
    (dtype, field), shape = _TYPES[tensor.datatype], tuple(tensor.shape)
    needed = wire.byte_count(dtype, shape)
    if raw is None:
        if field is None:
            raise InvalidArguments(f"{label} is {tensor.datatype}, which can only come in raw_input_contents")
        try:
            raw = np.fromiter(getattr(tensor.contents, field), dtype.numpy).tobytes()
        except OverflowError as error:
            raise InvalidArguments(f"{label}: {error}") from None
    elif tensor.contents.ListFields():
        raise InvalidArguments(f"{label} has both contents and raw_input_contents")
    if len(raw) != needed:
        raise InvalidArguments(f"{label}: {tensor.datatype}{list(shape)} takes {needed} bytes, but {len(raw)} came")
    return Array(dtype, shape, Buffer.holding(raw, "an input"))


def encode(name: str, array: Array, response: Any) -> None:
    if array.dtype not in NAMES:
        raise Unimplemented(f"output {name!r} is {array.dtype}, which this protocol has no name for")
    response.outputs.add(name=name, datatype=NAMES[array.dtype], shape=array.shape)
    response.raw_output_contents.append(array.in_order().buffer.bytes.tobytes())
