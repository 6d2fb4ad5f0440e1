"""Operators that move data or describe shapes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphkiln.errors import InvalidGraphOp, InvalidShape, Unimplemented
from graphkiln_kernels.ir import sizes
from graphkiln_kernels.ir.sizes import Size

from ..library import views
from ..library.arithmetic import cast
from ..library.context import require
from ..library.tensor import MAX_ELEMENTS, Tensor, common_type, full
from ..schema import Integers
from .common import INDICES, Flag, op


@op("Shape")
def shape(data: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    """The dimensions of `data`, from `start` up to `end`."""
    return views.from_sizes(data.shape[start:end])


@op("ConstantOfShape", INDICES)
def constant_of_shape(shape: Tensor, *, value: NDArray[Any] | None = None) -> Tensor:
    """A tensor filled with `value`, or with f32 zeros."""
    fill = np.zeros(1, np.float32) if value is None else value
    if fill.size != 1:
        raise InvalidGraphOp(f"attribute value must have one element, but has {fill.size}")
    return full(shape.as_sizes("shape"), fill.flat[0], fill.dtype)


@op("Range")
def arange(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    """`start`, `start + delta`, ... while short of `limit`."""
    if common_type(start, limit, delta).kind == "f":
        raise Unimplemented("only ranges of integers are supported")
    ends, steps = [*start.as_sizes("start"), *limit.as_sizes("limit")], delta.as_integers("delta")
    if (start.primitive.element_count, len(ends), len(steps)) != (1, 2, 1) or steps == [0]:
        raise InvalidShape("start, limit and delta must be single numbers, and delta must not be zero")
    count = views.counting(_step_count(ends[0], ends[1], steps[0]))
    return cast(count, start.dtype) * views.reshape(delta, []) + views.reshape(start, [])


def _step_count(start: Size, stop: Size, step: int) -> Size:
    return sizes.maximum(sizes.ceiling(stop - start if step > 0 else start - stop, abs(step)), 0)


@op("Reshape", shape=INDICES)
def reshape(data: Tensor, shape: Tensor, *, allowzero: Flag = 0) -> Tensor:
    """A row-major reshape. One -1 is solved for, and unless `allowzero` a 0 copies a dimension of `data`."""
    wanted = shape.as_sizes("shape")
    return views.reshape(data, wanted if allowzero else views.copy_zeros(wanted, data))


@op("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    """A matrix whose rows are the axes before `axis`."""
    axis = axis if axis == x.rank else x.axis(axis)
    return views.reshape(x, [sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:])])


@op("Transpose")
def transpose(data: Tensor, *, perm: Integers = ()) -> Tensor:
    """Axis `i` of the result is axis `perm[i]` of `data`. By default the axes are reversed."""
    return views.transpose(data, perm or range(data.rank)[::-1])


@op("Unsqueeze")
def unsqueeze_by_attribute(data: Tensor, *, axes: Integers) -> Tensor:
    """`data` with new axes of size one."""
    return views.unsqueeze(data, axes)


@op("Unsqueeze", since=13, axes=INDICES)
def unsqueeze(data: Tensor, axes: Tensor) -> Tensor:
    """`data` with new axes of size one."""
    return views.unsqueeze(data, axes.as_integers("axes"))


@op("Squeeze")
def squeeze_by_attribute(data: Tensor, *, axes: Integers | None = None) -> Tensor:
    """`data` without the named axes of size one, or without all of them."""
    if axes is None:
        axes = tuple(axis for axis, extent in enumerate(data.shape) if extent == 1)
        for extent in (extent for extent in data.shape if not isinstance(extent, int)):
            message = "without axes, a dimension that varies must not be 1, as the result's rank would change"
            require((extent - 1) * (extent - 1) - 1, message)
    return views.squeeze(data, axes)


@op("Squeeze", since=13, axes=INDICES)
def squeeze(data: Tensor, axes: Tensor | None = None) -> Tensor:
    """`data` without the named axes of size one, or without all of them."""
    return squeeze_by_attribute(data, axes=tuple(axes.as_integers("axes")) if axes else None)


@op("Expand", shape=INDICES)
def expand(x: Tensor, shape: Tensor) -> Tensor:
    """`x` broadcast against `shape`."""
    return views.expand(x, shape.as_sizes("shape"))


@op("Concat")
def concat(*inputs: Tensor, axis: int) -> Tensor:
    """The inputs joined along `axis`."""
    return views.concatenate(inputs, axis)


@op("Gather", indices=INDICES)
def gather(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """The slices of `data` along `axis` that `indices` names. An index out of range fails the call."""
    return views.gather(data, indices, axis)


@op("Slice", starts=INDICES, ends=INDICES, axes=INDICES, steps=INDICES)
def slice_(
    data: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    """Python's slicing, along each of `axes`."""
    firsts, lasts = starts.as_sizes("starts"), ends.as_sizes("ends")
    chosen = data.axes(axes.as_integers("axes") if axes else range(len(firsts)))
    strides = steps.as_integers("steps") if steps else [1] * len(firsts)
    if len({len(firsts), len(lasts), len(chosen), len(strides)}) > 1 or 0 in strides:
        raise InvalidShape("starts, ends, axes and steps must have one length, and no step may be zero")
    for axis, first, last, step in zip(chosen, firsts, lasts, strides, strict=True):
        extent, backwards = data.shape[axis], int(step < 0)
        start, stop = (
            _clamped(first, extent, 0, extent - backwards),
            _clamped(last, extent, -backwards, extent - backwards),
        )
        data = views.strided_slice(data, axis, start, _step_count(start, stop, step), step)
    return data


def _clamped(place: Size, extent: Size, low: Size, high: Size) -> Size:
    if isinstance(place, int) and abs(place) >= MAX_ELEMENTS:
        return high if place > 0 else sizes.minimum(low, high)  # How exporters say "to the end".
    # One when `place` is negative, and so counts from the end.
    from_end = sizes.minimum(sizes.maximum(-place, 0), 1)
    return sizes.minimum(sizes.maximum(place + from_end * extent, low), high)
