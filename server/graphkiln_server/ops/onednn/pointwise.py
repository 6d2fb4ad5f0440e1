"""Unary and binary kinds."""

from collections.abc import Callable
from typing import Literal

from graphkiln.types import DataType, OpKind
from graphkiln_kernels.ir.scalars import F32, S32, S64, DType

from ..library import activations
from ..library import arithmetic as math
from ..library.conversions import to_integers
from ..library.tensor import Tensor, broadcast_shapes
from ..library.views import along_axis, broadcast_to, unsqueeze
from ..schema import Types
from .common import FLOATS, AutoBroadcast, DataFormat, channel_axis, channels_of, check_shapes, op
from .rules import rule, type_rule

ORDERED_BOUNDS = rule("min must not be above max", lambda min, max: min <= max)


def _unary(kind: OpKind, meaning: str, function: Callable[[Tensor], Tensor]) -> None:
    def unary(src: Tensor) -> Tensor:
        return function(src)

    unary.__doc__ = meaning
    op(kind)(unary)


_unary(OpKind.Abs, "The absolute value.", math.absolute)
_unary(OpKind.Exp, "The exponential.", math.exp)
_unary(OpKind.HardSwish, "`src * clamp(src / 6 + 1 / 2, 0, 1)`.", activations.hard_swish)
_unary(OpKind.Log, "The natural logarithm.", math.log)
_unary(OpKind.Mish, "`src * tanh(log(1 + exp(src)))`.", activations.mish)
_unary(OpKind.Reciprocal, "`1 / src`.", lambda src: 1 / src)
_unary(OpKind.ReLU, "`max(src, 0)`.", math.relu)
_unary(OpKind.Round, "The nearest integer, with ties to even.", math.round_even)
_unary(OpKind.Sigmoid, "`1 / (1 + exp(-src))`.", math.sigmoid)
_unary(OpKind.Sqrt, "The square root.", math.sqrt)
_unary(OpKind.Square, "`src * src`.", lambda src: src * src)
_unary(OpKind.Tanh, "The hyperbolic tangent.", math.tanh)


@op(OpKind.Clamp)
@ORDERED_BOUNDS
def clamp(src: Tensor, *, min: float, max: float) -> Tensor:
    """`src`, held between `min` and `max`."""
    return math.clamp(src, min, max)


@op(OpKind.GELU)
def gelu(src: Tensor, *, mode: Literal["gelu_erf", "gelu_tanh"] = "gelu_erf") -> Tensor:
    """`src` times the normal distribution's cumulative function, or its approximation by tanh."""
    return math.gelu(src, by_tanh=mode == "gelu_tanh")


@op(OpKind.Pow)
def power(src: Tensor, *, beta: float) -> Tensor:
    """`src` to the power `beta`."""
    return math.power(src, beta)


@op(OpKind.Elu)
@rule("alpha must not be negative", lambda alpha: alpha >= 0)
def elu(src: Tensor, *, alpha: float) -> Tensor:
    """`src` above zero, and `alpha * (exp(src) - 1)` elsewhere."""
    return activations.elu(src, alpha)


@op(OpKind.HardSigmoid)
def hard_sigmoid(src: Tensor, *, alpha: float, beta: float) -> Tensor:
    """`alpha * src + beta`, held between 0 and 1."""
    return activations.hard_sigmoid(src, alpha, beta)


@op(OpKind.LeakyReLU)
def leaky_relu(src: Tensor, *, alpha: float) -> Tensor:
    """`alpha * src` below zero, and `src` elsewhere."""
    return activations.leaky_relu(src, alpha)


@op(OpKind.SoftPlus)
@rule("beta must not be zero", lambda beta: beta != 0)
def softplus(src: Tensor, *, beta: float = 1.0) -> Tensor:
    """`log(1 + exp(beta * src)) / beta`."""
    return activations.softplus(beta * src) / beta


def aligned_slope(slope: Tensor, src: Tensor, axis: int) -> Tensor:
    """`slope` with the rank of `src`, which it must broadcast to. A vector runs along `axis`."""
    if slope.rank == 1 and src.rank > 1:
        slope = unsqueeze(slope, range(1, src.rank - src.axis(axis)))
    broadcast_to(slope, src.shape, "the slope")
    return unsqueeze(slope, range(src.rank - slope.rank))


@op(OpKind.PReLU)
def parametric_relu(
    src: Tensor, slope: Tensor, *, data_format: DataFormat = "NXC", per_channel_broadcast: bool = True
) -> Tensor:
    """`slope * src` below zero, and `src` elsewhere. A vector of slopes runs along the channels, or the last axis."""
    axis = channel_axis(data_format) if per_channel_broadcast else -1
    return activations.leaky_relu(src, aligned_slope(slope, src, axis))


@op(OpKind.TypeCast, results=FLOATS)
@rule("its output must be declared with the type to convert to", lambda result: result.dtype in FLOATS)
@type_rule("it converts between f32 and f16 or bf16", lambda src, result: [src, result].count(DataType.f32) == 1)
def type_cast(src: Tensor, *, result_type: DType) -> Tensor:
    """`src` as the type that the result is declared with: between f32 and either f16 or bf16."""
    return math.cast(src, result_type)


def _check_broadcast(auto_broadcast: AutoBroadcast, *operands: Tensor) -> None:
    if auto_broadcast == "none":
        check_shapes("auto_broadcast is 'none'", *operands)


def _binary(kind: OpKind, meaning: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    def binary(src_0: Tensor, src_1: Tensor, *, auto_broadcast: AutoBroadcast = "numpy") -> Tensor:
        _check_broadcast(auto_broadcast, src_0, src_1)
        return function(src_0, src_1)

    binary.__doc__ = meaning
    op(kind)(binary)


def _mixed(kind: OpKind, meaning: str, function: Callable[[Tensor, Tensor], Tensor], types: Types = FLOATS) -> None:
    def mixed(src_0: Tensor, src_1: Tensor, *, auto_broadcast: AutoBroadcast = "numpy", result_type: DType) -> Tensor:
        _check_broadcast(auto_broadcast, src_0, src_1)
        common = F32 if F32 in (src_0.dtype, src_1.dtype) else S64
        result = function(math.cast(src_0, common), math.cast(src_1, common))
        return to_integers(result, S32) if result_type == S32 else math.cast(result, result_type)

    mixed.__doc__ = f"{meaning} Each port has a type of its own."
    op(kind, types, results=types, src_1=types)(mixed)


_WITH_S32 = (*FLOATS, DataType.s32)

_mixed(OpKind.Add, "`src_0 + src_1`.", Tensor.__add__, _WITH_S32)
_mixed(OpKind.Divide, "`src_0 / src_1`.", Tensor.__truediv__)
_mixed(OpKind.Multiply, "`src_0 * src_1`.", Tensor.__mul__)
_mixed(OpKind.Subtract, "`src_0 - src_1`.", Tensor.__sub__, _WITH_S32)
_binary(OpKind.Maximum, "The larger of each pair.", math.maximum)
_binary(OpKind.Minimum, "The smaller of each pair.", math.minimum)
_binary(OpKind.SquaredDifference, "`(src_0 - src_1) ** 2`.", lambda first, second: math.power(first - second, 2))


@op(OpKind.GreaterEqual, _WITH_S32, results=[DataType.boolean])
@type_rule("the inputs must share one type", lambda src_0, src_1: src_0 is src_1)
def greater_equal(src_0: Tensor, src_1: Tensor, *, auto_broadcast: AutoBroadcast = "numpy") -> Tensor:
    """`src_0 >= src_1`, as booleans."""
    _check_broadcast(auto_broadcast, src_0, src_1)
    return src_0 >= src_1


@op(OpKind.Select, cond=[DataType.boolean])
def select(cond: Tensor, src_0: Tensor, src_1: Tensor, *, auto_broadcast: AutoBroadcast = "numpy") -> Tensor:
    """`src_0` where `cond` holds, and `src_1` elsewhere. `cond` cannot enlarge the result."""
    _check_broadcast(auto_broadcast, cond, src_0, src_1)
    return math.where(broadcast_to(cond, broadcast_shapes(src_0.shape, src_1.shape), "cond"), src_0, src_1)


@op(OpKind.BiasAdd)
def bias_add(src: Tensor, bias: Tensor, *, data_format: DataFormat = "NXC") -> Tensor:
    """`src` plus one value for each channel."""
    return src + along_axis(bias, src, channels_of(src, data_format), "bias")
