"""Convolution, deconvolution, inner product and matmul."""

from typing import Any, Literal

from graphkiln.arguments import Arg
from graphkiln.errors import InvalidArguments, InvalidShape, Unimplemented
from graphkiln_kernels.ir import sizes
from graphkiln_kernels.ir.scalars import F32, S32

from ..library import products, reductions, views
from ..library.arithmetic import cast
from ..library.context import concrete
from ..library.operands import check_rank, check_same_shape, shaped
from ..library.products import with_bias
from ..library.sparse import Sparse
from ..library.tensor import Tensor, full
from ..onednn import convolution as kinds
from ..schema import Integers, Pads, Steps
from ..signatures import with_attributes_of
from .arguments import BY_SHAPE, Arguments
from .definition import Results, primitive

Algorithm = Literal[
    "convolution_auto", "convolution_direct", "convolution_winograd", "deconvolution_direct", "deconvolution_winograd"
]


def _geometry(
    image: Tensor,
    weights: Tensor,
    *,
    strides: Steps = (),
    dilates: Pads = (),
    padding_l: Pads = (),
    padding_r: Integers = (),
    algorithm: Algorithm = "convolution_auto",
) -> dict[str, Any]:
    """The attributes of the graph API's kinds, where a dilation counts from one. The compiler picks the algorithm."""
    if weights.rank - image.rank not in (0, 1) or image.rank < 3:
        raise InvalidShape(
            f"for {image}, the weights must be [[groups,] outputs, inputs, kernel...], but are {weights}"
        )
    if (groups := concrete(weights.shape[0]) if weights.rank > image.rank else 1) == 0:
        raise InvalidShape(f"the weights {weights} have no group")
    count = image.rank - 2
    return {
        "strides": strides or (1,) * count,
        "dilations": tuple(gap + 1 for gap in dilates or (0,) * count),
        "pads_begin": padding_l,
        "pads_end": padding_r,
        "groups": groups,
        "data_format": "NCX",
    }


def _joined(weights: Tensor, rank: int, *, swapped: bool = False) -> Tensor:
    """With the groups folded into the first axis of channels. Deconvolution has the inputs' first."""
    grouped = weights if weights.rank > rank else views.unsqueeze(weights, [0])
    grouped = views.move_axis(grouped, 2, 1) if swapped else grouped
    return views.reshape(grouped, [grouped.shape[0] * grouped.shape[1], *grouped.shape[2:]])


def _bias_gradient(diff_dst: Tensor) -> dict[int, Tensor]:
    return {Arg.DIFF_BIAS: reductions.total(diff_dst, reductions.other_axes(diff_dst, 1), keep=False)}


def _spread(small: Tensor, weights: Tensor, like: Tensor, geometry: dict[str, Any]) -> Tensor:
    """The adjoint of a convolution of a tensor like `like`."""
    shape = views.from_sizes(like.shape)
    return kinds.convolution_backward_data(small, weights, shape, weights_format="OIX", **geometry)


def _weights_gradient(large: Tensor, small: Tensor, like: Tensor, swapped: bool, attributes: dict[str, Any]) -> Tensor:
    geometry = _geometry(large, like, **attributes)
    shape = views.from_sizes(_joined(like, large.rank, swapped=swapped).shape)
    result = kinds.convolution_backward_weights(large, small, shape, weights_format="OIX", **geometry)
    groups = geometry["groups"]
    result = views.reshape(result, [groups, sizes.divide(result.shape[0], groups), *result.shape[1:]])
    return views.reshape(views.move_axis(result, 2, 1) if swapped else result, like.shape)


@primitive
@with_attributes_of(_geometry)
def convolution_forward(src: Tensor, weights: Tensor, bias: Tensor | None = None, **attributes: Any) -> Results:
    """DST. The weights are `[[groups,] outputs, inputs, kernel...]`, and `dilates` counts from zero."""
    geometry = _geometry(src, weights, **attributes)
    return {Arg.DST: kinds.convolution(src, _joined(weights, src.rank), bias, weights_format="OIX", **geometry)}


@primitive
@with_attributes_of(_geometry)
def convolution_backward_data(diff_dst: Tensor, weights: Tensor, *, arguments: Arguments, **attributes: Any) -> Results:
    """DIFF_SRC, which needs its dims."""
    geometry = _geometry(diff_dst, weights, **attributes)
    return {Arg.DIFF_SRC: _spread(diff_dst, _joined(weights, diff_dst.rank), arguments.like(Arg.DIFF_SRC), geometry)}


@primitive
@with_attributes_of(_geometry)
def convolution_backward_weights(src: Tensor, diff_dst: Tensor, *, arguments: Arguments, **attributes: Any) -> Results:
    """DIFF_WEIGHTS, which needs its dims, and DIFF_BIAS."""
    results = _bias_gradient(diff_dst)
    if arguments.is_wanted(Arg.DIFF_WEIGHTS):
        like = arguments.like(Arg.DIFF_WEIGHTS)
        results[Arg.DIFF_WEIGHTS] = _weights_gradient(src, diff_dst, like, False, attributes)
    return results


@primitive
@with_attributes_of(_geometry)
def deconvolution_forward(
    src: Tensor, weights: Tensor, bias: Tensor | None = None, *, arguments: Arguments, **attributes: Any
) -> Results:
    """DST, which without dims is as small as can be. The weights are ordered as a convolution's are."""
    geometry, joined = _geometry(src, weights, **attributes), _joined(weights, src.rank, swapped=True)
    if arguments.declared_shape(Arg.DST) is None:
        return {Arg.DST: kinds.conv_transpose(src, joined, bias, weights_format="IOX", **geometry)}
    return {Arg.DST: with_bias(_spread(src, joined, arguments.like(Arg.DST), geometry), bias, 1)}


@primitive
@with_attributes_of(_geometry)
def deconvolution_backward_data(diff_dst: Tensor, weights: Tensor, **attributes: Any) -> Results:
    """DIFF_SRC."""
    geometry, joined = _geometry(diff_dst, weights, **attributes), _joined(weights, diff_dst.rank, swapped=True)
    return {Arg.DIFF_SRC: kinds.convolution(diff_dst, joined, weights_format="OIX", **geometry)}


@primitive
@with_attributes_of(_geometry)
def deconvolution_backward_weights(
    src: Tensor, diff_dst: Tensor, *, arguments: Arguments, **attributes: Any
) -> Results:
    """DIFF_WEIGHTS, which needs its dims, and DIFF_BIAS."""
    results = _bias_gradient(diff_dst)
    if arguments.is_wanted(Arg.DIFF_WEIGHTS):
        like = arguments.like(Arg.DIFF_WEIGHTS)
        results[Arg.DIFF_WEIGHTS] = _weights_gradient(diff_dst, src, like, True, attributes)
    return results


def _rows(x: Tensor) -> Tensor:
    return views.as_matrix(x, x.axis(1))


@primitive
def inner_product_forward(src: Tensor, weights: Tensor, bias: Tensor | None = None) -> Results:
    """DST, which is each sample's product with each of the weights `[outputs, ...]`."""
    weights = shaped(weights, "the weights", *weights.shape[:1], *src.shape[1:])
    return {Arg.DST: with_bias(products.matmul(_rows(src), views.transpose(_rows(weights), [1, 0])), bias, 1)}


@primitive
def inner_product_backward_data(diff_dst: Tensor, weights: Tensor) -> Results:
    """DIFF_SRC."""
    check_rank(diff_dst, "DIFF_DST", "batch", "outputs")
    result = products.matmul(diff_dst, _rows(weights))
    return {Arg.DIFF_SRC: views.reshape(result, [diff_dst.shape[0], *weights.shape[1:]])}


@primitive
def inner_product_backward_weights(src: Tensor, diff_dst: Tensor) -> Results:
    """DIFF_WEIGHTS and DIFF_BIAS."""
    check_rank(diff_dst, "DIFF_DST", "batch", "outputs")
    result = products.matmul(views.transpose(diff_dst, [1, 0]), _rows(src))
    return {Arg.DIFF_WEIGHTS: views.reshape(result, [diff_dst.shape[1], *src.shape[1:]]), **_bias_gradient(diff_dst)}


@primitive
def matmul(
    src: Tensor | Sparse, weights: Tensor | Sparse, bias: Tensor | None = None, *, arguments: Arguments
) -> Results:
    """DST, which is `src @ weights + bias`, and REDUCE, the sums of the rows of `src`. One operand may be sparse."""
    sums = arguments.peek(Arg.ATTR_PRECOMPUTED_REDUCTIONS | Arg.SRC)
    if isinstance(src, Tensor) and isinstance(weights, Tensor):
        has_sums = isinstance(sums, Tensor) and sums.dtype == S32
        result = _with_precomputed_sums(src, arguments) if has_sums else products.matmul(src, weights)
    elif isinstance(src, Sparse) and isinstance(weights, Tensor):
        check_rank(weights, "beside a sparse operand, WEIGHTS", "depth", "columns")
        result = src.times(weights)
    elif isinstance(src, Tensor) and isinstance(weights, Sparse):
        check_rank(src, "beside a sparse operand, SRC", "rows", "depth")
        result = weights.after(src)
    else:
        raise Unimplemented("only one operand may be sparse")
    row_sums = src.times(full([src.shape[1], 1], 1, F32)) if isinstance(src, Sparse) else reductions.total(src, [-1])
    return {Arg.DST: with_bias(result, bias), Arg.REDUCE: row_sums}


def _with_precomputed_sums(src: Tensor, arguments: Arguments) -> Tensor:
    """The weights' zero points come off after the product, times the sums of the runs of SRC that they go with."""
    sums, zeros = map(arguments.needed, (Arg.ATTR_PRECOMPUTED_REDUCTIONS | Arg.SRC, Arg.ATTR_ZERO_POINTS | Arg.WEIGHTS))
    if arguments.peek(Arg.ATTR_ZERO_POINTS | Arg.SRC):
        raise InvalidArguments("with precomputed reductions, SRC takes no zero points")
    uncentered = arguments.real(Arg.WEIGHTS, centered=False)
    assert uncentered is not None
    check_rank(uncentered, "with precomputed reductions, WEIGHTS", "depth", "columns")
    check_same_shape(sums, [*src.shape[:-1], *sums.shape[-1:]], "the precomputed reductions")
    zeros = BY_SHAPE.spread(
        zeros, full([sums.shape[-1], uncentered.shape[1]], 0, F32), "for each reduction, a zero point"
    )

    def scaled(x: Tensor, index: int) -> Tensor:
        scales = arguments.real(Arg.ATTR_SCALES | index)
        return cast(x, F32) * BY_SHAPE.spread(scales, x, "for each reduction, a scale") if scales else x

    return products.matmul(src, uncentered) - products.matmul(scaled(sums, Arg.SRC), scaled(zeros, Arg.WEIGHTS))
