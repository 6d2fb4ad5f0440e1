"""Quantised operators. Each is its float operator between a dequantisation and a quantisation.

The compiler finds that form however it is spelled, and runs it as an integer product.
"""

from typing import Annotated, Any

from graphkiln.errors import InvalidDataType
from graphkiln.types import DataType
from graphkiln_kernels.ir.scalars import F32, U8, DType, Operation

from ..library import products, reductions, views
from ..library.arithmetic import cast, maximum, minimum, where
from ..library.quantization import Granularity, centered, dequantize, is_all_zero, saturated
from ..library.tensor import Tensor
from ..schema import AtLeast
from ..signatures import with_attributes_of
from .common import Flag, numbered_type, op
from .network import conv

BYTES = (DataType.u8, DataType.s8)
SCALES = (DataType.f32, DataType.f16, DataType.bf16, DataType.e8m0)
WHOLE = Granularity(0)
ROWS, COLUMNS = Granularity(-2), Granularity(-1)


@op("QuantizeLinear", since=10, x=(*SCALES, DataType.s32), scale=(*SCALES, DataType.s32))
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: Annotated[int, AtLeast(0)] = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: Flag = 1,
    result_type: DType,
) -> Tensor:
    """`x / scale`, rounded to even, plus the zero point, and saturated to the zero point's type."""
    dtype = numbered_type(output_dtype) if output_dtype else zero_point.dtype if zero_point else U8
    if zero_point and zero_point.dtype != dtype:
        raise InvalidDataType(f"output_dtype disagrees with the zero point {zero_point}")
    granularity = Granularity(axis, block_size)
    quotient = cast(x, F32) / granularity.spread(cast(scale, F32), x, "the scale")
    scaled = cast(cast(quotient, numbered_type(precision) if precision else result_type), F32)
    zero = zero_point and granularity.spread(zero_point, x, "the zero point")
    zero = None if zero_point and is_all_zero(zero_point) else zero
    if not saturate and DataType.of(dtype).name.startswith("f8"):
        return cast(scaled + cast(zero, F32) if zero else scaled, dtype)
    return saturated(scaled, zero, dtype)


@op("DequantizeLinear", since=10, scale=SCALES)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: Annotated[int, AtLeast(0)] = 0,
    output_dtype: int = 0,
    result_type: DType,
) -> Tensor:
    """`(x - zero_point) * scale`."""
    values = dequantize(x, scale, zero_point, Granularity(axis, block_size))
    default = result_type if result_type.itemsize > 1 else F32
    return cast(values, numbered_type(output_dtype) if output_dtype else default)


@op("DynamicQuantizeLinear", [DataType.f32], outputs=3)
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`x` as u8, with the scale and the zero point that fit its range and zero."""

    def extreme(operation: Operation) -> Tensor:
        # Rows first, which threads can share.
        rows = reductions.reduce(operation, x, range(x.rank)[-1:])
        return reductions.reduce(operation, rows, range(x.rank), keep=False)

    low, high = minimum(extreme(Operation.MINIMUM), 0), maximum(extreme(Operation.MAXIMUM), 0)
    scale = where(high.equals(low), 1, (high - low) / 255)
    zero = saturated(-low / scale, None, U8)
    return saturated(x / scale, zero, U8), scale, zero


def requantized(values: Tensor, scale: Tensor, zero: Tensor | None, default: DType = U8) -> Tensor:
    """With one scale and one zero point for the whole tensor."""
    return saturated(
        values / views.reshape(scale, []), zero and views.reshape(zero, []), zero.dtype if zero else default
    )


@op("MatMulInteger", BYTES, since=10)
def matmul_integer(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    """`(a - a_zero_point) @ (b - b_zero_point)` in s32. A zero point is one value, or one for each row or column."""
    return products.matmul(centered(a, a_zero_point, ROWS), centered(b, b_zero_point, COLUMNS))


@op("QLinearMatMul", since=10, a_scale=SCALES, b_scale=SCALES, y_scale=SCALES)
def quantized_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    """The product of two quantised matrices, quantised."""
    product = products.matmul(dequantize(a, a_scale, a_zero, ROWS), dequantize(b, b_scale, b_zero, COLUMNS))
    return requantized(product, y_scale, y_zero)


@op("ConvInteger", BYTES, since=10)
@with_attributes_of(conv)
def conv_integer(
    x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **attributes: Any
) -> Tensor:
    """Conv of the operands less their zero points, in s32."""
    return conv(centered(x, x_zero, Granularity(1)), centered(w, w_zero, WHOLE), **attributes)


@op("QLinearConv", BYTES, since=10, x_scale=SCALES, w_scale=SCALES, y_scale=SCALES, b=[DataType.s32])
@with_attributes_of(conv)
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    b: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    """Conv of quantised operands, quantised. The bias has the product of their scales."""
    bias = b and dequantize(b, x_scale * w_scale, None, WHOLE)
    result = conv(
        dequantize(x, x_scale, x_zero, Granularity(1)), dequantize(w, w_scale, w_zero, WHOLE), bias, **attributes
    )
    return requantized(result, y_scale, y_zero)
