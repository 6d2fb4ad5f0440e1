"""Scalar expressions as Triton text, at one point of a kernel."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from ..ir import access, ragged, scalars, sizes
from ..ir.guesses import typical
from ..ir.scalars import BOOLEAN, Apply, Inside, Literal, Load, Lookup, Operation, Reduce, Scalar, SizeValue
from ..ir.sizes import Size
from ..ir.storage import E8M0
from ..ir.tensors import Private, Tensor
from .kernel import STATUS_WORDS
from .operations import COMBINERS, cast_text, literal_text, operation_text, reinterpret_text, type_name
from .positions import Positions, count_of, joined
from .writer import BOTH, COLUMNS, ROWS, Value

# A reduction this short, such as a 3x3 window, has no loop.
UNROLLED_STEPS = 16


@dataclass(frozen=True, eq=False)
class Scope(Positions):
    conditions: tuple[Value, ...] = ()  # Memory is touched only where all of them hold.

    def where(self, *conditions: Value | None) -> Scope:
        return dataclasses.replace(self, conditions=(*self.conditions, *filter(None, conditions)))

    def mask(self, axes: frozenset[int] = BOTH) -> Value | None:
        """Where something that varies along `axes` is wanted."""
        axes = axes.union(*(condition.axes for condition in self.conditions))
        parts = list(dict.fromkeys([*filter(None, (self.lanes[axis].mask for axis in sorted(axes))), *self.conditions]))
        return self.writer.name(joined("&", parts)) if len(parts) > 1 else next(iter(parts), None)

    def spread(self, value: Value) -> Value:
        """As a whole tile."""
        if value.axes == BOTH:
            return value
        return self.writer.name(Value(f"tl.broadcast_to({value}, {self.shape})", BOTH))

    def store(self, tensor: Tensor, offset: Size, value: Value) -> None:
        pointer = self.spread(self.writer.let("{} + {}", self.kernel.parameter(tensor), self.size(offset)))
        stored = f"{value}.to(tl.uint8)" if tensor.dtype == BOOLEAN else value
        self.writer.line(f"tl.store({pointer}, {stored}, {self.mask()})")

    def evaluate(self, scalar: Scalar) -> Value:
        if scalar in self.bound:
            return self.bound[scalar]
        if (self, scalar) not in self.writer.known:
            value = self._evaluate(scalar)
            self.writer.known[self, scalar] = value
        return self.writer.known[self, scalar]

    def evaluate_where(self, condition: Value | None, scalar: Scalar, otherwise: Scalar) -> Value:
        value = self.where(condition).evaluate(scalar)
        # A load that goes straight into a product can be made asynchronously.
        if condition is None or (_is_zero(otherwise) and _is_zero_if_masked(scalar)):
            return value
        inverse = self if isinstance(otherwise, Literal) else self.where(self.writer.let("~{}", condition))
        return self.writer.let("tl.where({}, {}, {})", condition, value, inverse.evaluate(otherwise))

    def _evaluate(self, scalar: Scalar) -> Value:
        let = self.writer.let
        match scalar:
            case Literal():
                return let(literal_text(scalar))
            case SizeValue():
                return let("tl.cast({}, tl.int64)", self.size(scalar.size))
            case Load():
                return self._load(scalar)
            case Apply(Operation.CAST, dtype, (operand,)):
                return let(cast_text(operand.dtype, dtype), self.evaluate(operand))
            case Apply(Operation.REINTERPRET, dtype, (operand, _)):
                return let(reinterpret_text(dtype), self.evaluate(operand))
            case Apply(operation, _, operands):
                return let(operation_text(operation, operands[-1].dtype), *map(self.evaluate, operands))
            case Inside(bounds, value, otherwise):
                holds = self.writer.name(joined("&", [self.is_nonnegative(bound) for bound in bounds]))
                return self.evaluate_where(holds, value, otherwise)
            case Lookup():
                return self._look_up(scalar)
            case Reduce():
                return self.with_statistics(scalar.body)._reduce(scalar)
        raise AssertionError(f"{scalar} is not bound")

    def _load(self, load: Load) -> Value:
        pointer = self.writer.let("{} + {}", self.kernel.parameter(load.tensor), self.size(access.offset(load)))
        if mask := self.mask(pointer.axes):
            value = self.writer.let("tl.load({}, {}, 0)", self._shaped_like(mask, pointer), mask)
        else:
            value = self.writer.let("tl.load({})", pointer)
        return self.writer.let("{} != 0", value) if load.dtype == BOOLEAN else value

    def _shaped_like(self, mask: Value, pointer: Value) -> Value:
        if mask.axes <= pointer.axes:
            return pointer
        return self.writer.let("tl.broadcast({}, {})[0]", pointer, mask)

    def _look_up(self, lookup: Lookup) -> Value:
        position = self.evaluate(lookup.position)
        valid = self.writer.let("({0} >= 0) & ({0} < {1})", position, self.size(lookup.index.extent))
        faulty = self.where(self.writer.let("~{}", valid)).mask(frozenset())
        assert faulty is not None
        number = self.kernel.parameter(lookup.fault)
        word = self._shaped_like(faulty, self.writer.let("status + tl.minimum({}, {}) - 1", number, STATUS_WORDS))
        self.writer.line(f"tl.store({word}, {number}, {faulty})")
        return self.bind(lookup.index, self.as_index(position)).where(valid).evaluate(lookup.body)

    def with_statistics(self, body: Scalar) -> Scope:
        """With each reduction done that `body` always needs, and that no loop to come can change."""
        scope = self
        for reduce in scalars.unconditional(body):
            if isinstance(reduce, Reduce) and reduce.free <= self.bound.keys():
                scope = scope.bind(reduce, scope.evaluate(reduce))
        return scope

    def _reduce(self, reduce: Reduce) -> Value:
        reduce = access.coalesced(_in_memory_order(reduce))
        nothing, length = scalars.identity(reduce.operation, reduce.dtype), count_of(reduce.indices)
        combine, stop = operation_text(reduce.operation, reduce.dtype), self._early_stop(reduce)
        if not self.spare_columns:
            total = self.filled(nothing, self.shape)
            is_short = isinstance(length, int) and length <= UNROLLED_STEPS
            with self.loops(reduce.indices, unrolled=is_short, stop=None if is_short else stop) as scope:
                self.writer.line(f"{total} = {combine.format(total, scope.evaluate(reduce.body))}")
            return total
        total = self.filled(nothing, (self.shape[ROWS], self.spare_columns))
        with self.blocks(length, self.spare_columns, stop) as block:
            scope = self.along(COLUMNS, reduce.indices, block, self.spare_columns)
            term, mask = scope.evaluate(reduce.body), scope.lanes[COLUMNS].mask
            term = self.writer.let("tl.where({}, {}, {})", mask, term, self.evaluate(nothing)) if mask else term
            self.writer.line(f"{total} = {combine.format(total, term) if block else scope.spread(term)}")
        return self.across_columns(reduce.operation, total)

    def _early_stop(self, reduce: Reduce) -> Value | None:
        """For one loop whose length comes from data, as in a sparse row: the longest in the tile."""
        if len(reduce.indices) != 1 or not (ends := ragged.ends(reduce, *reduce.indices)):
            return None
        end, mask = self.as_index(self.size(sizes.minimum(ends[0], reduce.indices[0].extent))), self.mask()
        end = self.writer.let("tl.where({}, {}, 0)", mask, end) if mask else end
        return self.writer.name(Value(f"tl.max({end})")) if end.axes else end

    def filled(self, fill: Literal, shape: tuple[int, int]) -> Value:
        """A variable."""
        return self.writer.variable(Value(f"tl.full({shape}, {self.evaluate(fill)}, {type_name(fill.dtype)})", BOTH))

    def across_columns(self, operation: Operation, tile: Value) -> Value:
        text = f"tl.reduce({tile}, {COLUMNS}, {COMBINERS[operation]}, keep_dims=True)"
        return self.writer.variable(Value(text, frozenset([ROWS])))


def _is_zero(scalar: Scalar) -> bool:
    return isinstance(scalar, Literal) and not any(scalar.bits)


def _is_zero_if_masked(scalar: Scalar) -> bool:
    match scalar:
        case Apply(Operation.CAST, _, (operand,)):
            return operand.dtype != E8M0 and _is_zero_if_masked(operand)
        case Inside(_, value, otherwise):
            return _is_zero(otherwise) and _is_zero_if_masked(value)
    return isinstance(scalar, Load) and not isinstance(scalar.tensor, Private)


def _in_memory_order(reduce: Reduce) -> Reduce:
    loads = [load for load in scalars.loads(reduce) if load.free >= set(reduce.indices)]
    steps = {index: access.stride(loads[0], index) if loads else None for index in reduce.indices}
    if None in steps.values():
        return reduce
    indices = sorted(reduce.indices, key=lambda index: -abs(typical(steps[index] or 0)))
    return Reduce(reduce.operation, tuple(indices), reduce.body)
