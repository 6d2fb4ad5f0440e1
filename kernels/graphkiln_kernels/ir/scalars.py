"""Scalar expressions: what a primitive computes for one element.

Expressions are interned, so equal ones are the same object and common work is shared for free.
"""

from __future__ import annotations

import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from . import folding, sizes, storage
from .operations import COMPARISONS as COMPARISONS
from .operations import MOVEMENTS as MOVEMENTS
from .operations import Operation as Operation
from .sizes import Index, Shape, Size

if TYPE_CHECKING:
    from .tensors import Tensor

DType: TypeAlias = storage.DType
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)
S8: DType = np.dtype(np.int8)
S16: DType = np.dtype(np.int16)
S32: DType = np.dtype(np.int32)
S64: DType = np.dtype(np.int64)
U8: DType = np.dtype(np.uint8)
BOOLEAN: DType = np.dtype(np.bool_)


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
        case SizeValue(size):
            return size
        case Apply(Operation.CAST, dtype, (SizeValue(size),)) if dtype == S32 and folding.fits_in_s32(size):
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


def narrowed(value: Scalar, dtype: DType) -> Scalar | None:
    """`value` in the storage type that it was widened from, with any padding that this holds exactly."""
    match value:
        case Literal() if cast(cast(value, dtype), value.dtype) is value:
            return cast(value, dtype)
        case Inside(bounds, inner, otherwise):
            narrow_inner, narrow_otherwise = narrowed(inner, dtype), narrowed(otherwise, dtype)
            return narrow_inner and narrow_otherwise and inside(bounds, narrow_inner, narrow_otherwise)
    return unwidened(value) if unwidened(value).dtype == dtype else None


def unwidened(value: Scalar) -> Scalar:
    """What was widened to give `value`, if it comes from a storage type, and otherwise itself."""
    is_cast = isinstance(value, Apply) and value.operation is Operation.CAST
    return value.children[0] if is_cast and storage.is_narrow(value.children[0].dtype) else value


def _widen(operand: Scalar) -> Scalar:
    return cast(operand, storage.widened(operand.dtype))


def _fold_sizes(operation: Operation, dtype: DType, operands: tuple[Scalar, ...]) -> Scalar | None:
    known = [size for operand in operands if (size := as_size(operand)) is not None]
    if len(known) < len(operands) or any(operand.dtype not in (S32, S64) for operand in operands):
        return None
    if operation is Operation.CAST:
        return size_value(*known) if dtype == S64 else None
    if operation in COMPARISONS:
        return None if (holds := folding.compare_sizes(operation, *known)) is None else literal(holds, BOOLEAN)
    return None if (size := folding.of_sizes(operation, known)) is None else cast(size_value(size), dtype)


def _fold_literals(operation: Operation, dtype: DType, operands: tuple[Scalar, ...]) -> Scalar | None:
    values = [operand.value for operand in operands if isinstance(operand, Literal)]
    if len(values) < len(operands):
        return None
    with np.errstate(all="ignore"):
        return None if (value := folding.of_values(operation, dtype, values)) is None else literal(value, dtype)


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


def unconditional(root: Scalar) -> list[Scalar]:
    """The subexpressions that are always evaluated, and that may therefore be evaluated early."""
    found: dict[Scalar, None] = {}

    def visit(scalar: Scalar) -> None:
        if scalar not in found:
            children = () if isinstance(scalar, Inside) else scalar.children
            for child in children[:1] if isinstance(scalar, Lookup) else children:
                visit(child)
            found[scalar] = None

    visit(root)
    return [scalar for scalar in found if scalar.free <= root.free]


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
