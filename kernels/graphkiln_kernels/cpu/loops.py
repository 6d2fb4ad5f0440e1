"""Choosing the loops that fill a tensor: their order, their pieces, and the one that runs along the vector."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..ir import access, scalars, sizes
from ..ir.guesses import typical
from ..ir.ragged import ragged_indices
from ..ir.scalars import Load, Lookup, Reduce, Scalar
from ..ir.sizes import Index, Shape, Size
from ..ir.tensors import Map
from . import squares, vectors
from .reductions import contiguous_index
from .target import CACHE_LINE, Target

# The longest piece of a row that is one point of work.
POINT_ELEMENTS = 1024
# With fewer points than this, longer ones would leave threads idle.
MANY_POINTS = 16
# Smaller tensors are not worth the longer code of vectors that take several registers.
FEWEST_WIDE_ELEMENTS = 2048
# A result of this size will have left the caches before anything reads it, so it may as well bypass them.
STREAMED_BYTES = 24 << 20
# Far down the columns of a matrix, memory is quick only for vectors that are so many times as wide.
LONG_WALK = 4
MOST_INTERLEAVED = 4
MOST_SEGMENTS = 8
FEWEST_ROWS = 2
# The most neighbours that go past one set of weights, and the registers that they need meanwhile.
LONGEST_ROW = 128
SPARE_REGISTERS = 7


@dataclass
class Loops:
    """Each point of `outer` is independent work, done by the `inner` loops."""

    body: Scalar
    offset: Size
    outer: list[Index]
    inner: list[Index] = field(default_factory=list)
    lane: Index | None = None
    registers: int = 1  # The most that one vector takes.
    across: Index | None = None  # With `lane`, it spans the squares that are transposed in registers.
    interleaved: Index | None = None  # A short axis inside `lane`, such as the channels of a picture.
    present: Size = 0  # Negative where `interleaved` runs past the end.
    segments: list[Shape] = field(default_factory=list)  # Parts of `lane` that each have a loop: start and length.
    counts: dict[Index, Size] = field(default_factory=dict)  # Where a loop stops short of its extent.
    statistics: list[Reduce] = field(default_factory=list)  # Such as a row's mean: several elements share each.

    @staticmethod
    def of(tensor: Map, target: Target, *, whole_rows: bool) -> Loops:
        lanes, panel_width = target.lanes, tensor.layout.panel_width if tensor.layout else 0
        offset = tensor.offset(tensor.position)
        indices, values = access.coalesce([tensor.indices[axis] for axis in tensor.order], tensor.body, offset)
        loops = Loops(scalars.substitute(tensor.body, values), sizes.substitute(offset, values), indices)
        if indices and not whole_rows:
            loops._separate_repeats(lanes)
            loops._interleave(lanes)
        has_lane = loops.interleaved or (indices and _suits_vectors(indices[-1], loops.body, lanes))
        lane = loops.lane = indices[-1] if has_lane else None
        if lane and (whole_rows or typical(tensor.element_count * loops.depth) >= FEWEST_WIDE_ELEMENTS):
            loops.registers = _registers(loops.body, lane, target) // (2 if loops.interleaved else 1) or 1

        reduces = (scalar for scalar in scalars.unconditional(loops.body) if isinstance(scalar, Reduce))
        loops.statistics = [reduce for reduce in reduces if not reduce.free.issuperset(indices)]
        if loops.statistics or whole_rows:
            shared = frozenset().union(*(reduce.free for reduce in loops.statistics))
            loops.outer, loops.inner = [i for i in indices if i in shared], [i for i in indices if i not in shared]
        if lane in loops.outer:
            if panel_width or not loops._keep_weights(target):
                is_streamed = not panel_width and sizes.is_nonnegative(tensor.byte_count - STREAMED_BYTES)
                loops._split_lane(lanes, panel_width, is_streamed=is_streamed)
        elif lane is None and not loops.statistics and indices and _is_short(indices[-1], lanes):
            loops.inner.append(loops.outer.pop())
        return loops

    @property
    def depth(self) -> Size:
        """The steps of work for one element."""
        repeated = (reduce for reduce in scalars.reduces(self.body) if not self.inner or reduce.free & set(self.inner))
        steps = sizes.total(sizes.product(index.extent for index in reduce.indices) for reduce in repeated)
        return 1 + sizes.divide(steps, sizes.product(index.extent for index in ragged_indices(self.body)))

    def count(self, index: Index) -> Size:
        return self.counts.get(index, index.extent)

    def _substitute(self, index: Index, value: Size) -> None:
        self.body = scalars.substitute(self.body, {index: value})
        self.offset, self.present = (sizes.substitute(size, {index: value}) for size in (self.offset, self.present))

    def _separate_repeats(self, lanes: int) -> None:
        """A loop that is divided to find where to read, as in a tiling, is two loops that need no division."""
        last = self.outer[-1]
        for length in (quotient.right for quotient in access.quotients(self.body) if quotient.left == last):
            repeats = sizes.divide(last.extent, length)
            if repeats * length == last.extent and not sizes.indices_in(length) and 2 * typical(length) >= lanes:
                self.outer[-1:] = repeat, within = Index(repeats), Index(length)
                self._substitute(last, repeat * length + within)
                return

    def _interleave(self, lanes: int) -> None:
        """Neighbours that come from different places, as in an enlargement, are computed apart and then zipped."""
        *others, last = self.outer
        if sizes.stride(self.offset, last) != 1:
            return
        reduces = scalars.reduces(self.body)
        if others and last.extent in range(2, MOST_INTERLEAVED + 1):
            # The reductions of a softmax over a few classes read whole rows, which lie side by side.
            row, step = others[-1], last.extent if reduces else 1
            runs_along = any(access.stride(load, row) == step for load in scalars.loads(self.body))
            are_short = all(last not in x.free and [i.extent for i in x.indices] == [last.extent] for x in reduces)
            if (
                runs_along
                and are_short
                and sizes.stride(self.offset, row) == last.extent
                and _suits_vectors(row, self.body, lanes)
            ):
                self.interleaved = self.outer.pop()
        elif (
            all(last in x.free for x in reduces) and 1 < (period := access.period(self.body, last)) <= MOST_INTERLEAVED
        ):
            cycle, phase = Index(sizes.ceiling(last.extent, period)), Index(period)
            if _suits_vectors(cycle, scalars.substitute(self.body, {last: cycle * period}), lanes):
                self.outer[-1], self.interleaved = cycle, phase
                self.present = 0 if access.is_multiple(last.extent, period) else last.extent - 1 - last
                self._substitute(last, cycle * period + phase)

    def _split_lane(self, lanes: int, panel_width: int, *, is_streamed: bool) -> None:
        """Move the lane inside, whole or in pieces."""
        assert self.lane is not None
        is_plain = not scalars.reduces(self.body) and not self.interleaved
        if is_plain and (across := _transposed_index(self.outer, self.body, lanes)):
            span = self._turn_squares(across, lanes, is_streamed=is_streamed)
        elif is_plain and not panel_width and (segments := self._segments()):
            self.segments, self.inner = segments, [self.outer.pop()]
            self._gather_short_rows()
            return
        elif self.statistics or typical(self.depth) > POINT_ELEMENTS // lanes:
            span = self._columns_at_once(lanes)
        else:
            span = POINT_ELEMENTS
        self.lane = self._split(self.lane, panel_width or span)
        if not (self.counts or self.across or self.statistics):
            self._gather_short_rows()

    def _segments(self) -> list[Shape]:
        """Those of a concatenation along the lane, if they are few, and whole rows are work enough to share out."""
        *others, lane = self.outer
        segments, rows = access.segments(self.body, lane), typical(sizes.product(index.extent for index in others))
        is_shared_out = rows >= MANY_POINTS or sizes.is_nonnegative(POINT_ELEMENTS - lane.extent)
        return segments if 1 < len(segments) <= MOST_SEGMENTS and is_shared_out else []

    def _turn_squares(self, across: Index, lanes: int, *, is_streamed: bool) -> int:
        """Returns how much of the lane goes with each piece of `across`."""
        span, line = 4 * lanes, max(lanes, CACHE_LINE // self.body.dtype.itemsize)
        if is_streamed and access.is_multiple(self.outer[-1].extent, line):
            # A streamed line costs the same wherever it lies, so reading may go on along the same few rows.
            span = line
            self.outer.append(self.outer.pop(self.outer.index(across)))
        self.across, self.registers = self._split(across, lanes), 1
        return span

    def _columns_at_once(self, lanes: int) -> int:
        """A walk down columns takes several lines of each row, as long as that leaves enough points."""
        width, columns = self.outer[-1].extent, typical(sizes.product(index.extent for index in self.outer))
        if not self.statistics and self.registers > 1:
            self.registers *= LONG_WALK  # It holds nothing but its totals.
        while self.registers > 1 and columns < lanes * self.registers * MANY_POINTS:
            self.registers //= 2
        span = lanes * self.registers
        return width if isinstance(width, int) and 0 < width < 2 * span <= columns // MANY_POINTS else span

    def _gather_short_rows(self) -> None:
        """Finding where a point lies takes divisions, so a point should be more than a few vectors."""
        work = typical(sizes.product(map(self.count, self.inner)) * self.depth)
        if self.outer and (rows := 4 * POINT_ELEMENTS // max(work, 1)) >= FEWEST_ROWS:
            self._split(self.outer[-1], rows)

    def _keep_weights(self, target: Target) -> bool:
        """Where neighbours share a window's weights, as in a depthwise convolution, those stay in registers."""
        lane, windows = self.lane, scalars.reduces(self.body)
        if lane is None or len(self.outer) < 2 or len(windows) != 1 or self.statistics or self.interleaved:
            return False
        [window], neighbour = windows, self.outer[-2]
        taps = sizes.product(index.extent for index in window.indices)
        weights = [load for load in scalars.loads(window) if lane in load.free and neighbour not in load.free]
        if not weights or not isinstance(taps, int) or not 0 < taps <= target.registers - SPARE_REGISTERS:
            return False
        self.registers = min(self.registers, 2 if 2 * taps <= target.registers - SPARE_REGISTERS else 1)
        self.body = scalars.replace(self.body, {window: access.unrolled(window)})
        self._split(neighbour, LONGEST_ROW)
        self.lane = self._split(lane, target.lanes * self.registers)
        return True

    def _split(self, index: Index, span: int) -> Index:
        """Move `index` inside, in pieces of `span` steps. Returns the index within a piece."""
        place = self.outer.index(index)
        if isinstance(index.extent, int) and index.extent <= span:
            within = self.outer.pop(place)
        else:
            piece, within = Index(sizes.ceiling(index.extent, span)), Index(span)
            self.outer[place] = piece
            self.counts[within] = sizes.minimum(span, index.extent - piece * span)
            self._substitute(index, piece * span + within)
        self.inner.insert(0, within)
        return within


def _is_short(index: Index, lanes: int) -> bool:
    return isinstance(index.extent, int) and 4 * index.extent <= lanes


def _suits_vectors(index: Index, body: Scalar, lanes: int) -> bool:
    def reads_along(reduce: Reduce) -> bool:
        repeated = (load for load in scalars.loads(reduce) if not load.free <= reduce.free)
        return any(access.stride(load, index) in range(1, vectors.LONGEST_STEP + 1) for load in repeated)

    if _is_short(index, lanes) or index in ragged_indices(body):
        return False
    # Where a reduction runs through contiguous memory, the lanes serve it better.
    return not any(
        contiguous_index(access.coalesced(reduce), lanes) and not reads_along(reduce)
        for reduce in scalars.reduces(body)
        if index in reduce.free
    )


def _registers(body: Scalar, lane: Index, target: Target) -> int:
    """Gathers and 64-bit values take several registers as it is."""
    varying = [scalar for scalar in scalars.walk(body) if lane in scalar.free]
    steps = [access.stride(scalar, lane) for scalar in varying if isinstance(scalar, Load)]
    if any(step is not None and step not in range(vectors.LONGEST_STEP + 1) for step in steps) or any(
        isinstance(scalar, Lookup) and lane in scalar.position.free for scalar in varying
    ):
        return 1
    is_bulky = any(scalar.dtype.itemsize > scalars.F32.itemsize for scalar in varying) or not {*steps} <= {0, 1}
    return target.registers // (16 if is_bulky else 8)


def transposed_loads(body: Scalar, lane: Index, across: Index) -> Iterator[Load]:
    for load in scalars.unconditional(body):
        if isinstance(load, Load) and load.dtype.itemsize in squares.ELEMENT_BYTES and access.stride(load, across) == 1:
            step = access.stride(load, lane)
            if step is not None and step not in (0, 1) and across not in sizes.indices_in(step):
                yield load


def _transposed_index(indices: Sequence[Index], body: Scalar, lanes: int) -> Index | None:
    *others, lane = indices
    long_enough = (index for index in others if not _is_short(index, lanes))
    return next((index for index in long_enough if any(transposed_loads(body, lane, index))), None)
