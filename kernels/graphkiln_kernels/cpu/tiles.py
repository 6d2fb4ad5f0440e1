"""The register tile that all matrix products share, compiled once for each height and width.

The left operand is never packed. A tile reads it through a table with one address for each row
and tap, so strides, windows and padding cost nothing in the inner loop.

Everything is counted in 32-bit words: an f32, or four bytes that are multiplied and summed in one step.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from ..ir.scalars import F32, S32, S64, U8, DType
from .control import Variable, call_address, function, loop, when
from .target import CACHE_LINE, Target
from .values import POINTER, Operand, Pointer, Value, builder, call, constant, fma, llvm_type, opaque

S16: DType = np.dtype(np.int16)
TABLE_NAMES = {F32: "graphkiln_float_tiles", S32: "graphkiln_byte_tiles"}  # By the type of the sums.
UNROLL = 4
# Two products of such a weight and any byte sum to less than 2**15.
LARGEST_IN_PAIRS = 64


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

    def multiply(self, target: Target, rows: Value, vectors: Operand, in_pairs: Operand = 0) -> None:
        """`in_pairs` is 1 only for bytes, where the target has `pair_dot` and no weight passes `LARGEST_IN_PAIRS`."""
        module = builder().module
        name = TABLE_NAMES[self.sums.dtype]
        table = module.globals.get(name) or ir.GlobalVariable(module, POINTER, name)
        entries = Pointer(builder().bitcast(table, POINTER), S64)
        address = entries[(rows - 1 + in_pairs * target.tile_rows) * target.tile_vectors + vectors - 1]
        call_address(address, *(getattr(self, field.name) for field in dataclasses.fields(self)))


def define_tiles(module: Any, dtype: DType, target: Target) -> None:
    shapes = list(itertools.product(range(1, target.tile_rows + 1), range(1, target.tile_vectors + 1)))
    # The tiles that sum in pairs come second. The first must be exact for any weights.
    variants = [dataclasses.replace(target, pair_dot=""), *[target] * bool(target.pair_dot and dtype == S32)]
    routines = [_define_tile(module, dtype, rows, vectors, variant) for variant in variants for rows, vectors in shapes]
    table = ir.GlobalVariable(module, ir.ArrayType(routines[0].type, len(routines)), TABLE_NAMES[dtype])
    table.initializer = ir.Constant.literal_array(routines)


def _recast(words: Value, dtype: DType) -> Value:
    lanes = words.lanes * words.dtype.itemsize // dtype.itemsize
    return Value(builder().bitcast(words.raw, llvm_type(dtype, lanes)), dtype, lanes)


def _operand_parts(words: Value, signed: bool, target: Target) -> list[Callable[[], Value]]:
    """A word's bytes, as wide as the target's dot product needs them. No sum may saturate."""
    if words.dtype == F32 or target.byte_dot or target.pair_dot:
        return [lambda: words]
    bits = 16 if target.word_dot else 32
    wide = _recast(words, np.dtype(f"{'i' if signed else 'u'}{bits // 8}"))
    return [functools.partial(lambda left: (wide << left) >> (bits - 8), shift) for shift in range(0, bits, 8)]


def _multiply_add(left: Value, right: Value, total: Value, target: Target) -> Value:
    if total.dtype == F32:
        return fma(left, right, total)
    if target.byte_dot:
        raw = call(f"llvm.{target.byte_dot}", total.raw.type, total.raw, _recast(left, U8).raw, _recast(right, U8).raw)
        return Value(raw, S32, total.lanes)
    if target.pair_dot:
        halves = llvm_type(S16, 2 * total.lanes)
        left = Value(
            call(f"llvm.{target.pair_dot}", halves, _recast(left, U8).raw, _recast(right, U8).raw), S16, 2 * total.lanes
        )
        right = constant(1, S16).spread(left.lanes)
    if target.word_dot:
        return total + Value(call(f"llvm.{target.word_dot}", total.raw.type, left.raw, right.raw), S32, total.lanes)
    return total + left.to(S32) * right


def _define_tile(module: Any, dtype: DType, rows: int, vectors: int, target: Target) -> Any:
    name, lanes = f"tile_{dtype}_{rows}x{vectors}{'_in_pairs' * bool(target.pair_dot)}", target.lanes
    # Without a dot product of bytes a step is long already.
    unroll = UNROLL if dtype == F32 or target.byte_dot else 1
    with function(module, name, len(dataclasses.fields(Tile))) as parameters:
        left, left_step, taps, offset, depth, right, right_step, sums, sums_step, accumulate, ahead, ahead_step = (
            parameters
        )
        cells = [[Pointer.at(sums, dtype) + sums_step * i + j * lanes for j in range(vectors)] for i in range(rows)]
        totals = [[Variable(constant(0, dtype).spread(lanes)) for _ in row] for row in cells]
        pairs = list(zip(itertools.chain(*cells), itertools.chain(*totals), strict=True))
        with when(accumulate > 0):
            for cell, total in pairs:
                total.value = cell.load(lanes)
        # These two step opaquely, or LLVM would give each of their uses a register, and spill.
        right_at, ahead_at = Variable(right), Variable(ahead)
        # Enough requests to fetch as much as half of what the tile reads.
        requests = max(unroll * vectors * lanes * F32.itemsize // CACHE_LINE // 2, 1)

        def step(sources: list[Pointer], k: Value) -> None:
            panel_row = Pointer.at(right_at.value, dtype)
            parts = [_operand_parts((panel_row + j * lanes).load(lanes), True, target) for j in range(vectors)]
            # One part at a time, so that its operands fit the registers.
            for number, makers in enumerate(zip(*parts, strict=True)):
                rights = [make() for make in makers]
                for source, row in zip(sources, totals, strict=True):
                    splat = _operand_parts(source[k].spread(lanes), False, target)[number]()
                    for total, vector in zip(row, rights, strict=True):
                        total.value = _multiply_add(splat, vector, total.value, target)
            right_at.value = opaque(right_at.value + right_step * F32.itemsize)

        spacing = ahead_step * unroll // requests
        with loop(taps) as tap:
            table = Pointer.at(left, S64) + tap * left_step
            sources = [Pointer.at(table[i], dtype) + offset for i in range(rows)]
            with loop(depth & -unroll, step=unroll) as k:
                for turn in range(unroll):
                    for _ in range(turn, requests, unroll):
                        Pointer.at(ahead_at.value, U8).prefetch()
                        ahead_at.value = opaque(ahead_at.value + spacing)
                    step(sources, k + turn)
            with loop(depth, start=depth & -unroll) as k:
                step(sources, k)
        for cell, total in pairs:
            cell.store(total.value)
    return module.globals[name]
