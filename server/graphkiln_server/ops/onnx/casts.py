"""Operators that change a tensor's type."""

import math

from graphkiln.types import DataType
from graphkiln_kernels.ir import storage
from graphkiln_kernels.ir.scalars import DType

from ..library import arithmetic, conversions
from ..library.conversions import RoundMode
from ..library.tensor import Tensor
from .common import Flag, numbered_type, op

_WITHOUT_NEGATIVE_ZERO = (DataType.f8_e4m3fnuz, DataType.f8_e5m2fnuz)


def _convert(x: Tensor, dtype: DType, saturate: int, round_mode: RoundMode = "up") -> Tensor:
    if dtype == storage.E8M0:
        return conversions.to_power_of_two(x, round_mode, saturate=bool(saturate))
    if saturate and storage.is_float(dtype) and storage.bit_width(dtype) == 8:
        return conversions.saturating_cast(x, dtype)
    return arithmetic.cast(x, dtype)


def _convert_before_24(x: Tensor, dtype: DType, saturate: int) -> Tensor:
    if DataType.of(dtype) in _WITHOUT_NEGATIVE_ZERO and storage.is_float(x.dtype):
        x = conversions.widen(x)
        x = arithmetic.where(arithmetic.absolute(x).equals(math.inf), math.nan, x)
    return _convert(x, dtype, saturate)


@op("Cast", since=6)
def cast_before_24(x: Tensor, *, to: int, saturate: Flag = 1) -> Tensor:
    """`x` as the type that ONNX numbers `to`. An infinity becomes NaN in the fnuz types, even with `saturate`."""
    return _convert_before_24(x, numbered_type(to), saturate)


@op("Cast", since=24)
def cast(x: Tensor, *, to: int, saturate: Flag = 1, round_mode: RoundMode = "up") -> Tensor:
    """`x` as the type that ONNX numbers `to`. `saturate` concerns 8-bit floats alone, and `round_mode` e8m0."""
    return _convert(x, numbered_type(to), saturate, round_mode)


@op("CastLike", since=15)
def cast_like_before_24(x: Tensor, like: Tensor, *, saturate: Flag = 1) -> Tensor:
    """Cast, to the type of `like`."""
    return _convert_before_24(x, like.dtype, saturate)


@op("CastLike", since=24)
def cast_like(x: Tensor, like: Tensor, *, saturate: Flag = 1, round_mode: RoundMode = "up") -> Tensor:
    """Cast, to the type of `like`."""
    return _convert(x, like.dtype, saturate, round_mode)


@op("BitCast", since=26)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    """The bits of `x` as the type that ONNX numbers `to`, which must have as many."""
    return conversions.reinterpret(x, numbered_type(to))
