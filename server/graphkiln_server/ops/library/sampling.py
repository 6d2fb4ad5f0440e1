"""Reading an image between its cells, at coordinates that are data."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from graphkiln_kernels.ir import scalars
from graphkiln_kernels.ir.scalars import S64, Fault, Scalar
from graphkiln_kernels.ir.sizes import Index, Shape, Size

from . import arithmetic as math
from .context import current
from .operands import number
from .resize import Filter
from .tensor import Tensor, broadcast_shapes, compute

# Along one axis: a cell, as a float, and its weight.
Tap: TypeAlias = tuple[Tensor, Tensor]


def taps_around(coordinates: Tensor, shape: Filter) -> list[Tap]:
    cells = (math.floor(coordinates) + step for step in range(1 - shape.radius, 1 + shape.radius))
    return [(cell, shape.weight(math.absolute(coordinates - cell))) for cell in cells]


def held_inside(coordinates: Tensor, extent: Size) -> Tensor:
    return math.clamp(coordinates, 0, number(extent - 1, coordinates.dtype))


def pick(x: Tensor, places: Sequence[Tensor]) -> Tensor:
    """Elements of `x`, with one tensor of s64 for each of its axes. They broadcast together."""
    fault = Fault(f"{current.get().label}: an index is out of range for {x}")

    def element(position: Shape) -> Scalar:
        indices = [Index(extent) for extent in x.shape]
        value = x.at(indices)
        for index, place in zip(indices, places, strict=True):
            value = scalars.lookup(index, place.broadcast_at(position), value, fault)
        return value

    return compute(broadcast_shapes(*(place.shape for place in places)), element)


def blend(
    x: Tensor,
    images: Tensor,
    channels: Tensor,
    taps: Sequence[Sequence[Tap]],
    combine: Callable[[Tensor, Tensor], Tensor] = Tensor.__add__,
) -> Tensor:
    """The weighted cells at each choice of one tap for each spatial axis, combined. Outside `x` they are zero."""

    def located(tap: Tap, extent: Size) -> Tap:
        cell, weight = tap
        place = math.clamp(math.cast(cell, S64), 0, number(extent - 1, S64))
        return place, math.where(math.cast(place, cell.dtype).equals(cell), weight, 0)

    axes = [[located(tap, extent) for tap in axis] for axis, extent in zip(taps, x.shape[2:], strict=True)]
    terms: list[Tensor] = []
    for corner in itertools.product(*axes):
        places, weights = zip(*corner, strict=True)
        terms.append(pick(x, [images, channels, *places]) * functools.reduce(Tensor.__mul__, weights))
    return functools.reduce(combine, terms)
