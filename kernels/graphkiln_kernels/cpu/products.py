"""What the matrix-product templates share: how work is cut up, where rows lie, and how they finish."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..ir import access, scalars, sizes, storage
from ..ir.scalars import S32, Accumulated, Inside, Load, Operation, Scalar
from ..ir.sizes import Index, Shape, Size, Symbol
from ..ir.tensors import Contraction, Layout, Private, Tensor, map_over, positions
from .control import Piece, pieces, when
from .delegation import Delegated
from .dots import WORD_BYTES, Dot, widest_tile
from .kernel import TEAM_SIZE, Kernel
from .scope import Scope
from .target import CACHE_LINE, Target
from .values import Operand, Pointer, Value, at_least, select

# So many pay for each thread fetching all of the weights.
ROWS_FOR_A_THREAD = 48
# Blocks are cut into about so many for the sake of balance, or more if threads would otherwise idle.
FINEST_CUT = 3
# After so many units for each thread, one more or less makes little difference.
MANY_ROUNDS = 12


def dot_of(product: Contraction) -> Dot:
    assert isinstance(product.method, Dot)
    return product.method


def panel_width(product: Contraction, target: Target) -> int:
    """The widest tile, narrowed as far as that adds no panel."""
    columns, widest = product.column.extent, widest_tile(target) * target.lanes
    if not isinstance(columns, int) or columns == 0:
        return widest
    return math.ceil(columns / math.ceil(columns / widest) / target.lanes) * target.lanes


def tile_height(product: Contraction, target: Target) -> int:
    return dot_of(product).tallest_tile(target, panel_width(product, target))


def right_in_words(product: Contraction) -> tuple[list[Index], Scalar]:
    """The right operand's words, and the loops over them. Zeros fill the last."""
    if (group := WORD_BYTES // product.right.dtype.itemsize) == 1:
        return list(product.depth), product.right
    *taps, channel = product.depth
    right = product.right
    if sizes.remainder(channel.extent, group) != 0:
        taps, (channel, values) = [], access.join(product.depth)
        right = scalars.substitute(right, values)
    word, zero = Index(sizes.ceiling(channel.extent, group)), scalars.literal(0, right.dtype)
    places = (word.position * group + n for n in range(group))
    numbers = [scalars.inside([channel.extent - 1 - k], scalars.substitute(right, {channel: k}), zero) for k in places]
    return [*taps, word], word_of(numbers)


def with_whole_words(product: Contraction, scope: Scope) -> tuple[Contraction, Scope]:
    """Narrow numbers that lie along the depth are words already, and can be read as such in the scope returned."""
    right, (*taps, channel) = product.right, product.depth
    group = WORD_BYTES // right.dtype.itemsize
    if group == 1 or not isinstance(right, Load) or access.stride(right, channel) != 1:
        return product, scope
    start = access.offset(right) - channel
    if any(sizes.remainder(size, group) != 0 for size in (start, channel.extent)):
        return product, scope
    words = Private(dtype=S32, shape=(sizes.divide(right.tensor.element_count, group),), name="words")
    word = Index(sizes.divide(channel.extent, group))
    product = dataclasses.replace(product, depth=(*taps, word), right=Load(words, (start // group + word.position,)))
    return product, scope.with_buffer(words, Pointer(scope.buffers[right.tensor].raw, S32))


def word_of(numbers: Sequence[Scalar]) -> Scalar:
    def in_place(place: int, number: Scalar) -> Scalar:
        bits = scalars.apply(Operation.REINTERPRET, number, scalars.literal(0, storage.unsigned(number.dtype)))
        weight = scalars.literal(256 ** (place * number.dtype.itemsize), S32)
        return scalars.apply(Operation.MULTIPLY, scalars.cast(bits, S32), weight)

    return functools.reduce(
        functools.partial(scalars.apply, Operation.OR), itertools.starmap(in_place, enumerate(numbers))
    )


def plain_columns(product: Contraction, batch: Sequence[Index], target: Target) -> Load:
    """The right operand in the order that tiles read it: for each panel of columns, all of the depth, in words.

    The load is of a column's first word.
    """
    depth, word = right_in_words(product)
    indices = (*batch, *depth, product.column)
    layout = Layout(tuple(range(len(indices))), panel_width(product, target), len(batch))
    packed = map_over(indices, word, layout=layout, origins=product.origins)
    return Load(packed, (*positions(batch), *[0] * len(depth), product.column.position))


def width_of(packed: Load) -> int:
    assert packed.tensor.layout is not None
    return packed.tensor.layout.panel_width


def converted_columns(plain: Load, words: Size, routine: str, *others: Tensor, header: int = 0) -> Load:
    """Panels of a header and `words` rows. `routine` makes each, given the plain depth and the number of columns."""
    layout, shape = plain.tensor.layout, plain.tensor.shape
    assert layout is not None
    batch, width = layout.panel_depth, layout.panel_width
    converted = Delegated.of(
        routine,
        [plain.tensor, *others],
        numbers=(sizes.product(shape[batch:-1]), shape[-1]),
        units=sizes.product(shape[:batch]) * sizes.ceiling(shape[-1], width),
        shape=(*shape[:batch], header + words, shape[-1]),
        layout=Layout(tuple(range(batch + 2)), width, batch),
    )
    return Load(converted, (*plain.position[:batch], header, plain.position[-1]))


def join_rows(contraction: Contraction, rows: Sequence[Index]) -> tuple[Index, dict[Index, Size]]:
    """One index that counts through `rows` in the order that the result is stored."""
    return access.join([index for axis in contraction.order if (index := contraction.indices[axis]) in rows])


@dataclass(frozen=True)
class Rows:
    """A left operand as runs of contiguous channels: one for each row and tap, or a run of padding.

    They may be stored in a narrower type than the operand has.
    """

    load: Load
    bounds: Shape
    fill: Scalar | None  # What stands outside the bounds.
    start: Size  # A run's offset.
    taps: Sequence[Index]
    channels: Size

    @staticmethod
    def of(contraction: Contraction, row_values: Mapping[Index, Size] | None = None) -> Rows | None:
        left = scalars.substitute(contraction.left, row_values or {})
        bounds, load, fill = (left.bounds, left.value, left.otherwise) if isinstance(left, Inside) else ((), left, None)
        load = scalars.unwidened(load)
        if not isinstance(load, Load) or (fill and fill.free):
            return None
        # The run of padding is stored as the others are, which must not round it.
        if fill and fill.dtype != load.dtype and not scalars.narrowed(fill, load.dtype):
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
            table[inner.size(access.number(self.taps) * table_step)] = address


def padding_run(kernel: Kernel, rows: Rows) -> Pointer:
    padding, channel = kernel.scratch(rows.load.dtype, rows.channels), Index(rows.channels)
    with when(kernel.previous_unit < 0):
        fill = kernel.scope.evaluate(scalars.cast(rows.fill or scalars.literal(0, S32), rows.load.dtype))
        for vector in kernel.scope.vectors(channel, channel.extent):
            vector.write(padding, channel, fill)
    return padding


@contextlib.contextmanager
def depth_slices(taps: Value, words: Value, deepest: Value, grain: int) -> Iterator[tuple[Piece, Piece]]:
    """Loop over slices of the depth. Each is some whole runs, or a part of one."""
    with pieces(taps, at_least(deepest // at_least(words, 1), 1)) as some_taps, pieces(words, deepest, grain) as run:
        yield some_taps, run


class Stream(NamedTuple):
    """A right operand that is `step` words from one row to the next, and one that is needed after it."""

    words: Pointer
    step: Operand
    coming: Pointer
    coming_bytes: Operand  # In each of its rows.


@dataclass(frozen=True)
class Share:
    """The part of a batch of products that is one unit of work: a block of rows by a group of columns."""

    scope: Scope  # With the batch bound.
    first_row: Value
    row_count: Value
    tile_count: Value
    block: Index
    group: Index
    units: Size

    @staticmethod
    def of(kernel: Kernel, batch: Sequence[Index], rows: Size, tallest: Size, tile_rows: int, groups: Size) -> Share:
        others = sizes.product(index.extent for index in batch) * groups
        # A thread with rows of its own finds them in its cache from one layer to the next, and converts only those.
        # And where the rest is little and does not divide evenly among the team, the rows must.
        plenty = 0 if batch else sizes.divide(rows, ROWS_FOR_A_THREAD * TEAM_SIZE)
        uneven = sizes.minimum(sizes.remainder(others, TEAM_SIZE), sizes.maximum(MANY_ROUNDS * TEAM_SIZE - others, 0))
        multiple = 1 + (TEAM_SIZE - 1) * sizes.minimum(uneven + plenty, 1)
        fewest = sizes.ceiling(rows, tallest)
        # In a large team that would leave slivers. Fewer blocks do, if they nearly fill a whole number of rounds.
        filling = sizes.divide(sizes.round_up(FINEST_CUT * fewest * others, TEAM_SIZE), sizes.maximum(others, 1))
        blocks = sizes.minimum(sizes.minimum(sizes.round_up(fewest, multiple), filling), sizes.ceiling(rows, tile_rows))
        block, group = Index(kernel.given(blocks)), Index(kernel.given(groups))
        scope = kernel.scope.bind_all([*batch, block, group], kernel.unit)
        first, last = (scope.size(number * rows) // scope.size(block.extent) for number in (block, block + 1))
        tiles = (last - first + tile_rows - 1) // tile_rows
        return Share(scope, first, last - first, tiles, block, group, others * blocks)

    def part_of(self, panels: Size) -> tuple[Size, Size]:
        """The first of this group's panels, and how many it has."""
        scope, first, count = self.scope, Symbol("first panel"), Symbol("panels")
        start, end = (scope.size(n * panels) // scope.size(self.group.extent) for n in (self.group, self.group + 1))
        scope.known.update({first: start, count: end - start})
        return first, count

    def streaming(self, stream: Stream, depth: Value, tile: Piece) -> dict[str, Any]:
        """A tile's right operand. Between them, the block's tiles fetch as many steps again of what is coming."""
        step = (self.tile_count + stream.coming_bytes - 1) // self.tile_count
        ahead = stream.coming + tile.number * depth * step // WORD_BYTES
        return {"right": stream.words, "right_step": stream.step, "ahead": ahead, "ahead_step": step}


@dataclass(frozen=True)
class Panel:
    """The columns that one tile spans."""

    first: Size
    count: Size
    width: int
    columns: Size  # Of all the panels.

    @staticmethod
    def of(number: Size, columns: Size, width: int) -> Panel:
        return Panel(number * width, sizes.minimum(width, columns - number * width), width, columns)

    def possible_vectors(self, lanes: int) -> Sequence[int]:
        if not isinstance(self.columns, int):
            return range(1, self.width // lanes + 1)
        return sorted({self.width // lanes, (self.columns - 1) % self.width // lanes + 1})

    def vectors(self, scope: Scope) -> Value:
        return scope.size(sizes.ceiling(self.count, scope.lanes))

    def packed(self, scope: Scope, contraction: Contraction, further: Size = 0) -> Pointer:
        """Where the panel starts in a right operand that is packed already, or one that is so many panels further."""
        right = contraction.right
        assert isinstance(right, Load)
        corner = sizes.substitute(access.offset(right), {contraction.column: self.first + further * self.width})
        return scope.buffers[right.tensor] + scope.size(corner)


@dataclass(frozen=True)
class Epilogue:
    """What turns sums into stored results."""

    column: Index
    body: Scalar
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
