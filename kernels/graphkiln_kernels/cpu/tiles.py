"""The register tile that all matrix products share, compiled once for each height and width.

The left operand is never packed. A tile reads it through a table with one address for each row
and tap, so strides, windows and padding cost nothing in the inner loop.
"""

from __future__ import annotations

import dataclasses
import itertools
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from ..ir.scalars import F32, S64, U8
from .control import Variable, call_address, function, loop, when
from .target import CACHE_LINE, Target
from .values import POINTER, Operand, Pointer, Value, builder, constant, fma, opaque

TABLE_NAME = "graphkiln_tiles"
UNROLL = 4


@dataclass(frozen=True, kw_only=True)
class Tile:
    """One call: `sums[row, column] (+)= left[tap, row][offset + k] * right[tap, k, column]`."""

    left: Pointer
    left_step: Operand = 0  # Table entries from one tap to the next.
    taps: Operand = 1
    offset: Operand = 0
    depth: Operand
    right: Pointer
    right_step: Operand
    sums: Pointer
    sums_step: Operand
    accumulate: Operand = 0
    # Memory to fetch meanwhile, and the bytes of it to cover in each step of the depth.
    ahead: Pointer
    ahead_step: Operand = 0

    def multiply(self, target: Target, rows: Value, vectors: Operand) -> None:
        module = builder().module
        table = module.globals.get(TABLE_NAME) or ir.GlobalVariable(module, POINTER, TABLE_NAME)
        entries = Pointer(builder().bitcast(table, POINTER), S64)
        address = entries[(rows - 1) * target.tile_vectors + vectors - 1]
        call_address(address, *(getattr(self, field.name) for field in dataclasses.fields(self)))


def define_tiles(module: Any, target: Target) -> None:
    shapes = itertools.product(range(1, target.tile_rows + 1), range(1, target.tile_vectors + 1))
    routines = [_define_tile(module, rows, vectors, target.lanes) for rows, vectors in shapes]
    table = ir.GlobalVariable(module, ir.ArrayType(routines[0].type, len(routines)), TABLE_NAME)
    table.initializer = ir.Constant.literal_array(routines)


def _define_tile(module: Any, rows: int, vectors: int, lanes: int) -> Any:
    name = f"tile_{rows}x{vectors}"
    with function(module, name, len(dataclasses.fields(Tile))) as parameters:
        left, left_step, taps, offset, depth, right, right_step, sums, sums_step, accumulate, ahead, ahead_step = (
            parameters
        )
        cells = [[Pointer.at(sums, F32) + sums_step * i + j * lanes for j in range(vectors)] for i in range(rows)]
        totals = [[Variable(constant(0, F32).spread(lanes)) for _ in row] for row in cells]
        pairs = list(zip(itertools.chain(*cells), itertools.chain(*totals), strict=True))
        with when(accumulate > 0):
            for cell, total in pairs:
                total.value = cell.load(lanes)
        # These two step opaquely, or LLVM would give each of their uses a register, and spill.
        right_at, ahead_at = Variable(right), Variable(ahead)
        # Enough requests to fetch as much as half of what the tile reads.
        requests = max(UNROLL * vectors * lanes * F32.itemsize // CACHE_LINE // 2, 1)

        def step(sources: list[Pointer], k: Value) -> None:
            panel_row = Pointer.at(right_at.value, F32)
            rights = [(panel_row + j * lanes).load(lanes) for j in range(vectors)]
            for source, row in zip(sources, totals, strict=True):
                splat = source[k].spread(lanes)
                for total, vector in zip(row, rights, strict=True):
                    total.value = fma(splat, vector, total.value)
            right_at.value = opaque(right_at.value + right_step * F32.itemsize)

        spacing = ahead_step * UNROLL // requests
        with loop(taps) as tap:
            table = Pointer.at(left, S64) + tap * left_step
            sources = [Pointer.at(table[i], F32) + offset for i in range(rows)]
            with loop(depth & -UNROLL, step=UNROLL) as k:
                for turn in range(UNROLL):
                    for _ in range(turn, requests, UNROLL):
                        Pointer.at(ahead_at.value, U8).prefetch()
                        ahead_at.value = opaque(ahead_at.value + spacing)
                    step(sources, k + turn)
            with loop(depth, start=depth & -UNROLL) as k:
                step(sources, k)
        for cell, total in pairs:
            cell.store(total.value)
    return module.globals[name]
