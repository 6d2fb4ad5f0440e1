"""Normalisations and their gradients. Statistics are f32, or may be bf16 beside bf16 data."""

from collections.abc import Callable, Sequence

from graphkiln.errors import InvalidGraphOp
from graphkiln.types import DataType, OpKind
from graphkiln_kernels.ir.scalars import DType

from ..library import reductions
from ..library.arithmetic import cast
from ..library.reductions import inverse_deviation
from ..library.tensor import Tensor
from ..library.views import along_axis, move_axis, reshape, squeeze, unsqueeze
from ..schema import Count, Function
from .common import FLOATS, DataFormat, channel_axis, check_shapes, op

_STATISTICS = (DataType.f32, DataType.bf16)


def _normalization(kind: OpKind, outputs: int | range = 1) -> Callable[[Function], Function]:
    return op(kind, outputs=outputs, gamma=_STATISTICS, beta=_STATISTICS, mean=_STATISTICS, variance=_STATISTICS)


def _needed(gamma: Tensor | None, reason: str = "use_affine is true") -> Tensor:
    if gamma is None:
        raise InvalidGraphOp(f"{reason}, so gamma is needed")
    return gamma


def _through_statistics(diff: Tensor, standard: Tensor, axes: Sequence[int]) -> Tensor:
    """What is left of a gradient once the mean and the variance have taken their shares."""
    return diff - reductions.mean(diff, axes) - standard * reductions.mean(diff * standard, axes)


def _affine_gradients(diff_dst: Tensor, standard: Tensor, axes: Sequence[int], gamma: Tensor) -> list[Tensor]:
    return [reshape(reductions.total(terms, axes), gamma.shape) for terms in (diff_dst * standard, diff_dst)]


@_normalization(OpKind.LayerNorm, range(1, 4, 2))
def layer_norm(
    src: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    begin_norm_axis: int = -1,
    keep_stats: bool = True,
    use_affine: bool = True,
    epsilon: float = 1e-5,
    result_type: DType,
) -> tuple[Tensor, ...]:
    """`src` standardised over its trailing axes, then scaled and shifted. `keep_stats` adds mean and variance."""
    axes = range(src.axis(begin_norm_axis), src.rank)
    result, mean, variance = reductions.standardize(src, axes, epsilon)
    if use_affine:
        result = result * reshape(_needed(gamma), src.shape[axes.start :])
        result = result + reshape(beta, src.shape[axes.start :]) if beta else result
    return cast(result, result_type), *([squeeze(mean, axes), squeeze(variance, axes)] if keep_stats else [])


@_normalization(OpKind.LayerNormBackward, range(1, 4, 2))
def layer_norm_backward(
    src: Tensor,
    diff_dst: Tensor,
    mean: Tensor,
    variance: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    begin_norm_axis: int = -1,
    use_affine: bool = True,
    epsilon: float = 1e-5,
    result_type: DType,
) -> tuple[Tensor, ...]:
    """The gradient of LayerNorm for `src`, and with `use_affine` those for gamma and beta."""
    check_shapes("the gradient is of each element", src, diff_dst)
    first = src.axis(begin_norm_axis)
    axes = range(first, src.rank)
    mean, variance = (unsqueeze(reshape(statistic, src.shape[:first]), axes) for statistic in (mean, variance))
    scale = inverse_deviation(variance, epsilon)
    standard, diff, others = (src - mean) * scale, diff_dst, []
    if use_affine:
        diff = diff_dst * reshape(_needed(gamma), src.shape[first:])
        others = _affine_gradients(diff_dst, standard, range(first), _needed(gamma))
    return cast(_through_statistics(diff, standard, axes) * scale, result_type), *others


@_normalization(OpKind.GroupNorm, range(1, 4, 2))
def group_norm(
    src: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    groups: Count,
    keep_stats: bool = True,
    use_affine: bool = True,
    epsilon: float = 1e-5,
    data_format: DataFormat = "NXC",
    result_type: DType,
) -> tuple[Tensor, ...]:
    """Each sample's groups of channels standardised, then scaled and shifted. `keep_stats` adds mean and variance."""
    axis = channel_axis(data_format)
    result, *statistics = reductions.standardize_groups(move_axis(src, axis, 1), groups, epsilon)
    if use_affine:
        result = reductions.scale_channels(result, 1, _needed(gamma), beta)
    return cast(move_axis(result, 1, axis), result_type), *(statistics if keep_stats else [])


@op(OpKind.RMSNorm, gamma=FLOATS)
def rms_norm(src: Tensor, gamma: Tensor | None = None, *, begin_norm_axis: int = -1, epsilon: float = 1e-5) -> Tensor:
    """`src` over the root of its mean square along the trailing axes, then scaled."""
    first = src.axis(begin_norm_axis)
    result = src * inverse_deviation(reductions.mean(src * src, range(first, src.rank)), epsilon)
    return result * reshape(gamma, src.shape[first:]) if gamma else result


@_normalization(OpKind.BatchNormInference)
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


@_normalization(OpKind.BatchNormForwardTraining, 5)
def batch_norm_training(
    src: Tensor,
    mean: Tensor,
    variance: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    epsilon: float,
    momentum: float = 0.5,
    data_format: DataFormat = "NXC",
    result_type: DType,
) -> tuple[Tensor, ...]:
    """Each channel standardised by the batch's statistics; then the running mean and variance, and the batch's."""
    if (gamma is None) != (beta is None):
        raise InvalidGraphOp("it takes both gamma and beta, or neither")
    axis = channel_axis(data_format)
    axes = reductions.other_axes(src, axis)
    result, *statistics = reductions.standardize(src, axes, epsilon)
    result = reductions.scale_channels(result, axis, gamma, beta) if gamma else result
    batch = [squeeze(statistic, axes) for statistic in statistics]
    running = (reductions.moving_average(*pair, momentum) for pair in zip((mean, variance), batch, strict=True))
    return cast(result, result_type), *running, *batch


@_normalization(OpKind.BatchNormTrainingBackward, range(1, 4, 2))
def batch_norm_backward(
    src: Tensor,
    diff_dst: Tensor,
    mean: Tensor,
    variance: Tensor,
    gamma: Tensor | None = None,
    *,
    epsilon: float,
    data_format: DataFormat = "NXC",
    output_count: int,
    result_type: DType,
) -> tuple[Tensor, ...]:
    """The gradients for `src`, gamma and beta. With one output, the statistics are constants and gamma is 1."""
    check_shapes("the gradient is of each element", src, diff_dst)
    axis = channel_axis(data_format)
    scale = inverse_deviation(along_axis(variance, src, axis, "the variance"), epsilon)
    standard, axes = (src - along_axis(mean, src, axis, "the mean")) * scale, reductions.other_axes(src, axis)
    if output_count == 1:
        return (cast(diff_dst * scale, result_type),)
    gamma = _needed(gamma, "it has 3 outputs")
    diff_src = _through_statistics(diff_dst, standard, axes) * (scale * along_axis(gamma, src, axis, "gamma"))
    return cast(diff_src, result_type), *_affine_gradients(diff_dst, standard, axes, gamma)
