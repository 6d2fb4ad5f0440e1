"""The adjoints of convolution, pooling and resizing. Each cell gathers what it is owed, so nothing is scattered."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln_kernels.ir import scalars, sizes, tensors
from graphkiln_kernels.ir.scalars import S64, U8, Operation, Scalar
from graphkiln_kernels.ir.sizes import Index, Shape, Size

from .arithmetic import cast
from .context import same_size
from .operands import number
from .products import contract
from .resize import Rounding, Sampling
from .tensor import Tensor, common_type, compute
from .transposed import gather_patches
from .views import move_axis, pad, reshape, spliced
from .windows import Slide, first_holding, pool


def of_weights(x: Tensor, diff: Tensor, window: Sequence[Slide], groups: int) -> Tensor:
    """For the weights of `products.convolution`, as one product over the batch and the steps of the window."""
    common_type(x, diff)
    for count in (x.shape[1], diff.shape[1]):
        same_size(sizes.remainder(count, groups), 0, f"{groups} groups must divide {count} channels")
    channels, outputs = sizes.divide(x.shape[1], groups), sizes.divide(diff.shape[1], groups)
    kernel = [slide.taps for slide in window]
    indices = tensors.new_indices([channels, *kernel, groups, outputs])
    depth = tensors.new_indices([diff.shape[0], *diff.shape[2:]])
    channel, *_, group, output = tensors.positions(indices)
    image, *pixel = tensors.positions(depth)
    padded = pad(x, [0, 0, *(slide.before for slide in window)], [0, 0, *(slide.after for slide in window)])
    reached = map(Slide.reach, window, pixel, indices[1:])
    left = padded.at([image, group * channels + channel, *reached])
    result = contract(indices, depth, left, diff.at([image, group * outputs + output, *pixel]))
    return move_axis(reshape(result, [channels, *kernel, diff.shape[1]]), -1, 0)


def of_window_sums(diff: Tensor, window: Sequence[Slide]) -> Tensor:
    """Each element of `diff` goes to every cell of its window."""
    return gather_patches(lambda at: diff.at(at[:2] + at[diff.rank :]), diff.shape, window)


def _tap_number(taps: Shape, window: Sequence[Slide]) -> Scalar:
    kernel = tuple(slide.taps for slide in window)
    narrowest = U8 if sizes.is_nonnegative(255 - sizes.product(kernel)) else S64
    return scalars.cast(scalars.size_value(sizes.flatten(taps, kernel)), narrowest)


def winning_taps(x: Tensor, pooled: Tensor, window: Sequence[Slide]) -> Tensor:
    """The row-major number, within each window, of the first cell that holds its maximum."""
    return first_holding(x, pooled, window, lambda taps, _: _tap_number(taps, window))


def of_winners(winners: Tensor, diff: Tensor, window: Sequence[Slide]) -> Tensor:
    """Each element of `diff` goes to the cell of its window that `winners` names. Other numbers name no cell."""

    def share(position: Shape) -> Scalar:
        result, taps = position[:2] + position[diff.rank :], position[2 : diff.rank]
        number = scalars.cast(_tap_number(taps, window), winners.dtype)
        won = scalars.apply(Operation.EQUAL, winners.at(result), number)
        return scalars.apply(Operation.SELECT, won, diff.at(result), scalars.literal(0, diff.dtype))

    return gather_patches(share, diff.shape, window)


def of_window_maxima(x: Tensor, diff: Tensor, window: Sequence[Slide]) -> Tensor:
    """Each element of `diff` goes to the first cell of its window that holds the maximum."""
    return of_winners(winning_taps(x, pool(Operation.MAXIMUM, x, window, diff.shape[2:]), window), diff, window)


def of_samples(diff: Tensor, sampling: Sampling, extent: Size, nearest: Rounding | None) -> Tensor:
    """For an axis of `extent` cells that was sampled at the nearest cell, or else linearly.

    No sample may lie a whole cell outside the axis.
    """
    axis, unit, slope = sampling.axis, sampling.denominator, sizes.maximum(sampling.slope, 1)
    # A cell is read only by samples that lie less than one cell from it.
    candidates = sizes.ceiling(2 * unit, slope)

    def sample(cell: Size, candidate: Size) -> Size:
        return sizes.divide((cell - 1) * unit - sampling.offset, slope) + 1 + candidate

    def closeness(position: Shape) -> Scalar:
        candidate, cell = position
        place = sizes.minimum(sizes.maximum(sampling.numerator(sample(cell, candidate)), 0), (extent - 1) * unit)
        return scalars.size_value(unit - sizes.maximum(place - cell * unit, cell * unit - place))

    weights = cast(compute([candidates, extent], closeness), diff.dtype) / number(unit, diff.dtype)

    def element(position: Shape) -> Scalar:
        cell, candidate = position[axis], Index(candidates)
        source = sample(cell, candidate.position)
        value, bounds = diff.at(spliced(position, axis, source)), [source, sampling.count - 1 - source]
        if nearest:
            bounds += [miss := sampling.rounded(source, nearest) - cell, -miss]
        else:
            bounds.append((cell + 1) * unit - 1 - sampling.numerator(source))
            value = scalars.apply(Operation.MULTIPLY, value, weights.at([candidate.position, cell]))
        return scalars.reduce(Operation.ADD, [candidate], scalars.inside(bounds, value, scalars.literal(0, diff.dtype)))

    return compute(spliced(diff.shape, axis, extent), element)
