"""The template for matmul and direct convolution.

A thread keeps a slice of one packed panel in its cache and streams a block of rows past it,
while it fetches the next slice.
"""

from __future__ import annotations

from ..ir import sizes
from ..ir.scalars import F32, S64
from ..ir.sizes import Size
from ..ir.tensors import Contraction
from .control import loop, pieces, when
from .kernel import Kernel
from .products import Epilogue, Panel, Rows, Share, join_rows, panel_width, run_of_zeros
from .tiles import Tile
from .values import at_least, at_most, select

# The fewest and the most rows in a block. The fewest still pay for fetching a panel from memory.
BLOCK_ROWS = (144, 384)
# A slice's depth for each tile that will use it. With few rows, short slices keep memory busy.
DEPTH_PER_TILE = 48


def emit_contraction(tensor: Contraction, kernel: Kernel) -> Size:
    target = kernel.target
    row_index, row_values = join_rows(tensor, tensor.rows)
    rows, epilogue = Rows.of(tensor, row_values), Epilogue.of(tensor, row_values)
    assert rows is not None
    width = panel_width(tensor.column.extent, target)
    panels = sizes.ceiling(tensor.column.extent, width)
    cached_rows = sizes.divide(target.level2_bytes // 3 // F32.itemsize, sizes.maximum(rows.channels, 1))
    tallest = sizes.minimum(sizes.maximum(cached_rows, BLOCK_ROWS[0]), BLOCK_ROWS[1])
    share = Share.of(kernel, tensor.batch, row_index.extent, tallest, panels)
    scope, panel = share.scope, Panel.of(share.panel, tensor.column.extent, width)

    table = kernel.scratch(S64, rows.tap_count * tallest)
    zeros = run_of_zeros(kernel, rows.channels) if rows.bounds else None
    with when(kernel.starts_group(panels)), loop(share.row_count) as row:
        rows.fill_table(scope.bind(row_index, share.first_row + row), table + row, tallest, zeros)

    packed = panel.packed(scope, tensor)
    block_sums = kernel.scratch(F32, tallest * width)
    taps, channels = scope.size(rows.tap_count), scope.size(rows.channels)
    deepest = at_most(share.tile_count * DEPTH_PER_TILE, target.level2_bytes // 2 // (width * F32.itemsize))
    with pieces(taps, at_least(deepest // at_least(channels, 1), 1)) as some_taps, pieces(channels, deepest) as run:
        done, depth = some_taps.first * channels + run.first, some_taps.length * run.length
        is_last = (done + depth).equals(taps * channels)
        with pieces(share.row_count, target.tile_rows) as tile:
            # Sums that are finished at once stay in the same few cache lines.
            sums = block_sums + select(is_last & done.equals(0), 0, tile.first * width)
            first_row = share.first_row + tile.first
            with when(is_last), loop(tile.length) as row:
                epilogue.prefetch(scope.bind(row_index, first_row + row), panel, kernel.result)
            Tile(
                left=table + some_taps.first * scope.size(tallest) + tile.first,
                left_step=scope.size(tallest),
                taps=some_taps.length,
                offset=run.first,
                depth=run.length,
                sums=sums,
                sums_step=width,
                accumulate=done,
                **share.streaming(packed + done * width, depth, width, tile),
            ).multiply(target, tile.length, panel.vectors(scope))
            with when(is_last), loop(tile.length) as row:
                epilogue.finish(scope.bind(row_index, first_row + row), panel, sums + row * width, kernel.result)
    return share.units
