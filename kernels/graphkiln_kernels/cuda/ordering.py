"""The templates for the primitives in which order matters. None uses atomics, so results never vary."""

from __future__ import annotations

from ..ir import scalars, sizes
from ..ir.ordering import Prefix, Scatter, Sort
from ..ir.scalars import S64
from .maps import TILE_ELEMENTS, WARP
from .operations import COMBINERS, operation_text
from .positions import count_of
from .target import Tile, covering
from .variants import Variants
from .writer import COLUMNS, ROWS, Value


def emit_prefix(tensor: Prefix, variants: Variants) -> None:
    """Each block of a row is scanned at once, and starts from the total of those before it."""
    along = tensor.indices[tensor.axis]
    rows = [tensor.indices[axis] for axis in tensor.order if axis != tensor.axis]
    is_innermost = tensor.order[-1] == tensor.axis
    width = covering(along.extent, TILE_ELEMENTS // (1 if is_innermost else covering(count_of(rows), WARP)))
    height = covering(count_of(rows), TILE_ELEMENTS // width)
    scope = variants.start(Tile(height, width))
    [row] = scope.place(sizes.ceiling(count_of(rows), height))
    scope = scope.along(ROWS, rows, row, height)

    nothing, combine = scalars.identity(tensor.operation, tensor.dtype), operation_text(tensor.operation, tensor.dtype)
    before = scope.filled(nothing, (height, 1))
    with scope.blocks(along.extent, width) as block:
        scope = scope.along(COLUMNS, [along], block, width)
        terms = scope.spread(scope.evaluate_where(scope.lanes[COLUMNS].mask, tensor.term, nothing))
        running = scope.writer.let("tl.associative_scan({}, {}, {})", terms, COLUMNS, COMBINERS[tensor.operation])
        scope.store(tensor, tensor.offset(tensor.position), scope.writer.let(combine, before, running))
        scope.writer.line(f"{before} = {combine.format(before, scope.across_columns(tensor.operation, terms))}")


def emit_sort(tensor: Sort, variants: Variants) -> None:
    """A candidate's place is the count of those that come before it. A block gives up once none can be kept."""
    *rows, place = tensor.indices
    candidate, count = tensor.candidate, tensor.candidate.extent
    height, width = covering(count, WARP), covering(count, 8 * WARP)
    scope = variants.start(Tile(height, width))
    writer, (row, block) = scope.writer, scope.place(count_of(rows), sizes.ceiling(count, height))
    scope = scope.bind_all(rows, row)
    own = scope.along(ROWS, [candidate], block, height)
    kept, is_candidate = scope.size(place.extent), own.lanes[ROWS].mask or "True"

    writer.line(f"places = tl.zeros(({height}, 1), tl.int64)")
    writer.line("rivals = tl.cast(0, tl.int64)")
    may_be_kept = f"tl.max(({is_candidate} & (places < {kept})).to(tl.int32)) > 0"
    with writer.block(f"while (rivals < {scope.size(sizes.ceiling(count, width))}) & ({may_be_kept})"):
        rivals = scope.along(COLUMNS, [candidate], writer.variable(Value("rivals")), width)
        writer.line(f"is_before = {rivals.bound[candidate]} < {own.bound[candidate]}")
        # From the last letter to the first, so that the first that differs decides.
        with writer.loop(scope.size(tensor.letter.extent)) as step:
            letter = writer.let("{} - 1 - {}", scope.size(tensor.letter.extent), scope.as_index(step))
            theirs, ours = (side.bind(tensor.letter, letter).evaluate(tensor.key) for side in (rivals, own))
            first, second = (ours, theirs) if tensor.descending else (theirs, ours)
            wins, loses = (
                writer.let("functions.is_less({}, {})", *pair) for pair in [(first, second), (second, first)]
            )
            writer.line(f"is_before = {wins} | (is_before & ~{loses})")
        counted = f"is_before & {rivals.lanes[COLUMNS].mask or 'True'}"
        writer.line(f"places += tl.sum(({counted}).to(tl.int32), {COLUMNS}, keep_dims=True)")
        writer.line("rivals += 1")
    places = Value("places", frozenset([ROWS]))
    placed = own.bind(place, scope.as_index(places)).where(writer.let("{} < {}", places, kept))
    placed.store(tensor, tensor.offset(tensor.position), writer.let("{}.to(tl.int64)", own.bound[candidate]))


def emit_scatter(tensor: Scatter, variants: Variants) -> None:
    """A program holds a tile of the result. It scans the targets, and applies in order those that land there."""
    along, step = tensor.indices[tensor.axis], tensor.steps[tensor.axis]
    others = [axis for axis in tensor.order if axis != tensor.axis]
    columns = [tensor.indices[axis] for axis in others]
    width = covering(count_of(columns), TILE_ELEMENTS // covering(along.extent, WARP))
    height = covering(along.extent, TILE_ELEMENTS // width)
    scope = variants.start(Tile(height, width))
    row, column = scope.place(sizes.ceiling(along.extent, height), sizes.ceiling(count_of(columns), width))
    writer, scope = scope.writer, scope.along(COLUMNS, columns, column, width)
    own = scope.along(ROWS, [along], row, height)
    result = writer.variable(own.spread(own.evaluate(tensor.base)))

    for axis in others:
        index, extent = tensor.indices[axis], tensor.steps[axis].extent
        scope = scope.bind(tensor.steps[axis], scope.bound[index])
        scope = scope if extent == index.extent else scope.where(scope.is_nonnegative(extent - 1 - index))
    nowhere, end = scalars.literal(-1, S64), scope.size(step.extent)
    length = covering(step.extent, TILE_ELEMENTS // width)
    with scope.blocks(step.extent, length) as block:
        steps = scope.along(ROWS, [step], block, length)
        targets = steps.evaluate_where(steps.mask(), tensor.target, nowhere)
        lands = steps.spread(writer.let("({0} >= {1} * {2}) & ({0} < ({1} + 1) * {2})", targets, row, height))
        writer.line(f"waiting = tl.where({lands}, {steps.bound[step]}, {end})")
        writer.line("next_step = tl.min(waiting)")
        with writer.block(f"while next_step < {end}"):
            one = scope.bind(step, writer.variable(Value("next_step")))
            target, update = one.evaluate_where(one.mask(), tensor.target, nowhere), one.evaluate(tensor.update)
            combined = (
                operation_text(tensor.operation, tensor.dtype).format(result, update) if tensor.operation else update
            )
            writer.line(f"{result} = tl.where({target} == {own.bound[along]}, {combined}, {result})")
            writer.line(f"waiting = tl.where(waiting > next_step, waiting, {end})")
            writer.line("next_step = tl.min(waiting)")
    own.store(tensor, tensor.offset(tensor.position), result)
