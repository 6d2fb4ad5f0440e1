"""Sliding windows, and pooling over them. Images here are `[batch, channels, spatial...]`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from graphkiln.errors import InvalidShape
from graphkiln_kernels.ir import scalars, sizes, tensors
from graphkiln_kernels.ir.scalars import F32, S32, Apply, Literal, Load, Operation, Scalar
from graphkiln_kernels.ir.sizes import Index, Shape, Size

from .context import require
from .tensor import Tensor, compute, full
from .views import margins, pad, padded_at, spliced

# Low enough that no position in a window overflows.
LONGEST_MOVE = 1 << 24
# Along an axis, a cell that lies in this many windows is worth a pass of its own.
MANY_TAPS = 5
# A number for a cell, from its position in the window and its position in the image.
Label: TypeAlias = Callable[[Shape, Shape], Scalar]


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis."""

    extent: Size
    taps: Size
    stride: int
    dilation: int
    before: Size
    after: Size

    @property
    def span(self) -> Size:
        return (self.taps - 1) * self.dilation + 1

    def steps(self, *, round_up: bool = False) -> Size:
        padded = self.before + self.extent + self.after
        room = padded - self.span + (self.stride - 1 if round_up else 0)
        require(room, "a window that spans {} does not fit in a padded size of {}", self.span, padded)
        return sizes.divide(room, self.stride) + 1

    def overlap(self, steps: Size) -> Size:
        """Negative when the first or the last window lies wholly in the padding."""
        last_start = (steps - 1) * self.stride - self.before
        return sizes.minimum(self.span - 1 - self.before, self.extent - 1 - last_start)

    def always_meets_data(self, steps: Size) -> bool:
        return self.dilation == 1 and sizes.is_nonnegative(self.overlap(steps))

    def reach(self, step: Size, tap: Index) -> Size:
        """A tap's position in the padded axis."""
        return step * self.stride + tap.position * self.dilation


def slides(
    x: Tensor,
    kernel: Sequence[Size],
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[int],
    after: Sequence[int],
    auto_pad: str,
) -> list[Slide]:
    """One for each spatial axis. An empty list of strides, dilations or pads means the plain choice."""
    count = x.rank - 2
    if count < 1:
        raise InvalidShape(f"the input needs a batch, a channel and a spatial axis, but is {x}")
    columns = {
        "the kernel": kernel,
        "strides": strides or [1] * count,
        "dilations": dilations or [1] * count,
        "the leading pads": before or [0] * count,
        "the trailing pads": after or [0] * count,
    }
    for name, column in columns.items():
        if len(column) != count:
            raise InvalidShape(f"{name} must have {count} entries for {x}, not {len(column)}")
    for taps in kernel:
        require(taps - 1, "a kernel dimension must be at least 1, not {}", taps)
    found = [Slide(*fields) for fields in zip(x.shape[2:], *columns.values(), strict=True)]
    for size in (size for slide in found for size in (slide.span, slide.stride, slide.before, slide.after)):
        require(LONGEST_MOVE - size, f"a window's span, stride or padding of {{}} is over {LONGEST_MOVE}", size)
    return [_padded_automatically(slide, auto_pad) for slide in found]


def _padded_automatically(slide: Slide, auto_pad: str) -> Slide:
    if auto_pad == "VALID":
        return replace(slide, before=0, after=0)
    if not auto_pad.startswith("SAME"):
        return slide
    reach = (sizes.ceiling(slide.extent, slide.stride) - 1) * slide.stride + slide.span
    padding = sizes.maximum(reach - slide.extent, 0)
    before = sizes.divide(padding + (auto_pad == "SAME_LOWER"), 2)
    return replace(slide, before=before, after=padding - before)


def _cells(window: Sequence[Slide], position: Shape) -> tuple[list[Index], Shape]:
    """Loops over the window of one result, and the position in the input that they reach."""
    taps = [Index(slide.taps) for slide in window]
    moves = zip(window, position[2:], taps, strict=True)
    return taps, (*position[:2], *(slide.reach(step, tap) - slide.before for slide, step, tap in moves))


def pool(operation: Operation, x: Tensor, window: Sequence[Slide], steps: Sequence[Size]) -> Tensor:
    """Each window reduced, over the cells that are inside `x`."""
    overlapping = [
        axis for axis, slide in enumerate(window) if sizes.is_nonnegative(slide.taps - MANY_TAPS * slide.stride)
    ]
    if len(overlapping) > 1:
        # One axis at a time takes the sum of their taps, and not the product.
        axis, still = overlapping[0], [Slide(slide.extent, 1, 1, 1, 0, 0) for slide in window]
        x = pool(
            operation, x, [*still[:axis], window[axis], *still[axis + 1 :]], spliced(x.shape[2:], axis, steps[axis])
        )
        return pool(
            operation, x, [*window[:axis], replace(still[axis], extent=steps[axis]), *window[axis + 1 :]], steps
        )

    def element(position: Shape) -> Scalar:
        taps, source = _cells(window, position)
        value = _definition(x.at(source))
        # The largest code stands for the largest value, and bytes are quicker to compare.
        if takes_largest and (code := _rising_code(value)):
            padded = scalars.inside(margins(x, source), code, scalars.identity(operation, code.dtype))
            return scalars.replace(value, {code: scalars.reduce(operation, taps, padded)})
        return scalars.reduce(operation, taps, padded_at(x, source, scalars.identity(operation, x.dtype)))

    takes_largest = operation is Operation.MAXIMUM and all(map(Slide.always_meets_data, window, steps))
    return compute([*x.shape[:2], *steps], element)


def _definition(value: Scalar) -> Scalar:
    while isinstance(value, Load) and isinstance(value.tensor, tensors.Map):
        value = value.tensor.body_at(value.position)
    return value


def _rising_code(value: Scalar) -> Load | None:
    """The byte that `value` is dequantised from, if a larger one never gives a smaller value."""
    match value:
        case Load() if value.dtype.kind in "iu" and value.dtype.itemsize == 1:
            return value
        case Apply(Operation.CAST, dtype, (inner,)) if dtype in (S32, F32):
            return _rising_code(inner)
        case Apply(Operation.SUBTRACT, _, (inner, Literal() as zero)) if -256 < zero.value < 256:
            return _rising_code(inner)
        case Apply(Operation.MULTIPLY, dtype, (inner, Literal() as scale)) if dtype == F32 and 0 < scale.value < np.inf:
            return _rising_code(inner)
    return None


def first_holding(x: Tensor, pooled: Tensor, window: Sequence[Slide], label: Label) -> Tensor:
    """The label of the first cell in each window that holds the pooled value, or a NaN. Labels rise in a window."""

    def element(position: Shape) -> Scalar:
        taps, source = _cells(window, position)
        value, number = padded_at(x, source, scalars.literal(0, x.dtype)), label(tensors.positions(taps), source)
        nowhere = scalars.identity(Operation.MINIMUM, number.dtype)
        is_nan = scalars.apply(Operation.NOT, scalars.apply(Operation.EQUAL, value, value))
        found = scalars.apply(Operation.OR, scalars.apply(Operation.EQUAL, value, pooled.at(position)), is_nan)
        candidate = scalars.apply(Operation.SELECT, found, scalars.inside(margins(x, source), number, nowhere), nowhere)
        return scalars.reduce(Operation.MINIMUM, taps, candidate)

    return compute(pooled.shape, element)


def locate(x: Tensor, pooled: Tensor, window: Sequence[Slide]) -> Tensor:
    """Where each pooled value came from, as a row-major number in `x`."""
    return first_holding(x, pooled, window, lambda _, source: scalars.size_value(sizes.flatten(source, x.shape)))


def cell_counts(x: Tensor, window: Sequence[Slide], steps: Sequence[Size], *, with_padding: bool) -> Tensor:
    """How many cells each window covers, for an average. Cells past the padding never count."""
    cells = full([1, 1, *x.shape[2:]], 1, x.dtype)
    if with_padding:
        cells = pad(cells, [0, 0, *(slide.before for slide in window)], [0, 0, *(slide.after for slide in window)], 1)
        window = [replace(slide, before=0) for slide in window]
    return pool(Operation.ADD, cells, window, steps)
