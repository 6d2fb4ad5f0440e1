"""Cutting a convolution into patches for Winograd's method, where a cost model prefers that to the direct sum.

A filter has a few taps and a stride of one. So a longer window is cut into parts, and a strided one into its phases.
Both join the channels, as more terms of each point's sum. Zero weights fill the last part.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphkiln_kernels.cpu.dots import Dot, widest_tile
from graphkiln_kernels.cpu.products import Rows, plain_columns
from graphkiln_kernels.cpu.target import Target
from graphkiln_kernels.cpu.toom_cook import FILTERS, Filter
from graphkiln_kernels.cpu.winograd import Winograd, goes_in_slices, is_crowded
from graphkiln_kernels.ir import scalars, sizes
from graphkiln_kernels.ir.scalars import F32, Inside, Operation, Scalar
from graphkiln_kernels.ir.sizes import Index, Size
from graphkiln_kernels.ir.tensors import Constant, Contraction, map_over

from .methods import PLAIN, is_compressed, typical_steps

STRIDES, MOST_AXES = (1, 2), 2
# A batch of unknown size may well be small, and then the weights' bytes count.
TYPICAL_IMAGES = 2
# What one core reads from memory in a cycle.
BYTES_PER_CYCLE = 6
# In cycles, for each point: to find a run of channels, to transform a vector, and to do that for variable weights.
RUN_CYCLES, TRANSFORM_CYCLES, WEIGHT_CYCLES = 4, 6, 16
# How much longer patches take to transform if they leave the cache.
THROUGH_MEMORY = 3
# It takes more memory and rounds more, so it must be this much quicker.
LEAST_GAIN = 1.05


class Axis(NamedTuple):
    """A tap that slides along a row. The two only ever come as `stride * row + tap`."""

    tap: Index
    row: Index
    stride: int

    def parts(self, chosen: Filter) -> int:
        return math.ceil(sizes.estimate(self.tap.extent) / (self.stride * chosen.taps))


class Patching(NamedTuple):
    filters: dict[Axis, Filter]
    speed: float  # As a multiple of the direct sum's, in plain f32.


DIRECT = Patching({}, 1)


def best_patching(product: Contraction, target: Target, *, fixed: bool) -> Patching:
    if product.left.dtype != F32 or is_compressed(product):
        return DIRECT
    axes = {axis.row: axis for tap in product.depth[:-1] if (axis := _axis_of(product, tap))}
    if not (sliding := list(axes.values())[-MOST_AXES:]):
        return DIRECT
    choices = (
        {axis: chosen for axis, chosen in zip(sliding, filters, strict=True) if chosen}
        for filters in itertools.product([None, *FILTERS], repeat=len(sliding))
    )
    cycles = functools.partial(_cycles, product, target, fixed)
    best = min(choices, key=cycles)
    # Patches are read as runs of channels. With one channel, the run was the window itself, which is now cut up.
    if not best or not Rows.of(as_winograd(product, best, target)):
        return DIRECT
    return Patching(best, cycles({}) / cycles(best) / LEAST_GAIN)


def _axis_of(product: Contraction, tap: Index) -> Axis | None:
    if isinstance(tap.extent, int) and tap.extent > 1 and tap in product.left.free:
        together = (sizes.indices_in(place) for load in scalars.loads(product.left) for place in load.position)
        rows = frozenset().union(*(indices for indices in together if tap in indices))
        for axis in (Axis(tap, row, stride) for row in product.rows if row in rows for stride in STRIDES):
            padded = Index(_padded_extent(axis))
            merged = scalars.substitute(product.left, {axis.row: 0, tap: padded})
            if scalars.substitute(merged, {padded: axis.row * axis.stride + tap}) is product.left:
                return axis
    return None


def _padded_extent(axis: Axis) -> Size:
    return (axis.row.extent - 1) * axis.stride + axis.tap.extent


def _cycles(product: Contraction, target: Target, fixed: bool, filters: dict[Axis, Filter]) -> float:
    """An estimate for one core. With no filters it is for the direct sum."""
    *taps, channel = product.depth
    channels, columns = (typical_steps([index]) for index in (channel, product.column))
    runs = typical_steps([tap for tap in taps if all(tap is not axis.tap for axis in filters)])
    runs *= math.prod(axis.stride * axis.parts(chosen) for axis, chosen in filters.items())
    sides = {axis.row: chosen.side for axis, chosen in filters.items()}
    images, *others = product.rows
    counts = {row: typical_steps([row]) for row in product.rows}
    if others and images not in sides and not isinstance(images.extent, int):
        counts[images] = TYPICAL_IMAGES
    patches = math.prod(math.ceil(count / sides.get(row, 1)) for row, count in counts.items())
    points, vectors = math.prod(chosen.span for chosen in filters.values()), math.ceil(columns / target.lanes)
    weight_vectors = points * runs * channels * vectors
    memory = weight_vectors * target.lanes * F32.itemsize / BYTES_PER_CYCLE
    cycles = math.hypot(patches * weight_vectors * PLAIN.products, memory) + 1
    if not filters:
        return cycles + (0 if fixed else weight_vectors * PLAIN.column_vector)
    panels = math.ceil(vectors / widest_tile(target))
    starts = runs * (RUN_CYCLES + math.ceil(channels / target.lanes) * TRANSFORM_CYCLES)
    if goes_in_slices(points, runs * channels, panels, target):
        starts *= panels
    elif is_crowded(points, runs * channels, target):
        starts *= THROUGH_MEMORY
    transforms = starts + vectors * TRANSFORM_CYCLES
    return cycles + patches * points * transforms + (0 if fixed else weight_vectors * WEIGHT_CYCLES)


def as_winograd(product: Contraction, filters: dict[Axis, Filter], target: Target) -> Winograd:
    """The same convolution, with its weights transformed and packed."""
    *runs, channel = (index for index in product.depth if all(index is not axis.tap for axis in filters))
    direct_depth = product.term_count
    left, right, reaches, steps = product.left, product.right, list[Index](), list[Index]()
    zero = scalars.literal(0, F32)
    padding = left.otherwise if isinstance(left, Inside) else zero
    for axis, chosen in filters.items():
        part, phase, step = Index(axis.parts(chosen)), Index(axis.stride), Index(chosen.taps)
        reach = Index(sizes.round_up(axis.row.extent, chosen.side) + chosen.taps - 1)
        start = part.position * chosen.taps * axis.stride + phase.position
        pixel, tap = start + reach * axis.stride, start + step * axis.stride
        # A patch that hangs over the edge needs nothing from past the last window.
        left = scalars.inside(
            [_padded_extent(axis) - 1 - pixel], scalars.substitute(left, {axis.row: 0, axis.tap: pixel}), padding
        )
        right = scalars.inside([axis.tap.extent - 1 - tap], scalars.substitute(right, {axis.tap: tap}), zero)
        runs, reaches, steps = [*runs, part, phase], [*reaches, reach], [*steps, step]
    product = dataclasses.replace(product, method=Dot.FLOAT, depth=(*runs, channel))
    return product.as_kind(
        Winograd,
        left=left,
        right=_transformed(product, right, steps, list(filters.values()), target),
        filters=tuple(filters.values()),
        spatial=tuple(axis.row for axis in filters),
        reach=tuple(reaches),
        direct_depth=direct_depth,
    )


def _transformed(
    product: Contraction, weights: Scalar, steps: Sequence[Index], filters: Sequence[Filter], target: Target
) -> Scalar:
    # The weights are first copied with the columns innermost, so that the transform reads vectors.
    copy = map_over((*product.batch, *steps, *product.depth, product.column), weights, origins=product.origins)
    matrix = functools.reduce(np.kron, [each.of_weights for each in filters])  # type: ignore[arg-type]
    point = Index(len(matrix))
    table = Constant.of(matrix.astype(np.float32).reshape(-1, *(each.taps for each in filters)))
    term = scalars.apply(Operation.MULTIPLY, table.at((point, *steps)), copy.at(copy.position))
    right = scalars.reduce(Operation.ADD, steps, term)
    return plain_columns(
        dataclasses.replace(product, depth=(point, *product.depth), right=right), product.batch, target
    )
