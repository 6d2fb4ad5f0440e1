"""Transposing a square in registers. It is long, so kernels share it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .control import call_named, function, loop, stack, when
from .routines import Routine
from .target import Target
from .values import Operand, Pointer, Value, at_most, first_lanes, shuffle

ELEMENT_BYTES = (1, 2, 4)


def transposed(source: Pointer, step: Operand, rows: Operand, columns: Operand, lanes: int) -> Pointer:
    """A copy of up to `lanes` rows and columns, with each column as one vector."""
    square = stack(source.dtype, lanes * lanes)
    call_named(transpose(source.dtype.itemsize), source, step, rows, columns, square)
    return square


@Routine
def transpose(module: Any, name: str, target: Target, element_bytes: str) -> None:
    dtype, lanes = np.dtype(f"u{element_bytes}"), target.lanes
    with function(module, name, 5) as (source, step, rows, columns, address):
        square = Pointer.at(address, dtype)

        def start(row: Operand) -> Pointer:
            """Rows past the end read the last one again."""
            return Pointer.at(source, dtype) + at_most(rows - 1, row) * step

        with when(columns >= lanes):
            for number, vector in enumerate(_turned([start(row).load(lanes) for row in range(lanes)])):
                (square + number * lanes).store(vector)
        with when(columns < lanes):
            # A loop, as masked loads of small elements are long on most CPUs.
            with loop(lanes) as row:
                (square + row * lanes).store(start(row).load(lanes, first_lanes(columns, lanes)))
            call_named(name, square, lanes, lanes, lanes, square)


def _turned(rows: Sequence[Value]) -> list[Value]:
    """Each round zips the first half of the rows with the second."""
    half = len(rows) // 2
    zips = [[lane + side for lane in range(first, first + half) for side in (0, len(rows))] for first in (0, half)]
    for _ in range(half.bit_length()):
        rows = [shuffle(rows[row], rows[row + half], picks) for row in range(half) for picks in zips]
    return list(rows)
