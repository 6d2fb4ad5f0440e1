"""The template for maps. Either a tile holds elements, or it holds rows whose columns share each reduction."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from ..ir import access, scalars, sizes
from ..ir.guesses import typical
from ..ir.recurrence import Slice
from ..ir.scalars import Scalar
from ..ir.sizes import Index, Size
from ..ir.tensors import Extension, Map, Tensor
from .positions import count_of
from .scope import UNROLLED_STEPS
from .target import Tile, covering
from .variants import Variants
from .writer import COLUMNS, ROWS

# Eight elements for each thread of four warps, so that a load of bf16 moves 16 bytes.
TILE_ELEMENTS = 1024
WARP = 32
# A row up to this long stays in registers, and is loaded once for all of its statistics.
LONGEST_RESIDENT_ROW = 1 << 14
# A thread does a reduction up to this long by itself, where there are enough results to keep the GPU busy.
LONGEST_WINDOW, MANY_RESULTS = 128, 1 << 14
# With less work than this, a launch takes as long as the kernel, whatever its tile.
WORTH_TUNING = 1 << 19


@dataclass(frozen=True)
class Nest:
    """Loops, from the outermost in memory, that store `body` at `offset`."""

    result: Tensor
    indices: list[Index]
    body: Scalar
    offset: Size

    @staticmethod
    def of(result: Tensor, indices: list[Index], body: Scalar, offset: Size) -> Nest:
        merged, values = access.coalesce(indices, body, offset)
        return Nest(result, merged, scalars.substitute(body, values), sizes.substitute(offset, values))

    def is_contiguous(self, index: Index) -> bool:
        """Whether one of the largest loads is."""
        counts = {load: typical(load.tensor.element_count) for load in scalars.loads(self.body)}
        largest = max(counts.values(), default=0)
        return any(2 * count >= largest and access.stride(load, index) == 1 for load, count in counts.items())


def emit_map(tensor: Map, variants: Variants) -> None:
    indices = [tensor.indices[axis] for axis in tensor.order]
    _emit_nest(Nest.of(tensor, indices, tensor.body, tensor.offset(tensor.position)), variants)


def emit_extension(tensor: Extension, variants: Variants) -> None:
    old, *others = (tensor.indices[axis] for axis in tensor.order)
    new = Index(old.extent - tensor.kept)
    values = {old: tensor.kept + new.position}
    body, offset = scalars.substitute(tensor.body, values), sizes.substitute(tensor.offset(tensor.indices), values)
    _emit_nest(Nest.of(tensor, [new, *others], body, offset), variants)


def emit_slice(tensor: Slice, variants: Variants) -> None:
    written, start = tensor.as_map()
    _emit_nest(Nest.of(tensor, list(written.indices), written.body, start + written.offset(written.position)), variants)


def _emit_nest(nest: Nest, variants: Variants) -> None:
    reduces = scalars.reduces(nest.body)
    rows = [index for index in nest.indices if any(index in reduce.free for reduce in reduces)]
    lengths = [count_of(reduce.indices) for reduce in reduces]
    longest = LONGEST_WINDOW if typical(count_of(rows)) >= MANY_RESULTS else UNROLLED_STEPS
    are_windows = rows == nest.indices and all(isinstance(length, int) and length <= longest for length in lengths)
    along_rows = any(nest.is_contiguous(index) for index in rows[-1:])
    if not reduces or (are_windows and (along_rows or max(map(typical, lengths)) <= UNROLLED_STEPS)):
        _emit_elements(nest, variants)
    else:
        columns = [index for index in nest.indices if index not in rows]
        for tile in _row_tiles(count_of(rows), [*lengths, count_of(columns)], along_rows):
            _emit_rows(nest, rows, columns, variants, tile)


def _emit_elements(nest: Nest, variants: Variants) -> None:
    rows, columns = nest.indices[:-1], nest.indices[-1:]
    # Where loads run across the stores, a square tile lets both be contiguous.
    across = [] if any(map(nest.is_contiguous, columns)) else [x for x in rows if nest.is_contiguous(x)][-1:]
    rows = [*(index for index in rows if index not in across), *across]
    width = _width(count_of(columns), WARP if across else TILE_ELEMENTS, has_rows=bool(rows))
    height = covering(count_of(rows), TILE_ELEMENTS // width)
    scope = variants.start(Tile(height, width, warps=_warps(height * width, per_thread=2, most=4)))
    row, column = scope.place(sizes.ceiling(count_of(rows), height), sizes.ceiling(count_of(columns), width))
    scope = scope.along(ROWS, rows, row, height).along(COLUMNS, columns, column, width)
    scope.store(nest.result, nest.offset, scope.evaluate(nest.body))


def _width(extent: Size, most: int, *, has_rows: bool) -> int:
    """The widest block that leaves few lanes idle."""
    width = covering(extent if isinstance(extent, int) or not has_rows else typical(extent), most)
    while isinstance(extent, int) and has_rows and width > WARP and -extent % width > extent // 8:
        width //= 2
    return width


def _warps(elements: int, *, per_thread: int, most: int) -> int:
    return covering(elements // (WARP * per_thread), most)


def _row_tiles(rows: Size, lengths: list[Size], along_rows: bool) -> list[Tile]:
    known = [length for length in lengths if isinstance(length, int)]
    if along_rows:
        # Neighbouring rows are neighbours in memory, so a tile takes many of them.
        height = covering(rows, WARP)
        return [Tile(height, covering(max(map(typical, lengths)), 2 * TILE_ELEMENTS // height))]
    if len(known) < len(lengths):
        widths = [covering(max(known, default=1), TILE_ELEMENTS, least) for least in (TILE_ELEMENTS, 4 * WARP)]
        return [Tile(covering(rows, TILE_ELEMENTS // width), width) for width in dict.fromkeys(widths)]
    width = covering(max(known), LONGEST_RESIDENT_ROW)
    height = covering(rows, max(TILE_ELEMENTS // width, 1))
    shares = (8, 32) if typical(rows) * max(known) >= WORTH_TUNING or not isinstance(rows, int) else (8,)
    counts = dict.fromkeys(_warps(height * width, per_thread=share, most=16) for share in shares)
    return [Tile(height, width, warps=warps) for warps in counts]


def _emit_rows(nest: Nest, rows: list[Index], columns: list[Index], variants: Variants, tile: Tile) -> None:
    scope = dataclasses.replace(variants.start(tile), spare_columns=tile.columns)
    [row] = scope.place(sizes.ceiling(count_of(rows), tile.rows))
    scope = scope.along(ROWS, rows, row, tile.rows).with_statistics(nest.body)
    with scope.blocks(count_of(columns), tile.columns) as block:
        scope = scope.along(COLUMNS, columns, block, tile.columns) if columns else scope
        scope.store(nest.result, nest.offset, scope.evaluate(nest.body))
