"""What ONNX's operators share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np

from graphkiln.errors import Unimplemented
from graphkiln.types import DataType
from graphkiln_kernels.ir import storage
from graphkiln_kernels.ir.scalars import DType

from ..library.arithmetic import cast
from ..library.tensor import Tensor
from ..schema import Function, Types, register

FLOATS = (DataType.f32, DataType.f16, DataType.bf16, DataType.f64)
INDICES = (DataType.s32, DataType.s64)
ALL_FLOATS = (*FLOATS, DataType.f8_e4m3, DataType.f8_e4m3fnuz, DataType.f8_e5m2, DataType.f8_e5m2fnuz)
INTEGERS = (*INDICES, DataType.s8, DataType.u8, DataType.s16, DataType.u16, DataType.u32, DataType.u64)
NUMBERS = (*FLOATS, *INTEGERS)
BOOLEANS = (DataType.boolean,)
ANY = tuple(DataType)

OLDEST_OPSET = 11

Flag: TypeAlias = Literal[0, 1]
# ONNX's numbers for f32, f16, f64 and bf16.
StashType: TypeAlias = Literal[1, 10, 11, 16]


def op(
    name: str, types: Types = ANY, *, since: int = OLDEST_OPSET, outputs: int | range = 1, **port_types: Types
) -> Callable[[Function], Function]:
    return register(("", name), types, port_types, outputs, since=since)


def unary(name: str, since: int, types: Types, meaning: str, function: Callable[[Tensor], Tensor]) -> None:
    """Register an operator with one input and no attributes."""

    def apply(x: Tensor) -> Tensor:
        return function(x)

    apply.__doc__ = meaning
    op(name, types, since=since)(apply)


def numbered_type(number: int) -> DType:
    if (dtype := DataType.from_onnx(number)) is None:
        raise Unimplemented(f"ONNX's data type {number} is not supported")
    return dtype.numpy


def stashed(x: Tensor, stash_type: StashType) -> Tensor:
    """`x` in a type that is at least as precise as its own, and as the one that statistics are asked to have."""
    return cast(x, np.promote_types(x.dtype, storage.widened(numbered_type(stash_type))))
