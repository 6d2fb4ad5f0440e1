"""Functions that move elements and compute nothing. Most end up as the addressing of another kernel."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

from graphkiln.errors import InvalidDataType, InvalidShape
from graphkiln_kernels.ir import scalars, sizes
from graphkiln_kernels.ir.scalars import S64, Fault, Load, Operation, Scalar
from graphkiln_kernels.ir.sizes import Index, Shape, Size
from graphkiln_kernels.ir.tensors import Map

from .context import current, is_one, require, same_size
from .tensor import MAX_ELEMENTS, Operand, Tensor, broadcast_shapes, common_type, compute

Item = TypeVar("Item")

# How many maps `traced` looks through: enough for a range that is offset, unsqueezed and expanded.
DEEPEST_TRACE = 8


def spliced(items: Sequence[Item], axis: int, *replacement: Item) -> tuple[Item, ...]:
    """`items`, with any number of others in place of the one at `axis`."""
    return (*items[:axis], *replacement, *items[axis + 1 :])


def reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """Row-major. One dimension may be -1, for whatever is left."""
    count, wanted = x.primitive.element_count, list(shape)
    if wanted.count(-1) > 1 or (-1 in wanted and 0 in wanted):
        raise InvalidShape(f"shape {wanted} leaves more than one way to fill in -1")
    if -1 in wanted:
        wanted[wanted.index(-1)] = sizes.divide(count, sizes.product(size for size in wanted if size != -1))
    same_size(count, sizes.product(wanted), f"{x} has {{}} elements, but shape {list(shape)} has {{}}")
    return compute(wanted, lambda position: x.at(sizes.same_element(position, tuple(wanted), x.shape)))


def as_matrix(x: Tensor, axis: int) -> Tensor:
    """A matrix whose rows are the axes before `axis`."""
    return reshape(x, [sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:])])


def copy_zeros(shape: Sequence[Size], x: Tensor) -> list[Size]:
    """`shape`, with each zero replaced by the same dimension of `x`."""
    if 0 in shape[x.rank :]:
        raise InvalidShape(f"shape {list(shape)} copies a dimension that {x} does not have")
    return [x.shape[axis] if size == 0 else size for axis, size in enumerate(shape)]


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    axes = x.axes(order)
    if len(axes) != x.rank:
        raise InvalidShape(f"order {list(order)} must name every axis of {x}")
    return compute([x.shape[axis] for axis in axes], lambda at: x.at([at[axes.index(a)] for a in range(x.rank)]))


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = [axis for axis in range(x.rank) if axis != x.axis(source)]
    order.insert(x.axis(destination), source)
    return transpose(x, order)


def swap_last_axes(x: Tensor) -> Tensor:
    """A vector stays as it is."""
    return move_axis(x, -1, -2) if x.rank > 1 else x


def unsqueeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    rank = x.rank + len(axes)
    new = {axis % rank for axis in axes if -rank <= axis < rank}
    if len(new) != len(axes):
        raise InvalidShape(f"axes {list(axes)} must be distinct axes of a result of rank {rank}")
    old = [axis for axis in range(rank) if axis not in new]
    shape = [x.shape[old.index(axis)] if axis in old else 1 for axis in range(rank)]
    return compute(shape, lambda position: x.at([position[axis] for axis in old]))


def squeeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    gone = x.axes(axes)
    for axis in gone:
        same_size(x.shape[axis], 1, f"axis {axis} of {x} has size {{}}, and can be removed only at {{}}")
    kept = [axis for axis in range(x.rank) if axis not in gone]
    return compute(
        [x.shape[axis] for axis in kept],
        lambda position: x.at([position[kept.index(axis)] if axis in kept else 0 for axis in range(x.rank)]),
    )


def single(x: Tensor, role: str) -> Tensor:
    """The one element of `x`, with no axes."""
    same_size(x.primitive.element_count, 1, f"{role} has {{}} elements, but must have {{}}")
    return reshape(x, [])


def along_axis(vector: Tensor, x: Tensor, axis: int, role: str) -> Tensor:
    """A vector with one value for each step along an axis of `x`, shaped to broadcast against it."""
    if vector.rank != 1:
        raise InvalidShape(f"{role} must have one axis, but is {vector}")
    same_size(vector.shape[0], x.shape[x.axis(axis)], f"{role} has {{}} values, but axis {axis} of {x} has {{}}")
    return unsqueeze(vector, range(1, x.rank - x.axis(axis)))


def broadcast_to(x: Tensor, shape: Shape, role: str = "the operand") -> Tensor:
    """One way: `shape` never grows."""
    if x.rank > len(shape):
        raise InvalidShape(f"{role} {x} does not broadcast to {list(shape)}")
    for extent, wanted in zip(reversed(x.shape), reversed(shape), strict=False):
        if not is_one(extent):
            same_size(extent, wanted, f"{role} {x} does not broadcast to {list(shape)}: {{}} meets {{}}")
    return compute(shape, x.broadcast_at)


def expand(x: Tensor, shape: Sequence[Size]) -> Tensor:
    return compute(broadcast_shapes(x.shape, tuple(shape)), x.broadcast_at)


def step_count(start: Size, stop: Size, step: int) -> Size:
    """The length of Python's `range`."""
    return sizes.maximum(sizes.ceiling(stop - start if step > 0 else start - stop, abs(step)), 0)


def strided_slice(x: Tensor, axis: int, start: Size, count: Size, step: int = 1) -> Tensor:
    """The caller keeps the range inside `x`."""
    return compute(spliced(x.shape, axis, count), lambda at: x.at(spliced(at, axis, start + at[axis] * step)))


def pick(x: Tensor, axis: int, place: Size) -> Tensor:
    """One slice of `x`, without that axis. The caller keeps `place` inside `x`."""
    return compute(spliced(x.shape, axis), lambda at: x.at((*at[:axis], place, *at[axis:])))


def flip(x: Tensor, axis: int) -> Tensor:
    return strided_slice(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def split(x: Tensor, axis: int, lengths: Sequence[Size]) -> tuple[Tensor, ...]:
    axis = x.axis(axis)
    same_size(sizes.total(lengths), x.shape[axis], f"the parts add up to {{}}, but axis {axis} of {x} has {{}}")
    for length in lengths:
        require(length, "a part would have length {}", length)
    starts = itertools.accumulate(lengths, initial=0)
    return tuple(strided_slice(x, axis, start, length) for start, length in zip(starts, lengths, strict=False))


def equal_parts(x: Tensor, count: int) -> tuple[Tensor, ...]:
    """Along the last axis."""
    return split(x, -1, [sizes.divide(x.shape[-1], count)] * count)


def stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Along a new axis."""
    return concatenate([unsqueeze(part, [axis]) for part in parts], axis)


def tile(x: Tensor, repeats: Sequence[Size]) -> Tensor:
    if len(repeats) != x.rank:
        raise InvalidShape(f"repeats {list(repeats)} must have a count for each axis of {x}")
    for count in repeats:
        require(count, "an axis cannot be repeated {} times", count)
    shape = [extent * count for extent, count in zip(x.shape, repeats, strict=True)]
    return compute(shape, lambda position: x.at(list(map(sizes.remainder, position, x.shape))))


def margins(x: Tensor, position: Sequence[Size]) -> list[Size]:
    """None of these is negative for a position inside `x`."""
    return [bound for place, extent in zip(position, x.shape, strict=True) for bound in (place, extent - 1 - place)]


def padded_at(x: Tensor, position: Sequence[Size], fill: Scalar) -> Scalar:
    """An element of `x`, or `fill` for a position outside it."""
    return scalars.inside(margins(x, position), x.at(position), fill)


def pad(x: Tensor, before: Sequence[Size], after: Sequence[Size], value: Operand = 0) -> Tensor:
    """A negative amount removes elements. A tensor as `value` has no axes."""
    for amount in (*before, *after):
        require(MAX_ELEMENTS - sizes.maximum(amount, -amount), "a padding of {} is over the limit", amount)
    shape = [sizes.total(parts) for parts in zip(before, x.shape, after, strict=True)]
    fill = value.at(()) if isinstance(value, Tensor) else scalars.literal(value, x.dtype)
    return compute(shape, lambda at: padded_at(x, [place - gap for place, gap in zip(at, before, strict=True)], fill))


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    common_type(*parts)
    axis, shape = parts[0].axis(axis), list(parts[0].shape)
    for part in parts[1:]:
        if part.rank != len(shape):
            raise InvalidShape(f"the inputs must have one rank, but are {parts[0]} and {part}")
        for other in (other for other in range(part.rank) if other != axis):
            message = f"{parts[0]} and {part} must agree on axis {other}, but have {{}} and {{}}"
            shape[other] = same_size(shape[other], part.shape[other], message)

    def element(position: Shape, among: Sequence[Tensor]) -> Scalar:
        if len(among) == 1:
            return among[0].at(position)
        first, second = among[: len(among) // 2], among[len(among) // 2 :]
        past = position[axis] - sizes.total(part.shape[axis] for part in first)
        return scalars.inside([past], element(spliced(position, axis, past), second), element(position, first))

    shape[axis] = sizes.total(part.shape[axis] for part in parts)
    return compute(shape, lambda position: element(position, [p for p in parts if p.shape[axis] != 0] or parts))


def from_sizes(values: Sequence[Size]) -> Tensor:
    """A vector of s64."""
    parts = [compute([1], lambda _, value=value: scalars.size_value(value)) for value in values]  # type: ignore[misc]
    return concatenate(parts, 0) if parts else compute([0], lambda _: scalars.size_value(0))


def counting(count: Size) -> Tensor:
    """0, 1, 2, ... as s64."""
    return compute([count], lambda position: scalars.size_value(position[0]))


def from_end(place: Size, extent: Size) -> Size:
    """`place`, which counts from the end if it is negative."""
    return place - sizes.minimum(sizes.maximum(place, -1), 0) * extent


def traced(scalar: Scalar, depth: int = DEEPEST_TRACE) -> Scalar:
    """The same value with the pointwise maps that it reads worked in, which may show it to be a size."""

    def inline(load: Load) -> Scalar | None:
        source = load.tensor
        if depth and isinstance(source, Map) and isinstance(source.body, Load | scalars.Apply | scalars.SizeValue):
            return traced(source.body_at(load.position), depth - 1)
        return None

    return scalars.rewrite_loads(scalar, inline)


def look_up(given: Scalar, x: Tensor, axis: int, element: Callable[[Size], Scalar]) -> Scalar:
    """`element` of the place along an axis of `x` that data names.

    A negative index counts from the end, and one out of range fails the call.
    """
    extent, given = x.shape[axis], scalars.cast(given, S64)
    if (size := scalars.as_size(traced(given))) is not None:
        place = scalars.size_value(from_end(size, extent))
    else:
        negative = scalars.apply(Operation.LESS, given, scalars.size_value(0))
        wrapped = scalars.apply(Operation.ADD, given, scalars.size_value(extent))
        place = scalars.apply(Operation.SELECT, negative, wrapped, given)
    index = Index(extent)
    return scalars.lookup(index, place, element(index), Fault(f"{current.get().label}: {_out_of_range(x, axis)}"))


def _out_of_range(x: Tensor, axis: int) -> str:
    return f"an index is out of range for axis {axis} of {x}"


def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Slices of `x` along `axis`. A negative index counts from the end; one out of range fails the call."""
    if indices.dtype.kind != "i":
        raise InvalidDataType(f"indices must be signed integers, but are {indices}")
    axis = x.axis(axis)
    extent = x.shape[axis]
    guarded = {size: None for known in indices.primitive.elements or () if (size := scalars.as_size(known)) is not None}
    for size in guarded:
        require(sizes.minimum(extent + size, extent - 1 - size), f"{_out_of_range(x, axis)}: {{}}", size)

    def element(position: Shape) -> Scalar:
        def source(place: Size) -> Scalar:
            return x.at((*position[:axis], place, *position[axis + indices.rank :]))

        given = indices.at(position[axis : axis + indices.rank])
        if (size := scalars.as_size(given)) is not None and size in guarded:
            return source(from_end(size, extent))
        return look_up(given, x, axis, source)

    return compute(spliced(x.shape, axis, *indices.shape), element)
