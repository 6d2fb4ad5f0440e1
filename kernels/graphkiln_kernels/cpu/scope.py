"""Scalar expressions as vector code, at one point of a loop nest."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..ir import access, scalars, sizes
from ..ir.scalars import Apply, Fault, Inside, Literal, Load, Lookup, Operation, Reduce, Scalar, SizeValue
from ..ir.sizes import Extreme, Index, Quotient, Size, Symbolic
from ..ir.tensors import Tensor
from . import functions
from .control import Variable, loop, when
from .values import (
    Operand,
    Pointer,
    Value,
    at_least,
    at_most,
    constant,
    first_lanes,
    fma,
    interleave,
    lift,
    ramp,
    select,
)

# Up to this many vectors, straight-line code beats a loop.
UNROLLED_VECTORS = 4


@dataclass(frozen=True)
class Lane:
    """The index that runs along the vector."""

    index: Index
    first: Value
    mask: Value | None  # The lanes that count. At least one does.


@dataclass(frozen=True)
class Scope:
    """What is bound here, and what has been computed already."""

    lanes: int
    buffers: dict[Tensor, Pointer]
    fault_codes: dict[Fault, Value]
    status: Pointer
    known: ChainMap[Scalar | Symbolic, Value] = field(default_factory=ChainMap)
    lane: Lane | None = None
    varying: frozenset[Index] = frozenset()  # The indices whose value differs between lanes.

    def bind(self, subject: Scalar | Symbolic, value: Value) -> Scope:
        varies = {subject} if isinstance(subject, Index) and value.lanes > 1 else set()
        return dataclasses.replace(self, known=self.known.new_child({subject: value}), varying=self.varying | varies)

    def bind_all(self, indices: Sequence[Index], number: Value) -> Scope:
        """Bind several indices from their row-major `number`."""
        scope = self
        for index in reversed(indices[1:]):
            extent = self.size(index.extent)
            scope, number = scope.bind(index, number % extent), number // extent
        return scope.bind(indices[0], number) if indices else scope

    def with_buffer(self, tensor: Tensor, pointer: Pointer) -> Scope:
        return dataclasses.replace(self, buffers=self.buffers | {tensor: pointer}, known=self.known.new_child())

    @contextlib.contextmanager
    def loops(self, indices: Sequence[Index]) -> Iterator[Scope]:
        with contextlib.ExitStack() as nest:
            scope = self
            for index in indices:
                scope = scope.bind(index, nest.enter_context(loop(self.size(index.extent))))
            yield scope

    def vector(self, index: Index, first: Operand, mask: Value | None = None) -> Scope:
        scope = self.bind(index, ramp(self.lanes) + first)
        return dataclasses.replace(scope, lane=Lane(index, lift(first), mask))

    def vectors(self, index: Index, count: Size, start: Operand = 0, *, unroll: bool = True) -> Iterator[Scope]:
        """Cover `count` steps of `index`. The caller's loop body is written once for each scope yielded."""
        if isinstance(count, int) and count <= (UNROLLED_VECTORS if unroll else 1) * self.lanes:
            for first in range(0, count, self.lanes):
                mask = first_lanes(count - first, self.lanes) if count - first < self.lanes else None
                yield self.vector(index, lift(start) + first, mask)
            return
        length = self.size(count)
        whole = length & -self.lanes
        with loop(whole, step=self.lanes) as done:
            yield self.vector(index, done + start)
        if not _is_multiple(count, self.lanes):
            with when(whole < length):
                yield self.vector(index, whole + start, first_lanes(length - whole, self.lanes))

    def _recall(self, subject: Scalar | Symbolic) -> Value | None:
        value = self.known.get(subject)
        return value if value is not None and value.region.is_open else None

    def size(self, size: Size) -> Value:
        if isinstance(size, int):
            return constant(size)
        if (value := self._recall(size)) is None:
            value = self.known[size] = self._size(size)
        return value

    def _size(self, size: Symbolic) -> Value:
        if isinstance(size, Extreme):
            return (at_least if size.larger else at_most)(self.size(size.left), self.size(size.right))
        if isinstance(size, Quotient):
            left, right = self.size(size.left), at_least(self.size(size.right), 1)
            if sizes.is_nonnegative(size.left):
                return left // right
            return select(left < 0, ~(~left // right), left // right)
        assert isinstance(size, sizes.Polynomial), f"{size} is not bound"
        parts = [
            functools.reduce(Value.__mul__, map(self.size, monomial), constant(scale))
            for monomial, scale in size.terms.items()
        ]
        return functools.reduce(Value.__add__, sorted(parts, key=lambda part: part.lanes))

    def _contiguous(self, offset: Size) -> Value | None:
        """The first lane's offset, where the other lanes follow it in memory."""
        assert self.lane is not None
        base = offset - self.lane.index
        return self.size(base) + self.lane.first if self.varying.isdisjoint(sizes.indices_in(base)) else None

    def read(self, pointer: Pointer, offset: Size) -> Value:
        if self.lane is None or self.varying.isdisjoint(sizes.indices_in(offset)):
            return pointer[self.size(offset)]
        if (first := self._contiguous(offset)) is not None:
            return (pointer + first).load(self.lanes, self.lane.mask)
        return pointer.gather(self.size(offset), self.lane.mask)

    def write(self, pointer: Pointer, offset: Size, value: Value) -> None:
        if self.lane is None:
            pointer[self.size(offset)] = value
        elif (first := self._contiguous(offset)) is not None:
            (pointer + first).store(value.spread(self.lanes), self.lane.mask)
        else:
            pointer.scatter(self.size(offset).spread(self.lanes), value, self.lane.mask)

    def write_interleaved(self, pointer: Pointer, offset: Size, parts: Sequence[Value]) -> None:
        """Store the first lane of each part, then the second of each, and so on."""
        assert self.lane is not None
        first = self.size(offset - len(parts) * self.lane.index) + len(parts) * self.lane.first
        mask = self.lane.mask and interleave([self.lane.mask] * len(parts))
        (pointer + first).store(interleave([part.spread(self.lanes) for part in parts]), mask)

    def evaluate(self, scalar: Scalar) -> Value:
        if (value := self._recall(scalar)) is None:
            value = self.known[scalar] = self._evaluate(scalar)
        return value

    def _evaluate(self, scalar: Scalar) -> Value:
        match scalar:
            case Literal():
                return constant(scalar.value, scalar.dtype)
            case SizeValue():
                return self.size(scalar.size)
            case Load():
                return self.read(self.buffers[scalar.tensor], access.offset(scalar))
            case Apply(Operation.CAST, dtype, (operand,)):
                return self.evaluate(operand).to(dtype)
            case Apply():
                return functions.OPERATIONS[scalar.operation](*map(self.evaluate, scalar.operands))
            case Inside():
                result = self._variable(scalar, constant(0, scalar.dtype))
                holds = self.all_nonnegative(scalar.bounds)
                self._assign_where(holds, result, scalar.value)
                self._assign_where(~holds, result, scalar.otherwise)
                return result.value
            case Lookup():
                return self._look_up(scalar)
            case Reduce():
                return self._reduce(scalar)
        raise AssertionError(f"{scalar} is not bound")

    def all_nonnegative(self, bounds: Sequence[Size]) -> Value:
        return functools.reduce(Value.__or__, map(self.size, bounds), constant(0)) >= 0

    def _varies(self, scalar: Scalar) -> bool:
        return not self.varying.isdisjoint(scalar.free)

    def _variable(self, scalar: Scalar, initial: Value) -> Variable:
        return Variable(initial.spread(self.lanes if self._varies(scalar) else 1))

    def _active(self, condition: Value) -> Value:
        masked = condition.lanes > 1 and self.lane is not None and self.lane.mask
        return condition & masked if masked else condition

    def _assign_where(self, condition: Value, result: Variable, scalar: Scalar) -> None:
        """Evaluate `scalar` in just the lanes where `condition` holds."""
        active = self._active(condition)
        lane = dataclasses.replace(self.lane, mask=active) if self.lane and active.lanes > 1 else self.lane
        with when(active.any()):
            value = dataclasses.replace(self, lane=lane, known=self.known.new_child()).evaluate(scalar)
            result.value = select(active, value, result.value)

    def _look_up(self, lookup: Lookup) -> Value:
        position = self.evaluate(lookup.position)
        if self._varies(lookup.position):
            position = position.spread(self.lanes)
        valid = (position >= 0) & (position < self.size(lookup.index.extent))
        with when(self._active(~valid).any()):
            self.status[0] = self.fault_codes[lookup.fault]
        result = self._variable(lookup, constant(0, lookup.dtype))
        self.bind(lookup.index, position)._assign_where(valid, result, lookup.body)
        return result.value

    def _reduce(self, reduce: Reduce) -> Value:
        reduce = access.coalesced(reduce)
        interior, bounds = access.interior(reduce)
        if not bounds or not self.varying.isdisjoint(frozenset().union(*map(sizes.indices_in, bounds))):
            return self._combine(reduce)
        # Most windows are clear of the edges, and need no check for each tap.
        result, clear = self._variable(reduce, constant(0, reduce.dtype)), self.all_nonnegative(bounds)
        for condition, version in ((clear, interior), (~clear, reduce)):
            with when(condition):
                result.value = self._combine(version)
        return result.value

    def _combine(self, reduce: Reduce) -> Value:
        nothing = self.evaluate(scalars.identity(reduce.operation, reduce.dtype))
        along = None if self._varies(reduce) else contiguous_index(reduce, self.lanes)
        if along is None:
            total = self._variable(reduce, nothing)
            with self.loops(reduce.indices) as scope:
                total.value = scope._accumulate(reduce, total.value)
            return total.value
        # The result is the same in every lane, so the lanes are free to share the work.
        total = Variable(nothing.spread(self.lanes))
        with self.loops([index for index in reduce.indices if index is not along]) as outer:
            for scope in outer.vectors(along, along.extent):
                assert scope.lane is not None
                updated = scope._accumulate(reduce, total.value)
                total.value = select(scope.lane.mask, updated, total.value) if scope.lane.mask else updated
        return functions.across_lanes(reduce.operation, total.value)

    def _accumulate(self, reduce: Reduce, total: Value) -> Value:
        match reduce.operation, reduce.body:
            case Operation.ADD, Apply(Operation.MULTIPLY, dtype, (left, right)) if dtype.kind == "f":
                return fma(self.evaluate(left), self.evaluate(right), total)
        return functions.OPERATIONS[reduce.operation](total, self.evaluate(reduce.body))


def contiguous_index(reduce: Reduce, lanes: int) -> Index | None:
    """The last index that is long enough for a vector and along which some load is contiguous."""
    for index in reversed(reduce.indices):
        short = isinstance(index.extent, int) and 2 * index.extent < lanes
        if not short and any(access.stride(load, index) == 1 for load in scalars.loads(reduce)):
            return index
    return None


def _is_multiple(size: Size, factor: int) -> bool:
    if isinstance(size, Extreme):
        return _is_multiple(size.left, factor) and _is_multiple(size.right, factor)
    return all(scale % factor == 0 for scale in sizes.terms(size).values())
