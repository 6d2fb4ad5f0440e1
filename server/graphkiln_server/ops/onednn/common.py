"""What oneDNN's op kinds share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, TypeAlias

from graphkiln.errors import InvalidShape
from graphkiln.types import DataType, OpKind

from ..library.context import same_size
from ..library.tensor import Tensor
from ..schema import Function, Types, register

FLOATS = (DataType.f32, DataType.bf16, DataType.f16)

DataFormat: TypeAlias = Literal["NCX", "NXC"]
AutoPad: TypeAlias = Literal["None", "SAME_UPPER", "SAME_LOWER", "VALID"]
AutoBroadcast: TypeAlias = Literal["none", "numpy"]


def op(
    kind: OpKind, types: Types = FLOATS, *, outputs: int | range = 1, results: Types = (), **port_types: Types
) -> Callable[[Function], Function]:
    return register(kind, types, port_types, outputs, result_types=results)


def check_shapes(reason: str, first: Tensor, *others: Tensor) -> None:
    for other in others:
        message = f"{reason}, so {first} and {other} must have one shape"
        if first.rank != other.rank:
            raise InvalidShape(message)
        for pair in zip(first.shape, other.shape, strict=True):
            same_size(*pair, message)


def channel_axis(data_format: DataFormat) -> int:
    return 1 if data_format == "NCX" else -1
