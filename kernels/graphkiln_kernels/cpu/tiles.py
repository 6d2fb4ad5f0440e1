"""The register tile that all matrix products share, compiled once for each way to multiply, height and width.

A tile reads its left operand through a table with one address for each row and tap, so strides,
windows and padding cost nothing in the inner loop. Depths and steps are counted in words.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from ..ir.scalars import F32, S32, S64, U8
from .control import LIGHT, Variable, call_address, function, loop, when
from .dots import WORD_BYTES, Dot, fma_in_place
from .products import Panel
from .routines import Routine
from .scope import Scope
from .target import CACHE_LINE, Target
from .values import POINTER, Operand, Pointer, Value, at_most, builder, constant, fma, lift, opaque, select

# The words in a block of scaled numbers: their scale, and then 128 of them.
SCALED_BLOCK_WORDS = 65
CROSSED_STEP_WORDS = 3
# A tile of no more rows than this has a whole block to itself.
LONE_ROWS = 3


@dataclass(frozen=True, kw_only=True)
class Tile:
    """One call: `sums[row, column] (+)= left[tap, row][offset + k] * right[tap, k, column]`."""

    left: Pointer
    left_step: Operand = 0  # Table entries from one tap to the next.
    taps: Operand = 1
    offset: Operand = 0
    depth: Operand
    right: Pointer
    right_step: Operand  # Only plain f32 may be other than packed.
    sums: Pointer
    sums_step: Operand
    accumulate: Operand = 0  # If positive, the sums go on from where they are. If negative, new ones are added to them.
    # Memory to fetch meanwhile, and the bytes of it to cover in each step of the depth.
    ahead: Pointer
    ahead_step: Operand = 0

    def multiply(self, tiles: Value, rows: Operand) -> None:
        """With one of the tables that `tiles_for` gives."""
        arguments = (getattr(self, field.name) for field in dataclasses.fields(self))
        call_address(Pointer.at(tiles, S64)[lift(rows) - 1], *arguments)


def tiles_for(scope: Scope, dot: Dot, panel: Panel) -> Value:
    """The address of a table of tiles, by their rows."""
    module, table = builder().module, constant(0)
    for vectors in panel.possible_vectors(scope.lanes):
        name = _tiles(dot.name, vectors, panel.width)
        entries = builder().bitcast(module.globals.get(name) or ir.GlobalVariable(module, POINTER, name), POINTER)
        table = select(panel.vectors(scope).equals(vectors), Pointer(entries, S64).address, table)
    return table


@Routine
def _tiles(module: Any, name: str, target: Target, dot: str, vectors: str, width: str) -> None:
    module.name, tiles = LIGHT, []
    for rows in range(1, Dot[dot].tallest_tile(target, int(width)) + 1):
        with function(module, f"{name}.{rows}", len(dataclasses.fields(Tile))) as parameters:
            _Registers(Dot[dot], target, rows, int(vectors), int(width), *parameters).multiply()
        tiles.append(module.globals[f"{name}.{rows}"])
    table = ir.GlobalVariable(module, ir.ArrayType(tiles[0].type, len(tiles)), name)
    table.initializer = ir.Constant.literal_array(tiles)


class _Registers:
    """The inside of one tile."""

    def __init__(self, dot: Dot, target: Target, rows: int, vectors: int, width: int, *parameters: Value) -> None:
        self.dot, self.target, self.rows, self.vectors, self.width = dot, target, rows, vectors, width
        self.left, self.left_step, self.taps, self.offset, self.depth, right, self.right_step = parameters[:7]
        sums, sums_step, self.accumulate, ahead, self.ahead_step = parameters[7:]
        self.word = F32 if dot.left == F32 else S32
        self.zeros = constant(0, S32 if dot is Dot.SCALED else dot.sums).spread(target.lanes)
        self.places = list(itertools.product(range(rows), range(vectors)))
        self.cells = {(i, j): Pointer.at(sums, dot.sums) + sums_step * i + j * target.lanes for i, j in self.places}
        self.totals = {place: Variable(self.zeros) for place in self.places}
        # These two step opaquely, or LLVM would give each of their uses a register, and spill.
        self.right, self.ahead = Variable(right), Variable(ahead)

    def multiply(self) -> None:
        if self.dot is Dot.SCALED:
            self._multiply_blocks()
            return
        with when(self.accumulate > 0):
            for place, total in self.totals.items():
                total.value = self.cells[place].load(self.target.lanes)
        with loop(self.taps) as tap:
            if self.dot is Dot.CROSSED:
                self._steps(self._crossed_step, CROSSED_STEP_WORDS, 1, self._sources(tap), self.depth)
            else:
                self._plain_steps(self._sources(tap), self.depth)
        if self.word == F32:
            with when(self.accumulate < 0):
                for place, total in self.totals.items():
                    total.value += self.cells[place].load(self.target.lanes)
        for place, total in self.totals.items():
            self.cells[place].store(total.value)

    def _multiply_blocks(self) -> None:
        """The registers hold one block's integer sums, which are scaled and added to the floats in memory."""
        lanes = self.target.lanes
        with when(self.accumulate.equals(0)):
            for cell in self.cells.values():
                cell.store(constant(0, F32).spread(lanes))
        rows = self._sources(constant(0))
        with loop(self.depth, step=SCALED_BLOCK_WORDS) as start:
            column_scales, sources = self._next_right_row(), [row + start for row in rows]
            self._plain_steps([row + 1 for row in sources], at_most(self.depth - start, SCALED_BLOCK_WORDS) - 1)
            for (i, j), total in self.totals.items():
                scaled = total.value.to(F32) * (column_scales + j * lanes).load(lanes).reinterpret(F32)
                self.cells[i, j].store(fma(scaled, sources[i][0].reinterpret(F32), self.cells[i, j].load(lanes)))
                total.value = self.zeros

    def _sources(self, tap: Value) -> list[Pointer]:
        table = Pointer.at(self.left, S64) + tap * self.left_step
        return [Pointer.at(table[i], self.word) + self.offset for i in range(self.rows)]

    def _next_right_row(self) -> Pointer:
        row = Pointer.at(self.right.value, self.word)
        self.right.value += (self.right_step if self.dot is Dot.FLOAT else self.width) * WORD_BYTES
        return row

    def _next_right_vectors(self) -> list[Value]:
        row, lanes = self._next_right_row(), self.target.lanes
        return [(row + j * lanes).load(lanes) for j in range(self.vectors)]

    def _plain_steps(self, sources: list[Pointer], depth: Value) -> None:
        # LLVM would spill, after regrouping separate additions or, on Arm, after loading several steps at once.
        is_fused = self.word == F32 or self.dot.instruction(self.target)
        unroll = 4 if is_fused and self.target.architecture == "x86_64" else 1
        self._steps(self._plain_step, 1, unroll, sources, depth)

    def _steps(
        self, step: Callable[[list[Pointer]], None], words: int, unroll: int, sources: list[Pointer], depth: Value
    ) -> None:
        stride = words * unroll
        # Enough requests to fetch as much as the tile reads. A tall one seldom works alone, so half will do for it.
        lines = stride * self.vectors * self.target.lanes * WORD_BYTES // CACHE_LINE
        requests = max(lines // (2 if self.rows > LONE_ROWS else 1), 1)
        spacing, whole = at_most(self.ahead_step * stride // requests, CACHE_LINE), depth - depth % stride
        with loop(whole, step=stride) as k:
            for turn in range(unroll):
                for _ in range(turn, requests, unroll):
                    Pointer.at(self.ahead.value, U8).prefetch()
                    self.ahead.value = opaque(self.ahead.value + spacing)
                step([row + (k + turn * words) for row in sources])
            self.right.value = opaque(self.right.value)
        with loop(depth, start=whole, step=words) as k:
            step([row + k for row in sources])

    def _plain_step(self, sources: list[Pointer]) -> None:
        dot, target = self.dot, self.target
        parts = [dot.parts(words, dot.right, target) for words in self._next_right_vectors()]
        # One part at a time, so that its operands fit the registers.
        for number, makers in enumerate(zip(*parts, strict=True)):
            rights = [make() for make in makers]
            for i, source in enumerate(sources):
                splat = dot.parts(source[0].spread(target.lanes), dot.left, target)[number]()
                for j, right in enumerate(rights):
                    self.totals[i, j].value = dot.multiply_add(splat, right, self.totals[i, j].value, target)

    def _crossed_step(self, sources: list[Pointer]) -> None:
        first, second, third = (self._next_right_vectors() for _ in range(CROSSED_STEP_WORDS))
        for i, source in enumerate(sources):
            left = [source[k].spread(self.target.lanes) for k in range(CROSSED_STEP_WORDS)]
            for j in range(self.vectors):
                total = fma_in_place(left[0] + second[j], left[1] + first[j], self.totals[i, j].value, self.target)
                self.totals[i, j].value = fma(left[2], third[j], total)
