"""What ONNX's operators share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, TypeAlias

from graphkiln.types import DataType

from ..schema import Function, Types, register

FLOATS = (DataType.f32, DataType.f16, DataType.bf16, DataType.f64)
INDICES = (DataType.s32, DataType.s64)
NUMBERS = (*FLOATS, *INDICES, DataType.s8, DataType.u8, DataType.s16, DataType.u16, DataType.u32, DataType.u64)
BOOLEANS = (DataType.boolean,)
ANY = tuple(DataType)

OLDEST_OPSET = 11

Flag: TypeAlias = Literal[0, 1]


def op(
    name: str, types: Types = ANY, *, since: int = OLDEST_OPSET, outputs: int | range = 1, **port_types: Types
) -> Callable[[Function], Function]:
    return register(("", name), types, port_types, outputs, since)
