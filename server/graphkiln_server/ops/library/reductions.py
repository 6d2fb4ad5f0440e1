"""Reductions, and the softmax and normalisations that are built from them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphkiln_kernels.ir import scalars, sizes
from graphkiln_kernels.ir.scalars import S64, Operation, Scalar
from graphkiln_kernels.ir.sizes import Index, Shape

from .arithmetic import absolute, cast, exp, log, log1p, sqrt, where
from .context import require, same_size
from .operands import number
from .tensor import Tensor, compute
from .views import along_axis, counting, padded_at, reshape, spliced, squeeze

# A longer run is reduced in parts. That bounds the rounding error, and gives each thread some.
LONGEST_RUN = 1 << 14
PART_LENGTH = 1 << 12


def reduce(operation: Operation, x: Tensor, axes: Sequence[int], *, keep: bool = True) -> Tensor:
    chosen = sorted(x.axes(axes))
    lengths = [extent if isinstance(extent := x.shape[axis], int) else 1 for axis in chosen]
    if math.prod(lengths) > LONGEST_RUN:
        # Start with as many of the inner axes as make one run, or else with parts of the innermost.
        inner = [axis for place, axis in enumerate(chosen) if math.prod(lengths[place:]) <= LONGEST_RUN]
        if math.prod(lengths[len(chosen) - len(inner) :]) > 1:
            return reduce(operation, reduce(operation, x, inner), chosen, keep=keep)
        return reduce(operation, _reduce_parts(operation, x, chosen[-len(inner) - 1]), chosen, keep=keep)

    def element(position: Shape) -> Scalar:
        loops = {axis: Index(x.shape[axis]) for axis in chosen}
        source = [loops[axis].position if axis in loops else place for axis, place in enumerate(position)]
        return scalars.reduce(operation, loops.values(), x.at(source))

    result = compute([1 if axis in chosen else extent for axis, extent in enumerate(x.shape)], element)
    return result if keep else squeeze(result, chosen)


def _reduce_parts(operation: Operation, x: Tensor, axis: int) -> Tensor:
    def element(position: Shape) -> Scalar:
        step = Index(PART_LENGTH)
        source = spliced(position, axis, position[axis] * PART_LENGTH + step)
        return scalars.reduce(operation, [step], padded_at(x, source, scalars.identity(operation, x.dtype)))

    return compute(spliced(x.shape, axis, sizes.ceiling(x.shape[axis], PART_LENGTH)), element)


def total(x: Tensor, axes: Sequence[int], *, keep: bool = True) -> Tensor:
    return reduce(Operation.ADD, x, axes, keep=keep)


def mean(x: Tensor, axes: Sequence[int], *, keep: bool = True) -> Tensor:
    if x.dtype.kind in "iu" and x.dtype.itemsize < S64.itemsize:
        # The mean fits the type, though the sum and the count may not.
        return cast(mean(cast(x, S64), axes, keep=keep), x.dtype)
    count = sizes.product(x.shape[axis] for axis in x.axes(axes))
    return total(x, axes, keep=keep) / number(count, x.dtype)


def length(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The Euclidean norm."""
    return sqrt(total(x * x, axes))


def log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    peak = reduce(Operation.MAXIMUM, x, axes)
    peak = where(absolute(peak) < math.inf, peak, 0)
    return peak + log(total(exp(x - peak), axes))


def places(x: Tensor, axis: int) -> Tensor:
    """The indices along an axis of `x`, shaped to broadcast against it."""
    return along_axis(counting(x.shape[x.axis(axis)]), x, axis, "the indices")


def place_of_extreme(operation: Operation, x: Tensor, axis: int, *, last: bool = False) -> Tensor:
    """The first or last index along `axis` at which `x` has its maximum or minimum. That is NaN if any element is."""
    require(x.shape[x.axis(axis)] - 1, f"axis {axis} of {x} must not be empty")
    found = x.equals(reduce(operation, x, [axis])) | ~x.equals(x)
    choice = Operation.MAXIMUM if last else Operation.MINIMUM
    return reduce(choice, where(found, places(x, axis), scalars.identity(choice, S64).value), [axis])


def softmax(x: Tensor, axes: Sequence[int], *, hidden_rows_are_zero: bool = False) -> tuple[Tensor, Tensor]:
    """The probabilities, and the logarithm of the sum of exponentials. A row of only -inf is NaN by default."""
    peak = reduce(Operation.MAXIMUM, x, axes)
    if hidden_rows_are_zero:
        peak = where(peak.equals(-math.inf), 0, peak)
    weights = exp(x - peak)
    whole = total(weights, axes)
    if hidden_rows_are_zero:
        whole = where(whole.equals(0), 1, whole)
    return weights * (1 / whole), peak + log(whole)


def log_softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    shifted = x - reduce(Operation.MAXIMUM, x, axes)
    # The peak's own term, which is one, stays out of the sum, where it would swamp the small ones.
    is_peak = shifted.equals(0)
    further_peaks = total(cast(is_peak, x.dtype), axes) - 1
    return shifted - log1p(total(where(is_peak, 0, exp(shifted)), axes) + further_peaks)


def standardize(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """`x` with zero mean and unit variance, then that mean and the biased variance."""
    center = mean(x, axes)
    # The mean comes off before squaring, or a large one would swamp the variance.
    deviation = x - center
    variance = mean(deviation * deviation, axes)
    return deviation * inverse_deviation(variance, epsilon), center, variance


def through_statistics(diff: Tensor, standard: Tensor, axes: Sequence[int], *, centered: bool = True) -> Tensor:
    """What is left of the gradient of `standard` once the variance, and any mean, have taken their shares."""
    return (diff - mean(diff, axes) if centered else diff) - standard * mean(diff * standard, axes)


def in_groups(x: Tensor, groups: int) -> Tensor:
    """`[batch, channels, ...]` as `[batch, groups, channels / groups, ...]`."""
    channels = x.shape[x.axis(1)]
    same_size(sizes.remainder(channels, groups), 0, f"{groups} groups must divide the channels of {x}")
    return reshape(x, spliced(x.shape, 1, groups, sizes.divide(channels, groups)))


def standardize_groups(x: Tensor, groups: int, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """`standardize`, for each sample's groups of channels. The statistics are `[batch, groups]`."""
    axes = range(2, x.rank + 1)
    result, center, variance = standardize(in_groups(x, groups), axes, epsilon)
    return reshape(result, x.shape), squeeze(center, axes), squeeze(variance, axes)


def other_axes(x: Tensor, axis: int) -> list[int]:
    return [other for other in range(x.rank) if other != x.axis(axis)]


def channel_statistics(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance of each channel, as vectors."""
    axes = other_axes(x, axis)
    _, center, variance = standardize(x, axes, 0)
    return squeeze(center, axes), squeeze(variance, axes)


def moving_average(old: Tensor, new: Tensor, momentum: float) -> Tensor:
    return along_axis(old, new, 0, "a running statistic") * momentum + new * (1 - momentum)


def scale_channels(x: Tensor, axis: int, scale: Tensor, shift: Tensor | None) -> Tensor:
    x = x * along_axis(scale, x, axis, "the scale")
    return x + along_axis(shift, x, axis, "the shift") if shift else x


def inverse_deviation(variance: Tensor, epsilon: float) -> Tensor:
    return 1 / sqrt(variance + epsilon)


def normalize_channels(
    x: Tensor, axis: int, scale: Tensor, shift: Tensor, center: Tensor, variance: Tensor, epsilon: float
) -> Tensor:
    """Batch normalisation with given statistics, one value of each for a channel."""
    roles = {"the scale": scale, "the shift": shift, "the mean": center, "the variance": variance}
    scale, shift, center, variance = (along_axis(vector, x, axis, role) for role, vector in roles.items())
    return (x - center) * (scale * inverse_deviation(variance, epsilon)) + shift
