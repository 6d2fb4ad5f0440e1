"""What generated kernels call. Triton compiles these functions, so they are in its subset of Python."""

import triton
import triton.language as tl

# Of an f32.
FRACTION_BITS, EXPONENT_STEP = tl.constexpr(23), tl.constexpr(1 << 23)


@triton.jit
def add(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    return left + right


@triton.jit
def multiply(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    return left * right


@triton.jit
def maximum(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    return tl.maximum(left, right, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def minimum(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    return tl.minimum(left, right, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def both(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    return left & right


@triton.jit
def either(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    return left | right


@triton.jit
def is_less(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """A total order, with NaN last."""
    return ~(left >= right) & (left == left)


@triton.jit
def floor_divide(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """By a positive divisor. Triton's `//` rounds towards zero."""
    return tl.where(left < 0, left - right + 1, left) // right


@triton.jit
def divide(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """Of integers. LLVM leaves a zero divisor undefined, and the lowest integer over -1."""
    is_special = right == 0
    if right.dtype.is_int_signed():
        is_special = is_special | (right == -1)
    return tl.where(is_special, left * right, left // tl.where(is_special, 1, right))


@triton.jit
def remainder(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    return tl.where(right == 0, 0, left - divide(left, right) * right)


@triton.jit
def power(base: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """Of integers, by repeated squaring. A negative exponent gives the reciprocal, rounded towards zero."""
    square = base + exponent * 0
    result = square * 0 + 1
    for bit in range(base.dtype.primitive_bitwidth):
        result = tl.where(((exponent >> tl.cast(bit, exponent.dtype)) & 1) == 1, result * square, result)
        square = square * square
    return tl.where((exponent < 0) & (tl.abs(base) != 1), 0, result)


@triton.jit
def shift_left(x: tl.tensor, count: tl.tensor) -> tl.tensor:
    last: tl.constexpr = x.dtype.primitive_bitwidth - 1
    return tl.where((count >= 0) & (count <= last), x << (count & last), 0)


@triton.jit
def shift_right(x: tl.tensor, count: tl.tensor) -> tl.tensor:
    last: tl.constexpr = x.dtype.primitive_bitwidth - 1
    return tl.where((count >= 0) & (count <= last), x >> (count & last), x >> last >> 1)


@triton.jit
def truncate(x: tl.tensor, dtype: tl.constexpr, least: tl.constexpr, greatest: tl.constexpr) -> tl.tensor:
    """A float as an integer. It saturates, with NaN as zero. LLVM leaves both undefined."""
    is_high, is_low = x >= (greatest + 1) * 1.0, x <= least * 1.0
    within = tl.where(is_high | is_low | (x != x), 0.0, x).to(dtype)
    return tl.where(is_high, tl.full((), greatest, dtype), tl.where(is_low, tl.full((), least, dtype), within))


@triton.jit
def round_to_odd(x: tl.tensor) -> tl.tensor:
    """An f64 as an f32 that is odd if it is inexact, so that it is never taken for a tie when it is rounded again."""
    nearest = x.to(tl.float32)
    size, rounded_size = tl.abs(x), tl.abs(nearest.to(tl.float64))
    towards_zero = nearest.to(tl.int32, bitcast=True) - (rounded_size > size).to(tl.int32)
    return (towards_zero | (rounded_size != size).to(tl.int32)).to(tl.float32, bitcast=True)


@triton.jit
def decode_power(byte: tl.tensor) -> tl.tensor:
    """e8m0 is the exponent of an f32, but that its least is no zero and its greatest is NaN."""
    code = byte.to(tl.int32)
    top_of_fraction = ((code == 0) | (code == 255)).to(tl.int32) << (FRACTION_BITS - 1)
    return ((code << FRACTION_BITS) | top_of_fraction).to(tl.float32, bitcast=True)


@triton.jit
def decode(
    byte: tl.tensor,
    sign_place: tl.constexpr,
    dropped_bits: tl.constexpr,
    offset: tl.constexpr,
    least: tl.constexpr,
    greatest_code: tl.constexpr,
    nan_code: tl.constexpr,
    has_negative_zero: tl.constexpr,
    infinity_code: tl.constexpr,
) -> tl.tensor:
    """A small float as an f32. The constants are those of its `FloatFormat`."""
    code = byte.to(tl.int32)
    magnitude = code & ((1 << sign_place) - 1)
    normal = ((magnitude << dropped_bits) + offset).to(tl.float32, bitcast=True)
    result = tl.where((magnitude >> (FRACTION_BITS - dropped_bits)) == 0, magnitude.to(tl.float32) * least, normal)
    result = tl.where(magnitude > greatest_code if has_negative_zero else code == nan_code, float("nan"), result)
    result = tl.where(magnitude == infinity_code, float("inf"), result)
    return (result.to(tl.int32, bitcast=True) | (code >> sign_place << 31)).to(tl.float32, bitcast=True)


@triton.jit
def encode(
    x: tl.tensor,
    sign_place: tl.constexpr,
    dropped_bits: tl.constexpr,
    offset: tl.constexpr,
    least: tl.constexpr,
    greatest_code: tl.constexpr,
    nan_code: tl.constexpr,
    has_negative_zero: tl.constexpr,
    overflow_code: tl.constexpr,
) -> tl.tensor:
    """The inverse of `decode`, to nearest with ties to even."""
    size = tl.abs(x)
    # Floats as large as this are as far apart as the subnormals, so the addition does the rounding.
    rounder = tl.full((), least * EXPONENT_STEP, tl.float32)
    subnormal = (size + rounder).to(tl.int32, bitcast=True) - rounder.to(tl.int32, bitcast=True)
    bits = size.to(tl.int32, bitcast=True) - offset
    normal = (bits + ((1 << (dropped_bits - 1)) - 1) + ((bits >> dropped_bits) & 1)) >> dropped_bits
    code = tl.where(bits < EXPONENT_STEP, subnormal, normal)
    code = tl.where(x == x, tl.where(code > greatest_code, overflow_code, code), nan_code)
    is_negative = x.to(tl.int32, bitcast=True) < 0
    if not has_negative_zero:
        is_negative = is_negative & (code != 0)
    return (code | (is_negative.to(tl.int32) << sign_place)).to(tl.uint8)
