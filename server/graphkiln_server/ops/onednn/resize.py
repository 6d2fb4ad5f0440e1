"""Interpolation and its gradient."""

from typing import Literal, TypeAlias

import numpy as np

from graphkiln.errors import InvalidShape
from graphkiln.types import DataType, OpKind
from graphkiln_kernels.ir.sizes import Size, maximum

from ..library import gradients, resize
from ..library.context import concrete, same_size
from ..library.resize import LINEAR, Ratio, Rounding, Sampling
from ..library.tensor import MAX_ELEMENTS, Tensor
from ..schema import Pads
from .common import DataFormat, channel_axis, op
from .rules import rule

Mode: TypeAlias = Literal["nearest", "linear", "bilinear", "trilinear"]
Transformation: TypeAlias = Literal["half_pixel", "align_corners"]

_TIES_GO_UP: Rounding = "round_prefer_ceil"
_SIZES_OR_SCALES = rule(
    "exactly one of sizes and scales must be given", lambda sizes, scales: bool(sizes) != bool(scales)
)
_POSITIVE_SCALES = rule(
    f"scales must be positive and below {MAX_ELEMENTS}",
    lambda scales: all(0 < scale < MAX_ELEMENTS for scale in scales),
)


def _spatial_axes(src: Tensor, data_format: DataFormat, sizes: Pads, scales: tuple[float, ...]) -> range:
    if len(sizes or scales) != src.rank - 2:
        raise InvalidShape(f"{list(sizes or scales)} must have one entry for each spatial axis of {src}")
    return range(2, src.rank) if data_format == "NCX" else range(1, src.rank - 1)


def _scaled(extent: Size, scale: float) -> Size:
    """The product is rounded to f32 before it is cut short, so 10 cells times 0.7 are 7."""
    return extent * int(scale) if scale.is_integer() else int(np.float32(concrete(extent)) * np.float32(scale))


def _sampling(axis: int, extent: Size, count: Size, transformation: Transformation) -> Sampling:
    if transformation == "align_corners":
        return Sampling(axis, count, extent - 1, 0, maximum(count - 1, 1))
    scale = Ratio.of(count, extent)
    return Sampling(axis, count, 2 * scale.denominator, scale.denominator - scale.numerator, 2 * scale.numerator)


@op(OpKind.Interpolate, unread_sizes=[DataType.s32])
@_SIZES_OR_SCALES
@_POSITIVE_SCALES
def interpolate(
    src: Tensor,
    unread_sizes: Tensor | None = None,
    *,
    mode: Mode,
    sizes: Pads = (),
    scales: tuple[float, ...] = (),
    coordinate_transformation_mode: Transformation = "half_pixel",
    data_format: DataFormat = "NXC",
) -> Tensor:
    """`src` sampled on a grid that `sizes` or `scales` gives. The linear modes are all the same, at any rank."""
    result = src
    for number, axis in reversed(list(enumerate(_spatial_axes(src, data_format, sizes, scales)))):
        extent = src.shape[axis]
        if (count := sizes[number] if sizes else _scaled(extent, scales[number])) == extent:
            continue
        sampling = _sampling(axis, extent, count, coordinate_transformation_mode)
        if mode == "nearest":
            result = resize.pick_nearest(result, sampling, _TIES_GO_UP)
        else:
            result = resize.interpolate(result, sampling, LINEAR, Ratio(1, 1), inside_only=False)
    return result


@op(OpKind.InterpolateBackward, unread_sizes=[DataType.s32])
@_SIZES_OR_SCALES
@_POSITIVE_SCALES
def interpolate_backward(
    src: Tensor,
    diff_dst: Tensor,
    unread_sizes: Tensor | None = None,
    *,
    mode: Mode,
    sizes: Pads = (),
    scales: tuple[float, ...] = (),
    coordinate_transformation_mode: Transformation = "half_pixel",
    data_format: DataFormat = "NXC",
) -> Tensor:
    """The gradient of Interpolate. The two grids are those of `src` and `diff_dst`, whatever the attributes say."""
    axes = _spatial_axes(src, data_format, sizes, scales)
    if diff_dst.rank != src.rank:
        raise InvalidShape(f"src {src} and diff_dst {diff_dst} must have one rank")
    for axis in (0, channel_axis(data_format)):
        same_size(src.shape[axis], diff_dst.shape[axis], f"on axis {axis} src has {{}} steps, but diff_dst has {{}}")
    result = diff_dst
    for axis in (axis for axis in axes if src.shape[axis] != diff_dst.shape[axis]):
        sampling = _sampling(axis, src.shape[axis], diff_dst.shape[axis], coordinate_transformation_mode)
        sampling.check(src)
        result = gradients.of_samples(result, sampling, src.shape[axis], _TIES_GO_UP if mode == "nearest" else None)
    return result
