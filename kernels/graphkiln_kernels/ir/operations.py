"""The operations that scalar expressions apply."""

import enum


class Operation(enum.Enum):
    ADD = "add"
    SUBTRACT = "subtract"
    MULTIPLY = "multiply"
    MULTIPLY_ADD = "multiply_add"  # With one rounding or two, as suits the engine.
    DIVIDE = "divide"  # Integers round towards zero, and a zero divisor gives zero.
    REMAINDER = "remainder"  # With the sign of the dividend. For integers, a zero divisor gives zero.
    MAXIMUM = "maximum"  # NaN wins, as it does in `MINIMUM`.
    MINIMUM = "minimum"
    LESS = "less"
    LESS_EQUAL = "less_equal"
    EQUAL = "equal"
    AND = "and"
    OR = "or"
    XOR = "xor"
    NOT = "not"
    SHIFT_LEFT = "shift_left"  # A count that is negative, or the width or more, shifts every bit out.
    SHIFT_RIGHT = "shift_right"  # Likewise. Signed integers keep their sign.
    SELECT = "select"
    CAST = "cast"  # Floats become integers towards zero, and saturate.
    REINTERPRET = "reinterpret"  # The bits of the first operand, as the type of the second.
    ABSOLUTE = "absolute"
    ROUND = "round"  # Ties go to even.
    FLOOR = "floor"
    CEIL = "ceil"
    SQRT = "sqrt"
    EXP = "exp"
    LOG = "log"
    EXPM1 = "expm1"
    LOG1P = "log1p"
    ERF = "erf"
    TANH = "tanh"
    POWER = "power"
    SIN = "sin"
    COS = "cos"
    TAN = "tan"
    ASIN = "asin"
    ACOS = "acos"
    ATAN = "atan"
    SINH = "sinh"
    COSH = "cosh"
    ASINH = "asinh"
    ACOSH = "acosh"
    ATANH = "atanh"


COMPARISONS = {Operation.LESS, Operation.LESS_EQUAL, Operation.EQUAL}
# The operations that kernels can apply to storage types.
MOVEMENTS = {Operation.SELECT, Operation.CAST, Operation.REINTERPRET}
