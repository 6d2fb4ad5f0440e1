"""Operators on single elements."""

import functools
from collections.abc import Callable
from typing import Literal

from graphkiln.errors import Unimplemented
from graphkiln.types import DataType

from ..library import arithmetic as math
from ..library.tensor import Tensor
from ..schema import Types
from .common import ANY, BOOLEANS, FLOATS, NUMBERS, Flag, op


def _unary(name: str, types: Types, meaning: str, function: Callable[[Tensor], Tensor]) -> None:
    def unary(x: Tensor) -> Tensor:
        return function(x)

    unary.__doc__ = meaning
    op(name, types)(unary)


_unary("Abs", NUMBERS, "The absolute value.", math.absolute)
_unary("Erf", FLOATS, "The error function.", math.erf)
_unary("Exp", FLOATS, "The exponential.", math.exp)
_unary("Identity", ANY, "`x` itself.", lambda x: x)
_unary("IsNaN", FLOATS, "Whether each element is NaN.", lambda x: ~x.equals(x))
_unary("Log", FLOATS, "The natural logarithm.", math.log)
_unary("Neg", NUMBERS, "`-x`.", Tensor.__neg__)
_unary("Not", BOOLEANS, "Logical negation.", Tensor.__invert__)
_unary("Reciprocal", FLOATS, "`1 / x`.", lambda x: 1 / x)
_unary("Relu", NUMBERS, "`max(x, 0)`.", math.relu)
_unary("Round", FLOATS, "The nearest integer, with ties to even.", math.round_even)
_unary("Sigmoid", FLOATS, "`1 / (1 + exp(-x))`.", math.sigmoid)
_unary("Sqrt", FLOATS, "The square root.", math.sqrt)
_unary("Tanh", FLOATS, "The hyperbolic tangent.", math.tanh)


def _binary(name: str, types: Types, meaning: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    def binary(a: Tensor, b: Tensor) -> Tensor:
        return function(a, b)

    binary.__doc__ = meaning
    op(name, types)(binary)


_binary("Add", NUMBERS, "`a + b`.", Tensor.__add__)
_binary("And", BOOLEANS, "Logical and.", Tensor.__and__)
_binary("Div", NUMBERS, "`a / b`. Integers round towards zero, and give zero for a zero divisor.", Tensor.__truediv__)
_binary("Equal", ANY, "`a == b`.", Tensor.equals)
_binary("Greater", NUMBERS, "`a > b`.", Tensor.__gt__)
_binary("GreaterOrEqual", NUMBERS, "`a >= b`.", Tensor.__ge__)
_binary("Less", NUMBERS, "`a < b`.", Tensor.__lt__)
_binary("LessOrEqual", NUMBERS, "`a <= b`.", Tensor.__le__)
_binary("Mul", NUMBERS, "`a * b`.", Tensor.__mul__)
_binary("Or", BOOLEANS, "Logical or.", Tensor.__or__)
_binary("Sub", NUMBERS, "`a - b`.", Tensor.__sub__)


@op("Max", NUMBERS)
def largest(*inputs: Tensor) -> Tensor:
    """The largest of the inputs, element by element."""
    return functools.reduce(math.maximum, inputs)


@op("Min", NUMBERS)
def smallest(*inputs: Tensor) -> Tensor:
    """The smallest of the inputs, element by element."""
    return functools.reduce(math.minimum, inputs)


@op("Clip", NUMBERS)
def clip(x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    """`x`, held between the limits that are given."""
    x = math.maximum(x, min) if min else x
    return math.minimum(x, max) if max else x


@op("Pow", FLOATS, y=NUMBERS)
def power(x: Tensor, y: Tensor) -> Tensor:
    """`x` to the power `y`."""
    return math.power(x, math.cast(y, x.dtype))


@op("Gelu", FLOATS, since=20)
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """`x` times the normal distribution's cumulative function, or its approximation by tanh."""
    return math.gelu(x, by_tanh=approximate == "tanh")


@op("Where", condition=BOOLEANS)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`x` where `condition` holds, and `y` elsewhere."""
    return math.where(condition, x, y)


@op("Cast")
def cast(x: Tensor, *, to: int, saturate: Flag = 1, round_mode: Literal["up", "down", "nearest"] = "up") -> Tensor:
    """`x` as the type that ONNX numbers `to`. `saturate` and `round_mode` concern 8-bit floats alone."""
    if (dtype := DataType.from_onnx(to)) is None:
        raise Unimplemented(f"ONNX's data type {to} is not supported")
    return math.cast(x, dtype.numpy)
