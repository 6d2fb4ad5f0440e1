"""Matrix products and convolutions."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from graphkiln.errors import InvalidShape
from graphkiln_kernels.ir import sizes
from graphkiln_kernels.ir.scalars import F64
from graphkiln_kernels.ir.sizes import Size

from ..library import products, windows
from ..library.arithmetic import cast
from ..library.context import require, same_size
from ..library.einsum import einsum
from ..library.products import with_bias
from ..library.tensor import Tensor, common_type, full
from ..library.transposed import overlap_add, transposed_convolution
from ..library.views import broadcast_to, reshape, swap_last_axes
from ..library.windows import Slide
from ..schema import Count, Pads, Steps
from .common import FLOATS, INDICES, NUMBERS, Flag, op

AutoPad: TypeAlias = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]


@op("MatMul", NUMBERS, since=1)
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, with NumPy's shapes."""
    return products.matmul(a, b)


@op("Gemm", NUMBERS, since=7)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Tensor:
    """`alpha * a @ b + beta * c`, for a matrix `b`. From opset 29, `a` need not be a matrix."""
    if b.rank != 2:
        raise InvalidShape(f"the second operand must be a matrix, but is {b}")
    result = products.matmul(swap_last_axes(a) if transA else a, swap_last_axes(b) if transB else b)
    terms = [(alpha, result), *([(beta, broadcast_to(c, result.shape, "c"))] if c and beta else [])]
    common_type(*(term for _, term in terms))
    if result.dtype.kind != "f" and not all(factor.is_integer() and 0 <= factor < 2**31 for factor, _ in terms):
        # Integers take other factors in floating point, and are rounded towards zero once.
        terms = [(factor, cast(term, F64)) for factor, term in terms]
    return cast(functools.reduce(Tensor.__add__, (term * factor for factor, term in terms)), result.dtype)


@op("Einsum", NUMBERS, since=12)
def einstein_sum(*inputs: Tensor, equation: str) -> Tensor:
    """Sums of products over labelled axes, as in NumPy."""
    return einsum(equation, inputs)


def window_of(
    x: Tensor, kernel: Sequence[Size], strides: Steps, dilations: Steps, pads: Pads, auto_pad: str
) -> list[Slide]:
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    return windows.slides(
        x, kernel, strides=strides, dilations=dilations, before=before, after=after, auto_pad=auto_pad
    )


def kernel_of(weights: Tensor, declared: Steps) -> Sequence[Size]:
    kernel, message = weights.shape[2:], f"kernel_shape {list(declared)} disagrees with the weights {weights}"
    if declared and len(declared) != len(kernel):
        raise InvalidShape(message)
    return [same_size(*pair, message) for pair in zip(kernel, declared or kernel, strict=True)]


@op("Conv", FLOATS, since=1)
def conv(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Steps = (),
    group: Count = 1,
    kernel_shape: Steps = (),
    pads: Pads = (),
    strides: Steps = (),
) -> Tensor:
    """A grouped, strided and dilated cross-correlation, plus one bias for each output channel."""
    window = window_of(x, kernel_of(w, kernel_shape), strides, dilations, pads, auto_pad)
    result = products.convolution(x, w, window, group)
    return with_bias(result, b, 1)


@op("ConvTranspose", FLOATS, since=1)
def conv_transpose(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Steps = (),
    group: Count = 1,
    kernel_shape: Steps = (),
    output_padding: Pads = (),
    output_shape: Pads = (),
    pads: Pads = (),
    strides: Steps = (),
) -> Tensor:
    """The transpose of Conv, in which each cell of `x` adds to a window of the result, plus a bias."""
    given = window_of(x, kernel_of(w, kernel_shape), strides, dilations, pads, "VALID" if auto_pad == "VALID" else "")
    # Some exporters put the batch and the channels in `output_shape`.
    wanted = output_shape[2:] if len(output_shape) == x.rank else output_shape
    if {len(output_padding), len(wanted)} - {0, len(given)}:
        raise InvalidShape(f"output_padding and output_shape must have {len(given)} entries for {x}")
    window = []
    for axis, slide in enumerate(given):
        whole = (slide.extent - 1) * slide.stride + slide.span + (output_padding[axis] if output_padding else 0)
        extent, before = whole - slide.before - slide.after, slide.before
        if wanted or auto_pad.startswith("SAME"):
            extent = wanted[axis] if wanted else slide.extent * slide.stride
            before = sizes.divide(sizes.maximum(whole - extent, 0) + (auto_pad != "SAME_UPPER"), 2)
        require(extent - 1, "the padding leaves the result a size of {}", extent)
        window.append(replace(slide, extent=extent, before=before))
    return transposed_convolution(x, w, b, window, group)


@op("Col2Im", NUMBERS, since=18, image_shape=INDICES, block_shape=INDICES)
def columns_to_image(
    x: Tensor, image_shape: Tensor, block_shape: Tensor, *, dilations: Steps = (), pads: Pads = (), strides: Steps = ()
) -> Tensor:
    """An image that is the sum of overlapping blocks, one in each column of `x`."""
    if x.rank != 3:
        raise InvalidShape(f"the input must be [batch, channels * block, blocks], but is {x}")
    image, block = full([1, 1, *image_shape.as_sizes("image_shape")], 0, x.dtype), block_shape.as_sizes("block_shape")
    window = window_of(image, block, strides, dilations, pads, "NOTSET")
    steps = [slide.steps() for slide in window]
    same_size(x.shape[2], sizes.product(steps), "the input has {} blocks, but the image holds {}")
    channels = sizes.divide(x.shape[1], sizes.product(block))
    return overlap_add(reshape(x, [x.shape[0], channels, *block, *steps]), window)
