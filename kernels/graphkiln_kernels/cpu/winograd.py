"""The template for 3x3 convolutions of stride one: Winograd's F(m x m, 3 x 3).

A patch of the input is turned into (m + 2)² points, each point is one matrix product over the
channels, and the products are turned back into m² results. For m = 4 that is a quarter of the
multiplications, over weights that are four times as large.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import polynomial
from numpy.typing import NDArray

from ..ir import scalars, sizes
from ..ir.scalars import F32, S64, Operation
from ..ir.sizes import Index, Size
from ..ir.tensors import Constant, Contraction, map_over
from .control import loop, pieces, stack, when
from .dots import Dot
from .kernel import Kernel
from .products import Epilogue, Panel, Rows, Share, padding_run, panel_width, plain_columns
from .scope import Scope
from .target import CACHE_LINE, Target
from .tiles import Tile
from .values import Pointer, Value, at_most, fma, select

# Where the polynomials are sampled, besides infinity, for each m. Pairs near ±1 round least.
POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
# The fewest and the most patches in a block.
BLOCK_PATCHES = (30, 48)
# What one core reads from memory in a cycle, and the cycles to transform one vector of one point.
BYTES_PER_CYCLE = 8
TRANSFORM_CYCLES = 4
TYPICAL_SIDE = 56


@dataclass(frozen=True, eq=False, kw_only=True)
class Winograd(Contraction):
    """`left` is the padded input, with the indices of `reach` in place of those of `spatial`."""

    side: int
    spatial: tuple[Index, ...]
    reach: tuple[Index, ...]

    @property
    def bound_indices(self) -> tuple[Index, ...]:
        return (*super().bound_indices, *self.reach)


@functools.cache
def _matrices(side: int) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """The transforms of input, weights and output, by Toom-Cook evaluation and interpolation."""
    points = np.array(POINTS[side], np.float64)
    bases = [polynomial.polyfromroots(np.delete(points, number)) for number in range(len(points))]
    data = np.array([*(np.append(basis, 0) for basis in bases), polynomial.polyfromroots(points)])

    def powers(count: int) -> NDArray[np.float64]:
        return np.vstack([polynomial.polyvander(points, count - 1), np.eye(count)[-1]])

    scales = [*map(polynomial.polyval, points, bases), 1]
    return data, powers(3) / np.array(scales)[:, None], powers(side).T


def as_winograd(tensor: Contraction, direct_speed: float, target: Target) -> Winograd | None:
    """The same convolution, with its weights transformed and packed, where that should be faster.

    `direct_speed` is that of the best direct method, as a multiple of plain f32.
    """
    if [index.extent for index in tensor.depth[:-1]] != [3, 3]:
        return None
    *taps, channel = tensor.depth
    slides = [_sliding(tensor, tap) for tap in taps]
    if slides[0] is None or slides[1] is None or slides[0][0] is slides[1][0]:
        return None
    spatial, reach = zip(slides[0], slides[1], strict=True)
    source = scalars.substitute(tensor.left, dict.fromkeys(taps, 0) | dict(zip(spatial, reach, strict=True)))
    side = min((0, *POINTS), key=lambda side: _cycles(tensor, spatial, side, target) / (1 if side else direct_speed))
    if not side:
        return None

    tensor = dataclasses.replace(tensor, method=Dot.FLOAT)
    # The weights are first copied with the columns innermost, so that the transform reads vectors.
    copy = map_over((*tensor.batch, *tensor.depth, tensor.column), tensor.right, origins=tensor.origins)
    point = Index((side + 2) ** 2)
    table = Constant.of(np.kron(_matrices(side)[1], _matrices(side)[1]).astype(np.float32).reshape(-1, 3, 3))
    term = scalars.apply(Operation.MULTIPLY, table.at((point, *taps)), copy.at(copy.position))
    transformed = dataclasses.replace(tensor, depth=(point, channel), right=scalars.reduce(Operation.ADD, taps, term))
    right = plain_columns(transformed, tensor.batch, target)
    return tensor.as_kind(Winograd, depth=(channel,), left=source, right=right, side=side, spatial=spatial, reach=reach)


def _sliding(tensor: Contraction, tap: Index) -> tuple[Index, Index] | None:
    """The row whose steps are the same as the tap's, and an index for their sum."""
    for row in tensor.rows if tap in tensor.left.free else ():
        reach = Index(row.extent + tap.extent - 1)
        merged = scalars.substitute(tensor.left, {tap: 0, row: reach})
        if scalars.substitute(merged, {reach: row + tap}) is tensor.left:
            return row, reach
    return None


def _cycles(tensor: Contraction, spatial: Sequence[Index], side: int, target: Target) -> float:
    """An estimate for one core. A side of 0 is the direct method."""
    channels, columns = sizes.estimate(tensor.depth[-1].extent), sizes.estimate(tensor.column.extent)
    images = sizes.estimate(sizes.product(row.extent for row in tensor.rows if row not in spatial))
    height, width = (-(-sizes.estimate(index.extent, lambda _: TYPICAL_SIDE) // max(side, 1)) for index in spatial)
    patches, points = images * height * width, (side + 2) ** 2 if side else 9
    arithmetic = patches * points * channels * -(-columns // target.lanes) / 2
    memory = points * channels * columns * F32.itemsize / BYTES_PER_CYCLE
    vectors = -(-channels // target.lanes) + -(-columns // target.lanes)
    return max(arithmetic, memory) + (patches * points * vectors * TRANSFORM_CYCLES if side else 0)


def _transform(matrix: NDArray[np.float64], square: Sequence[Sequence[Value]]) -> list[Value]:
    """`matrix @ square @ matrix.T`, in row-major order."""

    def combine(weights: NDArray[np.float64], values: Sequence[Value]) -> Value:
        # A weight of one needs no multiplication, so it goes first.
        (weight, total), *rest = sorted(
            ((w, v) for w, v in zip(weights, values, strict=True) if w), key=lambda t: t[0] != 1
        )
        total = total if weight == 1 else total * weight
        for weight, value in rest:
            total = fma(value, weight, total)
        return total

    halfway = [[combine(weights, row) for weights in matrix] for row in square]
    return [combine(weights, column) for weights in matrix for column in zip(*halfway, strict=True)]


def emit_winograd(tensor: Winograd, kernel: Kernel) -> Size:
    target, side, points = kernel.target, tensor.side, (tensor.side + 2) ** 2
    rows = Rows.of(tensor)
    assert rows is not None
    grid = [Index(sizes.ceiling(index.extent, side)) for index in tensor.spatial]
    patch_indices = [*(row for row in tensor.rows if row not in tensor.spatial), *grid]
    channels, width = tensor.depth[0].extent, panel_width(tensor, target)
    panels = sizes.ceiling(tensor.column.extent, width)
    cached = sizes.divide(target.level2_bytes // 2, points * (channels + width) * F32.itemsize)
    tallest = sizes.minimum(sizes.maximum(cached, BLOCK_PATCHES[0]), BLOCK_PATCHES[1])
    patches, tile_rows = sizes.product(index.extent for index in patch_indices), Dot.FLOAT.shape(target).rows
    share = Share.of(kernel, tensor.batch, patches, tallest, tile_rows, panels)
    scope, panel = share.scope, Panel.of(share.panel, tensor.column.extent, width)

    # One line of slack keeps the points of a patch out of each other's cache sets.
    slack = CACHE_LINE // F32.itemsize
    row_step = sizes.round_up(channels, target.lanes)
    input_step, sums_step = tallest * row_step + slack, tallest * width + slack
    inputs, sums = kernel.scratch(F32, points * input_step), kernel.scratch(F32, points * sums_step)
    table, padding = kernel.scratch(S64, tallest), padding_run(kernel, rows)

    with when(kernel.starts_group(panels)), loop(share.row_count) as row:
        destination = inputs + row * scope.size(row_step)
        table[row] = destination.address
        patch = scope.bind_all(patch_indices, share.first_row + row)
        _transform_input(tensor, rows, patch, grid, padding, destination, input_step)

    packed, depth = panel.packed(scope, tensor), scope.size(channels)
    with loop(points) as point, pieces(share.row_count, tile_rows) as tile:
        right = packed + point * depth * width
        Tile(
            left=table + tile.first,
            offset=point * scope.size(input_step),
            depth=depth,
            sums=sums + point * scope.size(sums_step) + tile.first * width,
            sums_step=width,
            **share.streaming(right, depth, width, tile, right + depth * width),
        ).multiply(scope, Dot.FLOAT, tile_rows, tile.length, panel)

    with loop(share.row_count) as row:
        patch = scope.bind_all(patch_indices, share.first_row + row)
        _transform_output(tensor, patch, grid, panel, sums + row * width, sums_step, kernel.result)
    return share.units


def _transform_input(
    tensor: Winograd,
    rows: Rows,
    scope: Scope,
    grid: Sequence[Index],
    padding: Pointer,
    destination: Pointer,
    step: Size,
) -> None:
    span, (down, along) = tensor.side + 2, tensor.reach
    sources = stack(S64, span * span)
    with loop(span) as y, loop(span) as x:
        top, left = (scope.size(index * tensor.side) for index in grid)
        pixel = scope.bind(down, top + y).bind(along, left + x)
        # A patch that hangs over the edge needs nothing from past the last window.
        present = pixel.all_nonnegative([*rows.bounds, *(index.extent - 1 - index for index in tensor.reach)])
        address = (scope.buffers[rows.load.tensor] + pixel.size(rows.start)).address
        sources[y * span + x] = select(present, address, padding.address)
    channel = Index(rows.channels)
    for vector in scope.vectors(channel, channel.extent, unroll=False):
        square = [
            [vector.read(Pointer.at(sources[y * span + x], rows.load.dtype), channel).to(F32) for x in range(span)]
            for y in range(span)
        ]
        for point, value in enumerate(_transform(_matrices(tensor.side)[0], square)):
            vector.write(destination, point * step + channel, value)


def _transform_output(
    tensor: Winograd, scope: Scope, grid: Sequence[Index], panel: Panel, sums: Pointer, step: Size, result: Pointer
) -> None:
    side, span, (down, along) = tensor.side, tensor.side + 2, tensor.spatial
    pixels = stack(F32, side * side * panel.width)
    with loop(scope.size(panel.count), step=scope.lanes) as column:
        square = [
            [(sums + scope.size((y * span + x) * step) + column).load(scope.lanes) for x in range(span)]
            for y in range(span)
        ]
        for number, value in enumerate(_transform(_matrices(side)[2], square)):
            (pixels + number * panel.width + column).store(value)
    top, left = (scope.size(index * side) for index in grid)
    with (
        loop(at_most(scope.size(down.extent) - top, side)) as y,
        loop(at_most(scope.size(along.extent) - left, side)) as x,
    ):
        pixel = scope.bind(down, top + y).bind(along, left + x)
        Epilogue.of(tensor, {}).finish(pixel, panel, pixels + (y * side + x) * panel.width, result)
