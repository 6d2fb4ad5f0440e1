"""Storage types: the narrow floats and integers, which kernels move and convert but never compute in.

NumPy's `kind` says nothing reliable about them, so ask here. Each element takes a byte at least.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]

F16: DType = np.dtype(np.float16)
BF16: DType = np.dtype(ml_dtypes.bfloat16)
E8M0: DType = np.dtype(ml_dtypes.float8_e8m0fnu)  # A power of two, with no sign and no zero.

_WIDER = {
    np.float32: (
        F16,
        BF16,
        E8M0,
        ml_dtypes.float8_e4m3fn,
        ml_dtypes.float8_e4m3fnuz,
        ml_dtypes.float8_e5m2,
        ml_dtypes.float8_e5m2fnuz,
        ml_dtypes.float6_e2m3fn,
        ml_dtypes.float6_e3m2fn,
        ml_dtypes.float4_e2m1fn,
    ),
    np.int8: (ml_dtypes.int4, ml_dtypes.int2),
    np.uint8: (ml_dtypes.uint4, ml_dtypes.uint2),
}
_WIDENED: dict[DType, DType] = {np.dtype(narrow): np.dtype(wide) for wide in _WIDER for narrow in _WIDER[wide]}


def is_narrow(dtype: DType) -> bool:
    return dtype in _WIDENED


def widened(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` is done in. It holds every value exactly."""
    return _WIDENED.get(dtype, dtype)


def is_float(dtype: DType) -> bool:
    return widened(dtype).kind == "f"


def unsigned(dtype: DType) -> DType:
    """The unsigned integer that takes as many bytes."""
    return np.dtype(f"u{dtype.itemsize}")


def bit_width(dtype: DType) -> int:
    """How many bits count, of the bytes that an element takes."""
    return int(facts(dtype).bits) if is_narrow(dtype) else 8 * dtype.itemsize


def limits(dtype: DType) -> tuple[float, float]:
    """The least and the greatest finite value."""
    if dtype.kind == "b":
        return 0, 1
    number = float if is_float(dtype) else int
    return number(facts(dtype).min), number(facts(dtype).max)


def code_of(value: Any, dtype: DType) -> int:
    """The bits that `dtype` holds `value` in."""
    with np.errstate(all="ignore"):
        return int.from_bytes(np.array(value).astype(dtype).tobytes(), "little")


def facts(dtype: DType) -> Any:
    """`finfo` or `iinfo`."""
    describe: Any = ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo
    return describe(dtype)


class FloatFormat:
    """A float with a sign and a range well inside that of f32, as conversions to and from f32 see it."""

    def __init__(self, dtype: DType) -> None:
        own, single = facts(dtype), np.dtype(np.float32)
        self.sign_place = bit_width(dtype) - 1
        self.dropped_bits = facts(single).nmant - own.nmant
        self.least, self.least_normal = float(own.smallest_subnormal), float(own.smallest_normal)
        self.greatest_code = code_of(own.max, dtype)
        # What the bits of a normal number gain, from the difference of the two biases.
        self.offset = code_of(self.least_normal, single) - (1 << facts(single).nmant)
        # Overflow gives infinity, or failing that NaN, or failing that the greatest value.
        self.overflow_code, self.nan_code = code_of(np.inf, dtype), code_of(np.nan, dtype)
        self.has_infinity = bool(np.isinf(dtype.type(np.inf)))
        # Those without it spend its code on NaN.
        self.has_negative_zero = code_of(-0.0, dtype) != 0
