"""A reduction as loops: with a result in each lane, or with the lanes sharing the work of one result."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ..ir import access, scalars, sizes
from ..ir.scalars import S64, Apply, Inside, Operation, Reduce
from ..ir.sizes import Index, Size
from . import functions, vectors
from .control import Variable, loop_while
from .team import Control
from .values import Value, builder, constant, fma, llvm_type, select

if TYPE_CHECKING:
    from .scope import Scope

# A long reduction keeps this many registers of partial results, so that it never waits for the last step.
PARTIAL_RESULTS = 4
# A loop that is no longer than this is better unrolled than cut short.
SHORT_STEPS = 64
# A reduction that may be longer than this looks out for a cancellation, as memory need not bound it.
UNINTERRUPTED_STEPS = 1 << 14


def evaluate(scope: Scope, reduce: Reduce) -> Value:
    for inner in scalars.unconditional(reduce)[:-1]:
        if isinstance(inner, Reduce):
            scope.evaluate(inner)  # Once, and not on each step.
    reduce = access.coalesced(reduce)
    nothing = scope.evaluate(scalars.identity(reduce.operation, reduce.dtype))
    if not scope.varies(reduce) and (along := contiguous_index(reduce, scope.register_lanes)):
        return _in_lanes(scope, reduce, along, nothing)
    total = scope.variable(reduce, nothing)
    with _loops(scope, reduce, reduce.indices) as step:
        total.value = _accumulate(step, reduce, total.value)
    return total.value


def contiguous_index(reduce: Reduce, lanes: int) -> Index | None:
    """The last index that is long enough for a vector and along which some load is contiguous."""
    for index in reversed(reduce.indices):
        short = isinstance(index.extent, int) and 2 * index.extent < lanes
        if not short and any(access.stride(load, index) == 1 for load in scalars.loads(reduce)):
            return index
    return None


def _in_lanes(scope: Scope, reduce: Reduce, along: Index, nothing: Value) -> Value:
    lanes, count = scope.register_lanes, _count(scope, reduce, along)
    totals = {
        width: Variable(nothing.spread(width))
        for width in (lanes, vectors.fitting_lanes(count, lanes, PARTIAL_RESULTS))
    }
    used = {}
    with _loops(scope, reduce, [index for index in reduce.indices if index is not along]) as outer:
        for step in outer.wide_vectors(along, count, PARTIAL_RESULTS):
            assert step.lane is not None
            total = used[step.lanes] = totals[step.lanes]
            updated = _accumulate(step, reduce, total.value)
            total.value = select(step.lane.mask, updated, total.value) if step.lane.mask else updated
    registers = [part for total in used.values() for part in vectors.split(total.value, lanes)]
    return functions.across_lanes(reduce.operation, registers) if registers else nothing


def _accumulate(scope: Scope, reduce: Reduce, total: Value) -> Value:
    match reduce.operation, reduce.body:
        case Operation.ADD, Apply(Operation.MULTIPLY, dtype, (left, right)) if dtype.kind == "f":
            return fma(scope.evaluate(left), scope.evaluate(right), total)
    return functions.OPERATIONS[reduce.operation](total, scope.evaluate(reduce.body))


def _count(scope: Scope, reduce: Reduce, index: Index) -> Size:
    """The steps that can matter. Past a bound that falls with `index`, as in a sparse row, every term is nothing."""
    count, body = index.extent, reduce.body
    if sizes.is_nonnegative(SHORT_STEPS - count):
        return count
    if isinstance(body, Inside) and body.otherwise is scalars.identity(reduce.operation, reduce.dtype):
        for end in (bound + index + 1 for bound in body.bounds):
            if scope.is_uniform(end) and sizes.indices_in(end).isdisjoint(reduce.indices):
                count = sizes.minimum(count, sizes.maximum(end, 0))
    return count


@contextlib.contextmanager
def _loops(scope: Scope, reduce: Reduce, indices: Sequence[Index]) -> Iterator[Scope]:
    if not indices:
        yield scope
        return
    steps = sizes.product(index.extent for index in reduce.indices)
    stop, counter = scope.size(_count(scope, reduce, indices[0])), Variable(constant(0))

    def goes_on() -> Value:
        if sizes.is_nonnegative(UNINTERRUPTED_STEPS - steps):
            return counter.value < stop
        flag = builder().load_atomic((scope.status + Control.CANCELLED).raw, "monotonic", 8, typ=llvm_type(S64))
        return (counter.value < stop) & Value(flag, S64).equals(0)

    with loop_while(goes_on):
        with _loops(scope.bind(indices[0], counter.value), reduce, indices[1:]) as inner:
            yield inner
        counter.value += 1
