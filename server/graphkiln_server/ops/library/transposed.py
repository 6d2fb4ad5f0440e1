"""Windows in reverse: each input cell spreads over a window of the output. Nothing multiplies an inserted zero.

A `Slide` here describes the forward movement, so its `extent` is the size of the result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphkiln_kernels.ir import scalars, sizes, tensors
from graphkiln_kernels.ir.scalars import Operation, Scalar
from graphkiln_kernels.ir.sizes import Index, Shape

from .context import same_size
from .products import contract, convolution, with_bias
from .tensor import Tensor, common_type, compute
from .views import reshape
from .windows import Slide


def overlap_add(patches: Tensor, window: Sequence[Slide]) -> Tensor:
    """The image that is the sum of `patches`, which are `[batch, channels, taps..., steps...]`."""
    return gather_patches(patches.at, (*patches.shape[:2], *patches.shape[-len(window) :]), window)


def gather_patches(patch: Callable[[Shape], Scalar], pooled: Shape, window: Sequence[Slide]) -> Tensor:
    """`overlap_add`, for patches that are computed as they are read. There is one for each element of `pooled`."""

    def element(position: Shape) -> Scalar:
        # Only the few windows that can cover a cell are visited.
        loops = [Index(sizes.ceiling(slide.span, slide.stride)) for slide in window]
        taps, steps, bounds = [], [], []
        for slide, place, back, count in zip(window, position[2:], loops, pooled[2:], strict=True):
            step = sizes.divide(place + slide.before, slide.stride) - back.position
            within = place + slide.before - step * slide.stride
            tap = sizes.divide(within, slide.dilation)
            bounds += [step, count - 1 - step, slide.taps - 1 - tap, tap * slide.dilation - within]
            taps.append(tap)
            steps.append(step)
        value = patch((*position[:2], *taps, *steps))
        return scalars.reduce(Operation.ADD, loops, scalars.inside(bounds, value, scalars.literal(0, value.dtype)))

    return compute([*pooled[:2], *(slide.extent for slide in window)], element)


def transposed_convolution(
    x: Tensor, weights: Tensor, bias: Tensor | None, window: Sequence[Slide], groups: int
) -> Tensor:
    """`x` is `[batch, channels, spatial...]`, and `weights` is `[channels, outputs / groups, kernel...]`."""
    common_type(x, weights)
    channels = same_size(x.shape[1], weights.shape[0], "the input has {} channels, but the weights take {}")
    same_size(sizes.remainder(channels, groups), 0, f"{groups} groups must divide the {channels} input channels")
    grouped = reshape(weights, [groups, sizes.divide(channels, groups), *weights.shape[1:]])
    if all(slide.stride == 1 or (slide.dilation == 1 and slide.taps % slide.stride == 0) for slide in window):
        result = _by_phases(x, grouped, window, groups)
    else:
        result = overlap_add(_patches(x, grouped), window)
    return with_bias(result, bias, 1)


def _by_phases(x: Tensor, weights: Tensor, window: Sequence[Slide], groups: int) -> Tensor:
    """Cells that are a stride apart use the same taps. So each such phase is a channel of a plain convolution."""
    channels, outputs = weights.shape[1:3]
    phases = (groups, *(slide.stride for slide in window), outputs)
    plain = []
    for slide, extent in zip(window, x.shape[2:], strict=True):
        taps = sizes.divide(slide.taps, slide.stride)
        before = (taps - 1) * slide.dilation - sizes.divide(slide.before, slide.stride)
        after = sizes.ceiling(slide.before + slide.extent, slide.stride) - extent
        plain.append(Slide(extent, taps, 1, slide.dilation, before, after))

    def weight(position: Shape) -> Scalar:
        group, *phase, output = sizes.unflatten(position[0], phases)
        moves = zip(window, phase, position[2:], strict=True)
        mirrored = (slide.taps - (tap + 1) * slide.stride + offset for slide, offset, tap in moves)
        return weights.at([group, position[1], output, *mirrored])

    kernel = compute([sizes.product(phases), channels, *(slide.taps for slide in plain)], weight)
    phased = convolution(x, kernel, plain, groups)

    def interleaved(position: Shape) -> Scalar:
        group, output = sizes.unflatten(position[1], (groups, outputs))
        places = [
            (place + slide.before % slide.stride, slide.stride)
            for slide, place in zip(window, position[2:], strict=True)
        ]
        channel = sizes.flatten((group, *(place % stride for place, stride in places), output), phases)
        return phased.at([position[0], channel, *(place // stride for place, stride in places)])

    return compute([x.shape[0], groups * outputs, *(slide.extent for slide in window)], interleaved)


def _patches(x: Tensor, weights: Tensor) -> Tensor:
    """What each cell of `x` adds to its window, as one product over the channels."""
    groups, channels, outputs, *kernel = weights.shape
    indices, depth = tensors.new_indices([x.shape[0], *x.shape[2:], groups, *kernel, outputs]), Index(channels)
    image, *pixel = tensors.positions(indices[: x.rank - 1])
    group, *taps, output = tensors.positions(indices[x.rank - 1 :])
    left = x.at([image, group * channels + depth.position, *pixel])
    product = contract(indices, [depth], left, weights.at([group, depth.position, output, *taps]))

    def element(position: Shape) -> Scalar:
        group, output = sizes.unflatten(position[1], (groups, outputs))
        taps, pixel = position[2 : x.rank], position[x.rank :]
        return product.at([position[0], *pixel, group, *taps, output])

    return compute([x.shape[0], groups * outputs, *kernel, *x.shape[2:]], element)
