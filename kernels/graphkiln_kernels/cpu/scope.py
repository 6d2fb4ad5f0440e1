"""Scalar expressions as vector code, at one point of a loop nest."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..ir import access, sizes
from ..ir.scalars import S64, Apply, Fault, Inside, Literal, Load, Lookup, Operation, Reduce, Scalar, SizeValue
from ..ir.sizes import Extreme, Index, Quotient, Size, Symbolic
from ..ir.tensors import Tensor
from . import features, functions, reductions, vectors
from .control import Variable, loop, when
from .values import (
    Operand,
    Pointer,
    Value,
    at_least,
    at_most,
    constant,
    first_lanes,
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
    register_lanes: int  # A vector may take several registers.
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
        with loop(whole, step=self.lanes, unroll=unroll) as done:
            yield self.vector(index, done + start)
        if not access.is_multiple(count, self.lanes):
            with when(whole < length):
                yield self.vector(index, whole + start, first_lanes(length - whole, self.lanes))

    def wide_vectors(self, index: Index, count: Size, registers: int, *, unroll: bool = True) -> Iterator[Scope]:
        """Like `vectors`, but up to `registers` at a time. They share scalar work, and hide each other's latency."""
        narrow = dataclasses.replace(self, lanes=self.register_lanes)
        lanes = vectors.fitting_lanes(count, narrow.lanes, registers)
        whole: Size = 0
        if lanes > narrow.lanes:
            whole = count if access.is_multiple(count, lanes) else sizes.divide(count, lanes) * lanes
            with loop(self.size(whole), step=lanes, unroll=False) as done:
                yield dataclasses.replace(self, lanes=lanes).vector(index, done)
        rest, start = count - whole, self.size(whole)
        if whole == 0 or isinstance(rest, int) or access.is_multiple(rest, narrow.lanes) or not features.has("avx512f"):
            yield from narrow.vectors(index, rest, start, unroll=unroll and isinstance(rest, int))
            return
        # Masks cost nothing here, so one version of the body will do for the rest.
        with loop(self.size(count), start=start, step=narrow.lanes, unroll=False) as done:
            yield narrow.vector(index, done, first_lanes(self.size(count) - done, narrow.lanes))

    def knows(self, scalar: Scalar) -> bool:
        return self._recall(scalar) is not None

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

    def _line(self, size: Size) -> tuple[Value, int] | None:
        """The value in the first lane and the step to the next, where that is one constant."""
        assert self.lane is not None
        step = sizes.stride(size, self.lane.index)
        if not isinstance(step, int) or abs(step) > vectors.STEEPEST_LINE:
            return None
        base = size - step * self.lane.index
        return (self.size(base) + self.lane.first * step, step) if self.is_uniform(base) else None

    def is_uniform(self, size: Size) -> bool:
        return self.varying.isdisjoint(sizes.indices_in(size))

    def read(self, pointer: Pointer, offset: Size) -> Value:
        if self.lane is None or self.is_uniform(offset):
            return pointer[self.size(offset)]
        match self._line(offset):
            case first, step if abs(step) <= vectors.LONGEST_STEP:
                return vectors.load_every(step, pointer + first, self.lanes, self.lane.mask)
        return pointer.gather(self.size(offset), self.lane.mask)

    def write(self, pointer: Pointer, offset: Size, value: Value, streams: Value | None = None) -> None:
        if self.lane is None:
            pointer[self.size(offset)] = value
            return
        match self._line(offset):
            case first, 1:
                _store(pointer + first, value.spread(self.lanes), self.lane.mask, streams)
            case _:
                pointer.scatter(self.size(offset).spread(self.lanes), value, self.lane.mask)

    def keep(self, place: Load, value: Value) -> None:
        """Write to scratch that has room for every lane, whether it counts or not."""
        unmasked = dataclasses.replace(self, lane=self.lane and dataclasses.replace(self.lane, mask=None))
        unmasked.write(self.buffers[place.tensor], access.offset(place), value)

    def write_interleaved(
        self, pointer: Pointer, offset: Size, parts: Sequence[Value], bounds: Sequence[Size], streams: Value | None
    ) -> None:
        """Store the first lane of each part, then the second of each, and so on. Each part has a bound to be within."""
        assert self.lane is not None
        line = self._line(offset)
        assert line is not None
        mask = None
        if self.lane.mask or not all(map(sizes.is_nonnegative, bounds)):
            mask = interleave([self._active(self.all_nonnegative([bound]).spread(self.lanes)) for bound in bounds])
        _store(pointer + line[0], interleave([part.spread(self.lanes) for part in parts]), mask, streams)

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
            case Apply(Operation.CAST, dtype, (Apply(Operation.ROUND, _, (operand,)),)):
                return functions.nearest_integer(self.evaluate(operand), dtype)
            case Apply(Operation.CAST, dtype, (operand,)):
                return self.evaluate(operand).to(dtype)
            case Apply():
                return functions.OPERATIONS[scalar.operation](*map(self.evaluate, scalar.operands))
            case Inside():
                return self._choose(scalar)
            case Lookup():
                return self._look_up(scalar)
            case Reduce():
                return reductions.evaluate(self, scalar)
        raise AssertionError(f"{scalar} is not bound")

    def all_nonnegative(self, bounds: Sequence[Size]) -> Value:
        """In each lane."""
        uniform = (self.size(bound) for bound in bounds if self.is_uniform(bound))
        holds = functools.reduce(Value.__or__, uniform, constant(0)) >= 0
        for bound in (bound for bound in bounds if not self.is_uniform(bound)):
            line = self._line(bound)
            holds &= vectors.nonnegative_lanes(*line, self.lanes) if line else self.size(bound) >= 0
        return holds

    def nonnegative_throughout(self, bounds: Sequence[Size]) -> Value:
        """In all lanes at once."""

        def least(bound: Size) -> Value:
            if self.is_uniform(bound):
                return self.size(bound)
            if line := self._line(bound):
                return line[0] + min(line[1], 0) * (self.lanes - 1)
            return -(self.size(bound) < 0).any().to(S64)

        return functools.reduce(Value.__or__, map(least, bounds)) >= 0

    def varies(self, scalar: Scalar) -> bool:
        return not self.varying.isdisjoint(scalar.free)

    def variable(self, scalar: Scalar, initial: Value) -> Variable:
        return Variable(initial.spread(self.lanes if self.varies(scalar) else 1))

    def _active(self, condition: Value) -> Value:
        masked = condition.lanes > 1 and self.lane is not None and self.lane.mask
        return condition & masked if masked else condition

    def _masked(self, active: Value) -> Scope:
        lane = dataclasses.replace(self.lane, mask=active) if self.lane and active.lanes > 1 else self.lane
        return dataclasses.replace(self, lane=lane, known=self.known.new_child())

    def _assign_where(self, condition: Value, result: Variable, scalar: Scalar) -> None:
        """Evaluate `scalar` in just the lanes where `condition` holds."""
        active = self._active(condition)
        with when(active.any()):
            result.value = select(active, self._masked(active).evaluate(scalar), result.value)

    def _choose(self, choice: Inside) -> Value:
        holds = self.all_nonnegative(choice.bounds)
        if not isinstance(choice.otherwise, Literal):
            result = self.variable(choice, constant(0, choice.dtype))
            self._assign_where(~holds, result, choice.otherwise)
        elif holds.lanes > 1 and self._is_vector_load(choice.value):
            # The mask guards the only access, so there is no need to ask whether any lane counts.
            return select(
                holds, self._masked(self._active(holds)).evaluate(choice.value), self.evaluate(choice.otherwise)
            )
        else:
            result = self.variable(choice, self.evaluate(choice.otherwise))
        self._assign_where(holds, result, choice.value)
        return result.value

    def _is_vector_load(self, scalar: Scalar) -> bool:
        if isinstance(scalar, Apply) and scalar.operation is Operation.CAST:
            return self._is_vector_load(*scalar.operands)
        return isinstance(scalar, Load) and not self.is_uniform(access.offset(scalar))

    def _look_up(self, lookup: Lookup) -> Value:
        position = self.evaluate(lookup.position)
        if self.varies(lookup.position):
            position = position.spread(self.lanes)
        valid = (position >= 0) & (position < self.size(lookup.index.extent))
        with when(self._active(~valid).any()):
            self.status[0] = self.fault_codes[lookup.fault]
        result = self.variable(lookup, constant(0, lookup.dtype))
        self.bind(lookup.index, position)._assign_where(valid, result, lookup.body)
        return result.value


def _store(pointer: Pointer, vector: Value, mask: Value | None, streams: Value | None) -> None:
    if streams and not mask:
        vectors.stream(pointer, vector, streams)
    else:
        pointer.store(vector, mask)
