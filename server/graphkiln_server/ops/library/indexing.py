"""Reading and writing single elements, or slices, at positions that come from data."""

from __future__ import annotations

from collections.abc import Callable

from graphkiln.errors import InvalidShape
from graphkiln_kernels.ir import scalars, sizes, storage, tensors
from graphkiln_kernels.ir.ordering import Scatter
from graphkiln_kernels.ir.scalars import BOOLEAN, S64, Fault, Operation, Scalar
from graphkiln_kernels.ir.sizes import Index, Shape, Size

from .arithmetic import cast, modulo, remainder
from .context import concrete, current, require, same_size
from .operands import check_same_shape
from .tensor import Tensor, common_type, compute, full
from .views import look_up, spliced

_ON_BOOLEANS = {
    Operation.ADD: Operation.OR,
    Operation.MAXIMUM: Operation.OR,
    Operation.MULTIPLY: Operation.AND,
    Operation.MINIMUM: Operation.AND,
}


def checked(given: Scalar, limit: Size, fault: str, element: Callable[[Size], Scalar] = scalars.size_value) -> Scalar:
    """`element` of a number that comes from data. One that is negative, or not below `limit`, fails the call."""
    index = Index(limit)
    return scalars.lookup(index, scalars.cast(given, S64), element(index), Fault(f"{current.get().label}: {fault}"))


def gather_elements(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Each element comes from its own position in `x`, except that `indices` gives the place along `axis`."""
    axis = x.axis(axis)
    _check_fits(indices, x, axis)
    return compute(indices.shape, lambda at: look_up(indices.at(at), x, axis, lambda p: x.at(spliced(at, axis, p))))


def checked_places(indices: Tensor, x: Tensor, axis: int) -> Tensor:
    """`indices` as places from the start of an axis of `x`. One out of range fails the call."""
    _check_fits(indices, x, axis)
    return compute(indices.shape, lambda at: look_up(indices.at(at), x, axis, scalars.size_value))


def _check_fits(indices: Tensor, x: Tensor, axis: int) -> None:
    if indices.rank != x.rank:
        raise InvalidShape(f"indices {indices} must have the rank of {x}")
    for other in (other for other in range(x.rank) if other != axis):
        wanted, extent = indices.shape[other], x.shape[other]
        require(extent - wanted, f"on axis {other} the indices have {{}} steps, but {x} has only {{}}", wanted, extent)


def gather_tuples(x: Tensor, indices: Tensor, batch_rank: int = 0) -> Tensor:
    """The slices of `x` that the rows of `indices` name. The first `batch_rank` axes of the two go together."""
    depth = tuple_length(indices, x, batch_rank)
    for axis in range(batch_rank):
        same_size(indices.shape[axis], x.shape[axis], f"on axis {axis} the indices have {{}} steps, but {x} has {{}}")

    def element(position: Shape) -> Scalar:
        row, rest = position[: indices.rank - 1], position[indices.rank - 1 :]
        return _look_up_tuple(indices, row, x, row[:batch_rank], lambda places: x.at((*places, *rest)))

    return compute((*indices.shape[:-1], *x.shape[batch_rank + depth :]), element)


def tuple_length(indices: Tensor, x: Tensor, batch_rank: int = 0) -> int:
    if not 0 <= batch_rank < min(indices.rank, x.rank):
        raise InvalidShape(f"{x} and indices {indices} must each have more axes than the {batch_rank} of the batch")
    if (depth := concrete(indices.shape[-1])) > x.rank - batch_rank:
        raise InvalidShape(f"each row of indices {indices} names more axes than {x} has after its batch")
    return depth


def _look_up_tuple(indices: Tensor, row: Shape, x: Tensor, batch: Shape, element: Callable[[Shape], Scalar]) -> Scalar:
    """`element` of `batch` followed by the places in a row of `indices`."""
    depth = tuple_length(indices, x, len(batch))

    def after(*places: Size) -> Scalar:
        if len(places) == depth:
            return element((*batch, *places))
        given = indices.at((*row, len(places)))
        return look_up(given, x, len(batch) + len(places), lambda place: after(*places, place))

    return after()


def slice_numbers(indices: Tensor, x: Tensor) -> Tensor:
    """The row-major number of the slice of `x` that each row of `indices` names. One out of range fails the call."""

    def number(places: Shape) -> Scalar:
        return scalars.size_value(sizes.flatten(places, x.shape[: len(places)]))

    return compute(indices.shape[:-1], lambda row: _look_up_tuple(indices, row, x, (), number))


def scatter(base: Tensor, targets: Tensor, updates: Tensor, axis: int, operation: Operation | None = None) -> Tensor:
    """`base` with each of `updates` in turn put at its own position, but along `axis` at its target.

    An update replaces what is there, or is combined with it by `operation`. `targets` is s64 and has
    the shape of `updates`, and one that is out of range is dropped.
    """
    dtype = common_type(base, updates)
    _check_fits(targets, base, axis)
    check_same_shape(updates, targets.shape, "updates")
    if operation and dtype == BOOLEAN:
        operation = _ON_BOOLEANS[operation]
    if operation and storage.is_narrow(dtype):
        wide = storage.widened(dtype)
        return cast(scatter(cast(base, wide), targets, cast(updates, wide), axis, operation), dtype)
    indices, steps = tensors.new_indices(base.shape), tensors.new_indices(targets.shape)
    primitive = Scatter(
        dtype=dtype,
        shape=base.shape,
        origins=(current.get().op_id,),
        indices=indices,
        base=base.at(tensors.positions(indices)),
        axis=axis,
        steps=steps,
        target=targets.at(tensors.positions(steps)),
        update=updates.at(tensors.positions(steps)),
        operation=operation,
    )
    return Tensor(primitive)


def scatter_mean(base: Tensor, targets: Tensor, updates: Tensor, axis: int) -> Tensor:
    """Each element of `base` averaged with the updates that `scatter` sends to it. Integers round down."""
    dtype = common_type(base, updates)
    wide = storage.widened(dtype) if storage.is_float(dtype) or dtype.itemsize == S64.itemsize else S64

    def summed(start: Tensor, terms: Tensor) -> Tensor:
        return scatter(start, targets, terms, axis, Operation.ADD)

    base, updates = cast(base, wide), cast(updates, wide)
    counts = cast(summed(full(base.shape, 1, S64), full(updates.shape, 1, S64)), wide)
    if storage.is_float(dtype):
        return cast(summed(base, updates) / counts, dtype)
    # Quotients and remainders are summed apart, so that neither can overflow.
    shares = gather_elements(counts, targets, axis)
    rest = summed(remainder(base, counts), remainder(updates, shares))
    return cast(summed(base / counts, updates / shares) + (rest - modulo(rest, counts)) / counts, dtype)
