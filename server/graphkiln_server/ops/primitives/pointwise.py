"""Eltwise, binary, PReLU and sum."""

import functools
import operator

from graphkiln.arguments import Arg
from graphkiln.errors import InvalidArguments
from graphkiln.types import DataType
from graphkiln_kernels.ir.scalars import S64

from ..library.arithmetic import cast
from ..library.tensor import Tensor
from ..onednn import backward, pointwise
from ..onednn.common import check_shapes
from .algorithms import USES_DST, combine, eltwise, eltwise_gradient
from .arguments import Arguments
from .definition import Results, named, primitive


@primitive
def eltwise_forward(src: Tensor, *, algorithm: str, alpha: float = 0.0, beta: float = 0.0) -> Results:
    """DST, by an algorithm such as `eltwise_relu`."""
    return {Arg.DST: eltwise(algorithm, src, alpha, beta)}


@primitive
def eltwise_backward(
    diff_dst: Tensor,
    src: Tensor | None = None,
    dst: Tensor | None = None,
    *,
    algorithm: str,
    alpha: float = 0.0,
    beta: float = 0.0,
) -> Results:
    """DIFF_SRC, from `src`, or from `dst` where the algorithm's name ends in `_use_dst_for_bwd`."""
    if (data := dst if algorithm.endswith(USES_DST) else src) is None:
        raise InvalidArguments(f"it needs the input {'DST' if algorithm.endswith(USES_DST) else 'SRC'}")
    return {Arg.DIFF_SRC: eltwise_gradient(algorithm, data, diff_dst, alpha, beta)}


@primitive
def binary(src_0: Tensor, src_1: Tensor, *, algorithm: str, arguments: Arguments) -> Results:
    """DST, by an algorithm such as `binary_add`, with broadcasting. `binary_select` takes its condition as SRC_2."""
    stored = [arguments.exact(index) for index in (Arg.SRC_0, Arg.SRC_1)]
    types = {arguments.declared_type(Arg.DST), *(DataType.of(x.dtype) for x in stored)}
    is_exact = types == {DataType.s32} and algorithm != "binary_div"
    first, second = (cast(x, S64) for x in stored) if is_exact else (src_0, src_1)
    return {Arg.DST: combine(algorithm, first, second, lambda: arguments.needed(Arg.SRC_2))}


@primitive
def prelu_forward(src: Tensor, weights: Tensor) -> Results:
    """DST, which is `weights * src` below zero and `src` elsewhere. The weights broadcast."""
    return {Arg.DST: pointwise.parametric_relu(src, weights, data_format="NCX")}


@primitive
def prelu_backward(src: Tensor, weights: Tensor, diff_dst: Tensor) -> Results:
    """DIFF_SRC and DIFF_WEIGHTS."""
    diff_src, diff_weights = backward.parametric_relu(src, weights, diff_dst, data_format="NCX")
    return {Arg.DIFF_SRC: diff_src, Arg.DIFF_WEIGHTS: diff_weights}


@named("sum")
def weighted_sum(*, scales: tuple[float, ...] = (), arguments: Arguments) -> Results:
    """DST, the sum of the inputs `MULTIPLE_SRC + i`, each times its scale."""
    terms = list(map(arguments.needed, arguments.multiple_sources()))
    if len(scales) not in (0, len(terms)):
        raise InvalidArguments(f"it has {len(terms)} inputs, but {len(scales)} scales")
    check_shapes("the terms are added element by element", *terms)
    return {Arg.DST: functools.reduce(operator.add, map(operator.mul, terms, scales) if scales else terms)}
