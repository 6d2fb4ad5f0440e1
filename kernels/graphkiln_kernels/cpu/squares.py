"""Transposing a square of 32-bit elements in registers. It is long, so it is compiled once and shared."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..ir.scalars import F32
from .control import call_named, function, stack
from .values import Operand, Pointer, Value, at_most, first_lanes, shuffle

ROUTINE_NAME = "graphkiln_transpose"
ELEMENT_BYTES = F32.itemsize


def transposed(source: Pointer, step: Operand, rows: Operand, columns: Operand, lanes: int) -> Pointer:
    """A copy of up to `lanes` rows and columns, with each column as one vector."""
    square = stack(source.dtype, lanes * lanes)
    call_named(ROUTINE_NAME, source, step, rows, columns, square)
    return square


def define_transpose(module: Any, lanes: int) -> None:
    with function(module, ROUTINE_NAME, 5) as (source, step, rows, columns, square):
        mask = first_lanes(columns, lanes)
        # Rows past the end read the last one again.
        vectors = [(Pointer.at(source, F32) + at_most(rows - 1, row) * step).load(lanes, mask) for row in range(lanes)]
        for number, vector in enumerate(_transpose(vectors)):
            (Pointer.at(square, F32) + number * lanes).store(vector)


def _transpose(rows: Sequence[Value]) -> list[Value]:
    """Each round swaps the off-diagonal blocks of one size."""
    result, lanes = list(rows), len(rows)
    block = lanes // 2
    while block:
        low = [lane - block + lanes if lane & block else lane for lane in range(lanes)]
        high = [lane + lanes if lane & block else lane + block for lane in range(lanes)]
        for row in (row for row in range(lanes) if not row & block):
            pair = result[row], result[row + block]
            result[row], result[row + block] = shuffle(*pair, low), shuffle(*pair, high)
        block //= 2
    return result
