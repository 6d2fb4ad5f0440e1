"""Pooling, local response normalisation and resampling."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from graphkiln.arguments import Arg
from graphkiln.errors import InvalidShape
from graphkiln_kernels.ir import sizes, storage
from graphkiln_kernels.ir.scalars import F32, Operation

from ..library import gradients, views, windows
from ..library.arithmetic import minimum, power
from ..library.context import concrete
from ..library.indexing import checked
from ..library.tensor import Tensor, compute
from ..library.windows import Slide
from ..onednn import network, resize
from ..onednn.common import check_gradient, check_steps
from ..schema import Count, Integers, Pads, Steps
from ..signatures import with_attributes_of
from .arguments import Arguments
from .definition import Results, primitive

Pooling: TypeAlias = Literal["pooling_max", "pooling_avg_include_padding", "pooling_avg_exclude_padding"]
Resampling: TypeAlias = Literal["resampling_nearest", "resampling_linear"]
Neighbourhood: TypeAlias = Literal["lrn_across_channels", "lrn_within_channel"]


def _window(
    image: Tensor,
    *,
    kernel: Steps,
    strides: Steps = (),
    dilation: Pads = (),
    padding_l: Pads = (),
    padding_r: Integers = (),
) -> list[Slide]:
    dilations = [gap + 1 for gap in dilation]
    return windows.slides(
        image, kernel, strides=strides, dilations=dilations, before=padding_l, after=padding_r, auto_pad="None"
    )


def _divisor(image: Tensor, window: Sequence[Slide], algorithm: Pooling) -> Tensor:
    steps = [slide.steps() for slide in window]
    return network.divisor(image, window, steps, exclude_pad=algorithm == "pooling_avg_exclude_padding")


@primitive
@with_attributes_of(_window)
def pooling_forward(src: Tensor, *, algorithm: Pooling, **attributes: Any) -> Results:
    """DST. For `pooling_max`, WORKSPACE says where each maximum was. `dilation` counts from zero."""
    window = _window(src, **attributes)
    steps = [slide.steps() for slide in window]
    if algorithm != "pooling_max":
        return {Arg.DST: windows.pool(Operation.ADD, src, window, steps) / _divisor(src, window, algorithm)}
    peaks = network.maxima(src, window, steps, storage.limits(F32)[0])
    # A window of only padding has no tap, and names the one past the last.
    winners = minimum(gradients.winning_taps(src, peaks, window), math.prod(attributes["kernel"]))
    return {Arg.DST: peaks, Arg.WORKSPACE: winners}


@primitive
@with_attributes_of(_window)
def pooling_backward(diff_dst: Tensor, *, algorithm: Pooling, arguments: Arguments, **attributes: Any) -> Results:
    """DIFF_SRC, which needs its dims. `pooling_max` takes the WORKSPACE, and no SRC."""
    image = arguments.like(Arg.DIFF_SRC)
    window = _window(image, **attributes)
    check_steps(diff_dst, image.shape[0], image.shape[1], window)
    if algorithm != "pooling_max":
        return {Arg.DIFF_SRC: gradients.of_window_sums(diff_dst / _divisor(image, window, algorithm), window)}
    taps = arguments.workspace(gradients.winning_taps(image, diff_dst, window).dtype, *diff_dst.shape)
    limit, message = math.prod(attributes["kernel"]) + 1, "the WORKSPACE names a cell that is outside its window"
    winners = compute(taps.shape, lambda at: checked(taps.at(at), limit, message, lambda _: taps.at(at)))
    return {Arg.DIFF_SRC: gradients.of_winners(winners, diff_dst, window)}


class _Neighbours:
    def __init__(
        self, *, local_size: Count, alpha: float, beta: float, k: float = 1.0, algorithm: Neighbourhood
    ) -> None:
        self._size, self._is_across = local_size, algorithm == "lrn_across_channels"
        self.alpha, self.beta, self._k = alpha, beta, k

    def mean(self, x: Tensor) -> Tensor:
        """Over a window that is centred on each element. What lies past the edges counts as zero."""
        if x.rank < (2 if self._is_across else 3):
            raise InvalidShape(f"the input has too few axes for this algorithm: it is {x}")
        image, reach = views.unsqueeze(x, [1]) if self._is_across else x, (self._size - 1) // 2
        count = 1 if self._is_across else x.rank - 2
        # No neighbour is further off than its axis is long.
        reaches = (sizes.minimum(reach * (axis < count), extent) for axis, extent in enumerate(image.shape[2:]))
        window = [Slide(extent, 2 * n + 1, 1, 1, n, n) for extent, n in zip(image.shape[2:], reaches, strict=True)]
        sums = windows.pool(Operation.ADD, image, window, image.shape[2:])
        return views.reshape(sums, x.shape) / float(self._size) ** count

    def base(self, x: Tensor) -> Tensor:
        return self._k + self.alpha * self.mean(x * x)


@primitive
@with_attributes_of(_Neighbours)
def lrn_forward(src: Tensor, **attributes: Any) -> Results:
    """DST, which is `src * base ** -beta`, and WORKSPACE, that base: `k + alpha` times the neighbours' mean square."""
    neighbours = _Neighbours(**attributes)
    base = neighbours.base(src)
    return {Arg.DST: src * power(base, -neighbours.beta), Arg.WORKSPACE: base}


@primitive
@with_attributes_of(_Neighbours)
def lrn_backward(src: Tensor, diff_dst: Tensor, *, arguments: Arguments, **attributes: Any) -> Results:
    """DIFF_SRC. The WORKSPACE is optional, and saves work."""
    check_gradient(src, diff_dst)
    neighbours = _Neighbours(**attributes)
    base = arguments.workspace(F32, *src.shape) if arguments.peek(Arg.WORKSPACE) else neighbours.base(src)
    direct = diff_dst * power(base, -neighbours.beta)
    return {Arg.DIFF_SRC: direct - 2 * neighbours.alpha * neighbours.beta * src * neighbours.mean(direct * src / base)}


def _sampling(algorithm: Resampling, grid: Tensor) -> dict[str, Any]:
    if grid.rank < 3:
        raise InvalidShape(f"resampling needs a batch, a channel and a spatial axis, but has {grid}")
    mode = algorithm.removeprefix("resampling_")
    return {"mode": mode, "sizes": tuple(map(concrete, grid.shape[2:])), "data_format": "NCX"}


@primitive
def resampling_forward(src: Tensor, *, algorithm: Resampling, arguments: Arguments) -> Results:
    """DST, which needs its dims."""
    return {Arg.DST: resize.interpolate(src, **_sampling(algorithm, arguments.like(Arg.DST)))}


@primitive
def resampling_backward(diff_dst: Tensor, *, algorithm: Resampling, arguments: Arguments) -> Results:
    """DIFF_SRC, which needs its dims."""
    image = arguments.like(Arg.DIFF_SRC)
    return {Arg.DIFF_SRC: resize.interpolate_backward(image, diff_dst, **_sampling(algorithm, diff_dst))}
