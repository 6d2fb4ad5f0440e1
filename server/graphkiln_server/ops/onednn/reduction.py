"""Reductions, softmax and normalisation."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from graphkiln.errors import InvalidGraphOp
from graphkiln.types import OpKind
from graphkiln_kernels.ir.scalars import Operation

from ..library import reductions
from ..library.tensor import Tensor, full
from ..library.views import reshape, squeeze
from ..schema import Integers
from .common import DataFormat, channel_axis, op


def _reduction(kind: OpKind, meaning: str, function: Callable[[Tensor, Integers], Tensor]) -> None:
    def reduction(src: Tensor, *, axes: Integers = (), keep_dims: bool = False) -> Tensor:
        if not axes:
            return src
        return squeeze(function(src, axes), () if keep_dims else axes)

    reduction.__doc__ = f"{meaning} over `axes`. With no axes it is `src`."
    op(kind)(reduction)


def _extreme(operation: Operation, src: Tensor, axes: Integers) -> Tensor:
    result = reductions.reduce(operation, src, axes)
    if all(src.shape[axis] != 0 for axis in axes):
        return result
    # Over no elements oneDNN gives the last finite value, where ONNX gives an infinity.
    limits = np.finfo(src.dtype)
    return full(result.shape, limits.min if operation is Operation.MAXIMUM else limits.max, src.dtype)


_reduction(OpKind.ReduceMax, "The largest value", lambda src, axes: _extreme(Operation.MAXIMUM, src, axes))
_reduction(OpKind.ReduceMean, "The mean", reductions.mean)
_reduction(OpKind.ReduceMin, "The smallest value", lambda src, axes: _extreme(Operation.MINIMUM, src, axes))
_reduction(OpKind.ReduceSum, "The sum", reductions.total)


@op(OpKind.SoftMax, outputs=range(1, 3))
def softmax(src: Tensor, *, axis: int = 1, mode: Literal["none", "inf_as_zero"] = "none") -> tuple[Tensor, Tensor]:
    """Probabilities along `axis`, and optionally each row's log-sum-exp."""
    return reductions.softmax(src, [axis], hidden_rows_are_zero=mode == "inf_as_zero")


@op(OpKind.LogSoftmax)
def log_softmax(src: Tensor, *, axis: int = -1) -> Tensor:
    """The logarithm of the softmax along `axis`."""
    return reductions.log_softmax(src, [axis])


@op(OpKind.LayerNorm, outputs=range(1, 4, 2))
def layer_norm(
    src: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    begin_norm_axis: int = -1,
    keep_stats: bool = True,
    use_affine: bool = True,
    epsilon: float = 1e-5,
) -> tuple[Tensor, ...]:
    """`src` standardised over its trailing axes, then scaled and shifted. `keep_stats` adds mean and variance."""
    axes = range(src.axis(begin_norm_axis), src.rank)
    result, mean, variance = reductions.standardize(src, axes, epsilon)
    if use_affine:
        if gamma is None:
            raise InvalidGraphOp("use_affine is true, so gamma is needed")
        result = result * reshape(gamma, src.shape[axes.start :])
        result = result + reshape(beta, src.shape[axes.start :]) if beta else result
    return (result, squeeze(mean, axes), squeeze(variance, axes)) if keep_stats else (result,)


@op(OpKind.BatchNormInference)
def batch_norm_inference(
    src: Tensor,
    gamma: Tensor,
    beta: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    data_format: DataFormat = "NXC",
) -> Tensor:
    """Each channel standardised by the given statistics, then scaled and shifted."""
    return reductions.normalize_channels(src, channel_axis(data_format), gamma, beta, mean, variance, epsilon)
