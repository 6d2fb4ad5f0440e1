"""The template for matmul and direct convolution.

A thread keeps a slice of one packed panel in its cache and streams a block of rows past it,
while it fetches the next slice.
"""

from __future__ import annotations

from ..ir import access, scalars, sizes
from ..ir.scalars import Load
from ..ir.sizes import Index, Size, Symbol
from ..ir.tensors import Contraction, Layout, map_over
from .control import loop, pieces, when
from .dots import WORD_BYTES
from .feeds import InPlace
from .kernel import Kernel
from .maps import Nest
from .methods import feed_for
from .products import Epilogue, Panel, Rows, Share, dot_of, join_rows, panel_width, right_in_words, with_whole_words
from .scope import Scope
from .tiles import Tile
from .values import Pointer, Value, at_least, at_most, select

# The fewest and the most rows in a block. The fewest still pay for fetching a panel from memory.
BLOCK_ROWS = (144, 384)
# A slice's depth for each tile that will use it. With few rows, short slices keep memory busy.
DEPTH_PER_TILE = 32


def emit_contraction(tensor: Contraction, kernel: Kernel) -> Size:
    target, dot = kernel.target, dot_of(tensor)
    row_index, row_values = join_rows(tensor, tensor.rows)
    epilogue, width = Epilogue.of(tensor, row_values), panel_width(tensor, target)
    panels = sizes.ceiling(tensor.column.extent, width)
    tallest = _tallest_block(tensor, row_index.extent, target.level2_bytes)
    feed = feed_for(tensor, row_values, kernel, tallest)
    share = Share.of(kernel, tensor.batch, row_index.extent, tallest, feed.tile_rows, panels)
    scope, panel = share.scope, Panel.of(share.panel, tensor.column.extent, width)
    with when(kernel.starts_group(panels)), loop(share.row_count) as row:
        feed.fill(scope.bind(row_index, share.first_row + row), row)

    block_sums = kernel.scratch(dot.sums, tallest * width)
    taps, channels = scope.size(feed.taps), scope.size(feed.words)
    depth_limit = target.level2_bytes // 2 // (width * WORD_BYTES)
    deepest = at_most(share.tile_count * DEPTH_PER_TILE, depth_limit)
    with (
        pieces(taps, at_least(deepest // at_least(channels, 1), 1)) as some_taps,
        pieces(channels, deepest, feed.grain) as run,
    ):
        done, depth = some_taps.first * channels + run.first, some_taps.length * run.length
        is_last = (done + depth).equals(taps * channels)
        if is_packed(tensor):
            right = panel.packed(scope, tensor) + done * width
            coming = right + depth * width
        else:
            right = _pack_slice(tensor, kernel, scope, panel, done, depth, depth_limit)
            coming = _next_matrix(tensor, scope, right) + (scope.size(panel.first) * taps * channels + done * width)
        with pieces(share.row_count, feed.tile_rows) as tile:
            # Sums that are finished at once stay in the same few cache lines.
            sums = block_sums + select(is_last & done.equals(0), 0, tile.first * width)
            first_row = share.first_row + tile.first
            with when(is_last), loop(tile.length) as row:
                epilogue.prefetch(scope.bind(row_index, first_row + row), panel, kernel.result)
            call = Tile(
                left=feed.table + some_taps.first * scope.size(tallest) + tile.first,
                left_step=scope.size(tallest),
                taps=some_taps.length,
                offset=run.first,
                depth=run.length,
                sums=sums,
                sums_step=width,
                accumulate=done,
                **share.streaming(right, depth, width, tile, coming),
            )
            feed.multiply(scope, call, tile.length, panel)
            with when(is_last), loop(tile.length) as row:
                feed.restore(scope, tile.first + row, panel, sums + row * width)
                epilogue.finish(scope.bind(row_index, first_row + row), panel, sums + row * width, kernel.result)
    return share.units


def _tallest_block(tensor: Contraction, row_count: Size, cache_bytes: int) -> Size:
    # Neighbouring rows of a convolution share their taps, unless they are copied.
    in_place = InPlace.suits(tensor) and Rows.of(tensor)
    length = in_place.channels if in_place else sizes.product(index.extent for index in tensor.depth)
    cached = sizes.divide(cache_bytes // 3 // dot_of(tensor).left.itemsize, sizes.maximum(length, 1))
    tallest = sizes.minimum(sizes.maximum(cached, BLOCK_ROWS[0]), BLOCK_ROWS[1])
    return sizes.minimum(tallest, sizes.maximum(row_count, 1))


def _next_matrix(tensor: Contraction, scope: Scope, otherwise: Pointer) -> Pointer:
    """Where the next of a batch of variable operands starts. The units of this one fetch it between them."""
    loads = [load for load in scalars.loads(tensor.right) if {tensor.column} <= load.free <= tensor.right.free]
    if not loads or not tensor.batch:
        return otherwise
    corner = {tensor.batch[-1]: tensor.batch[-1] + 1, **dict.fromkeys([*tensor.depth, tensor.column], 0)}
    start = scope.buffers[loads[0].tensor] + scope.size(sizes.substitute(access.offset(loads[0]), corner))
    return Pointer(start.raw, otherwise.dtype)


def is_packed(tensor: Contraction) -> bool:
    right = tensor.right
    return (
        isinstance(right, Load)
        and bool(right.tensor.layout and right.tensor.layout.panel_width)
        and (right.dtype.itemsize == WORD_BYTES)
    )


def _pack_slice(
    tensor: Contraction, kernel: Kernel, scope: Scope, panel: Panel, first: Value, depth: Value, deepest: int
) -> Pointer:
    """The words of one slice, from a variable or from compressed weights. They never leave the cache."""
    tensor, scope = with_whole_words(tensor, scope)
    loops, word = right_in_words(tensor)
    joined, values = access.join(loops)
    start, step, within = Symbol("slice start"), Index(Symbol("slice depth")), Index(panel.count)
    word = scalars.substitute(
        scalars.substitute(word, values), {joined: start + step, tensor.column: panel.first + within}
    )
    nest = Nest.of(map_over([step, within], word, layout=Layout((0, 1), panel.width)), kernel)
    words = kernel.scratch(word.dtype, deepest * panel.width)
    assert isinstance(step.extent, Symbol)
    nest.emit_whole(scope.bind(start, first).bind(step.extent, depth), words)
    return words
