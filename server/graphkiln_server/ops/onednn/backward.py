"""The gradients of the pointwise kinds and of softmax."""

import math
from collections.abc import Callable
from typing import Literal

from graphkiln.types import DataType, OpKind

from ..library import activations, reductions
from ..library.arithmetic import GELU_CUBIC, erf, exp, minimum, sigmoid, sign, sqrt, tanh, where
from ..library.context import is_one
from ..library.tensor import Tensor
from ..library.views import reshape
from .common import FLOATS, DataFormat, channel_axis, channels_of, check_gradient, op
from .pointwise import ORDERED_BOUNDS, aligned_slope
from .rules import rule, type_rule


def _chained(slope: Tensor | float, src: Tensor, diff_dst: Tensor, live: Tensor | None = None) -> Tensor:
    """`diff_dst` times the slope. Where the function is flat it is zero, even for a `diff_dst` that is not finite."""
    check_gradient(src, diff_dst)
    return where(live, diff_dst * slope, 0) if live else diff_dst * slope


def _by_result(kind: OpKind, forward: Callable[[Tensor], Tensor], slope: Callable[[Tensor], Tensor]) -> None:
    def backward(src: Tensor, diff_dst: Tensor, *, use_dst: bool = True) -> Tensor:
        return _chained(slope(src if use_dst else forward(src)), src, diff_dst)

    backward.__doc__ = f"The gradient of {kind.name.removesuffix('Backward')}. With `use_dst`, `src` is its result."
    op(kind)(backward)


_by_result(OpKind.SigmoidBackward, sigmoid, activations.sigmoid_slope)
_by_result(OpKind.SqrtBackward, sqrt, activations.sqrt_slope)
_by_result(OpKind.TanhBackward, tanh, activations.tanh_slope)


@op(OpKind.AbsBackward)
def absolute(src: Tensor, diff_dst: Tensor) -> Tensor:
    """The gradient of Abs, which is zero at zero."""
    return _chained(sign(src), src, diff_dst)


@op(OpKind.ReLUBackward)
def relu(src: Tensor, diff_dst: Tensor, *, use_dst: bool = True) -> Tensor:
    """The gradient of ReLU, which is the same from its input as from its result."""
    return _chained(1, src, diff_dst, src > 0)


@op(OpKind.ClampBackward)
@ORDERED_BOUNDS
def clamp(src: Tensor, diff_dst: Tensor, *, min: float, max: float, use_dst: bool = True) -> Tensor:
    """The gradient of Clamp, which is the same from its input as from its result."""
    return _chained(1, src, diff_dst, (src > min) & (src < max))


@op(OpKind.EluBackward)
@rule("with use_dst, alpha must not be negative", lambda alpha, use_dst: alpha >= 0 or not use_dst)
def elu(src: Tensor, diff_dst: Tensor, *, alpha: float, use_dst: bool = True) -> Tensor:
    """The gradient of Elu. With `use_dst`, `src` is its result."""
    return _chained(activations.elu_slope(src, alpha, is_result=use_dst), src, diff_dst)


@op(OpKind.GELUBackward)
def gelu(src: Tensor, diff_dst: Tensor, *, mode: Literal["gelu_erf", "gelu_tanh"] = "gelu_erf") -> Tensor:
    """The gradient of GELU."""
    square, height = src * src, math.sqrt(2 / math.pi)
    if mode == "gelu_tanh":
        step = tanh(height * src * (1 + GELU_CUBIC * square))
        bell = (1 - step * step) * (1 + 3 * GELU_CUBIC * square)
    else:
        step, bell = erf(src * math.sqrt(0.5)), exp(-0.5 * square)
    return _chained(0.5 * (1 + step + height * src * bell), src, diff_dst)


@op(OpKind.HardSigmoidBackward)
def hard_sigmoid(src: Tensor, diff_dst: Tensor, *, alpha: float, beta: float) -> Tensor:
    """The gradient of HardSigmoid."""
    line = alpha * src + beta
    return _chained(alpha, src, diff_dst, (line > 0) & (line < 1))


@op(OpKind.HardSwishBackward)
def hard_swish(src: Tensor, diff_dst: Tensor) -> Tensor:
    """The gradient of HardSwish."""
    return _chained(where(src >= 3, 1, src / 3 + 0.5), src, diff_dst, ~(src <= -3))


@op(OpKind.MishBackward)
def mish(src: Tensor, diff_dst: Tensor) -> Tensor:
    """The gradient of Mish."""
    gate = tanh(activations.softplus(src))
    return _chained(gate + src * sigmoid(src) * (1 - gate * gate), src, diff_dst)


@op(OpKind.SoftPlusBackward)
def softplus(src: Tensor, diff_dst: Tensor, *, beta: float = 1.0) -> Tensor:
    """The gradient of SoftPlus."""
    return _chained(sigmoid(beta * src), src, diff_dst)


@op(OpKind.PReLUBackward, outputs=2)
def parametric_relu(
    src: Tensor, slope: Tensor, diff_dst: Tensor, *, data_format: DataFormat = "NXC"
) -> tuple[Tensor, Tensor]:
    """The gradients of PReLU, for `src` and for `slope`."""
    aligned = aligned_slope(slope, src, channel_axis(data_format))
    diff_src = _chained(where(src > 0, 1, aligned), src, diff_dst)
    shared = [axis for axis, extent in enumerate(aligned.shape) if is_one(extent)]
    return diff_src, reshape(reductions.total(minimum(src, 0) * diff_dst, shared), slope.shape)


@op(OpKind.BiasAddBackward)
def bias_add(diff_dst: Tensor, *, data_format: DataFormat = "NXC") -> Tensor:
    """The sum of each channel."""
    return reductions.total(diff_dst, reductions.other_axes(diff_dst, channels_of(diff_dst, data_format)), keep=False)


@op(OpKind.SoftMaxBackward, results=FLOATS)
@type_rule("the result has the type of the inputs, or is f32", lambda dst, result: result in (dst, DataType.f32))
def softmax(diff_dst: Tensor, dst: Tensor, *, axis: int = 1) -> Tensor:
    """The gradient of SoftMax, from its result."""
    return _chained(dst, dst, diff_dst - reductions.total(_chained(dst, dst, diff_dst), [axis]))


@op(OpKind.LogSoftmaxBackward)
def log_softmax(diff_dst: Tensor, dst: Tensor, *, axis: int = -1) -> Tensor:
    """The gradient of LogSoftmax, from its result."""
    check_gradient(dst, diff_dst)
    return diff_dst - exp(dst) * reductions.total(diff_dst, [axis])
