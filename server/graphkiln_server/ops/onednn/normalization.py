"""Normalisations and their gradients. Statistics are f32, or may be bf16 beside bf16 data."""

from collections.abc import Callable, Sequence

from graphkiln.errors import Error
from graphkiln.graph import Op
from graphkiln.types import DataType, OpKind
from graphkiln_kernels.ir.scalars import DType
from graphkiln_kernels.ir.sizes import Shape

from ..library import reductions
from ..library.arithmetic import cast
from ..library.operands import check_same_shape
from ..library.reductions import inverse_deviation, through_statistics
from ..library.tensor import Tensor
from ..library.views import along_axis, move_axis, reshape, squeeze, unsqueeze
from ..schema import Count, Function, register
from .common import FLOATS, DataFormat, channel_axis, channels_of, check_gradient, op
from .rules import Kind, rule, type_rule

_STATISTICS = (DataType.f32, DataType.bf16)
_SIDE_INPUTS = dict.fromkeys(("gamma", "beta", "mean", "variance"), _STATISTICS)

_BOTH_OR_NEITHER = rule("it takes both gamma and beta, or neither", lambda gamma, beta: bool(gamma) == bool(beta))
_AFFINE_HAS_GAMMA = rule("use_affine needs gamma", lambda use_affine, gamma: gamma or not use_affine)
_STATISTICS_ARE_OUTPUTS = rule(
    "it has 3 outputs with keep_stats, and 1 without",
    lambda keep_stats, output_count: keep_stats == (output_count == 3),
)


class _Normalization(Kind):
    def check_port_types(self, op: Op, error: type[Error]) -> None:
        super().check_port_types(op, error)
        sides = (
            port for parameter, port in zip(self.inputs, op.inputs, strict=False) if parameter.name in _SIDE_INPUTS
        )
        found = {port.dtype for port in (*sides, *op.outputs[1:]) if port} - {DataType.undef}
        data = op.inputs[0].dtype if op.inputs[0] else DataType.undef
        if DataType.bf16 in found and (len(found) > 1 or data not in (DataType.bf16, DataType.undef)):
            raise error(f"gamma, beta and the statistics are all f32, or all bf16 beside a bf16 src; src is {data}")


def _normalization(kind: OpKind, outputs: range = range(1, 4, 2)) -> Callable[[Function], Function]:
    return register(kind, FLOATS, _SIDE_INPUTS, outputs, _Normalization, side_types=_STATISTICS)


def _shaped(side: Tensor, shape: Shape, role: str) -> Tensor:
    """A side input as `shape`. It may also be flat, or have more leading ones."""
    if side.rank > 1:
        check_same_shape(side, (*[1] * (side.rank - len(shape)), *shape), role)
    return reshape(side, shape)


def _affine_gradients(diff_dst: Tensor, standard: Tensor, axes: Sequence[int], shape: Shape) -> list[Tensor]:
    return [reshape(reductions.total(terms, axes), shape) for terms in (diff_dst * standard, diff_dst)]


@_normalization(OpKind.LayerNorm)
@_BOTH_OR_NEITHER
@_AFFINE_HAS_GAMMA
@_STATISTICS_ARE_OUTPUTS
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
    if use_affine and gamma and beta:
        row = src.shape[axes.start :]
        result = result * _shaped(gamma, row, "gamma") + _shaped(beta, row, "beta")
    return cast(result, result_type), *([squeeze(mean, axes), squeeze(variance, axes)] if keep_stats else [])


@_normalization(OpKind.LayerNormBackward)
@_AFFINE_HAS_GAMMA
@rule("use_affine needs 3 outputs", lambda use_affine, output_count: output_count == 3 or not use_affine)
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
    """The gradient of LayerNorm for `src`, then those for gamma and beta."""
    check_gradient(src, diff_dst)
    first = src.axis(begin_norm_axis)
    axes = range(first, src.rank)
    mean, variance = (unsqueeze(_shaped(x, src.shape[:first], "a statistic"), axes) for x in (mean, variance))
    scale = inverse_deviation(variance, epsilon)
    standard, gamma = (src - mean) * scale, gamma if use_affine else None
    diff = diff_dst * _shaped(gamma, src.shape[first:], "gamma") if gamma else diff_dst
    others = _affine_gradients(diff_dst, standard, range(first), gamma.shape if gamma else src.shape[first:])
    return cast(through_statistics(diff, standard, axes) * scale, result_type), *others


@_normalization(OpKind.GroupNorm)
@_BOTH_OR_NEITHER
@_AFFINE_HAS_GAMMA
@_STATISTICS_ARE_OUTPUTS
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
    if use_affine and gamma:
        result = reductions.scale_channels(result, 1, gamma, beta)
    return cast(move_axis(result, 1, axis), result_type), *(statistics if keep_stats else [])


@op(OpKind.RMSNorm, gamma=FLOATS)
@type_rule("only a bf16 src may have a bf16 gamma", lambda src, gamma: gamma is not DataType.bf16 or src is gamma)
def rms_norm(src: Tensor, gamma: Tensor | None = None, *, begin_norm_axis: int = -1, epsilon: float = 1e-5) -> Tensor:
    """`src` over the root of its mean square along the trailing axes, then scaled."""
    first = src.axis(begin_norm_axis)
    result = src * inverse_deviation(reductions.mean(src * src, range(first, src.rank)), epsilon)
    return result * _shaped(gamma, src.shape[first:], "gamma") if gamma else result


@_normalization(OpKind.BatchNormInference, range(1, 2))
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
    return reductions.normalize_channels(src, channels_of(src, data_format), gamma, beta, mean, variance, epsilon)


@_normalization(OpKind.BatchNormForwardTraining, range(5, 6))
@_BOTH_OR_NEITHER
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
    axis = channels_of(src, data_format)
    axes = reductions.other_axes(src, axis)
    result, *statistics = reductions.standardize(src, axes, epsilon)
    result = reductions.scale_channels(result, axis, gamma, beta) if gamma else result
    batch = [squeeze(statistic, axes) for statistic in statistics]
    running = (reductions.moving_average(*pair, momentum) for pair in zip((mean, variance), batch, strict=True))
    return cast(result, result_type), *running, *batch


@_normalization(OpKind.BatchNormTrainingBackward)
@rule("3 outputs need gamma", lambda gamma, output_count: gamma or output_count == 1)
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
    check_gradient(src, diff_dst)
    axis = channels_of(src, data_format)
    scale = inverse_deviation(along_axis(variance, src, axis, "the variance"), epsilon)
    standard, axes = (src - along_axis(mean, src, axis, "the mean")) * scale, reductions.other_axes(src, axis)
    if output_count == 1 or gamma is None:
        return (cast(diff_dst * scale, result_type),)
    diff_src = through_statistics(diff_dst, standard, axes) * (scale * along_axis(gamma, src, axis, "gamma"))
    return cast(diff_src, result_type), *_affine_gradients(diff_dst, standard, axes, gamma.shape)
