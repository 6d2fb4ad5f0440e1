"""Unary and binary kinds."""

from collections.abc import Callable
from typing import Literal

from graphkiln.errors import InvalidGraphOp, InvalidShape
from graphkiln.types import DataType, OpKind

from ..library import arithmetic as math
from ..library.context import same_size
from ..library.tensor import Tensor, broadcast_shapes
from ..library.views import along_axis, broadcast_to
from .common import FLOATS, AutoBroadcast, DataFormat, channel_axis, op


def _unary(kind: OpKind, meaning: str, function: Callable[[Tensor], Tensor]) -> None:
    def unary(src: Tensor) -> Tensor:
        return function(src)

    unary.__doc__ = meaning
    op(kind)(unary)


_unary(OpKind.Abs, "The absolute value.", math.absolute)
_unary(OpKind.Exp, "The exponential.", math.exp)
_unary(OpKind.Log, "The natural logarithm.", math.log)
_unary(OpKind.Reciprocal, "`1 / src`.", lambda src: 1 / src)
_unary(OpKind.ReLU, "`max(src, 0)`.", math.relu)
_unary(OpKind.Round, "The nearest integer, with ties to even.", math.round_even)
_unary(OpKind.Sigmoid, "`1 / (1 + exp(-src))`.", math.sigmoid)
_unary(OpKind.Sqrt, "The square root.", math.sqrt)
_unary(OpKind.Square, "`src * src`.", lambda src: src * src)
_unary(OpKind.Tanh, "The hyperbolic tangent.", math.tanh)


@op(OpKind.Clamp)
def clamp(src: Tensor, *, min: float, max: float) -> Tensor:
    """`src`, held between `min` and `max`."""
    if min > max:
        raise InvalidGraphOp(f"min {min} must not be above max {max}")
    return math.clamp(src, min, max)


@op(OpKind.GELU)
def gelu(src: Tensor, *, mode: Literal["gelu_erf", "gelu_tanh"] = "gelu_erf") -> Tensor:
    """`src` times the normal distribution's cumulative function, or its approximation by tanh."""
    return math.gelu(src, by_tanh=mode == "gelu_tanh")


@op(OpKind.Pow)
def power(src: Tensor, *, beta: float) -> Tensor:
    """`src` to the power `beta`."""
    return math.power(src, beta)


def _check_broadcast(auto_broadcast: AutoBroadcast, first: Tensor, *others: Tensor) -> None:
    for other in others if auto_broadcast == "none" else ():
        message = f"auto_broadcast is 'none', so {first} and {other} must have one shape"
        if first.rank != other.rank:
            raise InvalidShape(message)
        for pair in zip(first.shape, other.shape, strict=True):
            same_size(*pair, message)


def _binary(kind: OpKind, meaning: str, function: Callable[[Tensor, Tensor], Tensor], *types: DataType) -> None:
    def binary(src_0: Tensor, src_1: Tensor, *, auto_broadcast: AutoBroadcast = "numpy") -> Tensor:
        _check_broadcast(auto_broadcast, src_0, src_1)
        return function(src_0, src_1)

    binary.__doc__ = meaning
    op(kind, (*FLOATS, *types))(binary)


_binary(OpKind.Add, "`src_0 + src_1`.", Tensor.__add__, DataType.s32)
_binary(OpKind.Divide, "`src_0 / src_1`.", Tensor.__truediv__)
_binary(OpKind.GreaterEqual, "`src_0 >= src_1`, as booleans.", Tensor.__ge__, DataType.s32)
_binary(OpKind.Maximum, "The larger of each pair.", math.maximum)
_binary(OpKind.Minimum, "The smaller of each pair.", math.minimum)
_binary(OpKind.Multiply, "`src_0 * src_1`.", Tensor.__mul__)
_binary(OpKind.Subtract, "`src_0 - src_1`.", Tensor.__sub__, DataType.s32)


@op(OpKind.Select, cond=[DataType.boolean])
def select(cond: Tensor, src_0: Tensor, src_1: Tensor, *, auto_broadcast: AutoBroadcast = "numpy") -> Tensor:
    """`src_0` where `cond` holds, and `src_1` elsewhere. `cond` cannot enlarge the result."""
    _check_broadcast(auto_broadcast, cond, src_0, src_1)
    return math.where(broadcast_to(cond, broadcast_shapes(src_0.shape, src_1.shape), "cond"), src_0, src_1)


@op(OpKind.BiasAdd)
def bias_add(src: Tensor, bias: Tensor, *, data_format: DataFormat = "NXC") -> Tensor:
    """`src` plus one value for each channel."""
    return src + along_axis(bias, src, channel_axis(data_format), "bias")
