"""Changes of type that are more than a plain cast."""

from __future__ import annotations

import functools
import math
from typing import Literal, TypeAlias

from graphkiln.errors import InvalidDataType
from graphkiln.types import DataType
from graphkiln_kernels.ir import scalars, storage
from graphkiln_kernels.ir.scalars import BOOLEAN, F32, S32, S64, U8, DType, Operation
from graphkiln_kernels.ir.storage import E8M0, code_of

from .arithmetic import cast, clamp, minimum, round_even, shift_right, where
from .tensor import Tensor, elementwise, full

RoundMode: TypeAlias = Literal["up", "down", "nearest"]


def widen(x: Tensor) -> Tensor:
    """`x` in the type that arithmetic on it is done in."""
    return cast(x, storage.widened(x.dtype))


def saturating_cast(x: Tensor, dtype: DType) -> Tensor:
    """The nearest finite value of a narrow float or of an integer type, with ties to even."""
    x = widen(x) if storage.is_float(x.dtype) else cast(x, F32)
    x = x if storage.is_float(dtype) else round_even(x)
    return cast(clamp(x, *storage.limits(dtype)) if storage.is_narrow(dtype) else x, dtype)


def to_integers(x: Tensor, dtype: DType) -> Tensor:
    """Like `saturating_cast`, but integers do not go through a float."""
    if storage.is_float(x.dtype):
        return saturating_cast(x, dtype)
    return cast(clamp(cast(x, S64), *storage.limits(dtype)), dtype)


def reinterpret(x: Tensor, dtype: DType) -> Tensor:
    """The same bits as another type."""
    if storage.bit_width(x.dtype) != storage.bit_width(dtype):
        raise InvalidDataType(f"{x} and {DataType.of(dtype)} must have as many bits")
    if x.dtype == BOOLEAN:
        return reinterpret(cast(x, U8), dtype)
    if dtype == BOOLEAN:
        return cast(reinterpret(x, U8), dtype)
    return elementwise(functools.partial(scalars.apply, Operation.REINTERPRET), dtype, x, 0)


def to_power_of_two(x: Tensor, mode: RoundMode, *, saturate: bool) -> Tensor:
    """The magnitude of `x` as e8m0, whose code is the exponent of an f32. To nearest, ties go up."""
    bits = reinterpret(cast(x, F32), S32) & full([], 2**31 - 1, S32)
    least, greatest = (code_of(limit, F32) for limit in storage.limits(E8M0))
    step, nan = 2 * least, code_of(math.nan, E8M0)
    carry = {"up": step - 1, "down": 0, "nearest": step // 2}[mode]
    code = shift_right(minimum(bits, greatest) + carry, step.bit_length() - 1)
    # The least value is subnormal as an f32, so the step from it to the next is half as long.
    code = where(bits < step - carry // 2, 0, code)
    invalid = bits > code_of(math.inf, F32) if saturate else (bits < least) | (bits > greatest)
    return reinterpret(cast(where(invalid, nan, code), U8), E8M0)
