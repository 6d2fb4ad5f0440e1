"""The template for attention. Scores live in scratch, a few rows at a time, and never reach memory."""

from __future__ import annotations

import dataclasses

from ..ir import scalars, sizes
from ..ir.scalars import F32, S64
from ..ir.sizes import Index, Size
from ..ir.tensors import Attention, Contraction, Private, map_over
from .control import loop, pieces, stack, when
from .kernel import Kernel
from .maps import Nest
from .products import Epilogue, Panel, Rows, Share, join_rows, packed_right, panel_width
from .scope import Scope
from .tiles import Tile
from .values import Pointer, Value

BLOCK_ROWS = 192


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
    raw, weights = (kernel.scratch(F32, target.tile_rows * row_step) for _ in range(2))
    query_table = kernel.scratch(S64, queries.tap_count * target.tile_rows)
    weight_table, sums = stack(S64, target.tile_rows), stack(F32, target.tile_rows * value_width)
    for place in range(target.tile_rows):
        weight_table[place] = (weights + scope.size(place * row_step)).address

    with pieces(share.row_count, target.tile_rows) as tile:
        first_row = share.first_row + tile.first
        with loop(tile.length) as row:
            queries.fill_table(scope.bind(row_index, first_row + row), query_table + row, target.tile_rows, None)
        number = Index(sizes.ceiling(key.extent, key_width))
        with scope.loops([number]) as inner:
            panel = Panel.of(number, key.extent, key_width)
            Tile(
                left=query_table,
                left_step=target.tile_rows,
                taps=scope.size(queries.tap_count),
                depth=scope.size(queries.channels),
                right=keys + inner.size(panel.first * queries.tap_count * queries.channels),
                right_step=key_width,
                sums=raw + inner.size(panel.first),
                sums_step=scope.size(row_step),
                ahead=raw,
            ).multiply(target, tile.length, panel.vectors(inner))

        def row_of_scores(row: Value) -> tuple[Scope, Pointer]:
            inner, start = scope.bind(row_index, first_row + row), row * scope.size(row_step)
            return inner.with_buffer(score_row, raw + start), weights + start

        nest.emit_points(tile.length, row_of_scores)

        number = Index(sizes.ceiling(mixture.column.extent, value_width))
        with scope.loops([number]) as inner:
            panel = Panel.of(number, mixture.column.extent, value_width)
            Tile(
                left=weight_table,
                depth=scope.size(key.extent),
                right=values + inner.size(panel.first * key.extent),
                right_step=value_width,
                sums=sums,
                sums_step=value_width,
                ahead=raw,
            ).multiply(target, tile.length, panel.vectors(inner))
            with loop(tile.length) as row:
                epilogue.finish(inner.bind(row_index, first_row + row), panel, sums + row * value_width, kernel.result)
    return share.units


def _pack(part: Contraction, kernel: Kernel, scope: Scope, needed: Value) -> Pointer:
    packed, _ = packed_right(part, [], kernel.target)
    pointer = kernel.scratch(F32, sizes.divide(packed.byte_count, F32.itemsize))
    nest = Nest.of(packed, kernel)
    with when(needed):
        nest.emit_whole(scope, pointer)
    return pointer
