"""Reductions and softmax."""

import functools
from collections.abc import Callable
from typing import Literal

from graphkiln.types import DataType, OpKind
from graphkiln_kernels.ir import storage
from graphkiln_kernels.ir.scalars import DType, Operation

from ..library import reductions
from ..library.arithmetic import absolute, cast
from ..library.context import presume
from ..library.tensor import Tensor, full
from ..library.views import squeeze
from ..schema import Integers
from .common import FLOATS, op
from .rules import type_rule


def _reduction(kind: OpKind, meaning: str, function: Callable[[Tensor, Integers], Tensor]) -> None:
    def reduction(src: Tensor, *, axes: Integers = (), keep_dims: bool = False) -> Tensor:
        return squeeze(function(src, axes), () if keep_dims else axes) if axes else src

    reduction.__doc__ = f"{meaning} over `axes`. With no axes it is `src`."
    op(kind)(reduction)


_reduction(OpKind.ReduceL1, "The sum of magnitudes", lambda src, axes: reductions.total(absolute(src), axes))
_reduction(OpKind.ReduceL2, "The root of the sum of squares", reductions.length)
_reduction(OpKind.ReduceMean, "The mean", reductions.mean)
_reduction(OpKind.ReduceProd, "The product", functools.partial(reductions.reduce, Operation.MULTIPLY))
_reduction(OpKind.ReduceSum, "The sum", reductions.total)


def _extreme(kind: OpKind, which: str, operation: Operation) -> None:
    def extreme(src: Tensor, *, axes: Integers = (), keep_dims: bool = False, result_type: DType) -> Tensor:
        result = reductions.reduce(operation, src, axes, keep=keep_dims)
        if all(presume(src.shape[axis] - 1) for axis in axes):
            return cast(result, result_type)
        # Over no elements oneDNN gives the last finite value, where ONNX gives an infinity.
        least, greatest = storage.limits(result_type)
        return full(result.shape, least if operation is Operation.MAXIMUM else greatest, result_type)

    extreme.__doc__ = f"The {which} value over `axes`. With no axes it is `src`."
    op(kind)(extreme)


_extreme(OpKind.ReduceMax, "largest", Operation.MAXIMUM)
_extreme(OpKind.ReduceMin, "smallest", Operation.MINIMUM)


@op(OpKind.SoftMax, outputs=range(1, 3), results=FLOATS, side_results=[DataType.f32])
@type_rule(
    "src and the result must be of one type, or one be f32",
    lambda src, result: src is result or DataType.f32 in (src, result),
)
def softmax(
    src: Tensor, *, axis: int = 1, mode: Literal["none", "inf_as_zero"] = "none", result_type: DType
) -> tuple[Tensor, Tensor]:
    """Probabilities along `axis`, and optionally each row's log-sum-exp, in f32."""
    result, statistics = reductions.softmax(src, [axis], hidden_rows_are_zero=mode == "inf_as_zero")
    return cast(result, result_type), statistics


@op(OpKind.LogSoftmax)
def log_softmax(src: Tensor, *, axis: int = -1) -> Tensor:
    """The logarithm of the softmax along `axis`."""
    return reductions.log_softmax(src, [axis])
