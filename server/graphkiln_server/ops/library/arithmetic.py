"""Functions of single elements."""

from __future__ import annotations

import functools
import math

from graphkiln.errors import InvalidDataType, Unimplemented
from graphkiln_kernels.ir import scalars
from graphkiln_kernels.ir.scalars import BOOLEAN, DType, Literal, Operation
from graphkiln_kernels.ir.storage import E8M0

from .tensor import Operand, Tensor, common_type, elementwise, full, pointwise

GELU_CUBIC = 0.044715

absolute = functools.partial(pointwise, Operation.ABSOLUTE)
ceil = functools.partial(pointwise, Operation.CEIL)
cos = functools.partial(pointwise, Operation.COS)
erf = functools.partial(pointwise, Operation.ERF)
exp = functools.partial(pointwise, Operation.EXP)
expm1 = functools.partial(pointwise, Operation.EXPM1)
floor = functools.partial(pointwise, Operation.FLOOR)
log = functools.partial(pointwise, Operation.LOG)
log1p = functools.partial(pointwise, Operation.LOG1P)
maximum = functools.partial(pointwise, Operation.MAXIMUM)
minimum = functools.partial(pointwise, Operation.MINIMUM)
remainder = functools.partial(pointwise, Operation.REMAINDER)
round_even = functools.partial(pointwise, Operation.ROUND)
shift_left = functools.partial(pointwise, Operation.SHIFT_LEFT)
shift_right = functools.partial(pointwise, Operation.SHIFT_RIGHT)
sin = functools.partial(pointwise, Operation.SIN)
sqrt = functools.partial(pointwise, Operation.SQRT)
tanh = functools.partial(pointwise, Operation.TANH)
xor = functools.partial(pointwise, Operation.XOR)


def cast(x: Tensor, dtype: DType) -> Tensor:
    """Floats round to nearest, and may overflow. They become integers towards zero."""
    if x.dtype == dtype:
        return x
    if dtype == E8M0:
        raise Unimplemented("only a Cast makes e8m0")
    return elementwise(lambda value: scalars.cast(value, dtype), dtype, x)


def where(condition: Tensor, chosen: Operand, other: Operand) -> Tensor:
    if condition.dtype != BOOLEAN:
        raise InvalidDataType(f"the condition must be boolean, but is {condition}")
    select = functools.partial(scalars.apply, Operation.SELECT)
    return elementwise(select, common_type(chosen, other), condition, chosen, other)


def modulo(x: Tensor, divisor: Operand) -> Tensor:
    """Python's `%`, which has the sign of the divisor where `remainder` has that of `x`."""
    rest, zero = remainder(x, divisor), full([], 0, x.dtype)
    crossed = (rest < 0) & (zero < divisor) | (rest > 0) & (zero > divisor)
    if x.dtype.kind == "f":
        rest = where(rest.equals(0), where(zero > divisor, -zero, zero), rest)
    return where(crossed, rest + divisor, rest)


def sign(x: Tensor) -> Tensor:
    return where(x > 0, 1, where(x < 0, -1, x))


def relu(x: Tensor) -> Tensor:
    return maximum(x, 0)


def clamp(x: Tensor, low: Operand, high: Operand) -> Tensor:
    return minimum(maximum(x, low), high)


def sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + exp(-x))


def gelu(x: Tensor, *, by_tanh: bool) -> Tensor:
    if by_tanh:
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + GELU_CUBIC * x * x * x)))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


def power(base: Tensor, exponent: Operand) -> Tensor:
    def element(x: scalars.Scalar, y: scalars.Scalar) -> scalars.Scalar:
        # Small whole powers are both faster and more exact as products.
        if isinstance(y, Literal) and y.value in (1, 2, 3, 4):
            return functools.reduce(functools.partial(scalars.apply, Operation.MULTIPLY), [x] * int(y.value))
        return scalars.apply(Operation.POWER, x, y)

    return elementwise(element, common_type(base, exponent), base, exponent)


def root(x: Tensor, degree: float) -> Tensor:
    return sqrt(x) if degree == 2 else power(x, 1 / degree)
