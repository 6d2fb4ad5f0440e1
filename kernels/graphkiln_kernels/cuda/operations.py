"""Each type, literal and scalar operation as Triton text.

Triton knows f16 and bf16. A value of any other storage type is held as the byte of its bits.
"""

from __future__ import annotations

import math

from ..ir import storage
from ..ir.scalars import BOOLEAN, F32, F64, S32, U8, DType, Literal, Operation
from ..ir.storage import BF16, E8M0, F16

HALVES = (F16, BF16)

# What reductions and scans combine with.
COMBINERS = {
    Operation.ADD: "functions.add",
    Operation.MULTIPLY: "functions.multiply",
    Operation.MAXIMUM: "functions.maximum",
    Operation.MINIMUM: "functions.minimum",
    Operation.AND: "functions.both",
    Operation.OR: "functions.either",
}
# Triton's own `exp`, `/` and `sqrt` are approximations. NVIDIA's library is accurate to a few units in the last place.
_FROM_LIBDEVICE = "exp log expm1 log1p erf tanh sin cos tan asin acos atan sinh cosh asinh acosh atanh"
_FOR_ANY = {
    Operation.MAXIMUM: "functions.maximum({}, {})",
    Operation.MINIMUM: "functions.minimum({}, {})",
    Operation.ADD: "{} + {}",
    Operation.SUBTRACT: "{} - {}",
    Operation.MULTIPLY: "{} * {}",
    Operation.MULTIPLY_ADD: "{} * {} + {}",
    Operation.DIVIDE: "functions.divide({}, {})",
    Operation.REMAINDER: "functions.remainder({}, {})",
    Operation.POWER: "functions.power({}, {})",
    Operation.LESS: "{} < {}",
    Operation.LESS_EQUAL: "{} <= {}",
    Operation.EQUAL: "{} == {}",
    Operation.AND: "{} & {}",
    Operation.OR: "{} | {}",
    Operation.XOR: "{} ^ {}",
    Operation.NOT: "~{}",
    Operation.SHIFT_LEFT: "functions.shift_left({}, {})",
    Operation.SHIFT_RIGHT: "functions.shift_right({}, {})",
    Operation.SELECT: "tl.where({}, {}, {})",
    Operation.ABSOLUTE: "tl.abs({})",
}
_FOR_F64 = _FOR_ANY | {
    **{Operation(name): f"libdevice.{name}({{}})" for name in _FROM_LIBDEVICE.split()},
    Operation.MULTIPLY_ADD: "tl.fma({}, {}, {})",
    Operation.DIVIDE: "{} / {}",
    Operation.REMAINDER: "libdevice.fmod({}, {})",
    Operation.POWER: "libdevice.pow({}, {})",
    Operation.ROUND: "libdevice.rint({})",
    Operation.FLOOR: "tl.floor({})",
    Operation.CEIL: "tl.ceil({})",
    Operation.SQRT: "tl.sqrt({})",
}
_FOR_F32 = _FOR_F64 | {Operation.DIVIDE: "tl.div_rn({}, {})", Operation.SQRT: "tl.sqrt_rn({})"}


def operation_text(operation: Operation, dtype: DType) -> str:
    """A template, for operands of `dtype`."""
    return {F32: _FOR_F32, F64: _FOR_F64}.get(dtype, _FOR_ANY)[operation]


def in_memory(dtype: DType) -> DType:
    return U8 if dtype == BOOLEAN or (storage.is_narrow(dtype) and dtype not in HALVES) else dtype


def type_name(dtype: DType) -> str:
    return "tl.int1" if dtype == BOOLEAN else f"tl.{in_memory(dtype).name}"


def pointer_code(dtype: DType) -> str:
    held = in_memory(dtype)
    kind = "bf" if held == BF16 else "fp" if held.kind == "f" else held.kind
    return f"*{kind}{8 * held.itemsize}"


def literal_text(literal: Literal) -> str:
    dtype, code = literal.dtype, int.from_bytes(literal.bits, "little")
    if not storage.is_float(dtype) or in_memory(dtype) == U8:
        return f"tl.full((), {int(literal.value) if dtype.kind == 'i' else code}, {type_name(dtype)})"
    # Triton would lose the sign of a zero and the bits of a NaN.
    if dtype in (F32, F64) and math.isfinite(literal.value) and (literal.value or not code):
        return f"tl.full((), {float(literal.value)!r}, {type_name(dtype)})"
    return reinterpret_text(dtype).format(f"tl.full((), {code:#x}, {type_name(storage.unsigned(dtype))})")


def reinterpret_text(dtype: DType) -> str:
    return f"{{}}.to({type_name(dtype)}, bitcast=True)"


def cast_text(source: DType, dtype: DType) -> str:
    """A template. A storage type is only ever cast to its widened type."""
    plain = f"{{}}.to({type_name(dtype)})"
    if storage.is_narrow(source):
        return plain if source in HALVES else _widening(source)
    if storage.is_narrow(dtype):
        return _narrowing(source, dtype)
    if dtype == BOOLEAN:
        return "{} != 0"
    if source.kind == "f" and dtype.kind != "f":
        least, greatest = storage.limits(dtype)
        return f"functions.truncate({{}}, {type_name(dtype)}, {least}, {greatest})"
    return plain


def _widening(source: DType) -> str:
    if source == E8M0:
        return "functions.decode_power({})"
    if storage.is_float(source):
        form = storage.FloatFormat(source)
        infinity = form.overflow_code if form.has_infinity else -1
        return f"functions.decode({{}}, {_shared_fields(form)}, {infinity})"
    spare = 8 - storage.bit_width(source)
    return f"{reinterpret_text(storage.widened(source))} << {spare} >> {spare}"


def _narrowing(source: DType, dtype: DType) -> str:
    if not storage.is_float(dtype):
        return f"({cast_text(source, S32)}).to(tl.uint8) & {(1 << storage.bit_width(dtype)) - 1}"
    is_exact = source == F32 or source.itemsize < F32.itemsize
    single = "{}.to(tl.float32)" if is_exact else "functions.round_to_odd({}.to(tl.float64))"
    if dtype in HALVES:
        return f"{'{}' if source == F32 else single}.to({type_name(dtype)})"
    form = storage.FloatFormat(dtype)
    return f"functions.encode({single}, {_shared_fields(form)}, {form.overflow_code})"


def _shared_fields(form: storage.FloatFormat) -> str:
    fields = (form.sign_place, form.dropped_bits, form.offset, form.least, form.greatest_code, form.nan_code)
    return ", ".join(map(str, (*fields, form.has_negative_zero)))
