"""Convolution, its transpose, and the gradients of both."""

from dataclasses import replace
from typing import Any, Literal, TypeAlias

from graphkiln.errors import InvalidShape
from graphkiln.types import DataType, OpKind
from graphkiln_kernels.ir import sizes

from ..library import gradients, products
from ..library.context import require
from ..library.products import with_bias
from ..library.tensor import Tensor
from ..library.transposed import transposed_convolution
from ..library.views import move_axis, transpose
from ..library.windows import Slide
from ..schema import Count, Pads, Steps
from ..signatures import with_attributes_of
from .common import (
    AutoPad,
    DataFormat,
    channel_axis,
    check_shapes,
    check_steps,
    op,
    op_told_its_shape,
    slides,
    stand_in,
)

Forward: TypeAlias = Literal["XIO", "OIX"]
Transposed: TypeAlias = Literal["XOI", "IOX"]


class _Geometry:
    """The attributes that all six kinds have."""

    def __init__(
        self,
        *,
        strides: Steps,
        pads_begin: Pads,
        pads_end: Pads,
        dilations: Steps,
        groups: Count = 1,
        auto_pad: AutoPad = "None",
        data_format: DataFormat = "NXC",
    ) -> None:
        self.groups, self.auto_pad, self._channels = groups, auto_pad, channel_axis(data_format)
        self._moves = (strides, dilations, pads_begin, pads_end, auto_pad)

    def channels_first(self, x: Tensor) -> Tensor:
        return move_axis(x, self._channels, 1)

    def as_given(self, image: Tensor) -> Tensor:
        return move_axis(image, 1, self._channels)

    def window(self, image: Tensor, weights: Tensor) -> list[Slide]:
        return slides(image, weights.shape[2:], *self._moves)


def _kernel_last(weights: Tensor, weights_format: str) -> Tensor:
    if weights.rank < 3:
        raise InvalidShape(f"the weights need two axes of channels and a kernel, but are {weights}")
    return transpose(weights, [-1, -2, *range(weights.rank - 2)]) if weights_format.startswith("X") else weights


def _convolve(src: Tensor, weights: Tensor, bias: Tensor | None, geometry: _Geometry) -> Tensor:
    image = geometry.channels_first(src)
    result = products.convolution(image, weights, geometry.window(image, weights), geometry.groups)
    return geometry.as_given(with_bias(result, bias, 1))


def _weights_gradient(large: Tensor, small: Tensor, wanted: Tensor, weights_format: str, geometry: _Geometry) -> Tensor:
    """For weights like `wanted`, in a convolution that turns `large` into `small`."""
    image, diff, weights = *map(geometry.channels_first, (large, small)), _kernel_last(wanted, weights_format)
    window = geometry.window(image, weights)
    check_steps(diff, image.shape[0], weights.shape[0], window)
    result = gradients.of_weights(image, diff, window, geometry.groups)
    check_shapes("the weights join the channels of both inputs", result, weights)
    return transpose(result, [*range(2, result.rank), 1, 0]) if weights_format.startswith("X") else result


@op(OpKind.Convolution)
@with_attributes_of(_Geometry)
def convolution(
    src: Tensor, weights: Tensor, bias: Tensor | None = None, *, weights_format: Forward = "XIO", **shared: Any
) -> Tensor:
    """A grouped, strided and dilated cross-correlation, plus one bias for each output channel."""
    return _convolve(src, _kernel_last(weights, weights_format), bias, _Geometry(**shared))


@op_told_its_shape(OpKind.ConvolutionBackwardData, "dst_shape", shape=[DataType.s32])
@with_attributes_of(_Geometry)
def convolution_backward_data(
    diff_dst: Tensor,
    weights: Tensor,
    shape: Tensor | None = None,
    *,
    dst_shape: Pads = (),
    output_padding: Pads = (),
    weights_format: Forward = "XIO",
    **shared: Any,
) -> Tensor:
    """The gradient of Convolution for its `src`, whose shape is `dst_shape`. That leaves `output_padding` no effect."""
    geometry, weights = _Geometry(**shared), _kernel_last(weights, weights_format)
    diff, image = map(geometry.channels_first, (diff_dst, stand_in(shape, dst_shape, "dst_shape")))
    window = geometry.window(image, weights)
    check_steps(diff, image.shape[0], weights.shape[0], window)
    result = transposed_convolution(diff, weights, None, window, geometry.groups)
    check_shapes("the result has the channels that the weights take", result, image)
    return geometry.as_given(result)


@op_told_its_shape(OpKind.ConvolutionBackwardWeights, "weights_shape", shape=[DataType.s32])
@with_attributes_of(_Geometry)
def convolution_backward_weights(
    src: Tensor,
    diff_dst: Tensor,
    shape: Tensor | None = None,
    *,
    weights_shape: Pads = (),
    weights_format: Forward = "XIO",
    **shared: Any,
) -> Tensor:
    """The gradient of Convolution for its weights."""
    wanted = stand_in(shape, weights_shape, "weights_shape")
    return _weights_gradient(src, diff_dst, wanted, weights_format, _Geometry(**shared))


def _reversed(slide: Slide, extra: int, auto_pad: AutoPad) -> Slide:
    """The movement over the result, from that over the input."""
    before, padding = slide.before, slide.before + slide.after
    if auto_pad.startswith("SAME"):
        padding = sizes.maximum(slide.span - slide.stride, 0)
        before = sizes.divide(padding + (auto_pad == "SAME_LOWER"), 2)
    extent = (slide.extent - 1) * slide.stride + slide.span - padding + extra
    require(extent - 1, "the padding leaves the result a size of {}", extent)
    return replace(slide, extent=extent, before=before, after=padding - before)


@op(OpKind.ConvTranspose)
@with_attributes_of(_Geometry)
def conv_transpose(
    src: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    output_padding: Pads = (),
    weights_format: Transposed = "XOI",
    **shared: Any,
) -> Tensor:
    """The transpose of Convolution, in which each cell of `src` adds to a window of the result, plus a bias."""
    geometry, weights = _Geometry(**shared), _kernel_last(weights, weights_format)
    image = geometry.channels_first(src)
    given = geometry.window(image, weights)
    # Dumps spell the default out as twelve zeros.
    extras = output_padding if any(output_padding) else [0] * len(given)
    if len(extras) < len(given) or any(extras[len(given) :]):
        raise InvalidShape(f"output_padding must have {len(given)} entries for {src}, but is {list(extras)}")
    window = [_reversed(slide, extra, geometry.auto_pad) for slide, extra in zip(given, extras, strict=False)]
    return geometry.as_given(transposed_convolution(image, weights, bias, window, geometry.groups))


@op(OpKind.ConvTransposeBackwardData)
@with_attributes_of(_Geometry)
def conv_transpose_backward_data(
    diff_dst: Tensor, weights: Tensor, *, weights_format: Transposed = "XOI", **shared: Any
) -> Tensor:
    """The gradient of ConvTranspose for its `src`, which is a plain convolution."""
    return _convolve(diff_dst, _kernel_last(weights, weights_format), None, _Geometry(**shared))


@op_told_its_shape(OpKind.ConvTransposeBackwardWeights, "weights_shape", shape=[DataType.s32])
@with_attributes_of(_Geometry)
def conv_transpose_backward_weights(
    src: Tensor,
    diff_dst: Tensor,
    shape: Tensor | None = None,
    *,
    weights_shape: Pads = (),
    weights_format: Transposed = "XOI",
    **shared: Any,
) -> Tensor:
    """The gradient of ConvTranspose for its weights."""
    wanted = stand_in(shape, weights_shape, "weights_shape")
    return _weights_gradient(diff_dst, src, wanted, weights_format, _Geometry(**shared))
