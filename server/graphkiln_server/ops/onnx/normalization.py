"""Normalisations of layers and of channels."""

from typing import Literal

from graphkiln.errors import InvalidDataType, Unimplemented
from graphkiln_kernels.ir import scalars, sizes, storage
from graphkiln_kernels.ir.scalars import DType, Operation, Scalar
from graphkiln_kernels.ir.sizes import Index, Shape

from ..library import reductions, views
from ..library.arithmetic import absolute, cast, power, where
from ..library.products import with_bias
from ..library.tensor import MAX_ELEMENTS, Tensor, compute
from ..schema import Count
from .common import ANY, FLOATS, Flag, StashType, numbered_type, op, stashed


@op("LayerNormalization", FLOATS, since=17, outputs=range(1, 4))
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: StashType = 1,
    result_type: DType | None = None,
) -> tuple[Tensor, ...]:
    """`x` standardised over its trailing axes, scaled and shifted; then the mean and the inverse deviation."""
    result, mean, variance = reductions.standardize(stashed(x, stash_type), range(x.axis(axis), x.rank), epsilon)
    result = cast(result, x.dtype) * views.broadcast_to(scale, x.shape, "the scale")
    result = with_bias(result, bias)
    statistics = mean, reductions.inverse_deviation(variance, epsilon)
    result = result if result_type is None else cast(result, result_type)
    return result, *(cast(statistic, numbered_type(stash_type)) for statistic in statistics)


@op("InstanceNormalization", FLOATS, since=6)
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    """Each channel of each sample standardised, then scaled and shifted."""
    return reductions.scale_channels(reductions.standardize(x, range(2, x.rank), epsilon)[0], 1, scale, bias)


@op("GroupNormalization", FLOATS, since=18)
def group_normalization_with_scales_of_groups(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: Count, epsilon: float = 1e-5
) -> Tensor:
    """Each group of channels of each sample standardised, then scaled and shifted by the group's values."""
    grouped = reductions.in_groups(x, num_groups)
    return views.reshape(instance_normalization(grouped, scale, bias, epsilon=epsilon), x.shape)


@op("GroupNormalization", FLOATS, since=21)
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: Count, epsilon: float = 1e-5, stash_type: StashType = 1
) -> Tensor:
    """Each group of channels of each sample standardised, then scaled and shifted by each channel's values."""
    result = reductions.standardize_groups(stashed(x, stash_type), num_groups, epsilon)[0]
    return reductions.scale_channels(cast(result, x.dtype), 1, scale, bias)


@op("BatchNormalization", FLOATS, since=7, outputs=range(1, 6))
def batch_normalization_before_14(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Flag = 1,
    output_count: int,
) -> Tensor:
    """Each channel standardised by the given statistics, then scaled and shifted. Training is not supported."""
    if output_count > 1 or not spatial:
        raise Unimplemented("before opset 14, only inference with statistics of whole channels is supported")
    return reductions.normalize_channels(x, 1, scale, bias, mean, variance, epsilon)


# The statistics are not widened for it, since the running ones keep their type.
@op("BatchNormalization", FLOATS, since=14, outputs=range(1, 4), scale=FLOATS, bias=FLOATS, mean=ANY, variance=ANY)
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: Flag = 0,
    result_type: DType,
) -> tuple[Tensor, ...]:
    """Each channel standardised, scaled and shifted. Training uses the batch's statistics, and updates those given."""
    if not storage.is_float(kept := mean.dtype) or variance.dtype != kept:
        raise InvalidDataType(f"the statistics must have one type of float, but are {mean} and {variance}")
    scale, bias, mean, variance = (cast(vector, x.dtype) for vector in (scale, bias, mean, variance))
    running = []
    if training_mode:
        batch = reductions.channel_statistics(x, 1)
        running = [reductions.moving_average(*pair, momentum) for pair in zip((mean, variance), batch, strict=True)]
        mean, variance = batch
    result = reductions.normalize_channels(x, 1, scale, bias, mean, variance, epsilon)
    return cast(result, result_type), *(cast(statistic, kept) for statistic in running)


@op("LpNormalization", FLOATS, since=1)
def lp_normalization(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    """`x` over its norm along `axis`, or zero where that is zero."""
    norm = reductions.total(absolute(x), [axis]) if p == 1 else reductions.length(x, [axis])
    return where(norm.equals(0), 0, x / norm)


@op("LRN", FLOATS, since=1)
def local_response_normalization(
    x: Tensor, *, size: Count, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    """`x / (bias + alpha * m) ** beta`, where `m` is the mean square over `size` neighbouring channels."""
    axis = x.axis(1)
    # No neighbour is further off than there are channels.
    before, after = (sizes.minimum(min(reach, MAX_ELEMENTS), x.shape[axis]) for reach in ((size - 1) // 2, size // 2))

    def sum_of_squares(position: Shape) -> Scalar:
        step = Index(before + 1 + after)
        source = views.spliced(position, axis, position[axis] - before + step.position)
        value = views.padded_at(x, source, scalars.literal(0, x.dtype))
        return scalars.reduce(Operation.ADD, [step], scalars.apply(Operation.MULTIPLY, value, value))

    return x * power(bias + alpha / size * compute(x.shape, sum_of_squares), -beta)
