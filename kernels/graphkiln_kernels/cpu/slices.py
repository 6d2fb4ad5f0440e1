"""How the right operand reaches the tiles: a slice of its depth at a time, for a group of panels side by side."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

from ..ir import access, scalars, sizes
from ..ir.scalars import F32, Load
from ..ir.sizes import Index, Size, Symbol
from ..ir.tensors import Contraction, Layout, map_over
from . import halving
from .control import Piece, call_named, loop, when
from .dots import WORD_BYTES
from .kernel import Kernel
from .maps import Nest
from .products import Panel, Stream, panel_width, right_in_words, with_whole_words
from .scope import Scope
from .target import CACHE_LINE
from .values import Pointer, Value, at_least, at_most, constant, select

# A slice's depth, over all of its panels, for each tile that will use it. With few rows, short slices keep memory busy.
DEPTH_PER_TILE, SHALLOWEST_SLICE = 40, 4
# Where each row of the result is on a page of its own, shallow panels go side by side up to this depth in all.
SHALLOW_WORDS, PAGE_WORDS = 256, 1024
# A variable is read in long runs too, as far as the sums of a block take at most this part of the cache.
SUMS_SHARE = 16
# For so few tiles, packing costs more than it saves.
FEW_TILES = 6
# Such a slice stays in the first cache, widened or not.
HALVED_SLICE_BYTES = 24 << 10


class Cut(NamedTuple):
    """The words and the panels that a slice has, and how many tiles will use it."""

    first_word: Value
    depth: Value
    is_last: Value
    first_panel: Size
    panels: Size
    tiles: Value


@dataclass
class Slices:
    """Of panels that were packed before the kernel ran. Each is `words` deep."""

    product: Contraction
    kernel: Kernel
    words: Size

    # Slices that are the same for any number of rows may each be summed apart, which rounds less than one long sum.
    are_fixed = False

    def __post_init__(self) -> None:
        self.width = panel_width(self.product, self.kernel.target)
        self.deepest = self.kernel.target.level2_bytes // 2 // (self.width * WORD_BYTES)

    def most_panels(self, rows: Size) -> Size:
        """In a group, for a block of so many rows."""
        if sizes.is_nonnegative(PAGE_WORDS - self.product.column.extent):
            return 1
        return sizes.maximum(sizes.divide(SHALLOW_WORDS, sizes.maximum(self.words, 1)), 1)

    def depth_for(self, tiles: Value, panels: Value) -> Value:
        if self.are_fixed:
            return constant(self.deepest)
        return at_most(at_least(tiles * DEPTH_PER_TILE // panels, SHALLOWEST_SLICE), constant(self.deepest) // panels)

    def load(self, scope: Scope, cut: Cut) -> None:
        """Make this the slice that the other methods speak of."""
        self._cut = cut

    def stream(self, scope: Scope, panel: Panel) -> Stream:
        cut, start = self._cut, panel.packed(scope, self.product)
        words = start + cut.first_word * self.width
        coming = panel.packed(scope, self.product, further=cut.panels).where(
            cut.is_last, words + cut.depth * self.width
        )
        return Stream(words, self.width, coming, self.width * WORD_BYTES)

    def prefetch(self, scope: Scope, panel: Panel, tile: Piece) -> None:
        """This tile's share of the next slice, where that is not one run for the tile itself to fetch."""


class Halved(Slices):
    """Of panels that may hold their words in half the bytes."""

    are_fixed = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.deepest = HALVED_SLICE_BYTES // (self.width * WORD_BYTES)

    def most_panels(self, rows: Size) -> Size:
        return 1

    def load(self, scope: Scope, cut: Cut) -> None:
        super().load(scope, cut)
        start = Panel.of(cut.first_panel, self.product.column.extent, self.width).packed(scope, self.product)
        self._form, self._halves = halving.form_of(start, self.width), start + cut.first_word * self.width // 2
        self._widened = self.kernel.scratch(F32, self.deepest * self.width)
        with when(self._form > 0):
            call_named(halving.widen(), self._form, self._halves, cut.depth * self.width, self._widened)

    def stream(self, scope: Scope, panel: Panel) -> Stream:
        whole, cut, is_halved = super().stream(scope, panel), self._cut, self._form > 0
        below = (self._halves + cut.depth * self.width // 2).where(is_halved, whole.coming)
        return Stream(
            self._widened.where(is_halved, whole.words),
            self.width,
            (whole.coming + -self.width).where(cut.is_last, below),  # The next panel starts with its header.
            select(is_halved, self.width * WORD_BYTES // 2, whole.coming_bytes),
        )


class Unpacked(Slices):
    """Of a variable, or of compressed weights. Each is packed as it is needed, and never leaves the cache."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.deepest //= 2  # What it is packed from takes room too.
        product, scope = with_whole_words(self.product, self.kernel.scope)
        loops, word = right_in_words(product)
        self._step, values = access.join(loops)
        self._word, self._buffers, self._column = scalars.substitute(word, values), scope.buffers, product.column
        # The loads that are plain matrices, with their strides down the depth and along the columns.
        self._matrices: dict[Load, tuple[Size, Size]] = {}
        for load in scalars.loads(self._word):
            down, along = access.stride(load, self._step), access.stride(load, self._column)
            if down and along and 1 in (down, along) and load.free <= word.free | {self._step}:
                self._matrices[load] = down, along
        self._lies_in_rows = {along for _, along in self._matrices.values()} == {1}

    def most_panels(self, rows: Size) -> Size:
        fitting = sizes.divide(self.kernel.target.level2_bytes // SUMS_SHARE // (self.width * WORD_BYTES), rows)
        return sizes.maximum(fitting, super().most_panels(rows)) if self._lies_in_rows else 1

    @property
    def _may_stay(self) -> bool:
        """Whether tiles could read it where it lies. They read whole vectors, so a ragged panel never stays."""
        return self._lies_in_rows and self._word in self._matrices and self._word.dtype == F32

    def load(self, scope: Scope, cut: Cut) -> None:
        super().load(scope, cut)
        first, depth, staying = Symbol("slice start"), Symbol("slice depth"), Symbol("panels that stay")
        columns = sizes.minimum(cut.panels * self.width, self._column.extent - cut.first_panel * self.width)
        self._staying = (
            select(cut.tiles <= FEW_TILES, scope.size(columns) // self.width, 0) if self._may_stay else constant(0)
        )
        skipped = staying * self.width * self._may_stay
        step, column = Index(depth), Index(columns - skipped)
        place = {self._step: first + step, self._column: cut.first_panel * self.width + skipped + column}
        packed = map_over([step, column], scalars.substitute(self._word, place), layout=Layout((0, 1), self.width))
        nest, self._packed = Nest.of(packed, self.kernel), self.kernel.scratch(packed.dtype, self.deepest * self.width)
        scope = scope.bind(first, cut.first_word).bind(depth, cut.depth).bind(staying, self._staying)
        nest.emit_whole(dataclasses.replace(scope, buffers=self._buffers), self._packed)

    def _at(self, scope: Scope, load: Load, word: Value, column: Size, matrices_on: int = 0) -> Pointer:
        moved = {self._column: column} | {index: index + matrices_on for index in self.product.batch[-1:]}
        return self._buffers[load.tensor] + scope.bind(self._step, word).size(
            sizes.substitute(access.offset(load), moved)
        )

    def stream(self, scope: Scope, panel: Panel) -> Stream:
        before = scope.size(panel.first - self._cut.first_panel * self.width) - self._staying * self.width
        packed = self._packed + before * self._cut.depth
        if not self._may_stay:
            return Stream(packed, self.width, packed, 0)
        [(load, (down, _))], stays = self._matrices.items(), before < 0
        words = self._at(scope, load, self._cut.first_word, panel.first).where(stays, packed)
        return Stream(words, select(stays, scope.size(down), self.width), packed, 0)

    def prefetch(self, scope: Scope, panel: Panel, tile: Piece) -> None:
        """In the order of memory, which is quicker than that in which tiles will read it."""
        cut, top = self._cut, constant(0)
        first, span = cut.first_panel * self.width, cut.panels * self.width
        call = tile.number * scope.size(cut.panels) + scope.size(panel.first - first) // self.width
        is_last_group = scope.size(first + span) >= scope.size(self._column.extent)
        for load, (down, along) in self._matrices.items():
            # After its last slice, a thread goes on to the next group, or to the first of the next matrix.
            next_group = self._at(scope, load, top, 0, matrices_on=1).where(
                is_last_group, self._at(scope, load, top, first + span)
            )
            start = next_group.where(cut.is_last, self._at(scope, load, cut.first_word + cut.depth, first))
            # It lies in runs, which are fetched in parts as long as a panel is wide.
            parts = scope.size(cut.panels) if along == 1 else (cut.depth + self.width - 1) // self.width
            share = (cut.tiles + (cut.depth if along == 1 else parts * self.width) - 1) // cut.tiles
            with loop((call + 1) * share, start=call * share) as part:
                place = start + (part // parts * scope.size(down if along == 1 else along) + part % parts * self.width)
                for element in range(0, self.width, CACHE_LINE // start.dtype.itemsize):
                    (place + element).prefetch()


def slices_for(product: Contraction, kernel: Kernel, words: Size) -> Slices:
    right = product.right
    if (
        isinstance(right, Load)
        and right.tensor.layout
        and right.tensor.layout.panel_width
        and right.dtype.itemsize == WORD_BYTES
    ):
        return (Halved if halving.has_header(right) else Slices)(product, kernel, words)
    return Unpacked(product, kernel, words)
