"""A reduction as loops: with a result in each lane, or with the lanes sharing the work of one result."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ..ir import access, ragged, scalars, sizes
from ..ir.scalars import S64, Apply, Load, Operation, Reduce
from ..ir.sizes import Index, Size
from . import functions, vectors
from .control import Variable, loop_while
from .target import CACHE_LINE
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
FAR_BYTES = 1024
BYTES_AHEAD = 4096


def evaluate(scope: Scope, reduce: Reduce) -> Value:
    for inner in scalars.unconditional(reduce)[:-1]:
        if isinstance(inner, Reduce):
            scope.evaluate(inner)  # Once, and not on each step.
    reduce = access.coalesced(reduce)
    if not scope.varies(reduce) and (along := contiguous_index(reduce, scope.register_lanes)):
        return _in_lanes(scope, reduce, along, _count(scope, reduce, along), None)
    _prefetch_lines(scope, reduce)
    total = scope.variable(reduce, _nothing(scope, reduce))
    with _loops(scope, reduce, reduce.indices) as step:
        _prefetch_column(step, reduce)
        total.value = _accumulate(step, reduce, total.value)
    return total.value


def evaluate_keeping(scope: Scope, reduce: Reduce, kept: Load) -> Value:
    """A reduction over one index, which also leaves each of its terms at `kept`."""
    [index] = reduce.indices
    for invariant in scalars.unconditional(reduce)[:-1]:
        scope.evaluate(invariant)
    if scope.lane is None:
        return _in_lanes(scope, reduce, index, index.extent, kept)
    total = Variable(_nothing(scope, reduce).spread(scope.lanes))
    with scope.loops([index]) as step:
        total.value = _accumulate(step, reduce, total.value, kept)
    return total.value


def contiguous_index(reduce: Reduce, lanes: int) -> Index | None:
    """The last index that is long enough for a vector and along which some load is contiguous."""
    for index in reversed(reduce.indices):
        short = isinstance(index.extent, int) and 2 * index.extent < lanes
        if not short and any(access.stride(load, index) == 1 for load in scalars.loads(reduce)):
            return index
    return None


def _nothing(scope: Scope, reduce: Reduce) -> Value:
    return scope.evaluate(scalars.identity(reduce.operation, reduce.dtype))


def _in_lanes(scope: Scope, reduce: Reduce, along: Index, count: Size, kept: Load | None) -> Value:
    lanes, nothing = scope.register_lanes, _nothing(scope, reduce)
    totals = {
        width: Variable(nothing.spread(width))
        for width in (lanes, vectors.fitting_lanes(count, lanes, PARTIAL_RESULTS))
    }
    used = {}
    with _loops(scope, reduce, [index for index in reduce.indices if index is not along]) as outer:
        for step in outer.wide_vectors(along, count, PARTIAL_RESULTS):
            assert step.lane is not None
            total = used[step.lanes] = totals[step.lanes]
            updated = _accumulate(step, reduce, total.value, kept)
            total.value = select(step.lane.mask, updated, total.value) if step.lane.mask else updated
    registers = [part for total in used.values() for part in vectors.split(total.value, lanes)]
    return functions.across_lanes(reduce.operation, registers) if registers else nothing


def _prefetch_column(scope: Scope, reduce: Reduce) -> None:
    """Going down the rows of a wide matrix, each step is on another page, where the hardware does not look ahead."""
    if scope.lane is None or not reduce.indices or sizes.is_nonnegative(SHORT_STEPS - reduce.indices[-1].extent):
        return
    row, lane = reduce.indices[-1], scope.lane
    for load in scalars.loads(reduce):
        step, size = access.stride(load, row), load.dtype.itemsize
        is_far = step is not None and sizes.is_nonnegative(step * size - FAR_BYTES)
        if is_far and access.stride(load, lane.index) == 1 and load.free <= reduce.body.free:
            rows = BYTES_AHEAD // max(scope.lanes * size, 4 * CACHE_LINE)
            ahead = sizes.substitute(access.offset(load), {row: row + rows, lane.index: 0})
            if scope.is_uniform(ahead):
                for column in range(0, scope.lanes, CACHE_LINE // size):
                    (scope.buffers[load.tensor] + scope.size(ahead) + lane.first + column).prefetch()


def _prefetch_lines(scope: Scope, reduce: Reduce) -> None:
    """A window that slides along the lines of an image reads them in an order that the hardware does not follow."""
    if scope.lane is None or len(reduce.indices) < 2:
        return
    *_, down, along = reduce.indices
    for load in scalars.loads(reduce):
        step, line = access.stride(load, scope.lane.index), access.stride(load, down)
        if not isinstance(step, int) or not 0 < step <= vectors.LONGEST_STEP or access.stride(load, along) != 1:
            continue
        corner = sizes.substitute(access.offset(load), dict.fromkeys([*reduce.indices, scope.lane.index], 0))
        if line and not sizes.indices_in(line) and load.free <= reduce.body.free and scope.is_uniform(corner):
            size = load.dtype.itemsize
            start = scope.buffers[load.tensor] + scope.lane.first * step + BYTES_AHEAD // size
            # A window that skips columns mostly skips as many lines.
            for row, column in itertools.product(range(step), range(0, scope.lanes * step, CACHE_LINE // size)):
                (start + scope.size(corner + row * line + column)).prefetch()


def _accumulate(scope: Scope, reduce: Reduce, total: Value, kept: Load | None = None) -> Value:
    if kept:
        scope.keep(kept, scope.evaluate(reduce.body))
        return functions.OPERATIONS[reduce.operation](total, scope.evaluate(reduce.body))
    match reduce.operation, reduce.body:
        case Operation.ADD, Apply(Operation.MULTIPLY, dtype, (left, right)) if dtype.kind == "f":
            return fma(scope.evaluate(left), scope.evaluate(right), total)
    return functions.OPERATIONS[reduce.operation](total, scope.evaluate(reduce.body))


def _count(scope: Scope, reduce: Reduce, index: Index) -> Size:
    """The steps that can matter. Past a bound that falls with `index`, as in a sparse row, every term is nothing."""
    count = index.extent
    if sizes.is_nonnegative(SHORT_STEPS - count):
        return count
    for end in filter(scope.is_uniform, ragged.ends(reduce, index)):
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
