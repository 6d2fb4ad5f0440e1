"""The quantised operators of the `com.microsoft` domain, which ONNX Runtime's tools write."""

from collections.abc import Callable
from typing import Literal

from graphkiln.errors import InvalidGraphOp, Unimplemented
from graphkiln.types import DataType
from graphkiln_kernels.ir import scalars, sizes
from graphkiln_kernels.ir.scalars import F32, S32, U8, Operation, Scalar
from graphkiln_kernels.ir.sizes import Shape, Size

from ..library import products, reductions, views
from ..library.products import with_bias
from ..library.quantization import dequantize
from ..library.tensor import Tensor, compute
from ..schema import Count
from .common import FLOATS, INDICES, Flag
from .microsoft import microsoft_op
from .network import gemm
from .quantization import BYTES, COLUMNS, ROWS, SCALES, WHOLE, dynamic_quantize_linear, requantized

BYTES_AND_SCALES = (*BYTES, DataType.f32)


def _unpacked(packed: Tensor, row: Size, number: Size, bits: int) -> Scalar:
    """One of the narrow integers in a row of bytes. The first is in the low bits."""
    per_byte = 8 // bits
    byte = scalars.cast(packed.at([row, sizes.divide(number, per_byte)]), S32)
    shift = scalars.cast(scalars.size_value(sizes.remainder(number, per_byte) * bits), S32)
    return scalars.apply(
        Operation.AND, scalars.apply(Operation.SHIFT_RIGHT, byte, shift), scalars.literal(2**bits - 1, S32)
    )


@microsoft_op("MatMulNBits", FLOATS, b=[DataType.u8], zero_points=(*FLOATS, DataType.u8), g_idx=INDICES)
def matmul_of_narrow_weights(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: Count,
    N: Count,
    block_size: Count,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: Literal[0, 1, 2, 3, 4] = 0,
) -> Tensor:
    """`a @ b + bias`, with `b` in blocks of narrow integers. They stay packed in memory, and the sums are f32."""
    if g_idx:
        raise Unimplemented("g_idx is not supported")
    if block_size * bits % 8:
        raise InvalidGraphOp(f"a block of {block_size} does not fill whole bytes")
    blocks = -(-K // block_size)
    packed, factors = views.reshape(b, [N, blocks * block_size * bits // 8]), views.reshape(scales, [N, blocks])
    zeros = zero_points and views.reshape(
        zero_points, [N, -(-blocks * bits // 8) if zero_points.dtype == U8 else blocks]
    )

    def weight(position: Shape) -> Scalar:
        depth, column = position
        block = sizes.divide(depth, block_size)
        zero: Scalar = scalars.literal(2 ** (bits - 1), F32)
        if zeros:
            zero = (
                scalars.cast(_unpacked(zeros, column, block, bits), F32)
                if zeros.dtype == U8
                else zeros.at([column, block])
            )
        value = scalars.apply(Operation.SUBTRACT, scalars.cast(_unpacked(packed, column, depth, bits), F32), zero)
        return scalars.apply(Operation.MULTIPLY, value, factors.at([column, block]))

    result = products.matmul(a, compute([K, N], weight))
    return with_bias(result, bias)


@microsoft_op("MatMulIntegerToFloat", BYTES, a_scale=SCALES, b_scale=SCALES, bias=SCALES)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """The product of two quantised matrices, plus a bias, as floats."""
    result = products.matmul(dequantize(a, a_scale, a_zero, ROWS), dequantize(b, b_scale, b_zero, COLUMNS))
    return with_bias(result, bias)


@microsoft_op("DynamicQuantizeMatMul", [DataType.f32], b=BYTES, b_zero=BYTES)
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    """DynamicQuantizeLinear of `a`, and then MatMulIntegerToFloat."""
    quantized, scale, zero = dynamic_quantize_linear(a)
    return matmul_integer_to_float(quantized, b, scale, b_scale, zero, b_zero, bias)


@microsoft_op("QGemm", BYTES_AND_SCALES, c=[DataType.s32])
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Tensor:
    """Gemm of quantised operands. The result is quantised if it has a scale."""
    left, right = dequantize(a, a_scale, a_zero, WHOLE), dequantize(b, b_scale, b_zero, ROWS if transB else COLUMNS)
    bias = c and dequantize(c, a_scale * b_scale, None, COLUMNS)
    result = gemm(left, right, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return requantized(result, y_scale, y_zero, a.dtype) if y_scale else result


def _quantized_binary(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    def binary(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None = None,
        b: Tensor | None = None,
        b_scale: Tensor | None = None,
        b_zero: Tensor | None = None,
        c_scale: Tensor | None = None,
        c_zero: Tensor | None = None,
    ) -> Tensor:
        if not (b and b_scale and c_scale):
            raise InvalidGraphOp("only the zero points may be left out")
        result = function(dequantize(a, a_scale, a_zero, WHOLE), dequantize(b, b_scale, b_zero, WHOLE))
        return requantized(result, c_scale, c_zero, a.dtype)

    binary.__doc__ = f"{name} of quantised operands, quantised."
    microsoft_op(f"QLinear{name}", BYTES_AND_SCALES)(binary)


_quantized_binary("Add", Tensor.__add__)
_quantized_binary("Mul", Tensor.__mul__)


@microsoft_op("QLinearGlobalAveragePool", BYTES_AND_SCALES)
def quantized_global_average_pool(
    x: Tensor, x_scale: Tensor, x_zero: Tensor, y_scale: Tensor, y_zero: Tensor, *, channels_last: Flag = 0
) -> Tensor:
    """The mean of each channel of a quantised image, quantised."""
    axes = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    return requantized(reductions.mean(dequantize(x, x_scale, x_zero, WHOLE), axes), y_scale, y_zero)
