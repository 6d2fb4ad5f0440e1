"""What the matrix-product templates share: how work is cut up, where rows lie, and how they finish."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..ir import access, scalars, sizes
from ..ir.scalars import F32, S32, U8, Accumulated, Inside, Load, Operation
from ..ir.sizes import Index, Shape, Size
from ..ir.tensors import Contraction, Layout, Map, map_over
from .control import Piece, when
from .kernel import TEAM_SIZE, Kernel
from .scope import Scope
from .target import CACHE_LINE, Target
from .values import Pointer, Value, at_most, select

WORD_BYTES = 4


def panel_width(columns: Size, target: Target) -> int:
    """The widest tile, narrowed as far as that adds no panel."""
    widest = target.tile_vectors * target.lanes
    if not isinstance(columns, int) or columns == 0:
        return widest
    return math.ceil(columns / math.ceil(columns / widest) / target.lanes) * target.lanes


def packed_right(contraction: Contraction, batch: Sequence[Index], target: Target) -> tuple[Map, Shape]:
    """The right operand in the order that tiles read it: for each panel of columns, all of the depth, in words.

    Also gives the position of the word that holds the operand's current element.
    """
    *taps, channel = contraction.depth
    body, word, place = contraction.right, channel, channel.position
    if (group := WORD_BYTES // body.dtype.itemsize) > 1:
        word, place = Index(sizes.divide(channel.extent, group)), sizes.divide(channel, group)
        parts = (scalars.substitute(body, {channel: word.position * group + n}) for n in range(group))
        body = functools.reduce(functools.partial(scalars.apply, Operation.OR), map(_byte_in_word, parts, range(group)))
    indices = (*batch, *taps, word, contraction.column)
    layout = Layout(tuple(range(len(indices))), panel_width(contraction.column.extent, target), len(batch))
    packed = map_over(indices, body, layout=layout, origins=contraction.origins)
    return packed, (*packed.position[:-2], place, contraction.column.position)


def _byte_in_word(byte: scalars.Scalar, place: int) -> scalars.Scalar:
    widened = scalars.cast(scalars.cast(byte, U8), S32)
    return scalars.apply(Operation.MULTIPLY, widened, scalars.literal(256**place, S32))


def join_rows(contraction: Contraction, rows: Sequence[Index]) -> tuple[Index, dict[Index, Size]]:
    """One index that counts through `rows` in the order that the result is stored."""
    return access.join([index for axis in contraction.order if (index := contraction.indices[axis]) in rows])


@dataclass(frozen=True)
class Rows:
    """A left operand as runs of contiguous channels: one for each row and tap, or a run of padding."""

    load: Load
    bounds: Shape
    fill: scalars.Scalar | None  # What stands outside the bounds.
    start: Size  # A run's offset.
    taps: Sequence[Index]
    channels: Size

    @staticmethod
    def of(contraction: Contraction, row_values: Mapping[Index, Size] | None = None) -> Rows | None:
        left = scalars.substitute(contraction.left, row_values or {})
        match left:
            case Load() as load:
                bounds: Shape = ()
                fill = None
            case Inside(bounds, Load() as load, fill) if not fill.free:
                pass
            case _:
                return None
        depth, values = access.coalesce(contraction.depth, left)
        *taps, channel = depth or [Index(1)]
        start = sizes.substitute(access.offset(load), values) - channel.position
        bounds = tuple(sizes.substitute(bound, values) for bound in bounds)
        if any(channel in sizes.indices_in(size) for size in (start, *bounds)):
            return None
        return Rows(load, bounds, fill, start, taps, channel.extent)

    @property
    def tap_count(self) -> Size:
        return sizes.product(index.extent for index in self.taps)

    def fill_table(self, scope: Scope, table: Pointer, table_step: Size, padding: Pointer | None) -> None:
        """The addresses of the current row's runs."""
        with scope.loops(self.taps) as inner:
            address = (scope.buffers[self.load.tensor] + inner.size(self.start)).address
            if padding is not None:
                address = select(inner.all_nonnegative(self.bounds), address, padding.address)
            tap = sizes.flatten(tuple(self.taps), tuple(index.extent for index in self.taps))
            table[inner.size(tap * table_step)] = address


def padding_run(kernel: Kernel, rows: Rows) -> Pointer:
    padding, channel = kernel.scratch(rows.load.dtype, rows.channels), Index(rows.channels)
    with when(kernel.previous_unit < 0):
        fill = kernel.scope.evaluate(rows.fill or scalars.literal(0, rows.load.dtype))
        for vector in kernel.scope.vectors(channel, channel.extent):
            vector.write(padding, channel, fill)
    return padding


@dataclass(frozen=True)
class Share:
    """The part of a batch of products that is one unit of work: a block of rows by a group of columns."""

    scope: Scope  # With the batch bound.
    first_row: Value
    row_count: Value
    tile_count: Value
    panel: Index
    units: Size

    @staticmethod
    def of(kernel: Kernel, batch: Sequence[Index], rows: Size, tallest: Size, panels: Size) -> Share:
        others = sizes.product(index.extent for index in batch) * panels
        # Where the rest does not divide evenly among the team, the rows must.
        multiple = 1 + (TEAM_SIZE - 1) * sizes.minimum(sizes.remainder(others, TEAM_SIZE), 1)
        fewest = sizes.ceiling(rows, tallest)
        blocks = sizes.minimum(sizes.round_up(fewest, multiple), sizes.ceiling(rows, kernel.target.tile_rows))
        block, panel = Index(blocks), Index(panels)
        scope = kernel.scope.bind_all([*batch, block, panel], kernel.unit)
        first, last = (scope.size(number * rows) // scope.size(blocks) for number in (block, block + 1))
        tiles = (last - first + kernel.target.tile_rows - 1) // kernel.target.tile_rows
        return Share(scope, first, last - first, tiles, panel, others * blocks)

    def streaming(self, right: Pointer, depth: Value, width: int, tile: Piece) -> dict[str, Any]:
        """A tile's right operand. Between them, the block's tiles fetch as much again of what follows it."""
        row_bytes = width * F32.itemsize
        step = at_most((self.tile_count + row_bytes - 1) // self.tile_count, row_bytes // 2)
        ahead = right + depth * width + tile.number * depth * step // F32.itemsize
        return {"right": right, "right_step": width, "ahead": ahead, "ahead_step": step}


@dataclass(frozen=True)
class Panel:
    """The columns that one tile spans."""

    first: Size
    count: Size
    width: int

    @staticmethod
    def of(number: Index, columns: Size, width: int) -> Panel:
        return Panel(number * width, sizes.minimum(width, columns - number * width), width)

    def vectors(self, scope: Scope) -> Value:
        return scope.size(sizes.ceiling(self.count, scope.lanes))

    def packed(self, scope: Scope, contraction: Contraction) -> Pointer:
        """Where the panel starts in a right operand that is packed already."""
        right = contraction.right
        assert isinstance(right, Load)
        corner = {contraction.column: self.first, **dict.fromkeys(contraction.depth, 0)}
        return scope.buffers[right.tensor] + scope.size(sizes.substitute(access.offset(right), corner))


@dataclass(frozen=True)
class Epilogue:
    """What turns sums into stored results."""

    column: Index
    body: scalars.Scalar
    offset: Size

    @staticmethod
    def of(contraction: Contraction, row_values: Mapping[Index, Size]) -> Epilogue:
        offset = sizes.substitute(contraction.offset(contraction.position), row_values)
        return Epilogue(contraction.column, scalars.substitute(contraction.epilogue, row_values), offset)

    def finish(self, scope: Scope, panel: Panel, sums: Pointer, result: Pointer) -> None:
        """One row of a panel."""
        start = scope.size(panel.first)
        if panel.count == panel.width:
            # As one long vector, LLVM interleaves the parts, and each hides the others' latency.
            scope = dataclasses.replace(scope, lanes=panel.width)
        for vector in scope.vectors(self.column, panel.count, start):
            assert vector.lane is not None
            total = (sums + (vector.lane.first - start)).load(scope.lanes)
            vector.write(result, self.offset, vector.bind(Accumulated(sums.dtype), total).evaluate(self.body))

    def prefetch(self, scope: Scope, panel: Panel, result: Pointer) -> None:
        """Ask for the lines that `finish` will touch, so that they come while the tile multiplies."""
        streams = [(result, self.offset)] + [
            (scope.buffers[load.tensor], access.offset(load))
            for load in scalars.loads(self.body)
            if {self.column} < load.free <= self.body.free
        ]
        for pointer, offset in streams:
            if sizes.stride(offset, self.column) == 1:
                start = pointer + scope.size(sizes.substitute(offset, {self.column: panel.first}))
                for element in range(0, panel.width, CACHE_LINE // pointer.dtype.itemsize):
                    (start + element).prefetch()
