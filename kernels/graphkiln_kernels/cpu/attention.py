"""The template for attention. Scores live in scratch, a few rows at a time, and never reach memory."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from ..ir import scalars, sizes
from ..ir.sizes import Index, Size, Symbol
from ..ir.tensors import Attention, Contraction, Map, Private, map_over
from .control import Variable, call_named, loop, pieces, when
from .dots import WORD_BYTES, Dot
from .feeds import Feed
from .kernel import Kernel
from .maps import Nest
from .methods import feed_for
from .products import (
    Epilogue,
    Panel,
    Share,
    dot_of,
    join_rows,
    panel_width,
    plain_columns,
    tile_height,
    with_whole_words,
)
from .scaled import scale_panel, words_for
from .scope import Scope
from .skipping import Skipping
from .tiles import Tile
from .values import Pointer, Value, select

BLOCK_ROWS = 192
MOST_TILES = 4
WORDS_AT_ONCE = 260


def emit_attention(tensor: Attention, kernel: Kernel) -> Size:
    target, scores = kernel.target, tensor.scores
    mixture = dataclasses.replace(tensor.mixture, layout=tensor.layout)
    batch = [index for index in mixture.indices if index in (*scores.batch, *mixture.batch)]
    row_index, row_values = join_rows(mixture, [index for index in mixture.rows if index not in batch])
    epilogue, tile_rows = Epilogue.of(mixture, row_values), tile_height(scores, target)
    share = Share.of(kernel, batch, row_index.extent, BLOCK_ROWS, tile_rows, 1)
    scope = share.scope

    with_new_head = kernel.starts_group(share.block.extent)
    keys, values = (_Columns.pack(part, kernel, scope, with_new_head) for part in (scores, mixture))

    # The function of one row, which reads its scores and writes its weights.
    key = tensor.weights.indices[-1]
    row_function = map_over([key], scalars.substitute(tensor.weights.body, row_values))
    nest = Nest.of(row_function, kernel, whole_rows=True)
    [score_row], [weight_row] = (_privates(body) for body in (row_function.body, mixture.left))
    row_step = sizes.round_up(key.extent, keys.width)
    # Where keys and values crowd the cache, several tiles share each part of them that is fetched.
    crowding = sizes.divide(4 * (keys.byte_count + values.byte_count), target.level2_bytes)
    height = tile_rows * sizes.minimum(crowding * 2 + 1, MOST_TILES)
    raw, weights = (kernel.scratch(row.dtype, height * row_step) for row in (score_row, weight_row))
    query_feed, weight_feed = (feed_for(part, row_values, kernel, height) for part in (scores, mixture))
    sums = kernel.scratch(dot_of(mixture).sums, height * values.width)
    own_rows = scores.rewritten(lambda part: scalars.substitute(part, row_values))
    skipping = Skipping.of(row_function, score_row, own_rows, mixture)

    with pieces(share.row_count, scope.size(height)) as group:

        def at_row(inner: Scope, row: Value) -> Scope:
            start = row * scope.size(row_step)
            inner = inner.bind(row_index, share.first_row + group.first + row)
            return inner.with_buffer(score_row, raw + start).with_buffer(weight_row, weights + start)

        with loop(group.length) as row:
            query_feed.fill(at_row(scope, row), row)
            # A head's rows lie far apart, where no hardware would fetch them ahead.
            query_feed.prefetch(at_row(scope, row + group.length))
            with values.panels(at_row(scope, row)) as (inner, panel):
                epilogue.prefetch(inner, panel, kernel.result)
        all_keys = scope.size(key.extent)
        live = Variable(all_keys)
        if skipping:
            live.value = skipping.live_keys(scope, group.length, lambda row: at_row(scope, row), keys.width)
            with loop(group.length) as row:
                skipping.clear(scope, at_row(scope, row).buffers[score_row], live.value)
        with keys.panels(scope) as (inner, panel), when(inner.size(panel.first) < live.value):
            words = scope.size(query_feed.words)
            keys.multiply(inner, query_feed, group.length, words, panel, raw + inner.size(panel.first), row_step)

        nest.emit_points(group.length, lambda row: (inner := at_row(scope, row), inner.buffers[weight_row]))

        with loop(group.length) as row:
            weight_feed.fill(inner := at_row(scope, row), row)
            if skipping:
                weighed = skipping.has_weight(inner, inner.buffers[weight_row], live.value)
                live.value = select(weighed, all_keys, live.value)
        words = scope.bind(length := Symbol("live keys"), live.value).size(weight_feed.words_for(length))
        with values.panels(scope) as (inner, panel):
            values.multiply(inner, weight_feed, group.length, words, panel, sums, values.width)
            with loop(group.length) as row:
                epilogue.finish(at_row(inner, row), panel, sums + row * values.width, kernel.result)
    return share.units


def _privates(body: scalars.Scalar) -> set[Private]:
    return {load.tensor for load in scalars.loads(body) if isinstance(load.tensor, Private)}


@dataclass(frozen=True)
class _Columns:
    """One head's keys or values, packed in scratch."""

    start: Pointer
    count: Size
    width: int
    panel_words: Size
    byte_count: Size

    @staticmethod
    def pack(part: Contraction, kernel: Kernel, scope: Scope, needed: Value) -> _Columns:
        part, scope = with_whole_words(part, scope)
        packed = plain_columns(part, (), kernel.target).tensor
        assert isinstance(packed, Map)
        count, width = part.column.extent, panel_width(part, kernel.target)
        depth, panels = sizes.product(packed.shape[:-1]), sizes.ceiling(count, width)
        plain, nest = kernel.scratch(packed.dtype, depth * panels * width), Nest.of(packed, kernel)
        words = words_for(depth) if part.method is Dot.SCALED else depth
        start = kernel.scratch(packed.dtype, words * panels * width) if part.method is Dot.SCALED else plain
        with when(needed):
            nest.emit_whole(scope, plain)
            if part.method is Dot.SCALED:
                with loop(scope.size(panels)) as number:
                    call_named(scale_panel(width), number, start, plain, scope.size(depth), scope.size(count))
        return _Columns(start, count, width, words, words * count * WORD_BYTES)

    @contextlib.contextmanager
    def panels(self, scope: Scope) -> Iterator[tuple[Scope, Panel]]:
        number = Index(sizes.ceiling(self.count, self.width))
        with scope.loops([number]) as inner:
            yield inner, Panel.of(number, self.count, self.width)

    def multiply(
        self, scope: Scope, feed: Feed, rows: Value, words: Value, panel: Panel, sums: Pointer, sums_step: Size
    ) -> None:
        """Over the first `words` of each of the feed's runs."""
        right = self.start + scope.size(panel.first * self.panel_words)
        with (
            loop(scope.size(feed.taps)) as tap,
            pieces(words, WORDS_AT_ONCE, feed.grain) as run,
            pieces(rows, feed.tile_rows) as tile,
        ):
            call = Tile(
                left=feed.table + tap * scope.size(feed.height) + tile.first,
                offset=run.first,
                depth=run.length,
                right=right + (tap * words + run.first) * self.width,
                right_step=self.width,
                sums=sums + tile.first * scope.size(sums_step),
                sums_step=scope.size(sums_step),
                accumulate=tap + run.first,
                ahead=sums,
            )
            feed.multiply(scope, call, tile.length, panel)
