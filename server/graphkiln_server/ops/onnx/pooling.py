"""Pooling."""

from collections.abc import Callable, Sequence

from graphkiln.errors import InvalidShape, Unimplemented
from graphkiln_kernels.ir import scalars, sizes
from graphkiln_kernels.ir.scalars import S64, Operation
from graphkiln_kernels.ir.sizes import Size

from ..library import arithmetic as math
from ..library import reductions, windows
from ..library.indexing import scatter
from ..library.operands import check_same_shape, number
from ..library.tensor import Tensor, compute, full
from ..library.views import look_up, reshape
from ..library.windows import Slide
from ..schema import Count, Pads, Steps
from .common import FLOATS, INDICES, NUMBERS, Flag, op
from .network import AutoPad, window_of


def _pool_steps(window: Sequence[Slide], ceil_mode: int) -> list[Size]:
    if not ceil_mode:
        return [slide.steps() for slide in window]
    # A window that would start in the trailing padding is dropped.
    return [
        sizes.minimum(slide.steps(round_up=True), sizes.ceiling(slide.before + slide.extent, slide.stride))
        for slide in window
    ]


@op("MaxPool", NUMBERS, since=1, outputs=range(1, 3))
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Steps,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Steps = (),
    pads: Pads = (),
    storage_order: Flag = 0,
    strides: Steps = (),
) -> tuple[Tensor, Tensor]:
    """The largest value in each window; then its number in `x`, with the spatial axes reversed if `storage_order`."""
    window = window_of(x, kernel_shape, strides, dilations, pads, auto_pad)
    largest = windows.pool(Operation.MAXIMUM, x, window, _pool_steps(window, ceil_mode))
    numbers = windows.locate(x, largest, window)
    return largest, _in_column_order(numbers, x.shape[2:]) if storage_order else numbers


def _in_column_order(numbers: Tensor, spatial: Sequence[Size]) -> Tensor:
    # Each spatial place comes off the low end of `rest`, last axis first, and goes on to the low end of `within`.
    rest, within = numbers, numbers * 0
    for extent in (number(size, S64) for size in reversed(spatial)):
        rest, within = rest / extent, within * extent + (rest - rest / extent * extent)
    return rest * number(sizes.product(spatial), S64) + within


@op("MaxUnpool", FLOATS, since=9, indices=INDICES, output_shape=INDICES)
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Steps,
    pads: Pads = (),
    strides: Steps = (),
) -> Tensor:
    """Zeros, with each element of `x` back at the place that MaxPool numbered."""
    check_same_shape(indices, x.shape, "indices")
    window = window_of(x, kernel_shape, strides, (), pads, "NOTSET")
    spatial = ((slide.extent - 1) * slide.stride + slide.span - slide.before - slide.after for slide in window)
    shape = output_shape.as_sizes("output_shape") if output_shape else [*x.shape[:2], *spatial]
    if len(shape) != x.rank:
        raise InvalidShape(f"output_shape must have an entry for each axis of {x}, but is {shape}")
    zeros, numbers = full([sizes.product(shape)], 0, x.dtype), reshape(indices, [x.primitive.element_count])
    targets = compute(numbers.shape, lambda at: look_up(numbers.at(at), zeros, 0, scalars.size_value))
    return reshape(scatter(zeros, targets, reshape(x, numbers.shape), 0), shape)


@op("AveragePool", FLOATS, since=1)
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Steps,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
    dilations: Steps = (),
    pads: Pads = (),
    strides: Steps = (),
) -> Tensor:
    """The mean of each window. Where `ceil_mode` takes one past the padding, the cells out there never count."""
    if ceil_mode and count_include_pad and max(dilations, default=1) > 1:
        # PyTorch settles the question for plain windows, but has no dilated ones.
        raise Unimplemented("ONNX and ONNX Runtime disagree on dilations with both ceil_mode and count_include_pad")
    window = window_of(x, kernel_shape, strides, dilations, pads, auto_pad)
    steps = _pool_steps(window, ceil_mode)
    cells = windows.cell_counts(x, window, steps, with_padding=bool(count_include_pad))
    return windows.pool(Operation.ADD, x, window, steps) / cells


@op("GlobalAveragePool", FLOATS, since=1)
def global_average_pool(x: Tensor) -> Tensor:
    """The mean of each channel."""
    return reductions.mean(x, range(2, x.rank))


@op("GlobalMaxPool", FLOATS, since=1)
def global_max_pool(x: Tensor) -> Tensor:
    """The largest value of each channel."""
    return reductions.reduce(Operation.MAXIMUM, x, range(2, x.rank))


def _norm(x: Tensor, p: int, add_up: Callable[[Tensor], Tensor]) -> Tensor:
    return math.root(add_up(math.power(math.absolute(x), p)), p)


@op("LpPool", FLOATS, since=2)
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Steps,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Steps = (),
    p: Count = 2,
    pads: Pads = (),
    strides: Steps = (),
) -> Tensor:
    """The `p`-norm of each window."""
    window = window_of(x, kernel_shape, strides, dilations, pads, auto_pad)
    return _norm(x, p, lambda powers: windows.pool(Operation.ADD, powers, window, _pool_steps(window, ceil_mode)))


@op("GlobalLpPool", FLOATS, since=2)
def global_lp_pool(x: Tensor, *, p: Count = 2) -> Tensor:
    """The `p`-norm of each channel."""
    return _norm(x, p, lambda powers: reductions.total(powers, range(2, x.rank)))
