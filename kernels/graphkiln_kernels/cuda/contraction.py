"""The template for matmul and convolution: a tile of sums, fed by a pipelined loop over the depth.

A convolution is the same loop. Its taps are steps, and padding is a mask on the load.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Sequence
from dataclasses import dataclass

from ..ir import access, scalars, sizes, storage
from ..ir.guesses import typical
from ..ir.scalars import F32, S32, Accumulated, DType, Operation, Scalar
from ..ir.sizes import Index, Size
from ..ir.tensors import Contraction
from .operations import type_name
from .positions import count_of
from .scope import Scope
from .target import Target, Tile, covering
from .variants import Variants
from .writer import COLUMNS, ROWS, Value

# From the largest down, with the depth in bytes.
TENSOR_CORE_TILES = (
    Tile(128, 256, 128, warps=8, stages=3),
    Tile(128, 128, 128, warps=4, stages=3),
    Tile(128, 64, 128, warps=4, stages=4),
    Tile(64, 64, 128, warps=4, stages=4),
    Tile(64, 32, 256, warps=4, stages=4),
    Tile(16, 32, 256, warps=2, stages=5),
)
# Without tensor cores, each thread holds a slice of both operands in registers, so steps are shallow.
F32_TILES = (
    Tile(128, 128, 64, warps=8, stages=3),
    Tile(128, 64, 64, warps=4, stages=3),
    Tile(64, 64, 64, warps=4, stages=3),
    Tile(32, 32, 128, warps=4, stages=4),
    Tile(16, 16, 256, warps=4, stages=4),
)
MOST_TILES = 4
SMALLEST_SIDE = 16
# A product of fewer multiplications takes no longer than its launch.
WORTH_TUNING = 1 << 22
# Programs go down so many tiles before they go across, so that those that run together share operands in the cache.
GROUP_ROWS = 8


class Method(enum.Enum):
    """Otherwise the types of a product's operands say how it is multiplied."""

    TF32 = enum.auto()


def operand_type(product: Contraction) -> DType:
    return product.left.dtype if product.left.dtype == product.right.dtype else F32


def uses_tensor_cores(product: Contraction) -> bool:
    return operand_type(product) != F32 or product.method is Method.TF32


def least_depth(dtype: DType) -> int:
    return 32 if dtype.itemsize == 1 else 16


def dot(left: Value, right: Value, total: Value | None, product: Contraction) -> str:
    dtype = operand_type(product)
    precision = f', input_precision="{"tf32" if uses_tensor_cores(product) else "ieee"}"' * (dtype == F32)
    return f"tl.dot({left}, {right}, {total}{precision}, out_dtype={type_name(sum_type(product))})"


def sum_type(product: Contraction) -> DType:
    return F32 if storage.is_float(product.left.dtype) else S32


def operand(scope: Scope, scalar: Scalar, product: Contraction, depth_axis: int) -> Value:
    """A whole tile, with zeros past the end of the depth."""
    dtype, mask = operand_type(product), scope.lanes[depth_axis].mask
    return scope.spread(scope.evaluate_where(mask, scalars.cast(scalar, dtype), scalars.literal(0, dtype)))


def rows_in_memory_order(product: Contraction, order: Sequence[int], batch: Sequence[Index]) -> list[Index]:
    indices = (product.indices[axis] for axis in order)
    return [index for index in indices if index is not product.column and index not in batch]


def emit_contraction(tensor: Contraction, variants: Variants) -> None:
    # Loops that step through memory together become one, which spares divisions.
    rows = rows_in_memory_order(tensor, tensor.order, tensor.batch)
    offset, everything = tensor.offset(tensor.position), _holding(tensor.left, tensor.right, tensor.epilogue)
    rows, row_values = access.coalesce(rows, everything, offset)
    depth, depth_values = access.coalesce(tensor.depth, everything)
    values = row_values | depth_values
    merged = tensor.rewritten(lambda expression: scalars.substitute(expression, values))
    # The last indices of the depth run along the lanes, as many as it takes to fill them.
    least = least_depth(operand_type(tensor))
    cut = max((n for n in range(len(depth)) if typical(count_of(depth[n:])) >= least), default=0)
    product = Product(tensor, merged, sizes.substitute(offset, values), rows, depth[:cut], depth[cut:])
    for tile in product.tiles(variants.target):
        product.emit(variants.start(tile), tile)


def _holding(*parts: Scalar) -> Scalar:
    """One expression that has all of these in it, to be looked at but never computed."""
    return scalars.Apply(Operation.ADD, parts[0].dtype, parts)


@dataclass(frozen=True)
class Product:
    result: Contraction
    merged: Contraction  # Its expressions are over the indices here.
    offset: Size
    rows: list[Index]
    taps: list[Index]
    channels: list[Index]

    def _grid(self, tile: Tile) -> tuple[Size, Size, Size]:
        rows, columns = count_of(self.rows), self.result.column.extent
        return count_of(self.result.batch), sizes.ceiling(rows, tile.rows), sizes.ceiling(columns, tile.columns)

    def tiles(self, target: Target) -> list[Tile]:
        """The likeliest first."""
        dtype, channels = operand_type(self.result), count_of(self.channels)
        clipped: dict[tuple[int, int], Tile] = {}
        for tile in TENSOR_CORE_TILES if uses_tensor_cores(self.result) else F32_TILES:
            height = covering(count_of(self.rows), tile.rows, SMALLEST_SIDE)
            width = covering(self.result.column.extent, tile.columns, SMALLEST_SIDE)
            depth = covering(channels, tile.depth // dtype.itemsize, least_depth(dtype))
            clipped[height, width] = dataclasses.replace(tile, rows=height, columns=width, depth=depth)
        tiles = list(clipped.values())
        work = self.result.element_count * count_of(self.result.depth)
        if not isinstance(work, int):
            return [*tiles[1::2], tiles[0]] if len(tiles) > MOST_TILES else tiles
        if work < WORTH_TUNING:
            return tiles[-1:]
        # Large tiles reuse more of what they load, but only help while there are enough to go round.
        enough = [tile for tile in tiles if 2 * typical(sizes.product(self._grid(tile))) >= target.multiprocessors]
        return enough[:MOST_TILES] if len(enough) > 1 else tiles[:-3:-1]

    def emit(self, scope: Scope, tile: Tile) -> None:
        merged, writer, column = self.merged, scope.writer, [self.result.column]
        grid = self._grid(tile)
        batch, row, across = scope.place(*grid)
        if grid[1] != 1 and grid[2] != 1:
            counts = ", ".join(scope.size(count).text for count in grid[1:])
            writer.line(f"row, column = tl.swizzle2d({row}, {across}, {counts}, {GROUP_ROWS})")
            row, across = Value("row"), Value("column")
        scope = scope.bind_all(self.result.batch, batch)
        scope = scope.along(ROWS, self.rows, row, tile.rows).along(COLUMNS, column, across, tile.columns)

        total = scope.filled(scalars.literal(0, sum_type(merged)), scope.shape)
        # One loop for the taps and the channels, as only the innermost is pipelined.
        blocks = sizes.ceiling(count_of(self.channels), tile.depth)
        with writer.loop(scope.size(count_of(self.taps) * blocks)) as step:
            tap, block = scope.unflatten(scope.as_index(step), [0, blocks]) if self.taps else (step, step)
            inner = scope.bind_all(self.taps, tap)
            left = operand(inner.along(COLUMNS, self.channels, block, tile.depth), merged.left, merged, COLUMNS)
            right = operand(inner.along(ROWS, self.channels, block, tile.depth), merged.right, merged, ROWS)
            writer.line(f"{total} = {dot(left, right, total, merged)}")
        scope = scope.bind(Accumulated(sum_type(merged)), total)
        scope.store(self.result, self.offset, scope.evaluate(merged.epilogue))
