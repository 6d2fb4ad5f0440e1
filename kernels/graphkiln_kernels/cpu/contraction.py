"""The template for matmul and direct convolution.

A thread keeps a slice of one packed panel in its cache and streams a block of rows past it,
while it fetches the next slice.
"""

from __future__ import annotations

from ..ir import access, scalars, sizes
from ..ir.scalars import F32, S32, S64, Load
from ..ir.sizes import Index, Size
from ..ir.tensors import Contraction
from .control import loop, pieces, when
from .kernel import Kernel
from .products import WORD_BYTES, Epilogue, Panel, Rows, Share, join_rows, padding_run, panel_width
from .scope import Scope
from .tiles import LARGEST_IN_PAIRS, Tile
from .values import Pointer, Value, at_least, at_most, select

# The fewest and the most rows in a block. The fewest still pay for fetching a panel from memory.
BLOCK_ROWS = (144, 384)
# A slice's depth for each tile that will use it. With few rows, short slices keep memory busy.
DEPTH_PER_TILE = 32


def emit_contraction(tensor: Contraction, kernel: Kernel) -> Size:
    target = kernel.target
    row_index, row_values = join_rows(tensor, tensor.rows)
    rows, epilogue = Rows.of(tensor, row_values), Epilogue.of(tensor, row_values)
    assert rows is not None
    width = panel_width(tensor.column.extent, target)
    panels = sizes.ceiling(tensor.column.extent, width)
    words = sizes.divide(rows.channels * rows.load.dtype.itemsize, WORD_BYTES)
    cached_rows = sizes.divide(target.level2_bytes // 3 // WORD_BYTES, sizes.maximum(words, 1))
    tallest = sizes.minimum(sizes.maximum(cached_rows, BLOCK_ROWS[0]), BLOCK_ROWS[1])
    share = Share.of(kernel, tensor.batch, row_index.extent, tallest, panels)
    scope, panel = share.scope, Panel.of(share.panel, tensor.column.extent, width)

    table = kernel.scratch(S64, rows.tap_count * tallest)
    padding = padding_run(kernel, rows) if rows.bounds else None
    with when(kernel.starts_group(panels)), loop(share.row_count) as row:
        rows.fill_table(scope.bind(row_index, share.first_row + row), table + row, tallest, padding)

    block_sums = kernel.scratch(F32 if rows.load.dtype == F32 else S32, tallest * width)
    taps, channels = scope.size(rows.tap_count), scope.size(words)
    in_pairs = (scope.evaluate(tensor.right_peak) <= LARGEST_IN_PAIRS).to(S64) if tensor.right_peak else 0
    depth_limit = target.level2_bytes // 2 // (width * WORD_BYTES)
    deepest = at_most(share.tile_count * DEPTH_PER_TILE, depth_limit)
    expanded = None if isinstance(tensor.right, Load) else kernel.scratch(F32, depth_limit * width)
    with pieces(taps, at_least(deepest // at_least(channels, 1), 1)) as some_taps, pieces(channels, deepest) as run:
        done, depth = some_taps.first * channels + run.first, some_taps.length * run.length
        is_last = (done + depth).equals(taps * channels)
        if expanded is not None:
            _expand_slice(tensor, scope, share.panel, panel, done, depth, expanded)
        right = expanded or panel.packed(scope, tensor) + done * width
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
                **share.streaming(right, depth, width, tile),
            ).multiply(target, tile.length, panel.vectors(scope), in_pairs)
            with when(is_last), loop(tile.length) as row:
                epilogue.finish(scope.bind(row_index, first_row + row), panel, sums + row * width, kernel.result)
    return share.units


def _expand_slice(
    tensor: Contraction, scope: Scope, number: Index, panel: Panel, first: Value, depth: Value, into: Pointer
) -> None:
    """Compressed weights, as the floats of one slice. They stay in the cache, and so never cross the memory bus."""
    step, values = access.join(tensor.depth)
    within = Index(panel.width)
    weight = scalars.substitute(tensor.right, values | {tensor.column: number * panel.width + within})
    with loop(depth) as row:
        for vector in scope.bind(step, first + row).vectors(within, panel.count):
            vector.write(into + row * panel.width, within, vector.evaluate(weight))
