"""Running totals and sorting, and the selections built on them whose size depends on the data."""

from __future__ import annotations

from typing import NamedTuple

from graphkiln_kernels.ir import scalars, sizes, storage, tensors
from graphkiln_kernels.ir.ordering import Prefix, Sort
from graphkiln_kernels.ir.scalars import BOOLEAN, S64, Operation, Scalar
from graphkiln_kernels.ir.sizes import Index, Shape, Size

from . import views
from .arithmetic import cast, where
from .context import current, require
from .indexing import gather_elements, scatter
from .reductions import total
from .tensor import Tensor, check_shape, compute, full
from .views import counting, gather, padded_at, spliced


def prefix(operation: Operation, x: Tensor, axis: int, *, exclusive: bool = False) -> Tensor:
    """Each element combined with those before it along `axis`, or if `exclusive` those before it alone."""
    axis, terms = x.axis(axis), cast(x, storage.widened(x.dtype))
    indices = tensors.new_indices(x.shape)
    position = tensors.positions(indices)
    source = spliced(position, axis, position[axis] - exclusive)
    primitive = Prefix(
        dtype=terms.dtype,
        shape=x.shape,
        origins=(current.get().op_id,),
        indices=indices,
        operation=operation,
        axis=axis,
        term=padded_at(terms, source, scalars.identity(operation, terms.dtype)),
    )
    return cast(Tensor(primitive), x.dtype)


def _first_in_order(words: Tensor, count: Size, *, descending: bool = False) -> Tensor:
    """For `[..., candidates, letters]`, which `count` candidates come first."""
    *rows, candidates, letters = words.shape
    shape = (*rows, count)
    check_shape(shape)
    require(candidates - count, "cannot take the first {} of only {} elements", count, candidates)
    indices, candidate, letter = tensors.new_indices(shape), Index(candidates), Index(letters)
    key = words.at(tensors.positions((*indices[:-1], candidate, letter)))
    primitive = Sort(
        dtype=S64,
        shape=shape,
        origins=(current.get().op_id,),
        indices=indices,
        candidate=candidate,
        letter=letter,
        key=scalars.cast(key, storage.widened(key.dtype)),
        descending=descending,
    )
    return Tensor(primitive)


def top_k(x: Tensor, count: Size, axis: int = -1, *, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `count` largest or smallest elements along `axis` in order, and their places as s64.

    NaN is the largest value, and of equal elements the earlier comes first.
    """
    words = views.unsqueeze(views.move_axis(x, axis, -1), [-1])
    places = views.move_axis(_first_in_order(words, count, descending=largest), -1, axis)
    return gather_elements(x, places, axis), places


def true_places(flags: Tensor) -> Tensor:
    """The row-major numbers of the elements that are not zero, as a vector of s64."""
    length = flags.primitive.element_count
    chosen = cast(views.reshape(flags, [length]), BOOLEAN)
    if views.traced(chosen.at([Index(length)])) is scalars.literal(True, BOOLEAN):
        return counting(length)  # How older exporters spell a range.
    [count] = total(cast(chosen, S64), [0]).as_sizes("the number of selected elements")
    # A wrong count could do no harm: a scatter drops what does not fit.
    targets = where(chosen, prefix(Operation.ADD, cast(chosen, S64), 0) - 1, -1)
    return scatter(full([count], 0, S64), targets, counting(length), 0)


def nonzero(x: Tensor) -> Tensor:
    """The positions of the elements that are not zero, in row-major order, as s64 `[rank, count]`."""
    numbers = true_places(x)
    if x.rank == 0:
        return full([0, *numbers.shape], 0, S64)

    def places(axis: int) -> Tensor:
        along = compute(x.shape, lambda position: scalars.size_value(position[axis]))
        return views.unsqueeze(gather(views.reshape(along, [x.primitive.element_count]), numbers, 0), [0])

    return views.concatenate([places(axis) for axis in range(x.rank)], 0)


class Distinct(NamedTuple):
    """The groups of equal rows in a matrix."""

    firsts: Tensor  # For each group, the number of its first row.
    groups: Tensor  # For each row, the number of its group.
    counts: Tensor  # For each group, how many rows it has.

    def by_appearance(self) -> Distinct:
        firsts, order = top_k(self.firsts, self.firsts.shape[0], largest=False)
        return Distinct(
            firsts, gather(_placed(counting(order.shape[0]), order), self.groups, 0), gather(self.counts, order, 0)
        )


def distinct_rows(matrix: Tensor) -> Distinct:
    """The groups are in ascending order. All NaNs are equal here."""
    length = matrix.shape[0]
    order = _first_in_order(matrix, length)
    rows = gather(matrix, order, 0)
    previous = compute(rows.shape, lambda at: rows.at((sizes.maximum(at[0] - 1, 0), at[1])))
    differs = ~rows.equals(previous) & (rows.equals(rows) | previous.equals(previous))
    opens_group = (total(cast(differs, S64), [1], keep=False) > 0) | counting(length).equals(0)
    starts = true_places(opens_group)

    def end(position: Shape) -> Scalar:
        return padded_at(starts, [position[0] + 1], scalars.size_value(length))

    groups = prefix(Operation.ADD, cast(opens_group, S64), 0) - 1
    return Distinct(gather(order, starts, 0), _placed(groups, order), compute(starts.shape, end) - starts)


def _placed(values: Tensor, permutation: Tensor) -> Tensor:
    """The inverse of gathering by `permutation`."""
    return scatter(full(values.shape, 0, values.dtype), permutation, values, 0)
