"""Conversions to and from the storage types. A value of such a type is held as the integer of its bits."""

from __future__ import annotations

import math

from llvmlite import ir

from ..ir import storage
from ..ir.scalars import F32, F64, S32, U8, DType
from ..ir.storage import BF16, E8M0, F16, code_of
from . import features, vectors
from .values import Value, builder, constant, intrinsic, llvm_type, select

# The fields of an f32.
_FRACTION_BITS = 23
_BIAS = 127
_CONVERTED_LANES = 16


def _converts_halves() -> bool:
    """Without instructions for f16, LLVM would call a runtime library that is not there."""
    return features.has("f16c") or features.has("aarch64")


def widen(x: Value) -> Value:
    wide = storage.widened(x.dtype)
    if wide != F32:
        spare = 8 - storage.bit_width(x.dtype)
        return x.reinterpret(wide) << spare >> spare
    if x.dtype == F16 and _converts_halves():
        return Value(builder().fpext(builder().bitcast(x.raw, _halves(x.lanes)), llvm_type(F32, x.lanes)), F32, x.lanes)
    code = x.reinterpret(storage.unsigned(x.dtype)).to(S32)
    if x.dtype == BF16:
        return (code << 16).reinterpret(F32)
    if x.dtype == E8M0:
        power = select(code.equals(0), 2.0**-_BIAS, (code << _FRACTION_BITS).reinterpret(F32))
        return select(code.equals(code_of(math.nan, E8M0)), math.nan, power)
    return _decode(code, x.dtype)


def narrow(x: Value, dtype: DType) -> Value:
    """Floats round to nearest, with ties to even, and integers keep their low bits."""
    assert dtype != E8M0, "it has several ways to round, which ops spell out"
    if not storage.is_float(dtype):
        return (x.to(S32).to(U8) & (1 << storage.bit_width(dtype)) - 1).reinterpret(dtype)
    x = _as_f32(x)
    if dtype == F16 and _converts_halves():
        halves = builder().fptrunc(x.raw, _halves(x.lanes))
        return Value(builder().bitcast(halves, llvm_type(F16, x.lanes)), F16, x.lanes)
    if dtype == BF16 and features.has("avx512bf16") and x.lanes % _CONVERTED_LANES == 0:
        return vectors.in_registers(_to_bfloats, _CONVERTED_LANES, x)
    if dtype == BF16:
        code = select(x.equals(x), _round_off(x.reinterpret(S32), 16), code_of(math.nan, BF16))
    else:
        code = _encode(x, dtype)
    return code.to(storage.unsigned(dtype)).reinterpret(dtype)


def _to_bfloats(x: Value) -> Value:
    signature = ir.FunctionType(llvm_type(BF16, x.lanes), [x.raw.type])
    return Value(builder().asm(signature, "vcvtneps2bf16 $1, $0", "=v,v", [x.raw], side_effect=False), BF16, x.lanes)


def _halves(lanes: int) -> ir.Type:
    return ir.HalfType() if lanes == 1 else ir.VectorType(ir.HalfType(), lanes)


def _as_f32(x: Value) -> Value:
    """An inexact result is made odd, so that it is never taken for a tie when it is rounded again."""
    if x.dtype == F32 or x.dtype.itemsize < F32.itemsize:
        return x.to(F32)
    exact = x.to(F64)
    nearest = exact.to(F32)
    size, rounded_size = intrinsic("fabs", exact), intrinsic("fabs", nearest.to(F64))
    towards_zero = nearest.reinterpret(S32) - (rounded_size > size).to(S32)
    return (towards_zero | (~rounded_size.equals(size)).to(S32)).reinterpret(F32)


def _round_off(bits: Value, count: int) -> Value:
    """`bits` without the low `count` of them, to nearest with ties to even."""
    return (bits + ((1 << count - 1) - 1) + (bits >> count & 1)) >> count


def _decode(code: Value, dtype: DType) -> Value:
    form = storage.FloatFormat(dtype)
    magnitude = code & (1 << form.sign_place) - 1
    normal = ((magnitude << form.dropped_bits) + form.offset).reinterpret(F32)
    result = select(normal < form.least_normal, magnitude.to(F32) * form.least, normal)
    is_nan = magnitude > form.greatest_code if form.has_negative_zero else code.equals(form.nan_code)
    result = select(is_nan, math.nan, result)
    if form.has_infinity:
        result = select(magnitude.equals(form.overflow_code), math.inf, result)
    return (result.reinterpret(S32) | code >> form.sign_place << 31).reinterpret(F32)


def _encode(x: Value, dtype: DType) -> Value:
    form = storage.FloatFormat(dtype)
    size = intrinsic("fabs", x)
    # Floats as large as this are as far apart as the subnormals, so the addition does the rounding.
    rounder = constant(form.least * 2**_FRACTION_BITS, F32)
    subnormal = (size + rounder).reinterpret(S32) - rounder.reinterpret(S32)
    normal = _round_off(size.reinterpret(S32) - form.offset, form.dropped_bits)
    code = select(size < form.least_normal, subnormal, normal)
    code = select(x.equals(x), select(code > form.greatest_code, form.overflow_code, code), form.nan_code)
    signed = code | (x.reinterpret(S32) < 0).to(S32) << form.sign_place
    return signed if form.has_negative_zero else select(code.equals(0), 0, signed)
