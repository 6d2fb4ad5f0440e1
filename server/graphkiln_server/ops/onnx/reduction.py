"""Reductions, and softmax with its relatives."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from graphkiln_kernels.ir import sizes
from graphkiln_kernels.ir.scalars import F64, DType, Operation

from ..library import reductions, views
from ..library.arithmetic import absolute, cast, exp, log
from ..library.tensor import Tensor
from ..schema import Integers, Types
from .common import BOOLEANS, FLOATS, INDICES, NUMBERS, Flag, op

OverAxes = Callable[[Tensor, Sequence[int]], Tensor]


def _reduction(name: str, meaning: str, function: OverAxes, types: Types = NUMBERS, axes_input_since: int = 18) -> None:
    def by_attribute(data: Tensor, *, axes: Integers = (), keepdims: Flag = 1) -> Tensor:
        chosen = axes or range(data.rank)
        return views.squeeze(function(data, chosen), () if keepdims else chosen)

    def by_input(
        data: Tensor, axes: Tensor | None = None, *, keepdims: Flag = 1, noop_with_empty_axes: Flag = 0
    ) -> Tensor:
        chosen = tuple(axes.as_integers("axes")) if axes else ()
        if noop_with_empty_axes and not chosen:
            return function(data, ())
        return by_attribute(data, axes=chosen, keepdims=keepdims)

    by_attribute.__doc__ = by_input.__doc__ = f"{meaning} over `axes`, which are all of them by default."
    op(name, types, since=1)(by_attribute)
    op(name, types, since=axes_input_since, axes=INDICES)(by_input)


def _in_floats(function: OverAxes) -> OverAxes:
    return lambda x, axes: function(x, axes) if x.dtype.kind == "f" else cast(function(cast(x, F64), axes), x.dtype)


_ORDERED = (*NUMBERS, *BOOLEANS)

_reduction("ReduceL1", "The sum of magnitudes", lambda x, axes: reductions.total(absolute(x), axes))
_reduction("ReduceL2", "The root of the sum of squares", _in_floats(reductions.length))
_reduction("ReduceLogSum", "The logarithm of the sum", _in_floats(lambda x, axes: log(reductions.total(x, axes))))
_reduction("ReduceLogSumExp", "The logarithm of the sum of exponentials", _in_floats(reductions.log_sum_exp))
_reduction("ReduceMax", "The largest value", functools.partial(reductions.reduce, Operation.MAXIMUM), _ORDERED)
_reduction("ReduceMean", "The mean", reductions.mean)
_reduction("ReduceMin", "The smallest value", functools.partial(reductions.reduce, Operation.MINIMUM), _ORDERED)
_reduction("ReduceProd", "The product", functools.partial(reductions.reduce, Operation.MULTIPLY))
_reduction("ReduceSum", "The sum", reductions.total, axes_input_since=13)
_reduction("ReduceSumSquare", "The sum of squares", lambda x, axes: reductions.total(x * x, axes))


def _place_of(name: str, which: str, operation: Operation) -> None:
    def place(data: Tensor, *, axis: int = 0, keepdims: Flag = 1, select_last_index: Flag = 0) -> Tensor:
        found = reductions.place_of_extreme(operation, data, axis, last=bool(select_last_index))
        return views.squeeze(found, () if keepdims else [axis])

    place.__doc__ = f"The index of the first or the last {which} value along `axis`. A NaN beats any number."
    op(name, NUMBERS, since=1)(place)


_place_of("ArgMax", "largest", Operation.MAXIMUM)
_place_of("ArgMin", "smallest", Operation.MINIMUM)


def _over_rows(name: str, meaning: str, function: Callable[[Tensor, Sequence[int], DType], Tensor]) -> None:
    def of_trailing_axes(x: Tensor, *, axis: int = 1, result_type: DType) -> Tensor:
        return cast(function(x, range(x.axis(axis), x.rank), result_type), result_type)

    def of_one_axis(x: Tensor, *, axis: int = -1, result_type: DType) -> Tensor:
        return cast(function(x, [x.axis(axis)], result_type), result_type)

    of_trailing_axes.__doc__ = f"{meaning} over `axis` and all the axes after it, together."
    of_one_axis.__doc__ = f"{meaning} along `axis`."
    op(name, FLOATS, since=1)(of_trailing_axes)
    op(name, FLOATS, since=13)(of_one_axis)


def _hardmax(x: Tensor, axes: Sequence[int], _: DType) -> Tensor:
    first, stop = axes[0], axes[-1] + 1
    rows = views.reshape(x, [*x.shape[:first], sizes.product(x.shape[first:stop]), *x.shape[stop:]])
    chosen = reductions.places(rows, first).equals(reductions.place_of_extreme(Operation.MAXIMUM, rows, first))
    return views.reshape(cast(chosen, x.dtype), x.shape)


def _softmax(x: Tensor, axes: Sequence[int], dtype: DType) -> Tensor:
    if dtype != np.float16:
        return reductions.softmax(x, axes)[0]
    # ONNX defines it by steps that each round to f16. The sum is at least one, so scaled down it
    # rounds alike, and a long row cannot overflow it.
    weights = cast(cast(exp(x - reductions.reduce(Operation.MAXIMUM, x, axes)), dtype), x.dtype)
    return weights / (cast(cast(reductions.total(weights, axes) / 2**14, dtype), x.dtype) * 2**14)


_over_rows("Hardmax", "Zeros, but for a one at the first largest value", _hardmax)
_over_rows("LogSoftmax", "The logarithms of probabilities", lambda x, axes, _: reductions.log_softmax(x, axes))
_over_rows("Softmax", "Probabilities", _softmax)
