"""A softmax or a norm as several passes over a row, which hand their results on through scratch."""

from __future__ import annotations

from dataclasses import dataclass

from ..ir import access, scalars, sizes
from ..ir.scalars import Load, Reduce, Scalar
from ..ir.sizes import Index, Size
from ..ir.tensors import Private
from .control import loop
from .loops import Loops, typical
from .scope import Scope
from .target import CACHE_LINE

# The most that is worth keeping between passes, for one point.
KEPT_ELEMENTS = 1 << 14
# Each pass waits for the one before, so points take each pass in groups, to overlap. A group stays in the first cache.
MOST_POINTS_AT_ONCE = 8
GROUP_ELEMENTS = 3072


@dataclass(frozen=True)
class Pass:
    result: Private
    indices: list[Index]  # Its loops, outermost first.
    value: Scalar
    offset: Size


def split_into_passes(loops: Loops) -> tuple[list[Pass], Scalar]:
    """A pass for each statistic, and for the values it combines if the result needs them again. Then what is left."""
    if not loops.statistics or not loops.lane or loops.interleaved or loops.lane not in loops.inner:
        return [], loops.body
    *columns, row = loops.inner
    if columns not in ([], [loops.lane]) or any(row in reduce.free for reduce in scalars.reduces(loops.body)):
        return [], loops.body
    steps = [index for reduce in scalars.reduces(loops.body) for index in reduce.indices if index.extent == row.extent]
    size = sizes.product(index.extent for index in loops.inner)
    can_keep = not columns if not isinstance(size, int) else size <= KEPT_ELEMENTS
    passes, body = [], loops.body

    def add_pass(value: Scalar, *rows: Index) -> Private:
        axes = (*rows, *columns)
        result = Private(dtype=value.dtype, shape=tuple(index.extent for index in axes), name="kept")
        passes.append(Pass(result, [*columns, *rows], value, result.offset(axes)))
        return result

    while reduce := next((x for x in scalars.unconditional(body) if isinstance(x, Reduce)), None):
        value = scalars.substitute(reduce.body, {reduce.indices[0]: row})
        whole_row = len(reduce.indices) == 1 and reduce.indices[0] in steps and row in value.free
        if can_keep and whole_row and not isinstance(value, Load) and value in scalars.unconditional(body):
            kept = add_pass(value, row)
            uses = {scalars.substitute(value, {row: at}): Load(kept, (at, *columns)) for at in (*steps, row)}
        else:
            uses = {reduce: Load(add_pass(reduce), tuple(columns))}
        body = scalars.replace(body, uses)
    return passes, body


def points_at_once(loops: Loops) -> int:
    elements = typical(sizes.product(index.extent for index in loops.inner))
    return max(1, min(MOST_POINTS_AT_ONCE, GROUP_ELEMENTS // max(elements, 1)))


def prefetch_share(scope: Scope, loops: Loops, number: int, shares: int) -> None:
    """Ask for a part of what the next group will read. Only the first pass would otherwise keep memory busy."""
    *columns, row = loops.inner
    point, lane = loops.outer[-1], loops.inner[0]
    ahead = {point: point + points_at_once(loops), **dict.fromkeys(columns, 0)}
    first, last = (scope.size(sizes.divide(row.extent * edge, shares)) for edge in (number, number + 1))
    for load in scalars.loads(loops.body):
        if {point, row} <= load.free <= loops.body.free and access.stride(load, lane) == 1:
            line = CACHE_LINE // load.dtype.itemsize
            with loop(last, start=first, step=1 if columns else line, unroll=False) as place:
                start = scope.bind(row, place).size(sizes.substitute(access.offset(load), ahead))
                for column in range(0, typical(lane.extent) if columns else 1, line):
                    (scope.buffers[load.tensor] + start + column).prefetch()
