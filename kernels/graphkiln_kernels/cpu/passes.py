"""A softmax or a norm as several passes over a row, which hand their results on through scratch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..ir import access, scalars, sizes
from ..ir.guesses import typical
from ..ir.scalars import Load, Reduce, Scalar
from ..ir.sizes import Index
from ..ir.tensors import Private, Tensor
from .control import loop
from .loops import Loops
from .scope import Scope
from .target import CACHE_LINE

# The most that is worth keeping between passes, for one point.
KEPT_ELEMENTS = 1 << 14
# Each pass waits for the one before, so points take each pass in groups, to overlap. A group stays in the first cache.
MOST_POINTS_AT_ONCE = 8
GROUP_ELEMENTS = 3072


@dataclass(frozen=True)
class Pass:
    """One statistic. If the result needs its terms again, it leaves them at `kept`."""

    reduce: Reduce
    result: Load
    kept: Load | None

    @property
    def tensors(self) -> list[Tensor]:
        return [load.tensor for load in (self.result, self.kept) if load]


def split_into_passes(loops: Loops, lanes: int) -> tuple[list[Pass], Scalar]:
    """A pass for each statistic, and then what is left of the body."""
    if not loops.statistics or not loops.lane or loops.interleaved or loops.lane not in loops.inner:
        return [], loops.body
    *columns, row = loops.inner
    if columns not in ([], [loops.lane]) or any(row in reduce.free for reduce in scalars.reduces(loops.body)):
        return [], loops.body
    steps = [index for reduce in scalars.reduces(loops.body) for index in reduce.indices if index.extent == row.extent]
    size = sizes.product(index.extent for index in loops.inner)
    can_keep = not columns if not isinstance(size, int) else size <= KEPT_ELEMENTS
    passes, body = [], loops.body

    while reduce := next((x for x in scalars.unconditional(body) if isinstance(x, Reduce)), None):
        step, kept = reduce.indices[0], None
        uses: dict[Scalar, Scalar] = {reduce: (result := _in_scratch(reduce, columns, lanes))}
        term = scalars.substitute(reduce.body, {step: row})
        whole_row = len(reduce.indices) == 1 and step in steps and row in term.free
        if can_keep and whole_row and not isinstance(term, Load) and term in scalars.unconditional(body):
            kept = _in_scratch(term, [step, *columns], lanes)
            uses |= {scalars.substitute(term, {row: at}): Load(kept.tensor, (at, *columns)) for at in (*steps, row)}
        passes.append(Pass(reduce, result, kept))
        body = scalars.replace(body, uses)
    return passes, body


def _in_scratch(value: Scalar, indices: Sequence[Index], lanes: int) -> Load:
    """Rows are whole vectors, so that stores need no mask: a load would have to wait for one that had."""
    shape = [index.extent for index in indices]
    shape[-1:] = [sizes.round_up(extent, lanes) for extent in shape[-1:]]
    return Load(Private(dtype=value.dtype, shape=tuple(shape), name="kept"), tuple(indices))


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
