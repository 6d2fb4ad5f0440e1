"""Each scalar operation as vector code.

The coefficients are minimax fits of relative error, under 3e-8 before rounding to f32.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ..ir.scalars import F32, F64, S8, S16, S32, S64, U8, DType, Operation
from . import features, vectors
from .control import Variable, loop, stack, when
from .values import Operand, Value, at_least, at_most, call, constant, fma, intrinsic, llvm_type, select, shuffle, unify

_EXPM1_OVER_X = (1.0, 0.499999981, 0.16666506, 0.0416671362, 0.00836909594, 0.00138889322)
_LOG_RATIO_OVER_X = (2.0, 0.666668161, 0.399747786, 0.299260939)
_ERF_NUMERATOR = (1.12837915, 0.189667826, 0.0526682213, 0.00373839052, 0.000285063415, 2.06646832e-06)
_ERF_DENOMINATOR = (1.0, 0.501421516, 0.113819377, 0.0149143661, 0.00115738734, 3.82700337e-05)
_TANH_NUMERATOR = (1.0, 0.133810265, 0.00349558912, 2.06090982e-05, 1.33546821e-08)
_TANH_DENOMINATOR = (1.0, 0.467143421, 0.025876986, 0.000328563643, 7.77656707e-07)
_SIN_OVER_X = tuple((-1) ** term / math.factorial(2 * term + 1) for term in range(7))  # Taylor's.

# ln 2 in two parts, the first so short that its product with any exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this leaves a float's nearest integer in the low bits of the sum.
ROUNDER = 1.5 * 2**23
# Like ln 2, pi is in two parts, for angles up to the limit. `sin(math.pi)` is what `math.pi` lacks.
_PI_HIGH = math.floor(math.pi * 2**26) / 2**26
_PI_LOW = math.pi - _PI_HIGH + math.sin(math.pi)
_ANGLE_LIMIT = 2.0**22
_TABLE_LANES = 16
EXPONENT_BITS = 255 << 23


def from_libm(name: str, *operands: Value) -> Value:
    """One of C's functions, a lane at a time."""
    values = unify(*operands)
    dtype, lanes = values[0].dtype, values[0].lanes
    arrays = [stack(dtype, lanes) for _ in values]
    for array, value in zip(arrays, values, strict=True):
        array.store(value)
    with loop(lanes) as lane:
        raw = call(f"{name}f" if dtype == F32 else name, llvm_type(dtype), *(array[lane].raw for array in arrays))
        arrays[0][lane] = Value(raw, dtype)
    return arrays[0].load(lanes)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = constant(coefficients[-1], F32)
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def exp(x: Value) -> Value:
    """`2**n * exp(r)`, where `x = n ln 2 + r`."""
    if features.has("avx512f") and x.lanes % _TABLE_LANES == 0:
        return _exp_by_table(x)
    x = at_most(at_least(x, -88.0), 89.0)
    shifted = fma(x, math.log2(math.e), ROUNDER)
    n = shifted - ROUNDER
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    # 2**128 is no float, so the scale is 2**(n - 1), and the series is doubled. It is 0 for n = -126.
    twice = fma(_polynomial(r, [2 * term for term in _EXPM1_OVER_X]), r, 2.0)
    exponent = at_least(shifted, ROUNDER - 126).reinterpret(S32) + 126
    return twice * (exponent << 23).reinterpret(F32)


def _exp_by_table(x: Value) -> Value:
    """With `n` in 32nds, whose powers lie in two registers, `r` is so small that three terms do."""
    steps = 2 * _TABLE_LANES
    x = at_least(x, -104.0)
    shifted = fma(x, math.log2(math.e), ROUNDER / steps)
    n = shifted - ROUNDER / steps
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    low, high = vectors.split(vectors.of([2 ** (step / steps) for step in range(steps)], F32), _TABLE_LANES)

    def look_up(step: Value) -> Value:
        return _instruction("vpermi2var.ps", F32, low, step, high)

    def scale(value: Value, power: Value) -> Value:
        """By two to the floor of `power`. An infinite power gives infinity even from NaN, so `x` needs no ceiling."""
        return _instruction("mask.scalef.ps", F32, value, power, value, constant(-1, S16), constant(4, S32))

    fraction = vectors.in_registers(look_up, _TABLE_LANES, shifted.reinterpret(S32))
    # The slope is raised to stand in for the cubic term.
    product = fma(fraction * r, fma(r, 0.5, 1 + (math.log(2) / (2 * steps)) ** 2 / 8), fraction)
    return vectors.in_registers(scale, _TABLE_LANES, product, n)


def _instruction(name: str, result: DType, *operands: Value) -> Value:
    """One of AVX-512's, which fills a register."""
    lanes = _TABLE_LANES * F32.itemsize // result.itemsize
    raw = call(f"llvm.x86.avx512.{name}.512", llvm_type(result, lanes), *(operand.raw for operand in operands))
    return Value(raw, result, lanes)


def nearest_integer(x: Value, dtype: DType) -> Value:
    """Rounded, and held in range. AVX-512 has saturating packs that make bytes of four registers in a few steps."""
    if x.dtype != F32 or dtype not in (U8, S8) or x.lanes != 4 * _TABLE_LANES or not features.has("avx512bw"):
        return intrinsic("roundeven", x).to(dtype)

    # What is out of range, or NaN, converts to the lowest integer.
    held = at_most(x if dtype == U8 else select(x.equals(x), x, 0), 255)
    unmasked = constant(0, S32).spread(_TABLE_LANES), constant(-1, S16), constant(4, S32)
    words = [_instruction("mask.cvtps2dq", S32, part, *unmasked) for part in vectors.split(held, _TABLE_LANES)]
    halves = (_instruction("packssdw", S16, *words[first : first + 2]) for first in (0, 2))
    packed = _instruction("packuswb" if dtype == U8 else "packsswb", dtype, *halves)
    # Each quarter of the register then has four bytes from each of the four.
    return shuffle(packed, packed, [lane // 4 % 4 * 16 + lane // 16 * 4 + lane % 4 for lane in range(x.lanes)])


def log(x: Value) -> Value:
    """`n ln 2 + 2 atanh((m - 1) / (m + 1))`, where `x = m 2**n` and `m` is near 1."""
    bits = x.reinterpret(S32)
    exponent = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> 23
    m = (bits - (exponent << 23)).reinterpret(F32)
    ratio, n = (m - 1.0) / (m + 1.0), exponent.to(F32)
    result = fma(n, _LN2_HIGH, fma(ratio, _polynomial(ratio * ratio, _LOG_RATIO_OVER_X), n * _LN2_LOW))
    special = select(x.equals(0), constant(-math.inf, F32), select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, special)


def expm1(x: Value) -> Value:
    return select(absolute(x) < math.log(2) / 2, x * _polynomial(x, _EXPM1_OVER_X), exp(x) - 1.0)


def log1p(x: Value) -> Value:
    """The logarithm of the rounded sum, scaled by how much of `x` the sum kept."""
    kept = (x + 1.0) - 1.0
    return select(kept.equals(0) | x.equals(math.inf), x, log(x + 1.0) * (x / kept))


def _odd_ratio(x: Value, limit: float, numerator: Sequence[float], denominator: Sequence[float]) -> Value:
    """An odd function that is ±1 past `limit`. There the ratio is held still, and `x` takes it over 1."""
    square = at_most(x * x, limit * limit)
    return at_most(at_least(x * _polynomial(square, numerator) / _polynomial(square, denominator), -1.0), 1.0)


def erf(x: Value) -> Value:
    return _odd_ratio(x, 3.9, _ERF_NUMERATOR, _ERF_DENOMINATOR)


def tanh(x: Value) -> Value:
    return _odd_ratio(x, 9.0, _TANH_NUMERATOR, _TANH_DENOMINATOR)


def _wave(x: Value, name: str, phase: float) -> Value:
    """`sin(x + phase pi)`, as `±sin(r)`, where `x + phase pi = n pi + r`. It takes f64 to find `r` near a zero."""
    shifted = fma(x.to(F64), 1 / math.pi, phase) + ROUNDER * 2**29
    turns = shifted - ROUNDER * 2**29 - phase
    r = fma(turns, -_PI_LOW, fma(turns, -_PI_HIGH, x.to(F64))).to(F32)
    sine = at_most(at_least(r * _polynomial(r * r, _SIN_OVER_X), -1.0), 1.0)
    result = Variable((sine.reinterpret(S32) ^ (shifted.reinterpret(S64).to(S32) << 31)).reinterpret(F32))
    huge = absolute(x) > _ANGLE_LIMIT
    with when(huge.any()):
        result.value = select(huge, from_libm(name, x), result.value)
    return result.value


def power(base: Value, exponent: Value) -> Value:
    """C's `pow`, with its rules for signs, zeros and ones."""
    magnitude = absolute(base)
    result = select(magnitude.equals(1) & exponent.equals(exponent), 1.0, exp(exponent * log(magnitude)))
    whole = intrinsic("roundeven", exponent).equals(exponent)
    odd = whole & ~intrinsic("roundeven", exponent * 0.5).equals(exponent * 0.5)
    result = select(odd, intrinsic("copysign", result, base), result)
    result = select((base < 0) & (base > -math.inf) & ~whole, math.nan, result)
    return select(exponent.equals(0) | base.equals(1), 1.0, result)


def whole_power(base: Value, exponent: Value) -> Value:
    """By repeated squaring. A negative exponent gives the reciprocal, rounded towards zero."""
    base, exponent = unify(base, exponent)
    result, square = Variable(constant(1, base.dtype).spread(base.lanes)), Variable(base)
    with loop(8 * base.dtype.itemsize) as bit:
        result.value = select((exponent >> bit.to(base.dtype) & 1).equals(1), result.value * square.value, result.value)
        square.value = square.value * square.value
    return select((exponent < 0) & ~absolute(base).equals(1), 0, result.value)


def absolute(x: Value) -> Value:
    return intrinsic("fabs", x) if x.dtype.kind == "f" else select(x < 0, -x, x)


def divide(left: Value, right: Value) -> Value:
    if left.dtype.kind == "f":
        return left / right
    # The hardware traps on a zero divisor, and on the lowest integer over -1.
    zero = right.equals(0)
    if left.dtype.kind == "u":
        return select(zero, 0, left / select(zero, 1, right))
    trapping = zero | right.equals(-1)
    return select(trapping, left * right, left / select(trapping, 1, right))


def remainder(left: Value, right: Value) -> Value:
    if left.dtype.kind == "f":
        return from_libm("fmod", left, right)
    return select(right.equals(0), 0, left - divide(left, right) * right)


def _shift(shift: Callable[[Value, Operand], Value]) -> Callable[[Value, Value], Value]:
    """LLVM leaves a shift by the whole width undefined, so that takes two steps."""

    def shifted(x: Value, count: Value) -> Value:
        last = 8 * x.dtype.itemsize - 1
        return select((count >= 0) & (count <= last), shift(x, count & last), shift(shift(x, last), 1))

    return shifted


def _transcendental(name: str, for_f32: Callable[..., Value]) -> Callable[..., Value]:
    """The approximations here are for f32 alone."""
    return lambda *operands: for_f32(*operands) if operands[0].dtype == F32 else from_libm(name, *operands)


def _keeping_nan(extreme: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda left, right: select(right.equals(right), extreme(left, right), right)


OPERATIONS: dict[Operation, Callable[..., Value]] = {
    Operation.ADD: Value.__add__,
    Operation.SUBTRACT: Value.__sub__,
    Operation.MULTIPLY: Value.__mul__,
    Operation.MULTIPLY_ADD: fma,
    Operation.DIVIDE: divide,
    Operation.REMAINDER: remainder,
    Operation.MAXIMUM: _keeping_nan(at_least),
    Operation.MINIMUM: _keeping_nan(at_most),
    Operation.LESS: Value.__lt__,
    Operation.LESS_EQUAL: Value.__le__,
    Operation.EQUAL: Value.equals,
    Operation.AND: Value.__and__,
    Operation.OR: Value.__or__,
    Operation.XOR: Value.__xor__,
    Operation.NOT: Value.__invert__,
    Operation.SHIFT_LEFT: _shift(Value.__lshift__),
    Operation.SHIFT_RIGHT: _shift(Value.__rshift__),
    Operation.SELECT: select,
    Operation.REINTERPRET: lambda x, like: x.reinterpret(like.dtype),
    Operation.ABSOLUTE: absolute,
    Operation.ROUND: lambda x: intrinsic("roundeven", x),
    Operation.FLOOR: lambda x: intrinsic("floor", x),
    Operation.CEIL: lambda x: intrinsic("ceil", x),
    Operation.SQRT: lambda x: intrinsic("sqrt", x),
    Operation.EXP: _transcendental("exp", exp),
    Operation.LOG: _transcendental("log", log),
    Operation.EXPM1: _transcendental("expm1", expm1),
    Operation.LOG1P: _transcendental("log1p", log1p),
    Operation.ERF: _transcendental("erf", erf),
    Operation.TANH: _transcendental("tanh", tanh),
    Operation.POWER: lambda x, y: (_transcendental("pow", power) if x.dtype.kind == "f" else whole_power)(x, y),
    Operation.SIN: _transcendental("sin", lambda x: _wave(x, "sin", 0.0)),
    Operation.COS: _transcendental("cos", lambda x: _wave(x, "cos", 0.5)),
    Operation.TAN: functools.partial(from_libm, "tan"),
    Operation.ASIN: functools.partial(from_libm, "asin"),
    Operation.ACOS: functools.partial(from_libm, "acos"),
    Operation.ATAN: functools.partial(from_libm, "atan"),
    Operation.SINH: functools.partial(from_libm, "sinh"),
    Operation.COSH: functools.partial(from_libm, "cosh"),
    Operation.ASINH: functools.partial(from_libm, "asinh"),
    Operation.ACOSH: functools.partial(from_libm, "acosh"),
    Operation.ATANH: functools.partial(from_libm, "atanh"),
}


def across_lanes(operation: Operation, registers: Sequence[Value]) -> Value:
    """One value from all the lanes, combined half with half."""
    vector = functools.reduce(OPERATIONS[operation], registers)
    while (half := vector.lanes // 2) > 0:
        low, high = (shuffle(vector, vector, range(start, start + half)) for start in (0, half))
        vector = OPERATIONS[operation](low, high)
    return vector
