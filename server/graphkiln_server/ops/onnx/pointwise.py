"""Arithmetic and logic on single elements."""

import functools
from collections.abc import Callable
from typing import Literal

import numpy as np

from graphkiln_kernels.ir.scalars import F64, S64, Operation

from ..library import arithmetic as math
from ..library.conversions import widen
from ..library.tensor import Tensor, pointwise
from ..schema import Types
from .common import ALL_FLOATS, ANY, BOOLEANS, FLOATS, INTEGERS, NUMBERS, Flag, op, unary

unary("Abs", 6, NUMBERS, "The absolute value.", math.absolute)
unary("BitwiseNot", 18, INTEGERS, "Each bit flipped.", Tensor.__invert__)
unary("Identity", 1, ANY, "`x` itself.", lambda x: x)
unary("IsNaN", 9, ALL_FLOATS, "Whether each element is NaN.", lambda x: ~x.equals(x))
unary("Neg", 6, NUMBERS, "`-x`.", Tensor.__neg__)
unary("Not", 1, BOOLEANS, "Logical negation.", Tensor.__invert__)
unary("Reciprocal", 6, FLOATS, "`1 / x`.", lambda x: 1 / x)
unary("Sign", 9, NUMBERS, "-1, 0 or 1.", math.sign)


def _of_floats(name: str, since: int, meaning: str, operation: Operation) -> None:
    unary(name, since, FLOATS, meaning, functools.partial(pointwise, operation))


_of_floats("Acos", 7, "The inverse cosine.", Operation.ACOS)
_of_floats("Acosh", 9, "The inverse hyperbolic cosine.", Operation.ACOSH)
_of_floats("Asin", 7, "The inverse sine.", Operation.ASIN)
_of_floats("Asinh", 9, "The inverse hyperbolic sine.", Operation.ASINH)
_of_floats("Atan", 7, "The inverse tangent.", Operation.ATAN)
_of_floats("Atanh", 9, "The inverse hyperbolic tangent.", Operation.ATANH)
_of_floats("Ceil", 6, "The least integer that is not below `x`.", Operation.CEIL)
_of_floats("Cos", 7, "The cosine.", Operation.COS)
_of_floats("Cosh", 9, "The hyperbolic cosine.", Operation.COSH)
_of_floats("Erf", 9, "The error function.", Operation.ERF)
_of_floats("Exp", 6, "The exponential.", Operation.EXP)
_of_floats("Expm1", 29, "`exp(x) - 1`, accurate near zero.", Operation.EXPM1)
_of_floats("Floor", 6, "The greatest integer that is not above `x`.", Operation.FLOOR)
_of_floats("Log", 6, "The natural logarithm.", Operation.LOG)
_of_floats("Log1p", 29, "`log(1 + x)`, accurate near zero.", Operation.LOG1P)
_of_floats("Round", 11, "The nearest integer, with ties to even.", Operation.ROUND)
_of_floats("Sin", 7, "The sine.", Operation.SIN)
_of_floats("Sinh", 9, "The hyperbolic sine.", Operation.SINH)
_of_floats("Sqrt", 6, "The square root.", Operation.SQRT)
_of_floats("Tan", 7, "The tangent.", Operation.TAN)
_of_floats("Tanh", 6, "The hyperbolic tangent.", Operation.TANH)


def _binary(name: str, since: int, types: Types, meaning: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    def binary(a: Tensor, b: Tensor) -> Tensor:
        return function(a, b)

    binary.__doc__ = meaning
    op(name, types, since=since)(binary)


_binary("Add", 7, NUMBERS, "`a + b`.", Tensor.__add__)
_binary("And", 7, BOOLEANS, "Logical and.", Tensor.__and__)
_binary("BitwiseAnd", 18, INTEGERS, "`a & b`.", Tensor.__and__)
_binary("BitwiseOr", 18, INTEGERS, "`a | b`.", Tensor.__or__)
_binary("BitwiseXor", 18, INTEGERS, "`a ^ b`.", math.xor)
_binary("Div", 7, NUMBERS, "`a / b`. Integers round towards zero, and a zero divisor gives zero.", Tensor.__truediv__)
_binary("Equal", 7, ANY, "`a == b`.", Tensor.equals)
_binary("Greater", 7, NUMBERS, "`a > b`.", Tensor.__gt__)
_binary("GreaterOrEqual", 11, NUMBERS, "`a >= b`.", Tensor.__ge__)
_binary("Less", 7, NUMBERS, "`a < b`.", Tensor.__lt__)
_binary("LessOrEqual", 11, NUMBERS, "`a <= b`.", Tensor.__le__)
_binary("Mul", 7, NUMBERS, "`a * b`.", Tensor.__mul__)
_binary("Or", 7, BOOLEANS, "Logical or.", Tensor.__or__)
_binary("Sub", 7, NUMBERS, "`a - b`.", Tensor.__sub__)
_binary("Xor", 7, BOOLEANS, "Whether just one of the two holds.", math.xor)


@op("Max", NUMBERS, since=6)
def largest(*inputs: Tensor) -> Tensor:
    """The largest of the inputs, element by element."""
    return functools.reduce(math.maximum, inputs)


@op("Min", NUMBERS, since=6)
def smallest(*inputs: Tensor) -> Tensor:
    """The smallest of the inputs, element by element."""
    return functools.reduce(math.minimum, inputs)


@op("Sum", FLOATS, since=6)
def total(*inputs: Tensor) -> Tensor:
    """The sum of the inputs, element by element."""
    return functools.reduce(Tensor.__add__, inputs)


@op("Mean", FLOATS, since=6)
def mean(*inputs: Tensor) -> Tensor:
    """The mean of the inputs, element by element."""
    return total(*inputs) / len(inputs)


@op("Clip", FLOATS, since=6)
def clip_by_attribute(x: Tensor, *, min: float = -3.4028234e38, max: float = 3.4028234e38) -> Tensor:
    """`x`, held between the limits."""
    return math.clamp(x, min, max)


@op("Clip", NUMBERS)
def clip(x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    """`x`, held between the limits that are given."""
    x = math.maximum(x, min) if min else x
    return math.minimum(x, max) if max else x


@op("Pow", NUMBERS, since=7, y=NUMBERS)
def power(x: Tensor, y: Tensor) -> Tensor:
    """`x` to the power `y`, in the type of `x`. Integers round towards zero."""
    common = x.dtype if x.dtype.kind == "f" else F64 if y.dtype.kind == "f" else S64
    return math.cast(math.power(math.cast(x, common), math.cast(y, common)), x.dtype)


@op("Mod", NUMBERS, since=10)
def modulo(a: Tensor, b: Tensor, *, fmod: Flag = 0) -> Tensor:
    """The remainder, with the sign of `b`, or with `fmod` that of `a`. For integers a zero divisor gives zero."""
    return math.remainder(a, b) if fmod else math.modulo(a, b)


@op("BitShift", INTEGERS)
def bit_shift(x: Tensor, y: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    """`x` shifted by `y` bits. A count that is negative, or the width or more, shifts every bit out."""
    return math.shift_left(x, y) if direction == "LEFT" else math.shift_right(x, y)


@op("IsInf", ALL_FLOATS, since=10)
def is_infinite(x: Tensor, *, detect_negative: Flag = 1, detect_positive: Flag = 1) -> Tensor:
    """Whether each element is an infinity of a sign that is asked for."""
    # Widened, as not every narrow float has an infinity to compare with. Nothing equals NaN.
    x = widen(x)
    return x.equals(-np.inf if detect_negative else np.nan) | x.equals(np.inf if detect_positive else np.nan)


@op("Where", since=9, condition=BOOLEANS)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`x` where `condition` holds, and `y` elsewhere."""
    return math.where(condition, x, y)
