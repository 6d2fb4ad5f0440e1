"""Scalar expressions: what a primitive computes for one element.

Expressions are interned, so equal ones are the same object and common work is shared for free.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from . import sizes, storage
from .sizes import Index, Shape, Size

if TYPE_CHECKING:
    from .tensors import Tensor

DType: TypeAlias = storage.DType
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)
S32: DType = np.dtype(np.int32)
S64: DType = np.dtype(np.int64)
U8: DType = np.dtype(np.uint8)
BOOLEAN: DType = np.dtype(np.bool_)


class Operation(enum.Enum):
    ADD = "add"
    SUBTRACT = "subtract"
    MULTIPLY = "multiply"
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


_INSTANCES: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()


class _Interned(type):
    def __call__(cls, *fields: Any) -> Any:
        key = (cls, *fields)
        if (found := _INSTANCES.get(key)) is None:
            found = _INSTANCES[key] = super().__call__(*fields)
        return found


class Scalar(metaclass=_Interned):
    if TYPE_CHECKING:

        @property
        def dtype(self) -> DType: ...

    @property
    def children(self) -> tuple[Scalar, ...]:
        return ()

    @property
    def own_sizes(self) -> Shape:
        return ()

    @property
    def binds(self) -> tuple[Index, ...]:
        """The indices that this expression gives a value to, inside itself."""
        return ()

    def rebuild(self, children: tuple[Scalar, ...], own_sizes: Shape) -> Scalar:
        return self

    @functools.cached_property
    def free(self) -> frozenset[Index]:
        """The indices that the value depends on."""
        used = frozenset().union(*(child.free for child in self.children), *map(sizes.indices_in, self.own_sizes))
        return used.difference(self.binds)


@dataclass(frozen=True, eq=False)
class Literal(Scalar):
    dtype: DType
    bits: bytes  # Bits, because -0.0 equals 0.0 and NaN equals nothing.

    @property
    def value(self) -> Any:
        return np.frombuffer(self.bits, self.dtype)[0]


@dataclass(frozen=True, eq=False)
class SizeValue(Scalar):
    """A size or a position, as a number."""

    size: Size
    dtype: DType = dataclasses.field(default=S64, init=False)

    @property
    def own_sizes(self) -> Shape:
        return (self.size,)

    def rebuild(self, children: tuple[Scalar, ...], own_sizes: Shape) -> Scalar:
        return size_value(*own_sizes)


@dataclass(frozen=True, eq=False)
class Load(Scalar):
    tensor: Tensor
    position: Shape

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def own_sizes(self) -> Shape:
        return self.position

    def rebuild(self, children: tuple[Scalar, ...], own_sizes: Shape) -> Scalar:
        return self.tensor.at(own_sizes)


@dataclass(frozen=True, eq=False)
class Accumulated(Scalar):
    """In a contraction's epilogue: the finished sum of products."""

    dtype: DType


@dataclass(frozen=True, eq=False)
class Apply(Scalar):
    operation: Operation
    dtype: DType
    operands: tuple[Scalar, ...]

    @property
    def children(self) -> tuple[Scalar, ...]:
        return self.operands

    def rebuild(self, children: tuple[Scalar, ...], own_sizes: Shape) -> Scalar:
        return apply(self.operation, *children, dtype=self.dtype)


@dataclass(frozen=True, eq=False)
class Inside(Scalar):
    """`value` where no bound is negative, else `otherwise`. Only the chosen side touches memory."""

    bounds: Shape
    value: Scalar
    otherwise: Scalar

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def children(self) -> tuple[Scalar, ...]:
        return (self.value, self.otherwise)

    @property
    def own_sizes(self) -> Shape:
        return self.bounds

    def rebuild(self, children: tuple[Scalar, ...], own_sizes: Shape) -> Scalar:
        return inside(own_sizes, *children)


@dataclass(frozen=True, eq=False)
class Reduce(Scalar):
    """`body` combined over every value of `indices`, in an order that is fixed at compile time."""

    operation: Operation
    indices: tuple[Index, ...]
    body: Scalar

    @property
    def dtype(self) -> DType:
        return self.body.dtype

    @property
    def children(self) -> tuple[Scalar, ...]:
        return (self.body,)

    @property
    def binds(self) -> tuple[Index, ...]:
        return self.indices

    def rebuild(self, children: tuple[Scalar, ...], own_sizes: Shape) -> Scalar:
        return Reduce(self.operation, self.indices, *children)


@dataclass(frozen=True)
class Fault:
    """What to tell the caller when a check in a kernel fails."""

    message: str


@dataclass(frozen=True, eq=False)
class Lookup(Scalar):
    """`body` with `index` set from data. A position outside the index's range fails the call."""

    index: Index
    position: Scalar
    body: Scalar
    fault: Fault

    @property
    def dtype(self) -> DType:
        return self.body.dtype

    @property
    def children(self) -> tuple[Scalar, ...]:
        return (self.position, self.body)

    @property
    def binds(self) -> tuple[Index, ...]:
        return (self.index,)

    def rebuild(self, children: tuple[Scalar, ...], own_sizes: Shape) -> Scalar:
        position, body = children
        return lookup(self.index, position, body, self.fault)


def literal(value: Any, dtype: DType) -> Literal:
    return Literal(dtype, storage.code_of(value, dtype).to_bytes(dtype.itemsize, "little"))


def size_value(size: Size) -> Scalar:
    return literal((size + 2**63) % 2**64 - 2**63, S64) if isinstance(size, int) else SizeValue(size)


def as_size(scalar: Scalar) -> Size | None:
    """The size that an integer expression equals, if it is one."""
    match scalar:
        case Literal() if scalar.dtype.kind in "iu":
            return int(scalar.value)
        case SizeValue(size) | Apply(Operation.CAST, _, (SizeValue(size),)) if scalar.dtype in (S32, S64):
            return size
    return None


def inside(bounds: Iterable[Size], value: Scalar, otherwise: Scalar) -> Scalar:
    if isinstance(value, Inside) and value.otherwise is otherwise:
        bounds, value = (*bounds, *value.bounds), value.value
    open_bounds = tuple(dict.fromkeys(bound for bound in bounds if not sizes.is_nonnegative(bound)))
    if any(sizes.is_nonnegative(-1 - bound) for bound in open_bounds):
        return otherwise
    return Inside(open_bounds, value, otherwise) if open_bounds and value is not otherwise else value


def reduce(operation: Operation, indices: Iterable[Index], body: Scalar) -> Scalar:
    loops = tuple(index for index in indices if index.extent != 1)
    return cast(Reduce(operation, loops, _widen(body)), body.dtype) if loops else body


def lookup(index: Index, position: Scalar, body: Scalar, fault: Fault) -> Scalar:
    size = as_size(position)
    if size is not None and sizes.is_nonnegative(size) and sizes.is_nonnegative(index.extent - 1 - size):
        return substitute(body, {index: size})
    return Lookup(index, position, body, fault)


def apply(operation: Operation, *operands: Scalar, dtype: DType | None = None) -> Scalar:
    """An operation on operands of one type, worked out now where that is exact. Only a cast needs `dtype`."""
    if dtype is None:
        dtype = BOOLEAN if operation in COMPARISONS else operands[-1].dtype
    if operation not in MOVEMENTS and storage.is_narrow(operands[0].dtype):
        return cast(apply(operation, *map(_widen, operands)), dtype)
    match operation, operands:
        case Operation.CAST, (operand,) if operand.dtype == dtype:
            return operand
        case Operation.CAST, (operand,) if storage.is_narrow(operand.dtype) and dtype != storage.widened(operand.dtype):
            return cast(_widen(operand), dtype)
        case Operation.CAST, (Apply(Operation.CAST, wide, (operand,)),) if (
            operand.dtype == dtype and wide == storage.widened(dtype)
        ):
            return operand
        case Operation.REINTERPRET, (Literal() as operand, _):
            return Literal(dtype, operand.bits)
        case Operation.SELECT, (Literal() as condition, chosen, other):
            return chosen if condition.value else other
        case Operation.SELECT, (_, chosen, other) if chosen is other:
            return chosen
        case (Operation.MULTIPLY | Operation.DIVIDE, (operand, Literal() as one)) if one.value == 1:
            return operand
    folded = _fold_sizes(operation, dtype, operands) or _fold_literals(operation, dtype, operands)
    return folded or Apply(operation, dtype, operands)


def cast(operand: Scalar, dtype: DType) -> Scalar:
    return apply(Operation.CAST, operand, dtype=dtype)


def _widen(operand: Scalar) -> Scalar:
    return cast(operand, storage.widened(operand.dtype))


def _fold_sizes(operation: Operation, dtype: DType, operands: tuple[Scalar, ...]) -> Scalar | None:
    """Shape arithmetic, kept symbolic."""
    known = [size for operand in operands if (size := as_size(operand)) is not None]
    if len(known) < len(operands) or any(operand.dtype not in (S32, S64) for operand in operands):
        return None
    proved = sizes.is_nonnegative
    result: Size
    match operation, known:
        case Operation.CAST, [result] if dtype == S64:
            return size_value(result)
        case Operation.ADD, [a, b]:
            result = a + b
        case Operation.SUBTRACT, [a, b]:
            result = a - b
        case Operation.MULTIPLY, [a, b]:
            result = a * b
        case Operation.DIVIDE, [a, b] if proved(a) and proved(b):
            result = sizes.divide(a, b)
        case Operation.REMAINDER, [a, b] if proved(a) and proved(b - 1):
            result = sizes.remainder(a, b)
        case Operation.MAXIMUM, [a, b]:
            result = sizes.maximum(a, b)
        case Operation.MINIMUM, [a, b]:
            result = sizes.minimum(a, b)
        case Operation.EQUAL, [a, b] if a == b or proved(a - b - 1) or proved(b - a - 1):
            return literal(a == b, BOOLEAN)
        case Operation.LESS, [a, b] if proved(b - a - 1) or proved(a - b):
            return literal(proved(b - a - 1), BOOLEAN)
        case Operation.LESS_EQUAL, [a, b] if proved(b - a) or proved(a - b - 1):
            return literal(proved(b - a), BOOLEAN)
        case _:
            return None
    return apply(Operation.CAST, size_value(result), dtype=dtype)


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


def _fold_literals(operation: Operation, dtype: DType, operands: tuple[Scalar, ...]) -> Scalar | None:
    values = [operand.value for operand in operands if isinstance(operand, Literal)]
    if len(values) < len(operands):
        return None
    with np.errstate(all="ignore"):
        if operation in _EXACT:
            return literal(_EXACT[operation](*values), dtype)
        if operation is Operation.DIVIDE and dtype.kind == "f":
            return literal(values[0] / values[1], dtype)
        if operation is Operation.DIVIDE:
            a, b = map(int, values)
            return apply(Operation.CAST, size_value(b and abs(a) // abs(b) * (-1 if a * b < 0 else 1)), dtype=dtype)
        if operation is Operation.CAST:
            return _fold_cast(values[0], dtype)
    return None


def _fold_cast(value: Any, dtype: DType) -> Scalar | None:
    """NumPy does not saturate, and may round twice on the way to a narrow float."""
    least, greatest = storage.limits(dtype)
    if storage.is_float(dtype):
        agrees = not storage.is_narrow(dtype) or value.dtype == F32 or F32.type(value).item() == value.item()
    else:
        agrees = dtype == BOOLEAN or value.dtype.kind != "f" or least <= float(value) <= greatest
    return literal(value, dtype) if agrees else None


def identity(operation: Operation, dtype: DType) -> Literal:
    """The result of reducing nothing."""
    if operation in (Operation.MAXIMUM, Operation.MINIMUM):
        least, most = (-np.inf, np.inf) if storage.is_float(dtype) else storage.limits(dtype)
        return literal(least if operation is Operation.MAXIMUM else most, dtype)
    return literal(operation in (Operation.MULTIPLY, Operation.AND), dtype)


def walk(*roots: Scalar) -> Iterator[Scalar]:
    """Each subexpression once, after its children."""
    seen: set[Scalar] = set()

    def visit(scalar: Scalar) -> Iterator[Scalar]:
        if scalar not in seen:
            seen.add(scalar)
            for child in scalar.children:
                yield from visit(child)
            yield scalar

    for root in roots:
        yield from visit(root)


def loads(*roots: Scalar) -> list[Load]:
    return [scalar for scalar in walk(*roots) if isinstance(scalar, Load)]


def reduces(root: Scalar) -> list[Reduce]:
    return [scalar for scalar in walk(root) if isinstance(scalar, Reduce)]


def rewrite(root: Scalar, rule: Callable[[Scalar], Scalar | None]) -> Scalar:
    """Replace each subexpression for which `rule` has an answer, outermost first."""

    @functools.cache
    def visit(scalar: Scalar) -> Scalar:
        if (replacement := rule(scalar)) is not None:
            return replacement
        children = tuple(map(visit, scalar.children))
        return scalar if children == scalar.children else scalar.rebuild(children, scalar.own_sizes)

    return visit(root)


def replace(root: Scalar, replacements: Mapping[Any, Scalar]) -> Scalar:
    return rewrite(root, replacements.get)


def rewrite_loads(root: Scalar, rule: Callable[[Load], Scalar | None]) -> Scalar:
    return rewrite(root, lambda scalar: rule(scalar) if isinstance(scalar, Load) else None)


def substitute(root: Scalar, values: Mapping[Index, Size]) -> Scalar:
    """`root` with some of its free indices replaced."""

    @functools.cache
    def visit(scalar: Scalar) -> Scalar:
        if scalar.free.isdisjoint(values):
            return scalar
        own_sizes = tuple(sizes.substitute(size, values) for size in scalar.own_sizes)
        return scalar.rebuild(tuple(map(visit, scalar.children)), own_sizes)

    return visit(root)
