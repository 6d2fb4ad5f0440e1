"""Operations worked out while compiling. Each function gives None where a kernel must do the work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import sizes, storage
from .operations import Operation
from .sizes import Size, is_nonnegative
from .storage import DType

# The operations whose NumPy form has exactly the bits that a kernel would give.
_EXACT: dict[Operation, Callable[..., Any]] = {
    Operation.ADD: np.add,
    Operation.SUBTRACT: np.subtract,
    Operation.MULTIPLY: np.multiply,
    Operation.MAXIMUM: np.maximum,
    Operation.MINIMUM: np.minimum,
    Operation.LESS: np.less,
    Operation.LESS_EQUAL: np.less_equal,
    Operation.EQUAL: np.equal,
    Operation.AND: np.bitwise_and,
    Operation.OR: np.bitwise_or,
    Operation.REMAINDER: np.fmod,
    Operation.XOR: np.bitwise_xor,
    Operation.NOT: np.invert,
    Operation.FLOOR: np.floor,
    Operation.CEIL: np.ceil,
    Operation.ABSOLUTE: np.abs,
    Operation.ROUND: np.rint,
    Operation.SQRT: np.sqrt,
}


def of_values(operation: Operation, dtype: DType, values: Sequence[Any]) -> Any:
    if operation in _EXACT:
        return _EXACT[operation](*values)
    if operation is Operation.DIVIDE:
        a, b = values
        return a / b if dtype.kind == "f" else (a - np.fmod(a, b)) // b
    if operation is Operation.CAST and _casts_alike(values[0], dtype):
        return values[0]
    return None


def _casts_alike(value: Any, dtype: DType) -> bool:
    """NumPy does not saturate, and may round twice on the way to a narrow float."""
    if storage.is_float(dtype):
        return not storage.is_narrow(dtype) or value.dtype == np.float32 or np.float32(value).item() == value.item()
    least, greatest = storage.limits(dtype)
    return dtype == np.bool_ or value.dtype.kind != "f" or least <= float(value) <= greatest


def of_sizes(operation: Operation, operands: Sequence[Size]) -> Size | None:
    """Shape arithmetic, kept symbolic."""
    match operation, operands:
        case Operation.ADD, [a, b]:
            return a + b
        case Operation.SUBTRACT, [a, b]:
            return a - b
        case Operation.MULTIPLY, [a, b]:
            return a * b
        case Operation.DIVIDE, [a, b] if is_nonnegative(a) and is_nonnegative(b):
            return sizes.divide(a, b)
        case Operation.REMAINDER, [a, b] if is_nonnegative(a) and is_nonnegative(b - 1):
            return sizes.remainder(a, b)
        case (
            Operation.MAXIMUM | Operation.MINIMUM,
            [int(bound), sizes.Symbolic() as size] | [sizes.Symbolic() as size, int(bound)],
        ) if abs(bound) >> 62:
            # This is how exporters say "no limit".
            return size if (bound > 0) == (operation is Operation.MINIMUM) else bound
        case Operation.MAXIMUM, [a, b]:
            return sizes.maximum(a, b)
        case Operation.MINIMUM, [a, b]:
            return sizes.minimum(a, b)
    return None


def fits_in_s32(size: Size) -> bool:
    """A graph that keeps a count in 32 bits says that it fits. Arithmetic on positions, such as a hash, may wrap."""
    scales = [abs(scale) for monomial, scale in sizes.terms(size).items() if monomial]
    if not sizes.indices_in(size):
        return max(scales, default=0) <= 1 << 16
    is_position = max(scales) == 1 and max(map(len, sizes.terms(size))) == 1 and not sizes.nesting(size)
    return is_position or (is_nonnegative(size + 2**31) and is_nonnegative(2**31 - 1 - size))


def compare_sizes(operation: Operation, a: Size, b: Size) -> bool | None:
    if operation is Operation.EQUAL:
        return a == b if a == b or is_nonnegative(a - b - 1) or is_nonnegative(b - a - 1) else None
    slack = b - a - (operation is Operation.LESS)
    return is_nonnegative(slack) if is_nonnegative(slack) or is_nonnegative(-1 - slack) else None
