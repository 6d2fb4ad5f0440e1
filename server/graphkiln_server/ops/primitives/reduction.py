"""Softmax and reduction."""

from typing import Literal, TypeAlias

from graphkiln.arguments import Arg
from graphkiln.errors import InvalidArguments, InvalidShape
from graphkiln_kernels.ir.scalars import Operation

from ..library import reductions
from ..library.arithmetic import absolute, maximum, power, root
from ..library.tensor import Tensor
from ..onednn import backward
from .arguments import Arguments
from .definition import Results, primitive

Softmax: TypeAlias = Literal["softmax_accurate", "softmax_log"]
Reduction: TypeAlias = Literal[
    "reduction_max",
    "reduction_min",
    "reduction_sum",
    "reduction_mul",
    "reduction_mean",
    "reduction_norm_lp_max",
    "reduction_norm_lp_sum",
    "reduction_norm_lp_power_p_max",
    "reduction_norm_lp_power_p_sum",
]

_OPERATIONS = {
    "reduction_max": Operation.MAXIMUM,
    "reduction_min": Operation.MINIMUM,
    "reduction_sum": Operation.ADD,
    "reduction_mul": Operation.MULTIPLY,
}


@primitive
def softmax_forward(src: Tensor, *, axis: int, algorithm: Softmax = "softmax_accurate") -> Results:
    """DST: the probabilities along `axis`, or their logarithms."""
    is_log = algorithm == "softmax_log"
    return {Arg.DST: reductions.log_softmax(src, [axis]) if is_log else reductions.softmax(src, [axis])[0]}


@primitive
def softmax_backward(dst: Tensor, diff_dst: Tensor, *, axis: int, algorithm: Softmax = "softmax_accurate") -> Results:
    """DIFF_SRC."""
    gradient = backward.log_softmax if algorithm == "softmax_log" else backward.softmax
    return {Arg.DIFF_SRC: gradient(diff_dst, dst, axis=axis)}


@primitive
def reduction(src: Tensor, *, algorithm: Reduction, p: float = 2.0, eps: float = 0.0, arguments: Arguments) -> Results:
    """DST, which needs its dims: `src` is reduced wherever they are 1."""
    if (like := arguments.like(Arg.DST)).rank != src.rank:
        raise InvalidShape(f"DST must have the rank of {src}, but is {like}")
    axes = [axis for axis, extent in enumerate(like.shape) if extent == 1]
    if algorithm in _OPERATIONS:
        return {Arg.DST: reductions.reduce(_OPERATIONS[algorithm], src, axes)}
    if algorithm == "reduction_mean":
        return {Arg.DST: reductions.mean(src, axes)}
    if not p >= 1:
        raise InvalidArguments(f"p must be at least 1, but is {p}")
    total = reductions.total(power(absolute(src), p), axes)
    total = maximum(total, eps) if algorithm.endswith("max") else total + eps
    return {Arg.DST: total if "power_p" in algorithm else root(total, p)}
