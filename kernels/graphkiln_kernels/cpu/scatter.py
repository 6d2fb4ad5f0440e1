"""The template for scatters. A unit copies its own part of the result, then applies the updates that land there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..ir import sizes
from ..ir.ordering import Scatter
from ..ir.scalars import S64
from ..ir.sizes import Index, Size
from .control import Variable, loop, pieces, when
from .functions import OPERATIONS
from .kernel import TEAM_SIZE, Kernel
from .maps import UNIT_ELEMENTS
from .rows import RowUnits
from .scope import Scope
from .values import Pointer, lift

SIFTED_AT_ONCE = 512
# The registers of a slice that share the work of finding where it comes from.
REGISTERS = 4


def emit_scatter(tensor: Scatter, kernel: Kernel) -> Size:
    axis, extent = tensor.axis, tensor.shape[tensor.axis]
    row_count, slice_size = sizes.product(tensor.shape[:axis]), sizes.product(tensor.shape[axis + 1 :])
    kernel.scope.known[TEAM_SIZE] = kernel.scope.size(kernel.given(TEAM_SIZE))
    # Every part of a row looks at all of that row's targets, so a row is cut only to give each thread some.
    shared = sizes.ceiling(extent, sizes.ceiling(TEAM_SIZE, sizes.maximum(row_count, 1)))
    span = sizes.maximum(shared, sizes.divide(UNIT_ELEMENTS, sizes.maximum(slice_size, 1)) + 1)
    part = Index(sizes.maximum(sizes.ceiling(extent, span), 1))
    first, count = part * span, sizes.minimum(span, extent - part * span)

    units = RowUnits([*tensor.indices[:axis], part], sizes.minimum(span, extent) * slice_size)
    with units.each_row(kernel) as scope:
        _copy_base(tensor, scope, kernel.result, first, count)
        rows = list(zip(tensor.indices[:axis], tensor.steps, strict=False))
        with when(scope.all_nonnegative([step.extent - 1 - index for index, step in rows])):
            for index, step in rows:
                scope = scope.bind(step, scope.size(index))
            _apply_updates(tensor, scope, kernel, first, count)
    return units.count


def _copy_base(tensor: Scatter, scope: Scope, result: Pointer, first: Size, count: Size) -> None:
    along, *inner = tensor.indices[tensor.axis :]

    def copy(scope: Scope) -> None:
        scope.write(result, tensor.offset(tensor.indices), scope.evaluate(tensor.base))

    if not inner:
        for vector in scope.vectors(along, count, scope.size(first)):
            copy(vector)
        return
    with loop(scope.size(first + count), start=scope.size(first)) as place:
        for vector in _vectors(scope.bind(along, place), inner):
            copy(vector)


def _apply_updates(tensor: Scatter, scope: Scope, kernel: Kernel, first: Size, count: Size) -> None:
    along, steps = tensor.indices[tensor.axis], tensor.steps[tensor.axis :]
    offset = tensor.offset((*tensor.steps[: tensor.axis], along, *steps[1:]))
    # The last steps that share one target move a whole slice, in vectors.
    last = max((number for number, step in enumerate(steps) if step in tensor.target.free), default=0)
    places, targets = (kernel.scratch(S64, SIFTED_AT_ONCE) for _ in range(2))
    with scope.loops(steps[:last]) as outer, pieces(outer.size(steps[last].extent), SIFTED_AT_ONCE) as piece:
        # Those that land in this part are listed first, as a branch for each could not be predicted.
        landed, low, high = Variable(lift(0)), outer.size(first), outer.size(first + count)
        with loop(piece.first + piece.length, start=piece.first) as place:
            target = outer.bind(steps[last], place).evaluate(tensor.target)
            places[landed.value], targets[landed.value] = place, target
            landed.value += ((target >= low) & (target < high)).to(S64)
        with loop(landed.value) as number:
            for inner in _vectors(
                outer.bind(steps[last], places[number]).bind(along, targets[number]), steps[last + 1 :]
            ):
                value = inner.evaluate(tensor.update)
                if tensor.operation:
                    value = OPERATIONS[tensor.operation](inner.read(kernel.result, offset), value)
                inner.write(kernel.result, offset, value)


def _vectors(scope: Scope, indices: Sequence[Index]) -> Iterator[Scope]:
    """Cover `indices`, with the last of them along the vector."""
    if not indices:
        yield scope
        return
    with scope.loops(indices[:-1]) as outer:
        yield from outer.wide_vectors(indices[-1], indices[-1].extent, REGISTERS)
