"""Operators that accumulate, sort, or select as many elements as the data says."""

from graphkiln.errors import InvalidShape
from graphkiln_kernels.ir.scalars import Operation

from ..library import ordering, views
from ..library.tensor import Tensor
from .common import BOOLEANS, INDICES, NUMBERS, Flag, op


def _cumulative(name: str, since: int, meaning: str, operation: Operation) -> None:
    def cumulative(x: Tensor, axis: Tensor, *, exclusive: Flag = 0, reverse: Flag = 0) -> Tensor:
        along = x.axis(*views.single(axis, "axis").as_integers("axis"))
        result = ordering.prefix(operation, views.flip(x, along) if reverse else x, along, exclusive=bool(exclusive))
        return views.flip(result, along) if reverse else result

    cumulative.__doc__ = f"Running {meaning} along `axis`. An `exclusive` one leaves out its own element."
    op(name, NUMBERS, since=since, axis=INDICES)(cumulative)


_cumulative("CumSum", 11, "sums", Operation.ADD)
_cumulative("CumProd", 26, "products", Operation.MULTIPLY)


@op("TopK", NUMBERS, since=1, outputs=2)
def top_k_by_attribute(x: Tensor, *, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
    """The `k` largest elements along `axis` in order, and their indices."""
    return ordering.top_k(x, k, axis)


@op("TopK", NUMBERS, since=10, outputs=2, k=INDICES)
def top_k(x: Tensor, k: Tensor, *, axis: int = -1, largest: Flag = 1, sorted: Flag = 1) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest elements along `axis`, and their indices. NaN is the largest value.

    They are in order even where `sorted` does not ask for it, and of equal elements the earlier comes first.
    """
    [count] = views.single(k, "k").as_sizes("k")
    return ordering.top_k(x, count, axis, largest=bool(largest))


@op("NonZero", since=9)
def nonzero(x: Tensor) -> Tensor:
    """The positions of the elements that are not zero, with one row for each axis."""
    return ordering.nonzero(x)


@op("Compress", since=9, condition=BOOLEANS)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    """The slices along `axis`, or the elements, for which `condition` holds. It may stop short of the end."""
    if condition.rank != 1:
        raise InvalidShape(f"the condition must have one axis, but is {condition}")
    return views.gather(_flat_unless(axis, x), ordering.true_places(condition), axis or 0)


@op("Unique", outputs=range(1, 5))
def unique(x: Tensor, *, axis: int | None = None, sorted: Flag = 1) -> tuple[Tensor, ...]:
    """The distinct slices along `axis`, or elements; where each first occurs; which each of `x` is; and their counts.

    They are in ascending order, or in order of appearance. NaNs count as one value, the largest.
    """
    x, axis = _flat_unless(axis, x), axis or 0
    distinct = ordering.distinct_rows(views.as_matrix(views.move_axis(x, axis, 0), 1))
    if not sorted:
        distinct = distinct.by_appearance()
    return views.gather(x, distinct.firsts, axis), *distinct


def _flat_unless(axis: int | None, x: Tensor) -> Tensor:
    return views.reshape(x, [x.primitive.element_count]) if axis is None else x
