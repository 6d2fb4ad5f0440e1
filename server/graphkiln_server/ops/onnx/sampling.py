"""Operators that read an image at coordinates that are data."""

from typing import Any, Literal

from graphkiln.errors import InvalidShape, Unimplemented
from graphkiln_kernels.ir import sizes
from graphkiln_kernels.ir.scalars import S64, Operation
from graphkiln_kernels.ir.sizes import Size

from ..library import arithmetic as math
from ..library import products, reductions
from ..library.context import same_size
from ..library.operands import check_rank, number
from ..library.products import with_bias
from ..library.resize import LINEAR, cubic
from ..library.sampling import Tap, blend, held_inside, taps_around
from ..library.tensor import Tensor, common_type, full
from ..library.views import broadcast_to, concatenate, counting, move_axis, reshape, split, unsqueeze
from ..schema import Count, Pads, Steps
from ..signatures import with_attributes_of
from .common import FLOATS, INDICES, NUMBERS, Flag, op
from .network import kernel_of, window_of

# The number of cells that one sample reads is exponential in the number of axes.
MOST_AXES = 3


def _counting_along(axis: int, count: Size, rank: int) -> Tensor:
    return unsqueeze(counting(count), range(1, rank - axis))


def _check_axes(x: Tensor) -> None:
    if x.rank - 2 > MOST_AXES:
        raise Unimplemented(f"at most {MOST_AXES} spatial axes are supported, but the input is {x}")


def _reflected(coordinates: Tensor, extent: Size, margin: float) -> Tensor:
    """Folded at mirrors that stand `margin` beyond the centres of the first and the last cell."""
    width = number(extent - 1, coordinates.dtype) + 2 * margin
    within = math.remainder(math.absolute(coordinates + margin), 2 * width)
    return math.where(width > 0, math.minimum(within, 2 * width - within) - margin, 0)


@op("GridSample", NUMBERS, since=16, grid=FLOATS)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: Flag = 0,
    mode: Literal["linear", "nearest", "cubic", "bilinear", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    """`x` at each point of `grid`, whose coordinates run from -1 to 1 and name the last axis first."""
    if x.rank < 3 or grid.rank != x.rank:
        raise InvalidShape(f"the input and the grid need one rank, of at least 3, but are {x} and {grid}")
    _check_axes(x)
    batch = same_size(x.shape[0], grid.shape[0], "the input has a batch of {}, but the grid of {}")
    values = x if x.dtype.kind == "f" else math.cast(x, grid.dtype)
    margin = 0 if align_corners else 0.5

    def padded(places: Tensor, extent: Size) -> Tensor:
        places = _reflected(places, extent, margin) if padding_mode == "reflection" else places
        return places if padding_mode == "zeros" else held_inside(places, extent)

    taps: list[list[Tap]] = []
    for part, extent in zip(reversed(split(grid, -1, [1] * (x.rank - 2))), x.shape[2:], strict=True):
        place = (part + 1) * (number(extent - align_corners, grid.dtype) / 2) - margin
        if mode.endswith("cubic"):
            around = [(padded(cell, extent), weight) for cell, weight in taps_around(place, cubic(-0.75))]
        elif mode.endswith("linear"):
            around = taps_around(padded(place, extent), LINEAR)
        else:
            around = [(math.round_even(padded(place, extent)), full([], 1, grid.dtype))]
        taps.append([(cell, math.cast(weight, values.dtype)) for cell, weight in around])
    # The channels are last, so that one look-up serves a vector of them.
    result = blend(values, _counting_along(0, batch, x.rank), counting(x.shape[1]), taps)
    return math.cast(move_axis(result, -1, 1), x.dtype)


def _pooled_regions(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    centered: bool,
    *,
    mode: Literal["avg", "max"] = "avg",
    output_height: Count = 1,
    output_width: Count = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    check_rank(x, "the input", "batch", "channels", "height", "width")
    check_rank(rois, "rois", "regions", "4")
    dtype = common_type(x, rois)
    # The axes are the region, the bin's row and column, the sample's row and column, and the channel.
    images = unsqueeze(broadcast_to(math.cast(batch_indices, S64), rois.shape[:1], "batch_indices"), range(1, 6))
    left, top, right, bottom = split(unsqueeze(rois, range(1, 5)) * spatial_scale - 0.5 * centered, -1, [1] * 4)
    taps, counts = [], []
    for axis, (start, end, bins) in enumerate([(top, bottom, output_height), (left, right, output_width)]):
        extent, length = x.shape[2 + axis], (end - start if centered else math.maximum(end - start, 1)) / bins
        count, most = (full([], sampling_ratio, dtype), sampling_ratio) if sampling_ratio > 0 else _samples(length)
        bin_, sample = (math.cast(_counting_along(axis + first, n, 6), dtype) for first, n in ((1, bins), (3, most)))
        place = start + bin_ * length + (sample + 0.5) * length / count
        counted = (place >= -1) & (place <= number(extent, dtype))
        around = taps_around(held_inside(place, extent), LINEAR)
        taps.append([(cell, math.where(counted, weight, 0)) for cell, weight in around])
        counts.append((count, sample < count))
    (rows, in_rows), (columns, in_columns) = counts
    samples = blend(x, images, counting(x.shape[1]), taps, Tensor.__add__ if mode == "avg" else math.maximum)
    if mode == "avg":
        sums = reductions.total(math.where(in_rows & in_columns, samples, 0), [3, 4])
        pooled = sums / math.maximum(rows * columns, 1)
    else:
        pooled = reductions.reduce(Operation.MAXIMUM, math.where(in_rows & in_columns, samples, -float("inf")), [3, 4])
        pooled = math.where((rows > 0) & (columns > 0), pooled, 0)
    return move_axis(reshape(pooled, [rois.shape[0], output_height, output_width, x.shape[1]]), -1, 1)


def _samples(length: Tensor) -> tuple[Tensor, Size]:
    """How many samples each region's bins need along an axis, and the most that any needs."""
    count = math.ceil(length)
    listed = concatenate([reshape(math.cast(count, S64), length.shape[:1]), full([1], 1, S64)], 0)
    return count, reductions.reduce(Operation.MAXIMUM, listed, [0]).as_sizes("the number of samples")[0]


@op("RoiAlign", FLOATS, since=10, batch_indices=INDICES)
@with_attributes_of(_pooled_regions)
def roi_align_without_offset(x: Tensor, rois: Tensor, batch_indices: Tensor, **attributes: Any) -> Tensor:
    """RoiAlign with the mode `output_half_pixel`."""
    return _pooled_regions(x, rois, batch_indices, centered=False, **attributes)


@op("RoiAlign", FLOATS, since=16, batch_indices=INDICES)
@with_attributes_of(_pooled_regions)
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    **attributes: Any,
) -> Tensor:
    """Each region cut into bins, which pool a grid of samples. By default the samples are about a cell apart."""
    return _pooled_regions(x, rois, batch_indices, coordinate_transformation_mode == "half_pixel", **attributes)


@op("DeformConv", FLOATS, since=19)
def deformable_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    b: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Steps = (),
    group: Count = 1,
    kernel_shape: Steps = (),
    offset_group: Count = 1,
    pads: Pads = (),
    strides: Steps = (),
) -> Tensor:
    """A convolution whose taps are each moved by `offset` and weighted by `mask`."""
    dtype, kernel = common_type(x, w, offset), kernel_of(w, kernel_shape)
    window = window_of(x, kernel, strides, dilations, pads, "NOTSET")
    _check_axes(x)
    (batch, channels), steps, count = x.shape[:2], [slide.steps() for slide in window], sizes.product(kernel)
    rank = len(steps) + 4

    def arranged(given: Tensor, parts: int, role: str) -> Tensor:
        """As `[batch, steps..., tap, offset group, parts]`."""
        given = broadcast_to(given, (batch, offset_group * count * parts, *steps), role)
        return move_axis(reshape(move_axis(given, 1, -1), [batch, *steps, offset_group, count, parts]), -3, -2)

    taps = []
    shifts = split(arranged(offset, len(steps), "offset"), -1, [1] * len(steps))
    for axis, (slide, shift) in enumerate(zip(window, shifts, strict=True)):
        tap = _counting_along(rank - 3, count, rank) / number(sizes.product(kernel[axis + 1 :]), S64)
        start = _counting_along(1 + axis, steps[axis], rank) * slide.stride - number(slide.before, S64)
        place = start + math.remainder(tap, number(slide.taps, S64)) * slide.dilation
        taps.append(taps_around(math.cast(place, dtype) + shift, LINEAR))
    numbered = reshape(counting(channels), [offset_group, sizes.divide(channels, offset_group)])
    patches = blend(x, _counting_along(0, batch, rank), numbered, taps)
    patches = patches * arranged(mask, 1, "mask") if mask else patches

    # With each pixel's taps as one more spatial axis, what is left is a plain convolution that spans that axis.
    patches = move_axis(reshape(patches, [batch, *steps, count, channels]), -1, 1)
    weights = reshape(w, [*w.shape[:2], *[1] * len(steps), count])
    result = products.convolution(patches, weights, window_of(patches, weights.shape[2:], (), (), (), "NOTSET"), group)
    result = reshape(result, result.shape[:-1])
    return with_bias(result, b, 1)
