"""The transforms of Winograd's convolution, by Toom-Cook evaluation and interpolation."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import polynomial
from numpy.typing import NDArray

from ..ir.scalars import F32, S64
from .control import LIGHT, function, loop, when
from .routines import Routine
from .target import Target
from .values import Pointer, Value, first_lanes, fma

# Where the polynomials are sampled, besides infinity, for each span. Pairs near ±1 round least, and more points worse.
POINTS = {4: (0, 1, -1), 6: (0, 0.625, -0.625, 1.5, -1.5)}


class Filter(NamedTuple):
    """Winograd's F(side, taps), along one axis: so many results from `span` products."""

    side: int
    taps: int

    def __str__(self) -> str:
        return f"{self.side}x{self.taps}"

    @staticmethod
    def parse(word: str) -> Filter:
        return Filter(*map(int, word.split("x")))

    @property
    def span(self) -> int:
        return self.side + self.taps - 1

    @property
    def of_input(self) -> NDArray[np.float64]:
        points = POINTS[self.span]
        return np.array([*(np.append(basis, 0) for basis in _bases(points)), polynomial.polyfromroots(points)])

    @property
    def of_weights(self) -> NDArray[np.float64]:
        points = POINTS[self.span]
        scales: NDArray[np.float64] = np.array([*map(polynomial.polyval, points, _bases(points)), 1])
        return _powers(points, self.taps) / scales[:, None]

    @property
    def of_output(self) -> NDArray[np.float64]:
        return _powers(POINTS[self.span], self.side).T


# F(5, 2) would round most, and gain least.
FILTERS = [Filter(2, 3), Filter(3, 2), Filter(4, 3), Filter(3, 4), Filter(2, 5)]


@functools.cache
def _bases(points: tuple[float, ...]) -> list[NDArray[np.float64]]:
    return [polynomial.polyfromroots(np.delete(points, number)) for number in range(len(points))]


def _powers(points: Sequence[float], count: int) -> NDArray[np.float64]:
    return np.vstack([polynomial.polyvander(points, count - 1), np.eye(count)[-1]])


def _combine(weights: NDArray[np.float64], values: Sequence[Value]) -> Value:
    # A weight of one needs no multiplication, so it goes first.
    (weight, total), *rest = sorted(
        ((w, v) for w, v in zip(weights, values, strict=True) if w), key=lambda t: t[0] != 1
    )
    total = total if weight == 1 else total * weight
    for weight, value in rest:
        total = fma(value, weight, total)
    return total


def _transform(matrices: Sequence[NDArray[np.float64]], values: Sequence[Value]) -> list[Value]:
    """Each matrix along one axis of a patch, which is in row-major order."""
    if not matrices:
        return list(values)
    matrix, *others = matrices
    length = len(values) // matrix.shape[1]
    lines = [_transform(others, values[start : start + length]) for start in range(0, len(values), length)]
    return [_combine(weights, column) for weights in matrix for column in zip(*lines, strict=True)]


@Routine
def transform_input(module: Any, name: str, target: Target, stored: str, *words: str) -> None:
    """From a table with the address of each pixel of a patch, to points that are `step` apart.

    It fetches what is new in the next patch, which lies `ahead`.
    """
    module.name, filters, lanes = LIGHT, list(map(Filter.parse, words)), target.lanes
    with function(module, name, 5) as (table, channels, points, step, ahead):
        pixels = range(math.prod(each.span for each in filters))

        def at(channel: Value, mask: Value | None) -> None:
            sources = [Pointer.at(Pointer.at(table, S64)[pixel], np.dtype(stored)) + channel for pixel in pixels]
            for pixel in (pixel for pixel in pixels if pixel % filters[-1].span >= filters[-1].taps - 1):
                (sources[pixel] + ahead).prefetch()
            patch = [source.load(lanes, mask).to(F32) for source in sources]
            for point, value in enumerate(_transform([each.of_input for each in filters], patch)):
                (Pointer.at(points, F32) + (step * point + channel)).store(value, mask)

        whole = channels & -lanes
        with loop(whole, step=lanes, unroll=False) as channel:
            at(channel, None)
        with when(whole < channels):
            at(whole, first_lanes(channels - whole, lanes))


@Routine
def transform_output(module: Any, name: str, target: Target, panel_width: str, *words: str) -> None:
    """From sums at points that are `step` apart, to the pixels of a patch, one after another."""
    module.name, filters, lanes = LIGHT, list(map(Filter.parse, words)), target.lanes
    with function(module, name, 4) as (sums, step, columns, pixels), loop(columns, step=lanes, unroll=False) as column:
        points = range(math.prod(each.span for each in filters))
        patch = [(Pointer.at(sums, F32) + (step * point + column)).load(lanes) for point in points]
        for pixel, value in enumerate(_transform([each.of_output for each in filters], patch)):
            (Pointer.at(pixels, F32) + (column + pixel * int(panel_width))).store(value)
