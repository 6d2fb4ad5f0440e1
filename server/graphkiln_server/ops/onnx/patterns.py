"""Operators whose result is a pattern over positions: fills, ranges, diagonals and triangles."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphkiln.errors import InvalidGraphOp, InvalidShape, Unimplemented
from graphkiln_kernels.ir import scalars, sizes, storage
from graphkiln_kernels.ir.scalars import F32, F64, S64, Apply, Literal, Operation
from graphkiln_kernels.ir.sizes import Size

from ..library import views
from ..library.arithmetic import cast, ceil, clamp, where
from ..library.context import concrete, require
from ..library.operands import check_same_shape
from ..library.tensor import MAX_ELEMENTS, Tensor, common_type, compute, full
from .common import INDICES, NUMBERS, Flag, numbered_type, op


@op("ConstantOfShape", INDICES, since=9)
def constant_of_shape(shape: Tensor, *, value: NDArray[Any] | None = None) -> Tensor:
    """A tensor filled with `value`, or with f32 zeros."""
    fill = np.zeros(1, np.float32) if value is None else value
    if fill.size != 1:
        raise InvalidGraphOp(f"attribute value must have one element, but has {fill.size}")
    return full(shape.as_sizes("shape"), fill.flat[0], fill.dtype)


@op("Range", NUMBERS)
def arange(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    """`start`, `start + delta`, ... while short of `limit`. Half floats are computed as `stash_type`."""
    dtype = common_type(start, limit, delta)
    start, limit, delta = views.single(start, "start"), views.single(limit, "limit"), views.single(delta, "delta")
    if not storage.is_float(dtype):
        [first], [last], [step] = start.as_sizes("start"), limit.as_sizes("limit"), delta.as_integers("delta")
        count = _step_count(first, last, step)
        return cast(compute([count], lambda at: scalars.size_value(first + at[0] * step)), dtype)
    wide = numbered_type(stash_type) if storage.is_narrow(dtype) else dtype
    if wide not in (F32, F64):
        raise Unimplemented(f"stash_type must name f32 or f64, but is {stash_type}")
    start, limit, delta = (cast(x, wide) for x in (start, limit, delta))
    return cast(cast(views.counting(_float_step_count(start, limit, delta)), wide) * delta + start, dtype)


def _step_count(start: Size, limit: Size, delta: int) -> Size:
    if delta == 0:
        raise InvalidShape("delta must not be zero")
    if any(isinstance(size, int) and abs(size) > MAX_ELEMENTS for size in (start, limit, delta)):
        start, limit = concrete(start), concrete(limit)  # A kernel could overflow in counting these.
    return views.step_count(start, limit, delta)


def _float_step_count(start: Tensor, limit: Tensor, delta: Tensor) -> Size:
    first, last, step = map(_whole_number, (start, limit, delta))
    if first is not None and last is not None and isinstance(step, int):
        return _step_count(first, last, step)
    steps = ceil(cast(limit - start, F64) / cast(delta, F64))
    [count] = cast(clamp(steps, 0, 2 * MAX_ELEMENTS), S64).as_sizes("the length of the range")
    return sizes.maximum(count, 0)


def _whole_number(x: Tensor) -> Size | None:
    """The size that a float was cast from, so that a range over a dimension is known to be as long as it."""
    match views.traced(x.at(())):
        case Literal(value=value) if float(value).is_integer() and abs(value) < MAX_ELEMENTS:
            return int(value)
        case Apply(Operation.CAST, _, (operand,)) if (size := scalars.as_size(operand)) is not None:
            exact = 2 ** (np.finfo(x.dtype).nmant + 1)
            require(exact - sizes.maximum(size, -size), "{} is too large to count to in floats", size)
            return size
    return None


def _diagonals(x: Tensor) -> Tensor:
    """How far above the main diagonal each element of the last two axes lies."""
    return compute(x.shape[x.axis(-2) :], lambda at: scalars.size_value(at[1] - at[0]))


@op("EyeLike", since=9)
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    """A matrix shaped as `x`, with ones on diagonal `k` and zeros elsewhere."""
    if x.rank != 2:
        raise InvalidShape(f"the input must be a matrix, but is {x}")
    return cast(_diagonals(x).equals(k), x.dtype if dtype is None else numbered_type(dtype))


@op("Trilu", since=14, k=INDICES)
def trilu(x: Tensor, k: Tensor | None = None, *, upper: Flag = 1) -> Tensor:
    """Each matrix of `x`, with zeros below diagonal `k`, or unless `upper` above it."""
    edge = cast(views.single(k, "k"), S64) if k else 0
    return where(_diagonals(x) >= edge if upper else _diagonals(x) <= edge, x, 0)


@op("OneHot", indices=NUMBERS, depth=NUMBERS)
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    """A new axis of `depth` steps that is `values[1]` at each index, and `values[0]` elsewhere.

    A negative index counts from the end, and one out of range marks nothing.
    """
    check_same_shape(values, [2], "values")
    [count] = cast(views.single(depth, "depth"), S64).as_sizes("depth")
    given = views.unsqueeze(cast(indices, S64), [axis])
    places = views.unsqueeze(views.counting(count), range(1, given.rank - given.axis(axis)))
    off, on = views.split(values, 0, [1, 1])
    return where(given.equals(places) | given.equals(places - views.from_sizes([count])), on, off)
