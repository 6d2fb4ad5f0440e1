"""The template for attention. Scores live in scratch, a few rows at a time, and never reach memory."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator

from ..ir import scalars, sizes
from ..ir.scalars import F32, S64
from ..ir.sizes import Index, Size
from ..ir.tensors import Attention, Contraction, Private, map_over
from .control import loop, pieces, when
from .kernel import Kernel
from .maps import Nest
from .products import Epilogue, Panel, Rows, Share, join_rows, packed_right, padding_run, panel_width
from .scope import Scope
from .tiles import Tile
from .values import Pointer, Value

BLOCK_ROWS = 192
MOST_TILES = 4
KEYS_AT_ONCE = 256


def emit_attention(tensor: Attention, kernel: Kernel) -> Size:
    target, scores = kernel.target, tensor.scores
    mixture = dataclasses.replace(tensor.mixture, layout=tensor.layout)
    batch = [index for index in mixture.indices if index in (*scores.batch, *mixture.batch)]
    row_index, row_values = join_rows(mixture, [index for index in mixture.rows if index not in batch])
    queries, epilogue = Rows.of(scores, row_values), Epilogue.of(mixture, row_values)
    assert queries is not None
    share = Share.of(kernel, batch, row_index.extent, BLOCK_ROWS, 1)
    scope = share.scope

    heads = sizes.product(index.extent for index in batch)
    with_new_head = kernel.starts_group(sizes.divide(share.units, heads))
    keys, values = (_pack(part, kernel, scope, with_new_head) for part in (scores, mixture))

    # The function of one row, which reads its scores and writes its weights.
    key = tensor.weights.indices[-1]
    row_function = map_over([key], scalars.substitute(tensor.weights.body, row_values))
    nest = Nest.of(row_function, kernel, whole_rows=True)
    [score_row] = {load.tensor for load in scalars.loads(row_function.body) if isinstance(load.tensor, Private)}
    key_width, value_width = (panel_width(part.column.extent, target) for part in (scores, mixture))
    row_step = sizes.round_up(key.extent, key_width)
    # Where keys and values crowd the cache, several tiles share each part of them that is fetched.
    packed_bytes = key.extent * (queries.tap_count * queries.channels + mixture.column.extent) * F32.itemsize
    height = target.tile_rows * sizes.minimum(sizes.divide(4 * packed_bytes, target.level2_bytes) * 2 + 1, MOST_TILES)
    raw, weights = (kernel.scratch(F32, height * row_step) for _ in range(2))
    query_table, weight_table = kernel.scratch(S64, queries.tap_count * height), kernel.scratch(S64, height)
    sums = kernel.scratch(F32, height * value_width)
    padding = padding_run(kernel, queries) if queries.bounds else None
    with loop(scope.size(height)) as row:
        weight_table[row] = (weights + row * scope.size(row_step)).address

    with pieces(share.row_count, scope.size(height)) as group:

        def at_row(inner: Scope, row: Value) -> Scope:
            return inner.bind(row_index, share.first_row + group.first + row)

        with loop(group.length) as row:
            queries.fill_table(at_row(scope, row), query_table + row, height, padding)
        with _panels(scope, key.extent, key_width) as (inner, panel), pieces(group.length, target.tile_rows) as tile:
            Tile(
                left=query_table + tile.first,
                left_step=scope.size(height),
                taps=scope.size(queries.tap_count),
                depth=scope.size(queries.channels),
                right=keys + inner.size(panel.first * queries.tap_count * queries.channels),
                right_step=key_width,
                sums=raw + inner.size(panel.first) + tile.first * scope.size(row_step),
                sums_step=scope.size(row_step),
                ahead=raw,
            ).multiply(target, tile.length, panel.vectors(inner))

        def row_of_scores(row: Value) -> tuple[Scope, Pointer]:
            start = row * scope.size(row_step)
            return at_row(scope, row).with_buffer(score_row, raw + start), weights + start

        nest.emit_points(group.length, row_of_scores)

        with _panels(scope, mixture.column.extent, value_width) as (inner, panel):
            with pieces(scope.size(key.extent), KEYS_AT_ONCE) as run, pieces(group.length, target.tile_rows) as tile:
                Tile(
                    left=weight_table + tile.first,
                    offset=run.first,
                    depth=run.length,
                    right=values + inner.size(panel.first * key.extent) + run.first * value_width,
                    right_step=value_width,
                    sums=sums + tile.first * value_width,
                    sums_step=value_width,
                    accumulate=run.first,
                    ahead=raw,
                ).multiply(target, tile.length, panel.vectors(inner))
            with loop(group.length) as row:
                epilogue.finish(at_row(inner, row), panel, sums + row * value_width, kernel.result)
    return share.units


@contextlib.contextmanager
def _panels(scope: Scope, columns: Size, width: int) -> Iterator[tuple[Scope, Panel]]:
    number = Index(sizes.ceiling(columns, width))
    with scope.loops([number]) as inner:
        yield inner, Panel.of(number, columns, width)


def _pack(part: Contraction, kernel: Kernel, scope: Scope, needed: Value) -> Pointer:
    packed, _ = packed_right(part, [], kernel.target)
    pointer = kernel.scratch(F32, sizes.divide(packed.byte_count, F32.itemsize))
    nest = Nest.of(packed, kernel)
    with when(needed):
        nest.emit_whole(scope, pointer)
    return pointer
