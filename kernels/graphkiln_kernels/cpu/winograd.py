"""The template for convolutions by Winograd's method.

A patch of the input is turned into points, each point is one matrix product over the channels, and the products are
turned back into a patch of results. For a 3x3 window that is a quarter of the multiplications, over weights that are
four times as large.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..ir import access, sizes
from ..ir.guesses import typical
from ..ir.scalars import F32, S64
from ..ir.sizes import Index, Size
from ..ir.tensors import Contraction
from .control import Piece, call_named, loop, pieces, stack, when
from .dots import WORD_BYTES, Dot, widest_tile
from .kernel import Kernel
from .products import Epilogue, Panel, Rows, Share, Stream, depth_slices, padding_run, panel_width, tile_height
from .scope import Scope
from .target import CACHE_LINE, Target
from .tiles import Tile, tiles_for
from .toom_cook import Filter, transform_input, transform_output
from .values import Pointer, select

# The fewest and the most patches in a block.
BLOCK_PATCHES = (30, 48)
FEW_PANELS = 2


@dataclass(frozen=True, eq=False, kw_only=True)
class Winograd(Contraction):
    """Each of the rows `spatial` has a filter. `left` is the padded input, at the indices of `reach` in their place."""

    filters: tuple[Filter, ...]
    spatial: tuple[Index, ...]
    reach: tuple[Index, ...]
    direct_depth: Size  # The terms of each sum, by the definition.

    @property
    def bound_indices(self) -> tuple[Index, ...]:
        return (*super().bound_indices, *self.reach)

    @property
    def points(self) -> int:
        return math.prod(each.span for each in self.filters)


def emit_winograd(tensor: Winograd, kernel: Kernel) -> Size:
    target, points, rows = kernel.target, tensor.points, Rows.of(tensor)
    assert rows is not None
    grid = [Index(sizes.ceiling(row.extent, f.side)) for row, f in zip(tensor.spatial, tensor.filters, strict=True)]
    patch_indices = [*(row for row in tensor.rows if row not in tensor.spatial), *grid]
    words, width = rows.tap_count * rows.channels, panel_width(tensor, target)
    panels = sizes.ceiling(tensor.column.extent, width)
    is_sliced = goes_in_slices(points, typical(words), typical(panels), target)
    deepest = _cached_words(points, target) if is_sliced else words
    cached = sizes.divide(target.level2_bytes // 2, points * (deepest + width) * F32.itemsize)
    tallest = sizes.minimum(sizes.maximum(cached, BLOCK_PATCHES[0]), BLOCK_PATCHES[1])
    patches, tile_rows = sizes.product(index.extent for index in patch_indices), tile_height(tensor, target)
    share = Share.of(kernel, tensor.batch, patches, tallest, tile_rows, panels)
    scope, panel = share.scope, Panel.of(share.group, tensor.column.extent, width)

    # One line of slack keeps the points of a patch out of each other's cache sets.
    slack, row_step = CACHE_LINE // F32.itemsize, sizes.round_up(deepest, target.lanes)
    input_step, sums_step = tallest * row_step + slack, tallest * width + slack
    inputs, sums = kernel.scratch(F32, points * input_step), kernel.scratch(F32, points * sums_step)
    table, padding = kernel.scratch(S64, tallest), padding_run(kernel, rows)

    channels, longest = scope.size(rows.channels), scope.size(sizes.maximum(deepest, 1))
    with depth_slices(scope.size(rows.tap_count), channels, longest, target.lanes if is_sliced else 1) as (taps, run):
        with when(kernel.starts_group(share.group.extent) | is_sliced), loop(share.row_count) as row:
            destination = inputs + row * scope.size(row_step)
            table[row] = destination.address
            with loop(taps.length) as tap:
                patch = scope.bind_all(patch_indices, share.first_row + row).bind_all(rows.taps, taps.first + tap)
                _start_patch(tensor, rows, patch, grid, padding, run, destination + tap * run.length, input_step)

        done, depth = taps.first * channels + run.first, taps.length * run.length
        with loop(points) as point, pieces(share.row_count, tile_rows) as tile:
            right = panel.packed(scope, tensor) + (point * scope.size(words) + done) * width
            stream = Stream(right, width, right + scope.size(words * width), width * WORD_BYTES)
            Tile(
                left=table + tile.first,
                offset=point * scope.size(input_step),
                depth=depth,
                sums=sums + point * scope.size(sums_step) + tile.first * width,
                sums_step=width,
                accumulate=done,
                **share.streaming(stream, depth, tile),
            ).multiply(tiles_for(scope, Dot.FLOAT, panel), tile.length)

    with loop(share.row_count) as row:
        patch = scope.bind_all(patch_indices, share.first_row + row)
        _finish_patch(tensor, patch, grid, panel, sums + row * width, sums_step, kernel.result)
    return share.units


def _cached_words(points: int, target: Target) -> int:
    return max(target.level2_bytes // 2 // (points * BLOCK_PATCHES[0] * WORD_BYTES), target.lanes)


def is_crowded(points: int, words: int, target: Target) -> bool:
    """Whether a block of transformed patches is too large for the cache."""
    return words > 1.5 * _cached_words(points, target)


def goes_in_slices(points: int, words: int, panels: int, target: Target) -> bool:
    """Each panel then transforms the patches again. Many do better to share them, if one point's weights fit."""
    is_deep = words * widest_tile(target) * target.lanes * WORD_BYTES > target.level2_bytes // 2
    return is_crowded(points, words, target) and (panels <= FEW_PANELS or is_deep)


def _start_patch(
    tensor: Winograd,
    rows: Rows,
    scope: Scope,
    grid: Sequence[Index],
    padding: Pointer,
    run: Piece,
    into: Pointer,
    step: Size,
) -> None:
    within, sources = [Index(each.span) for each in tensor.filters], stack(S64, tensor.points)
    with scope.loops(within) as pixel:
        for reach, patch, each, offset in zip(tensor.reach, grid, tensor.filters, within, strict=True):
            pixel = pixel.bind(reach, pixel.size(patch * each.side + offset))
        address = (scope.buffers[rows.load.tensor] + pixel.size(rows.start) + run.first).address
        sources[pixel.size(access.number(within))] = select(
            pixel.all_nonnegative(rows.bounds), address, padding.address
        )
    ahead = (sizes.stride(rows.start, tensor.reach[-1]) or 0) * tensor.filters[-1].side
    routine = transform_input(rows.load.dtype, *tensor.filters)
    call_named(routine, sources, run.length, into, scope.size(step), scope.size(ahead))


def _finish_patch(
    tensor: Winograd, scope: Scope, grid: Sequence[Index], panel: Panel, sums: Pointer, step: Size, result: Pointer
) -> None:
    sides = tuple(each.side for each in tensor.filters)
    pixels = stack(F32, math.prod(sides) * panel.width)
    call_named(transform_output(panel.width, *tensor.filters), sums, scope.size(step), scope.size(panel.count), pixels)
    corners = {row: patch * side for row, patch, side in zip(tensor.spatial, grid, sides, strict=True)}
    within = tuple(
        Index(sizes.minimum(row.extent - corners[row], side)) for row, side in zip(corners, sides, strict=True)
    )
    with scope.loops(within) as pixel:
        for row, offset in zip(corners, within, strict=True):
            pixel = pixel.bind(row, pixel.size(corners[row] + offset))
        epilogue, along = Epilogue.of(tensor, {}), tensor.spatial[-1]
        epilogue.prefetch(pixel.bind(along, pixel.size(along + sides[-1])), panel, result)
        epilogue.finish(pixel, panel, pixels + pixel.size(sizes.flatten(within, sides) * panel.width), result)
