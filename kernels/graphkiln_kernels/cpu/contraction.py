"""The template for matmul and direct convolution.

A thread keeps a slice of the right operand in its cache and streams a block of rows past it,
while it fetches the next slice.
"""

from __future__ import annotations

from ..ir import sizes
from ..ir.sizes import Index, Size
from ..ir.tensors import Contraction
from .control import loop, pieces, when
from .feeds import InPlace
from .kernel import TEAM_SIZE, Kernel
from .methods import feed_for
from .products import Epilogue, Panel, Rows, Share, depth_slices, dot_of, join_rows
from .scope import Scope
from .slices import Cut, slices_for
from .tiles import Tile
from .values import Value, select

# The fewest and the most rows in a block. The fewest still pay for fetching a panel from memory.
BLOCK_ROWS = (144, 384)
MOST_PANELS = 16
UNITS_FOR_A_THREAD = 2


def emit_contraction(tensor: Contraction, kernel: Kernel) -> Size:
    row_index, row_values = join_rows(tensor, tensor.rows)
    tallest = _tallest_block(tensor, row_index.extent, kernel.target.level2_bytes)
    feed, epilogue = feed_for(tensor, row_values, kernel, tallest), Epilogue.of(tensor, row_values)
    slices = slices_for(tensor, kernel, feed.taps * feed.words)
    width, columns = slices.width, tensor.column.extent
    panels = sizes.ceiling(columns, width)
    most_panels = sizes.minimum(sizes.minimum(slices.most_panels(tallest), MOST_PANELS), panels)
    groups = _group_count(tensor, sizes.ceiling(row_index.extent, tallest), panels, most_panels)
    share = Share.of(kernel, tensor.batch, row_index.extent, tallest, feed.tile_rows, groups)
    scope, (first_panel, panel_count) = share.scope, share.part_of(panels) if most_panels != 1 else (share.group, 1)
    with when(kernel.starts_group(share.group.extent)), loop(share.row_count) as row:
        feed.fill(scope.bind(row_index, share.first_row + row), row)

    def at_row(inner: Scope, place: Value) -> Scope:
        return inner.bind(row_index, share.first_row + feed.row_at(inner, place))

    block_sums = kernel.scratch(feed.dot.sums, tallest * width * most_panels)
    taps, channels, side_by_side = scope.size(feed.taps), scope.size(feed.words), Index(panel_count)
    deepest = slices.depth_for(share.tile_count, scope.size(panel_count))
    with depth_slices(taps, channels, deepest, feed.grain) as (some_taps, run):
        done, depth = some_taps.first * channels + run.first, some_taps.length * run.length
        is_last = (done + depth).equals(taps * channels)
        slices.load(scope, Cut(done, depth, is_last, first_panel, panel_count, share.tile_count))
        with pieces(share.row_count, feed.tile_rows) as tile, scope.loops([side_by_side]) as inner:
            panel = Panel.of(first_panel + side_by_side.position, columns, width)
            # Sums that are finished at once stay in the same few cache lines.
            place = tile.first * scope.size(panel_count) + tile.length * inner.size(side_by_side)
            sums = block_sums + select(is_last & done.equals(0), 0, place * width)
            slices.prefetch(inner, panel, tile)
            with when(is_last), loop(tile.length) as row:
                epilogue.prefetch(at_row(inner, tile.first + row), panel, kernel.result)
            call = Tile(
                left=feed.table + some_taps.first * scope.size(tallest) + tile.first,
                left_step=scope.size(tallest),
                taps=some_taps.length,
                offset=run.first,
                depth=run.length,
                sums=sums,
                sums_step=width,
                accumulate=-done if slices.are_fixed else done,
                **share.streaming(slices.stream(inner, panel), depth, tile),
            )
            feed.multiply(inner, call, tile.length, panel)
            with when(is_last), loop(tile.length) as row:
                feed.restore(inner, tile.first + row, panel, sums + row * width)
                epilogue.finish(at_row(inner, tile.first + row), panel, sums + row * width, kernel.result)
    return share.units


def _group_count(tensor: Contraction, blocks: Size, panels: Size, most_panels: Size) -> Size:
    """The fewest that divide evenly among the team."""
    if most_panels == 1:
        return panels
    others = sizes.maximum(sizes.product(index.extent for index in tensor.batch) * blocks, 1)
    each = sizes.maximum(sizes.ceiling(sizes.ceiling(panels, most_panels) * others, TEAM_SIZE), UNITS_FOR_A_THREAD)
    return sizes.minimum(sizes.ceiling(each * TEAM_SIZE, others), panels)


def _tallest_block(tensor: Contraction, row_count: Size, cache_bytes: int) -> Size:
    # Neighbouring rows of a convolution share their taps, unless they are copied.
    in_place = InPlace.suits(tensor) and Rows.of(tensor)
    length = in_place.channels if in_place else tensor.term_count
    cached = sizes.divide(cache_bytes // 3 // dot_of(tensor).left.itemsize, sizes.maximum(length, 1))
    tallest = sizes.minimum(sizes.maximum(cached, BLOCK_ROWS[0]), BLOCK_ROWS[1])
    return sizes.minimum(tallest, sizes.maximum(row_count, 1))
