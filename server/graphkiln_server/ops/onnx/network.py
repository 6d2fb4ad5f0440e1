"""Matrix products, convolution and pooling."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from graphkiln.errors import InvalidShape
from graphkiln_kernels.ir import sizes
from graphkiln_kernels.ir.scalars import Operation
from graphkiln_kernels.ir.sizes import Size

from ..library import products, reductions, windows
from ..library.tensor import Tensor
from ..library.views import along_axis, broadcast_to, transpose
from ..library.windows import Slide
from ..schema import Count, Pads, Steps
from .common import FLOATS, NUMBERS, Flag, op

AutoPad: TypeAlias = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]


@op("MatMul", NUMBERS)
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, with NumPy's shapes."""
    return products.matmul(a, b)


@op("Gemm", FLOATS)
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
    """`alpha * a @ b + beta * c`, for matrices."""
    if a.rank != 2 or b.rank != 2:
        raise InvalidShape(f"both operands must be matrices, but are {a} and {b}")
    result = alpha * products.matmul(transpose(a, [1, 0]) if transA else a, transpose(b, [1, 0]) if transB else b)
    return result + broadcast_to(beta * c, result.shape, "c") if c and beta else result


def _window(
    x: Tensor, kernel: Sequence[Size], strides: Steps, dilations: Steps, pads: Pads, auto_pad: str
) -> list[Slide]:
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    return windows.slides(
        x, kernel, strides=strides, dilations=dilations, before=before, after=after, auto_pad=auto_pad
    )


@op("Conv", FLOATS)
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
    if kernel_shape and kernel_shape != w.shape[2:] and all(isinstance(size, int) for size in w.shape):
        raise InvalidShape(f"kernel_shape {list(kernel_shape)} disagrees with the weights {w}")
    result = products.convolution(x, w, _window(x, w.shape[2:], strides, dilations, pads, auto_pad), group)
    return result + along_axis(b, result, 1, "the bias") if b else result


def _pool_steps(window: Sequence[Slide], ceil_mode: int) -> list[Size]:
    if not ceil_mode:
        return [slide.steps() for slide in window]
    # A window that would start in the trailing padding is dropped.
    return [
        sizes.minimum(slide.steps(round_up=True), sizes.ceiling(slide.before + slide.extent, slide.stride))
        for slide in window
    ]


@op("MaxPool", NUMBERS)
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Steps,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Steps = (),
    pads: Pads = (),
    storage_order: Flag = 0,
    strides: Steps = (),
) -> Tensor:
    """The largest value in each window. The output of indices, which `storage_order` concerns, is not supported."""
    window = _window(x, kernel_shape, strides, dilations, pads, auto_pad)
    return windows.pool(Operation.MAXIMUM, x, window, _pool_steps(window, ceil_mode))


@op("AveragePool", FLOATS)
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Steps,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
    dilations: Steps = (),
    pads: Pads = (),
    strides: Steps = (),
) -> Tensor:
    """The mean of each window."""
    window = _window(x, kernel_shape, strides, dilations, pads, auto_pad)
    steps = _pool_steps(window, ceil_mode)
    cells = windows.cell_counts(x, window, steps, with_padding=bool(count_include_pad))
    return windows.pool(Operation.ADD, x, window, steps) / cells


@op("GlobalAveragePool", FLOATS)
def global_average_pool(x: Tensor) -> Tensor:
    """The mean of each channel."""
    return reductions.mean(x, range(2, x.rank))
