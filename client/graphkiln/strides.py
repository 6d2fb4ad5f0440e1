"""Where elements lie in memory. Strides count elements, as oneDNN's do."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .errors import InvalidArguments, OutOfMemory

# The axes of a dense tensor, from outermost to innermost. Row-major is also written as the empty order.
Order: TypeAlias = tuple[int, ...]


def dense_strides(shape: Sequence[int], order: Order = ()) -> tuple[int, ...]:
    axes = order or range(len(shape))
    extents = [max(shape[axis], 1) for axis in axes]
    return tuple(math.prod(extents[axes.index(axis) + 1 :]) for axis in range(len(shape)))


def moving_axes(shape: Sequence[object], order: Order) -> list[int]:
    """Those of `order` that have more than one step. Orders that agree on these place elements alike."""
    return [axis for axis in order or range(len(shape)) if shape[axis] != 1]


def nearest_order(shape: Sequence[object], strides: Sequence[int]) -> Order:
    """The dense order that visits the axes as `strides` do. An axis that never moves stays where it is."""
    moving = [axis for axis in moving_axes(shape, ()) if strides and strides[axis]]
    arranged = sorted(moving, key=lambda axis: -strides[axis])
    places = dict(zip(moving, arranged, strict=True))
    return () if arranged == moving else tuple(places.get(axis, axis) for axis in range(len(shape)))


def is_dense(shape: Sequence[int], strides: Sequence[int], order: Order) -> bool:
    dense = dense_strides(shape, order)
    return all(strides[axis] == dense[axis] for axis in moving_axes(shape, order))


def overlaps(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether some axis steps by less than the span of the axes inside it."""
    span = 1
    for stride, size in sorted((strides[axis], shape[axis]) for axis in moving_axes(shape, ())):
        if stride < span and all(shape):
            return True
        span += (size - 1) * stride
    return False


def element_count(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements a buffer must hold: oneDNN's count, or more where that falls short of the last element."""
    if len(strides) != len(shape) or min(strides, default=0) < 0:
        raise InvalidArguments(f"shape {list(shape)} needs a stride of 0 or more for each axis, not {list(strides)}")
    pairs = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size != 1]
    last = sum((size - 1) * stride for size, stride in pairs)
    return max([last + 1, *(size * stride for size, stride in pairs)]) if all(shape) else 0


def view(memory: Any, dtype: np.dtype[Any], shape: Sequence[int], strides: Sequence[int]) -> NDArray[Any]:
    """An array over a buffer. NumPy refuses one that is too short."""
    # An axis that never moves may have a stride that is too large to count in bytes.
    steps = [min(stride * dtype.itemsize, sys.maxsize) for stride in strides]
    return np.ndarray(shape, dtype, memory, strides=steps)


def zeros(dtype: np.dtype[Any], shape: Sequence[int], strides: Sequence[int]) -> NDArray[Any]:
    """A new array with just these strides. Its `base` is the whole of its memory."""
    return view(zero_bytes(element_count(shape, strides) * dtype.itemsize), dtype, shape, strides)


def zero_bytes(count: int) -> NDArray[np.uint8]:
    try:
        return np.zeros(count, np.uint8)
    except (MemoryError, ValueError):
        raise OutOfMemory(f"this process has no room for a layout that spans {count} bytes") from None
