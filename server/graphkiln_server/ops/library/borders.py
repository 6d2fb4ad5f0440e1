"""Padding with a tensor's own elements. A border takes any place along an axis to one inside it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from graphkiln_kernels.ir import sizes
from graphkiln_kernels.ir.sizes import Size

from .context import presume, require
from .tensor import Tensor, compute
from .views import spliced, strided_slice

# Given the place, the length of the axis, and how far outside it any place may lie.
Border: TypeAlias = Callable[[Size, Size, Size], Size]


def nearest(place: Size, extent: Size, reach: Size) -> Size:
    return sizes.minimum(sizes.maximum(place, 0), extent - 1)


def wrapped(place: Size, extent: Size, reach: Size) -> Size:
    return sizes.remainder(place, extent)


def mirrored(place: Size, extent: Size, reach: Size) -> Size:
    """The first and last elements are the mirrors, and do not repeat."""
    period = sizes.maximum(2 * (extent - 1), 1)
    bounces_once = presume(extent - 1 - reach)  # That needs no division.
    turn = sizes.maximum(place, -place) if bounces_once else sizes.remainder(place, period)
    return sizes.minimum(turn, period - turn)


def extend(x: Tensor, before: Sequence[Size], after: Sequence[Size], border: Border) -> Tensor:
    """Negative amounts remove elements first, and the border is that of what remains."""
    for axis, (head, tail) in enumerate(zip(before, after, strict=True)):
        if (head, tail) != (0, 0):
            kept = x.shape[axis] + sizes.minimum(head, 0) + sizes.minimum(tail, 0)
            x = strided_slice(x, axis, -sizes.minimum(head, 0), kept)
            x = _extend_axis(x, axis, sizes.maximum(head, 0), sizes.maximum(tail, 0), border)
    return x


def _extend_axis(x: Tensor, axis: int, head: Size, tail: Size, border: Border) -> Tensor:
    extent, reach = x.shape[axis], sizes.maximum(head, tail)
    require(extent - sizes.minimum(reach, 1), f"axis {axis} has no elements to pad with")
    shape = spliced(x.shape, axis, head + extent + tail)
    return compute(shape, lambda at: x.at(spliced(at, axis, border(at[axis] - head, extent, reach))))
