"""Matmul, and pooling with its gradients."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from graphkiln.types import MAX_RANK, DataType, OpKind
from graphkiln_kernels.ir import sizes, storage
from graphkiln_kernels.ir.scalars import DType, Operation
from graphkiln_kernels.ir.sizes import Size

from ..library import gradients, products, windows
from ..library.arithmetic import cast, where
from ..library.context import require
from ..library.operands import number
from ..library.products import with_bias
from ..library.tensor import Tensor
from ..library.views import move_axis, swap_last_axes
from ..library.windows import Slide
from ..schema import Pads, Steps
from .common import FLOATS, AutoPad, DataFormat, channel_axis, check_steps, op, op_told_its_shape, slides, stand_in
from .rules import rule, type_rule

Rounding: TypeAlias = Literal["floor", "ceil"]

# Dumps spell the default out as twelve ones.
_DILATION_FOR_EACH_AXIS = rule(
    "dilations must be as long as kernel",
    lambda dilations, kernel: dilations in ((), (1,) * MAX_RANK) or len(dilations) == len(kernel),
)


@op(OpKind.MatMul, results=FLOATS)
@type_rule("the result has the type of the inputs, or is f32", lambda src, result: result in (src, DataType.f32))
def matmul(
    src: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    accumulation_mode: Literal["strict", "relaxed", "any", "f32", "s32", "f16"] = "strict",
) -> Tensor:
    """`src @ weights + bias`, with NumPy's shapes. Sums are f32 under every accumulation mode."""
    left, right = swap_last_axes(src) if transpose_a else src, swap_last_axes(weights) if transpose_b else weights
    return with_bias(products.matmul(left, right), bias)


def _window(
    image: Tensor, kernel: Steps, strides: Steps, before: Pads, after: Pads, auto_pad: AutoPad, dilations: Steps = ()
) -> list[Slide]:
    dilations = () if set(dilations) == {1} else dilations
    return slides(image, kernel, strides, dilations or (1,) * len(kernel), before, after, auto_pad)


def divisor(image: Tensor, window: Sequence[Slide], steps: Sequence[Size], exclude_pad: bool) -> Tensor:
    if not exclude_pad:
        return number(sizes.product(slide.taps for slide in window), image.dtype)
    for slide, count in zip(window, steps, strict=True):
        require(slide.overlap(count), "with exclude_pad, no window may lie wholly in the padding")
    return windows.cell_counts(image, window, steps, with_padding=False)


def maxima(image: Tensor, window: Sequence[Slide], steps: Sequence[Size], of_padding: float) -> Tensor:
    result = windows.pool(Operation.MAXIMUM, image, window, steps)
    if all(slide.always_meets_data(count) for slide, count in zip(window, steps, strict=True)):
        return result
    return where(windows.cell_counts(image, window, steps, with_padding=False) > 0, result, of_padding)


@op(OpKind.MaxPool)
@_DILATION_FOR_EACH_AXIS
def max_pool(
    src: Tensor,
    *,
    kernel: Steps,
    strides: Steps,
    pads_begin: Pads,
    pads_end: Pads,
    dilations: Steps = (),
    rounding_type: Rounding = "floor",
    auto_pad: AutoPad = "None",
    data_format: DataFormat = "NXC",
    result_type: DType,
) -> Tensor:
    """The largest value in each window. A window of only padding gives the lowest finite value."""
    image = move_axis(src, channel_axis(data_format), 1)
    window = _window(image, kernel, strides, pads_begin, pads_end, auto_pad, dilations)
    steps = [slide.steps(round_up=rounding_type == "ceil") for slide in window]
    result = maxima(image, window, steps, storage.limits(result_type)[0])
    return cast(move_axis(result, 1, channel_axis(data_format)), result_type)


@op(OpKind.AvgPool)
def average_pool(
    src: Tensor,
    *,
    kernel: Steps,
    strides: Steps,
    pads_begin: Pads,
    pads_end: Pads,
    exclude_pad: bool,
    rounding_type: Rounding = "floor",
    auto_pad: AutoPad = "None",
    data_format: DataFormat = "NXC",
) -> Tensor:
    """Each window's sum, over the number of its cells inside `src`, or without `exclude_pad` over all of them."""
    image = move_axis(src, channel_axis(data_format), 1)
    window = _window(image, kernel, strides, pads_begin, pads_end, auto_pad)
    steps = [slide.steps(round_up=rounding_type == "ceil") for slide in window]
    result = windows.pool(Operation.ADD, image, window, steps) / divisor(image, window, steps, exclude_pad)
    return move_axis(result, 1, channel_axis(data_format))


@op(OpKind.MaxPoolBackward)
@_DILATION_FOR_EACH_AXIS
def max_pool_backward(
    src: Tensor,
    diff_dst: Tensor,
    *,
    kernel: Steps,
    strides: Steps,
    pads_begin: Pads,
    pads_end: Pads,
    dilations: Steps = (),
    auto_pad: AutoPad = "None",
    data_format: DataFormat = "NXC",
) -> Tensor:
    """The gradient of MaxPool. The first maximum of each window takes all of it."""
    image, diff = (move_axis(x, channel_axis(data_format), 1) for x in (src, diff_dst))
    window = _window(image, kernel, strides, pads_begin, pads_end, auto_pad, dilations)
    check_steps(diff, image.shape[0], image.shape[1], window)
    return move_axis(gradients.of_window_maxima(image, diff, window), 1, channel_axis(data_format))


@op_told_its_shape(OpKind.AvgPoolBackward, "src_shape", shape=[DataType.s32])
def average_pool_backward(
    diff_dst: Tensor,
    shape: Tensor | None = None,
    *,
    kernel: Steps,
    strides: Steps,
    pads_begin: Pads,
    pads_end: Pads,
    exclude_pad: bool,
    src_shape: Pads = (),
    auto_pad: AutoPad = "None",
    data_format: DataFormat = "NXC",
) -> Tensor:
    """The gradient of AvgPool."""
    image, diff = (
        move_axis(x, channel_axis(data_format), 1) for x in (stand_in(shape, src_shape, "src_shape"), diff_dst)
    )
    window = _window(image, kernel, strides, pads_begin, pads_end, auto_pad)
    check_steps(diff, image.shape[0], image.shape[1], window)
    shares = diff / divisor(image, window, diff.shape[2:], exclude_pad)
    return move_axis(gradients.of_window_sums(shares, window), 1, channel_axis(data_format))
