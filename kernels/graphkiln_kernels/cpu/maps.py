"""The template for maps: pointwise work, copies, packing, gathers, pooling, reductions and norms."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from ..ir import access, scalars, sizes
from ..ir.recurrence import Slice
from ..ir.scalars import Inside, Load, Lookup, Reduce, Scalar
from ..ir.sizes import Index, Size
from ..ir.tensors import Extension, Map, Private, map_over
from . import squares
from .control import loop, pieces
from .kernel import Kernel
from .scope import Scope, contiguous_index
from .values import Pointer, Value, at_most

# Elements in a unit of work: enough to hide the cost of claiming it.
UNIT_ELEMENTS = 8192
# The longest row that is worth keeping between the passes of a softmax or a norm.
KEPT_ROW_ELEMENTS = 1 << 14
# Each pass over a row waits for the one before, so rows take each pass in groups, to overlap.
ROWS_AT_ONCE = 6


def emit_map(tensor: Map, kernel: Kernel) -> Size:
    nest = Nest.of(tensor, kernel)
    points = sizes.product(index.extent for index in nest.outer) * sizes.minimum(tensor.element_count, 1)
    grain = sizes.maximum(sizes.divide(UNIT_ELEMENTS, sizes.maximum(nest.work_per_point, 1)), 1)
    first = kernel.unit * kernel.scope.size(grain)
    count = at_most(kernel.scope.size(grain), kernel.scope.size(points) - first)
    nest.emit_points(count, lambda number: (kernel.scope.bind_all(nest.outer, first + number), kernel.result))
    return sizes.ceiling(points, grain)


def emit_extension(tensor: Extension, kernel: Kernel) -> Size:
    axis = tensor.order[0]
    indices = [*tensor.indices[:axis], Index(tensor.shape[axis] - tensor.kept), *tensor.indices[axis + 1 :]]
    body = scalars.substitute(tensor.body, {tensor.indices[axis]: tensor.kept + indices[axis].position})
    kernel.result += kernel.scope.size(tensor.offset(tuple(tensor.kept * (a == axis) for a in range(tensor.rank))))
    return emit_map(map_over(indices, body, layout=tensor.layout), kernel)


def emit_slice(tensor: Slice, kernel: Kernel) -> Size:
    written, start = tensor.as_map()
    kernel.result += kernel.scope.size(start)
    return emit_map(written, kernel)


@dataclass
class Nest:
    """The loops that fill a tensor. Each point of `outer` is independent work, done by the `inner` loops."""

    body: Scalar
    offset: Size
    outer: list[Index]
    inner: list[Index]
    lane: Index | None = None
    across: Index | None = None  # With `lane`, it spans the squares that are transposed in registers.
    interleaved: Index | None = None  # A short axis inside `lane`, such as the channels of a picture.
    counts: dict[Index, Size] = field(default_factory=dict)  # Where a loop stops short of its extent.
    stages: list[tuple[Private, Scalar, Pointer]] = field(default_factory=list)  # What `body` reads from scratch.

    @staticmethod
    def of(tensor: Map, kernel: Kernel, *, whole_rows: bool = False) -> Nest:
        lanes, panel_width = kernel.target.lanes, tensor.layout.panel_width if tensor.layout else 0
        offset = tensor.offset(tensor.position)
        indices, values = access.coalesce([tensor.indices[axis] for axis in tensor.order], tensor.body, offset)
        nest = Nest(scalars.substitute(tensor.body, values), sizes.substitute(offset, values), indices, [])
        if _can_interleave(indices, nest, lanes) and not whole_rows:
            nest.interleaved = indices.pop()
        lane = nest.lane = indices[-1] if indices and _suits_vectors(indices[-1], nest.body, lanes) else None

        # A statistic, such as a row's mean, is computed once for the elements that share it.
        reduces = (scalar for scalar in _unconditional(nest.body) if isinstance(scalar, Reduce))
        statistics = [reduce for reduce in reduces if not reduce.free.issuperset(indices)]
        if statistics or whole_rows:
            shared = frozenset().union(*(reduce.free for reduce in statistics))
            nest.outer, nest.inner = [i for i in indices if i in shared], [i for i in indices if i not in shared]
        if lane in nest.outer:
            assert lane is not None
            nest.across = (
                None if scalars.reduces(nest.body) or nest.interleaved else _transposed_index(indices, nest.body, lanes)
            )
            span = panel_width or (lanes if statistics else 4 * lanes if nest.across else UNIT_ELEMENTS // 8)
            if nest.across:
                nest.across = nest._split(nest.across, lanes)
            nest.lane = nest._split(lane, span)
        elif nest.inner == [lane]:
            nest._stage_rows(statistics, kernel)
        elif lane is None and not statistics and indices and _is_short(indices[-1], lanes):
            nest.inner.append(nest.outer.pop())
        return nest

    @property
    def work_per_point(self) -> Size:
        inner = sizes.product(self.counts.get(index, index.extent) for index in self.inner)
        first_pieces = dict.fromkeys(self.outer, 0)
        repeated = (reduce for reduce in scalars.reduces(self.body) if not self.inner or reduce.free & set(self.inner))
        depth = sizes.total(sizes.product(index.extent for index in reduce.indices) for reduce in repeated)
        return sizes.substitute(inner, first_pieces) * (depth + len(self.stages) + 1)

    def _split(self, index: Index, span: int) -> Index:
        """Move `index` inside, in pieces of `span` steps. Returns the index within a piece."""
        place = self.outer.index(index)
        if isinstance(index.extent, int) and index.extent <= span:
            within = self.outer.pop(place)
        else:
            piece, within = Index(sizes.ceiling(index.extent, span)), Index(span)
            self.outer[place] = piece
            self.counts[within] = sizes.minimum(span, index.extent - piece * span)
            self.body = scalars.substitute(self.body, {index: piece * span + within})
            self.offset = sizes.substitute(self.offset, {index: piece * span + within})
        self.inner.insert(0, within)
        return within

    def _stage_rows(self, statistics: Sequence[Reduce], kernel: Kernel) -> None:
        """Give each statistic a pass of its own, and so too the values it combines if the result needs them again."""
        lane = self.lane
        assert lane is not None
        passes = [index for reduce in statistics for index in reduce.indices if index.extent == lane.extent]
        can_keep = not isinstance(lane.extent, int) or lane.extent <= KEPT_ROW_ELEMENTS

        def stage(value: Scalar, *shape: Size) -> Private:
            private = Private(dtype=value.dtype, shape=shape, name="staged")
            self.stages.append((private, value, kernel.scratch(value.dtype, ROWS_AT_ONCE * private.element_count)))
            return private

        while reduce := next(
            (x for x in _unconditional(self.body) if isinstance(x, Reduce) and lane not in x.free), None
        ):
            value = scalars.substitute(reduce.body, {reduce.indices[0]: lane})
            whole_row = len(reduce.indices) == 1 and reduce.indices[0] in passes and lane in value.free
            if can_keep and whole_row and not isinstance(value, Load) and value in _unconditional(self.body):
                row = stage(value, lane.extent)
                uses = {scalars.substitute(value, {lane: at}): Load(row, (at,)) for at in (*passes, lane)}
            else:
                uses = {reduce: Load(stage(reduce), ())}
            self.body = scalars.replace(self.body, uses)

    def emit_whole(self, scope: Scope, result: Pointer) -> None:
        """All of the work, on this thread."""
        points = scope.size(sizes.product(index.extent for index in self.outer))
        self.emit_points(points, lambda number: (scope.bind_all(self.outer, number), result))

    def emit_points(self, count: Value, point: Callable[[Value], tuple[Scope, Pointer]]) -> None:
        """The work of `count` points. `point` gives each one's scope, and where the result lies."""
        with pieces(count, ROWS_AT_ONCE if self.stages else 1 << 62) as group:
            for private, value, _ in [*self.stages, (None, self.body, None)]:
                with loop(group.length) as number:
                    scope, result = point(group.first + number)
                    for staged, _, start in self.stages:
                        scope = scope.with_buffer(staged, start + number * scope.size(staged.element_count))
                    if private is None:
                        self._emit_loops(scope, self.inner, value, result, self.offset)
                    else:
                        indices = self.inner[: private.rank]
                        self._emit_loops(scope, indices, value, scope.buffers[private], sizes.total(indices))

    def _emit_loops(self, scope: Scope, indices: Sequence[Index], body: Scalar, result: Pointer, offset: Size) -> None:
        if not indices and self.interleaved:
            parts = [
                scalars.substitute(body, {self.interleaved: place})
                for place in range(sizes.estimate(self.interleaved.extent))
            ]
            start = sizes.substitute(offset, {self.interleaved: 0})
            scope.write_interleaved(result, start, [scope.evaluate(part) for part in parts])
            return
        if not indices:
            scope.write(result, offset, scope.evaluate(body))
            return
        index, *rest = indices
        count = self.counts.get(index, index.extent)
        turned = self._load_squares(scope, body, scope.size(count)) if index is self.across else {}
        for scalar in _unconditional(body):
            if scalar.free.isdisjoint([*indices, self.interleaved]):
                scope.evaluate(scalar)
        if index is self.lane:
            for vector in scope.vectors(index, count, unroll=not rest):
                self._emit_loops(vector, rest, body, result, offset)
            return
        with loop(scope.size(count)) as step:
            scope = scope.bind(index, step)
            for load, square in turned.items():
                scope = scope.bind(load, (square + step * scope.lanes).load(scope.lanes))
            self._emit_loops(scope, rest, body, result, offset)

    def _load_squares(self, scope: Scope, body: Scalar, count: Value) -> dict[Load, Pointer]:
        """Read along `across`, where memory is contiguous, and turn the vectors to run along the lane."""
        assert self.across is not None
        assert scope.lane is not None
        lane = scope.lane
        rows = scope.size(self.counts.get(lane.index, lane.index.extent)) - lane.first
        found = {}
        for load in _transposed_loads(body, lane.index, self.across):
            corner = scope.size(sizes.substitute(access.offset(load), {lane.index: 0, self.across: 0}))
            step = scope.size(access.stride(load, lane.index) or 0)
            source = scope.buffers[load.tensor] + corner + lane.first * step
            found[load] = squares.transposed(source, step, rows, count, scope.lanes)
        return found


def _unconditional(root: Scalar) -> list[Scalar]:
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


def _is_short(index: Index, lanes: int) -> bool:
    return isinstance(index.extent, int) and 4 * index.extent <= lanes


def _can_interleave(indices: Sequence[Index], nest: Nest, lanes: int) -> bool:
    if len(indices) < 2 or scalars.reduces(nest.body):
        return False
    long, short = indices[-2:]
    dense = (sizes.stride(nest.offset, long), sizes.stride(nest.offset, short)) == (short.extent, 1)
    runs_along = any(access.stride(load, long) == 1 for load in scalars.loads(nest.body))
    return dense and runs_along and short.extent in range(2, 5) and not _is_short(long, lanes)


def _suits_vectors(index: Index, body: Scalar, lanes: int) -> bool:
    if _is_short(index, lanes):
        return False
    # Where a reduction runs through contiguous memory, the lanes serve it better.
    return not any(
        contiguous_index(access.coalesced(reduce), lanes)
        and not any(access.stride(load, index) == 1 for load in scalars.loads(reduce))
        for reduce in scalars.reduces(body)
        if index in reduce.free
    )


def _transposed_loads(body: Scalar, lane: Index, across: Index) -> Iterator[Load]:
    for load in _unconditional(body):
        if isinstance(load, Load) and load.dtype.itemsize == squares.ELEMENT_BYTES and access.stride(load, across) == 1:
            step = access.stride(load, lane)
            if step is not None and step not in (0, 1) and across not in sizes.indices_in(step):
                yield load


def _transposed_index(indices: Sequence[Index], body: Scalar, lanes: int) -> Index | None:
    *others, lane = indices
    long_enough = (index for index in others if not _is_short(index, lanes))
    return next((index for index in long_enough if any(_transposed_loads(body, lane, index))), None)
