"""Matmul, convolution and pooling."""

import math
from typing import Literal, TypeAlias

from graphkiln.errors import InvalidShape
from graphkiln.types import DataType, OpKind
from graphkiln_kernels.ir import storage
from graphkiln_kernels.ir.scalars import DType, Operation

from ..library import products, windows
from ..library.arithmetic import cast, where
from ..library.context import require
from ..library.tensor import Tensor
from ..library.views import along_axis, broadcast_to, move_axis, transpose
from ..schema import Count, Pads, Steps
from .common import AutoPad, DataFormat, channel_axis, op

Rounding: TypeAlias = Literal["floor", "ceil"]


@op(OpKind.MatMul, results=[DataType.f32])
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
    left = move_axis(src, -1, -2) if transpose_a and src.rank > 1 else src
    right = move_axis(weights, -1, -2) if transpose_b and weights.rank > 1 else weights
    result = products.matmul(left, right)
    return result + broadcast_to(bias, result.shape, "bias") if bias else result


@op(OpKind.Convolution)
def convolution(
    src: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Steps,
    pads_begin: Pads,
    pads_end: Pads,
    dilations: Steps,
    groups: Count = 1,
    auto_pad: AutoPad = "None",
    data_format: DataFormat = "NXC",
    weights_format: Literal["XIO", "OIX"] = "XIO",
) -> Tensor:
    """A grouped, strided and dilated cross-correlation, plus one bias for each output channel."""
    if weights.rank != src.rank or src.rank < 3:
        raise InvalidShape(f"src {src} and weights {weights} must have one rank, of at least 3")
    image = move_axis(src, channel_axis(data_format), 1)
    if weights_format == "XIO":
        weights = transpose(weights, [-1, -2, *range(weights.rank - 2)])
    window = windows.slides(
        image,
        weights.shape[2:],
        strides=strides,
        dilations=dilations,
        before=pads_begin,
        after=pads_end,
        auto_pad=auto_pad,
    )
    result = products.convolution(image, weights, window, groups)
    result = result + along_axis(bias, result, 1, "bias") if bias else result
    return move_axis(result, 1, channel_axis(data_format))


@op(OpKind.MaxPool)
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
    # Dumps spell the default out as twelve ones.
    dilations = () if set(dilations) == {1} else dilations
    window = windows.slides(
        image, kernel, strides=strides, dilations=dilations, before=pads_begin, after=pads_end, auto_pad=auto_pad
    )
    steps = [slide.steps(round_up=rounding_type == "ceil") for slide in window]
    result = windows.pool(Operation.MAXIMUM, image, window, steps)
    if not all(slide.always_meets_data(count) for slide, count in zip(window, steps, strict=True)):
        counts = windows.cell_counts(image, window, steps, with_padding=False)
        result = where(counts > 0, result, storage.limits(result_type)[0])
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
    window = windows.slides(
        image, kernel, strides=strides, dilations=(), before=pads_begin, after=pads_end, auto_pad=auto_pad
    )
    steps = [slide.steps(round_up=rounding_type == "ceil") for slide in window]
    for slide, count in zip(window, steps, strict=True) if exclude_pad else ():
        require(slide.overlap(count), "with exclude_pad, no window may lie wholly in the padding")
    cells = windows.cell_counts(image, window, steps, with_padding=False) if exclude_pad else math.prod(kernel)
    return move_axis(windows.pool(Operation.ADD, image, window, steps) / cells, 1, channel_axis(data_format))
