"""How a block of the left operand's rows reaches the tiles: where it lies, or through a copy in scratch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ..ir import access, scalars, sizes
from ..ir.scalars import S32, S64
from ..ir.sizes import Index, Size
from ..ir.tensors import Contraction
from .control import loop
from .dots import WORD_BYTES, Dot
from .kernel import Kernel
from .products import Panel, Rows, dot_of, padding_run, tile_height
from .scope import Scope
from .target import CACHE_LINE
from .tiles import Tile, tiles_for
from .values import Operand, Pointer, Value, select


@dataclass
class Feed:
    """A table with room for `height` rows. Each row has `taps` runs, and each of those has `words`."""

    product: Contraction
    row_values: Mapping[Index, Size]
    kernel: Kernel
    height: Size

    # The depth may be cut only at multiples of so many words.
    grain = 1

    def __post_init__(self) -> None:
        self.dot = dot_of(self.product)
        self.tile_rows = tile_height(self.product, self.kernel.target)
        self.taps, self.words = self._prepare()
        self.table = self.kernel.scratch(S64, self.taps * self.height)

    def _prepare(self) -> tuple[Size, Size]:
        raise NotImplementedError

    def words_for(self, length: Size) -> Size:
        return sizes.ceiling(length, self.dot.numbers_in_word)

    def fill(self, scope: Scope, row: Value) -> None:
        """Make the row that `scope` is at the one with this number."""
        raise NotImplementedError

    def prefetch(self, scope: Scope) -> None:
        """Ask for a row that is one run. It need not exist."""
        if (rows := Rows.of(self.product, self.row_values)) and not rows.taps:
            start, line = (
                scope.buffers[rows.load.tensor] + scope.size(rows.start),
                CACHE_LINE // rows.load.dtype.itemsize,
            )
            with loop(scope.size(rows.channels), step=line) as channel:
                (start + channel).prefetch()

    def multiply(self, scope: Scope, tile: Tile, rows: Operand, panel: Panel) -> None:
        tiles = tiles_for(scope, self.dot, panel)
        if self.product.shortcut:
            tiles = select(scope.evaluate(self.product.shortcut), tiles_for(scope, Dot.SMALL_BYTE, panel), tiles)
        tile.multiply(tiles, rows)

    def row_at(self, scope: Scope, place: Value) -> Value:
        """The number of the row that is at a place in the table."""
        return place

    def restore(self, scope: Scope, place: Value, panel: Panel, sums: Pointer) -> None:
        """Turn what the tiles left for one row into the sums of products."""


class InPlace(Feed):
    @staticmethod
    def suits(product: Contraction) -> bool:
        dot, rows = dot_of(product), Rows.of(product)
        if rows is None or rows.load.dtype != dot.left:
            return False
        return sizes.remainder(rows.channels, dot.numbers_in_word) == 0

    def _prepare(self) -> tuple[Size, Size]:
        rows = Rows.of(self.product, self.row_values)
        assert rows is not None
        self._rows, self._padding = rows, padding_run(self.kernel, rows) if rows.bounds else None
        return rows.tap_count, sizes.divide(rows.channels, self.dot.numbers_in_word)

    def fill(self, scope: Scope, row: Value) -> None:
        self._rows.fill_table(scope, self.table + row, self.height, self._padding)


class Copied(Feed):
    """For rows that must be computed, or that end in the middle of a word."""

    def _prepare(self) -> tuple[Size, Size]:
        self.length = self.product.term_count
        self._left = scalars.substitute(self.product.left, self.row_values)
        words = self.words_for(self.length)
        # An odd number of lines apart, a tile's rows fall into different cache sets. That leaves a line spare.
        line = CACHE_LINE // WORD_BYTES
        self._step = sizes.round_up(words, 2 * line) + line
        self._copies = self.kernel.scratch(S32, self.height * self._step)
        return 1, words

    def fill(self, scope: Scope, row: Value) -> None:
        copy = self._copies + row * scope.size(self._step)
        self.table[row] = copy.address
        self._write(scope, row, copy)

    def _write(self, scope: Scope, row: Value, copy: Pointer) -> None:
        copy[scope.size(sizes.maximum(self.words - 1, 0))] = 0
        self._evaluate(scope, Pointer(copy.raw, self._left.dtype))

    def _evaluate(self, scope: Scope, into: Pointer) -> None:
        depth, values = access.coalesce(self.product.depth, self._left)
        *taps, channel = depth = depth or [Index(1)]
        value, place = scalars.substitute(self._left, values), access.number(depth)
        with scope.loops(taps) as inner:
            for vector in inner.vectors(channel, channel.extent):
                vector.write(into, place, vector.evaluate(value))


class Converted(Copied):
    """For rows that a routine rewrites. It reads them as one run of f32."""

    def _prepare(self) -> tuple[Size, Size]:
        rows = Rows.of(self.product, self.row_values)
        self._run = rows if rows and rows.load.dtype == scalars.F32 and not rows.taps and not rows.bounds else None
        found = super()._prepare()
        self._spelled_out = self.kernel.scratch(scalars.F32, 0 if self._run else self.length)
        return found

    def _floats(self, scope: Scope) -> Pointer:
        if self._run:
            return scope.buffers[self._run.load.tensor] + scope.size(self._run.start)
        self._evaluate(scope, self._spelled_out)
        return self._spelled_out
