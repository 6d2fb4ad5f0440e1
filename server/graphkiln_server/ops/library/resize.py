"""Resizing, one axis at a time.

Coordinates are ratios of sizes, not floats. So rounding them is exact, and the position of a sample
is plain addressing: enlarging by a whole factor with the nearest cell simplifies to `place // factor`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from graphkiln_kernels.ir import scalars, sizes
from graphkiln_kernels.ir.scalars import Operation, Scalar
from graphkiln_kernels.ir.sizes import Index, Shape, Size

from . import arithmetic as math
from .context import require
from .operands import number
from .reductions import total
from .tensor import Tensor, compute
from .views import spliced

Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

# Up to this many taps are written out, which leaves the map free to fuse and to choose its layout.
UNROLLED_TAPS = 4
# Leaves room in 64 bits for the doubling that rounding does, and for a filter's reach.
LARGEST_TERM = 1 << 56


@dataclass(frozen=True)
class Ratio:
    numerator: Size
    denominator: Size

    @staticmethod
    def of(numerator: Size, denominator: Size) -> Ratio:
        """In lowest terms where one part divides the other."""
        if (whole := sizes.divide(numerator, denominator)) * denominator == numerator:
            return Ratio(whole, 1)
        if (whole := sizes.divide(denominator, numerator)) * numerator == denominator:
            return Ratio(1, whole)
        return Ratio(numerator, denominator)


@dataclass(frozen=True)
class Sampling:
    """Along `axis`, sample `i` of `count` lies at `(slope * i + offset) / denominator` in the input."""

    axis: int
    count: Size
    slope: Size
    offset: Size
    denominator: Size

    def numerator(self, sample: Size) -> Size:
        return self.slope * sample + self.offset

    def rounded(self, sample: Size, rounding: Rounding) -> Size:
        whole = self.denominator
        lift = {"floor": 0, "round_prefer_floor": whole - 1, "round_prefer_ceil": whole, "ceil": 2 * whole - 2}
        return sizes.divide(2 * self.numerator(sample) + lift[rounding], 2 * whole)

    def check(self, x: Tensor) -> None:
        extent = x.shape[self.axis]
        require(extent - sizes.minimum(self.count, 1), f"axis {self.axis} of {x} is empty, and has nothing to sample")
        for term in (self.slope * (self.count + 1), self.offset, self.denominator * extent):
            for signed in (term, -term):
                require(LARGEST_TERM - signed, f"the coordinates along axis {self.axis} of {x} are too large")

    def nearest_cell(self, x: Tensor, position: Shape, place: Size) -> Scalar:
        """The element of `x` at `place` on the axis, or the one at the edge that it lies beyond."""
        held = sizes.maximum(sizes.minimum(place, x.shape[self.axis] - 1), 0)
        return x.at(spliced(position, self.axis, held))


@dataclass(frozen=True)
class Filter:
    """The weight of a cell, from its distance to a sample. It is zero from `radius` on."""

    radius: int
    weight: Callable[[Tensor], Tensor]


LINEAR = Filter(1, lambda distance: math.relu(1 - distance))


def cubic(slope: float) -> Filter:
    """Keys's filter, which has the given slope at a distance of one."""

    def weight(distance: Tensor) -> Tensor:
        near = (distance - 1) * ((slope + 2) * distance * distance - distance - 1)
        beyond = math.minimum(distance, 2) - 2
        return math.where(distance <= 1, near, slope * (distance - 1) * beyond * beyond)

    return Filter(2, weight)


def pick_nearest(x: Tensor, sampling: Sampling, rounding: Rounding) -> Tensor:
    sampling.check(x)
    return compute(
        spliced(x.shape, sampling.axis, sampling.count),
        lambda at: sampling.nearest_cell(x, at, sampling.rounded(at[sampling.axis], rounding)),
    )


def interpolate(x: Tensor, sampling: Sampling, shape: Filter, width: Ratio, *, inside_only: bool) -> Tensor:
    """A weighted sum around each sample, with the filter stretched to `width`."""
    sampling.check(x)
    reach = sizes.ceiling(shape.radius * width.numerator, width.denominator)
    taps = 2 * reach

    def cell(sample: Size, tap: Size) -> Size:
        return sampling.rounded(sample, "floor") + 1 - reach + tap

    def table(entry: Callable[[Size, Size], Size]) -> Tensor:
        return compute([taps, sampling.count], lambda at: scalars.size_value(entry(at[1], at[0])))

    gaps = table(lambda sample, tap: cell(sample, tap) * sampling.denominator - sampling.numerator(sample))
    unit = number(sampling.denominator, x.dtype) * number(width.numerator, x.dtype)
    weights = shape.weight(math.absolute(math.cast(gaps, x.dtype)) * number(width.denominator, x.dtype) / unit)
    if inside_only:
        places = table(cell)
        weights = math.where((places >= 0) & (places < number(x.shape[sampling.axis], places.dtype)), weights, 0)
    if inside_only or width != Ratio(1, 1):
        whole = total(weights, [0])
        weights = weights / math.where(whole.equals(0), 1, whole)

    def element(position: Shape) -> Scalar:
        def term(tap: Size) -> Scalar:
            sample = position[sampling.axis]
            value = sampling.nearest_cell(x, position, cell(sample, tap))
            return scalars.apply(Operation.MULTIPLY, value, weights.at([tap, sample]))

        if isinstance(taps, int) and 0 < taps <= UNROLLED_TAPS:
            return functools.reduce(functools.partial(scalars.apply, Operation.ADD), map(term, range(taps)))
        return scalars.reduce(Operation.ADD, [tap := Index(taps)], term(tap.position))

    return compute(spliced(x.shape, sampling.axis, sampling.count), element)


def fill_outside(result: Tensor, sampling: Sampling, extent: Size, value: float) -> Tensor:
    """`result`, with `value` for the samples that lay outside an input of `extent` cells."""
    fill = math.cast(number(1, scalars.F32) * value, result.dtype).at([])

    def element(position: Shape) -> Scalar:
        place = sampling.numerator(position[sampling.axis])
        return scalars.inside([place, (extent - 1) * sampling.denominator - place], result.at(position), fill)

    return compute(result.shape, element)
