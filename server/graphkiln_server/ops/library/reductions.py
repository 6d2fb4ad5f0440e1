"""Reductions, and the softmax and normalisations that are built from them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphkiln_kernels.ir import scalars, sizes
from graphkiln_kernels.ir.scalars import Operation, Scalar
from graphkiln_kernels.ir.sizes import Index, Shape

from .arithmetic import cast, exp, log, sqrt, where
from .tensor import Tensor, compute
from .views import along_axis, padded_at, spliced, squeeze

# A longer run is reduced in parts. That bounds the rounding error, and gives each thread some.
LONGEST_RUN = 1 << 14
PART_LENGTH = 1 << 12


def reduce(operation: Operation, x: Tensor, axes: Sequence[int], *, keep: bool = True) -> Tensor:
    chosen = sorted(x.axes(axes))
    lengths = [extent if isinstance(extent := x.shape[axis], int) else 1 for axis in chosen]
    if math.prod(lengths) > LONGEST_RUN:
        # Start with as many of the inner axes as make one run, or else with parts of the innermost.
        inner = [axis for number, axis in enumerate(chosen) if math.prod(lengths[number:]) <= LONGEST_RUN]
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
    count = sizes.product(x.shape[axis] for axis in x.axes(axes))
    return total(x, axes, keep=keep) / cast(compute([], lambda _: scalars.size_value(count)), x.dtype)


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
    return shifted - log(total(exp(shifted), axes))


def standardize(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """`x` with zero mean and unit variance, then that mean and the biased variance."""
    center = mean(x, axes)
    # The mean comes off before squaring, or a large one would swamp the variance.
    deviation = x - center
    variance = mean(deviation * deviation, axes)
    return deviation * inverse_deviation(variance, epsilon), center, variance


def inverse_deviation(variance: Tensor, epsilon: float) -> Tensor:
    return 1 / sqrt(variance + epsilon)


def normalize_channels(
    x: Tensor, axis: int, scale: Tensor, shift: Tensor, center: Tensor, variance: Tensor, epsilon: float
) -> Tensor:
    """Batch normalisation with given statistics, one value of each for a channel."""
    roles = {"the scale": scale, "the shift": shift, "the mean": center, "the variance": variance}
    scale, shift, center, variance = (along_axis(vector, x, axis, role) for role, vector in roles.items())
    return (x - center) * (scale * inverse_deviation(variance, epsilon)) + shift
