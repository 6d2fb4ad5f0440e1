"""The template for maps: pointwise work, copies, packing, gathers, pooling, reductions and norms."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from ..ir import access, scalars, sizes
from ..ir.guesses import typical
from ..ir.interior import interior
from ..ir.recurrence import Slice
from ..ir.scalars import Load, Scalar
from ..ir.sizes import Index, Size
from ..ir.tensors import Extension, Map, Tensor, map_over
from . import reductions, squares, vectors
from .control import Piece, Variable, loop, pieces, when
from .kernel import Kernel
from .loops import STREAMED_BYTES, Loops, transposed_loads
from .passes import Pass, points_at_once, prefetch_share, split_into_passes
from .scope import Scope
from .values import Pointer, Value, at_most, constant

# Elements in a unit of work: enough to hide the cost of claiming it.
UNIT_ELEMENTS = 16384


def emit_map(tensor: Map, kernel: Kernel) -> Size:
    nest, scope = Nest.of(tensor, kernel), kernel.scope
    if not sizes.is_nonnegative(STREAMED_BYTES - 1 - tensor.byte_count):
        nest.streams = scope.size(tensor.byte_count) >= STREAMED_BYTES
    nest.prefetches = bool(nest.passes and nest.outer) and typical(tensor.byte_count) > kernel.target.level2_bytes
    points = sizes.product(index.extent for index in nest.outer) * sizes.minimum(tensor.element_count, 1)
    grain = sizes.maximum(sizes.divide(UNIT_ELEMENTS, sizes.maximum(nest.work_per_point, 1)), 1)
    first = kernel.unit * scope.size(grain)
    count = at_most(scope.size(grain), scope.size(points) - first)
    nest.emit_points(count, lambda number: (scope.bind_all(nest.outer, first + number), kernel.result))
    if nest.streams:
        with when(nest.streams):
            vectors.finish_streams()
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
    """The code that fills a tensor. Each point of `outer` is independent work."""

    loops: Loops
    passes: list[Pass]
    rooms: dict[Tensor, Pointer]  # What the passes write, for a group of points.
    body: Scalar
    streams: Value | None = None  # Whether the result bypasses the caches.
    prefetches: bool = False

    @staticmethod
    def of(tensor: Map, kernel: Kernel, *, whole_rows: bool = False) -> Nest:
        loops = Loops.of(tensor, kernel.target, whole_rows=whole_rows)
        passes, body = split_into_passes(loops, kernel.target.lanes)
        written = (tensor for each in passes for tensor in each.tensors)
        rooms = {x: kernel.scratch(x.dtype, points_at_once(loops) * x.element_count) for x in written}
        return Nest(loops, passes, rooms, body)

    @property
    def outer(self) -> list[Index]:
        return self.loops.outer

    @property
    def work_per_point(self) -> Size:
        elements = sizes.substitute(
            sizes.product(map(self.loops.count, self.loops.inner)), dict.fromkeys(self.outer, 0)
        )
        return elements * (len(self.passes) or self.loops.depth + len(scalars.loads(self.body)) // 2)

    def emit_whole(self, scope: Scope, result: Pointer) -> None:
        """All of the work, on this thread."""
        points = scope.size(sizes.product(index.extent for index in self.outer))
        self.emit_points(points, lambda number: (scope.bind_all(self.outer, number), result))

    def emit_points(self, count: Value, point: Callable[[Value], tuple[Scope, Pointer]]) -> None:
        """The work of `count` points. `point` gives each one's scope, and where the result lies."""
        whole = contextlib.nullcontext(Piece(constant(0), count, constant(0)))
        with pieces(count, points_at_once(self.loops)) if self.passes else whole as group:
            for turn, current in enumerate([*self.passes, None]):
                with loop(group.length) as number:
                    scope, result = point(group.first + number)
                    for tensor, room in self.rooms.items():
                        scope = scope.with_buffer(tensor, room + number * scope.size(tensor.element_count))
                    if self.prefetches and turn:
                        prefetch_share(scope, self.loops, turn - 1, len(self.passes))
                    if current:
                        self._emit_pass(scope, current)
                    else:
                        into = _Destination(result, self.loops.offset, self.streams)
                        self._emit_loops(scope, self.loops.inner, self.body, into)

    def _emit_pass(self, scope: Scope, each: Pass) -> None:
        scopes: Iterable[Scope] = [scope]
        for column in self.loops.inner[:-1]:
            scopes = scope.wide_vectors(column, self.loops.count(column), self.loops.registers, unroll=False)
        for inner in scopes:
            total = (
                reductions.evaluate_keeping(inner, each.reduce, each.kept) if each.kept else inner.evaluate(each.reduce)
            )
            inner.keep(each.result, total)

    def _emit_loops(self, scope: Scope, indices: Sequence[Index], body: Scalar, into: _Destination) -> None:
        if not indices:
            self._emit_element(scope, body, into)
            return
        index, *rest = indices
        count = self.loops.count(index)
        turned = self._load_squares(scope, body, scope.size(count)) if index is self.loops.across else {}
        for scalar in scalars.unconditional(body):
            if scalar.free.isdisjoint([*indices, self.loops.interleaved]):
                scope.evaluate(scalar)
        if index is self.loops.lane and self.loops.segments:
            for start, length in self.loops.segments:
                moved = {index: start + (within := Index(length))}
                part = scalars.substitute(body, moved)
                for vector in scope.wide_vectors(within, length, self.loops.registers):
                    self._emit_element(vector, part, replace(into, offset=sizes.substitute(into.offset, moved)))
            return
        if index is self.loops.lane:
            is_light = not rest and not scalars.reduces(body)
            for vector in scope.wide_vectors(index, count, self.loops.registers, unroll=is_light):
                self._emit_loops(vector, rest, body, into)
            return
        with loop(scope.size(count)) as step:
            scope = scope.bind(index, step)
            for load, square in turned.items():
                scope = scope.bind(load, (square + step * scope.lanes).load(scope.lanes))
            self._emit_loops(scope, rest, body, into)

    def _emit_element(self, scope: Scope, body: Scalar, into: _Destination) -> None:
        if (phase := self.loops.interleaved) is None:
            scope.write(into.start, into.offset, _evaluate(scope, body), into.streams)
            return
        phases = [{phase: place} for place in range(sizes.estimate(phase.extent))]
        bounds = [sizes.substitute(self.loops.present, each) for each in phases]
        nothing = scalars.literal(0, body.dtype)
        parts = [
            _evaluate(scope, scalars.inside([bound], scalars.substitute(body, each), nothing))
            for bound, each in zip(bounds, phases, strict=True)
        ]
        scope.write_interleaved(into.start, sizes.substitute(into.offset, phases[0]), parts, bounds, into.streams)

    def _load_squares(self, scope: Scope, body: Scalar, count: Value) -> dict[Load, Pointer]:
        """Read along `across`, where memory is contiguous, and turn the vectors to run along the lane."""
        lane, across = scope.lane, self.loops.across
        assert lane is not None
        assert across is not None
        rows = scope.size(self.loops.count(lane.index)) - lane.first
        found = {}
        for load in transposed_loads(body, lane.index, across):
            corner = scope.size(sizes.substitute(access.offset(load), {lane.index: 0, across: 0}))
            step = scope.size(access.stride(load, lane.index) or 0)
            source = scope.buffers[load.tensor] + corner + lane.first * step
            found[load] = squares.transposed(source, step, rows, count, scope.lanes)
        return found


@dataclass(frozen=True)
class _Destination:
    start: Pointer
    offset: Size
    streams: Value | None = None


def _evaluate(scope: Scope, body: Scalar) -> Value:
    """With no checks of position, where the whole vector is clear of the edges."""
    lane = scope.lane.index if scope.lane else None
    simpler, bounds = interior(body, lane, scope.knows)
    along_lane = any(lane in sizes.indices_in(bound) for bound in bounds)
    # A check that is made once costs no more than this one would, and a partial vector is at an edge anyway.
    is_partial = scope.lane is not None and scope.lane.mask is not None
    if not bounds or (is_partial if along_lane else not scalars.reduces(body) and len(scalars.loads(body)) <= 2):
        return scope.evaluate(body)
    result, is_clear = (
        Variable(constant(0, body.dtype).spread(scope.lanes if lane else 1)),
        scope.nonnegative_throughout(bounds),
    )
    for condition, version in ((is_clear, simpler), (~is_clear, body)):
        with when(condition):
            result.value = scope.evaluate(version)
    return result.value
