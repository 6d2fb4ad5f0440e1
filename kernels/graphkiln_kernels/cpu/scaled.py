"""Products of f32 in 16-bit integers, for graphs that allow less than f32's precision.

Rows and columns are cut into blocks along the depth, and each block is scaled by its 2-norm and
rounded. By Cauchy-Schwarz the 32-bit sum of two blocks cannot overflow. A block is stored as the
word with its scale, and then its numbers.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from ..ir import sizes
from ..ir.scalars import F32, S16, S32, Load, Operation
from ..ir.sizes import Size
from ..ir.tensors import Contraction
from .control import Variable, call_named, function, loop, when
from .feeds import Converted
from .functions import EXPONENT_BITS, ROUNDER, across_lanes
from .products import converted_columns, width_of
from .routines import Routine
from .scope import Scope
from .target import Target
from .tiles import SCALED_BLOCK_WORDS
from .values import Pointer, Value, at_least, at_most, constant, first_lanes, fma, intrinsic, select, shuffle

BLOCK = 2 * (SCALED_BLOCK_WORDS - 1)
# Rounding adds under 6 to a norm, and the product of the two is then still under 2**31.
ROW_NORM, COLUMN_NORM = 32700, 65400
LARGEST = 32767
SAFE_STEP = 2.0**45
# Beyond that, a block is first divided by a power of two near its peak, so that no square overflows or vanishes.
_LEAST_PEAK, _GREATEST_PEAK, _RECIPROCAL = (field << 23 for field in (1, 253, 254))


def words_for(length: Size) -> Size:
    return sizes.ceiling(length, 2) + sizes.ceiling(length, BLOCK)


def _unit(exponent: Value) -> Value:
    """The reciprocal of a power of two, from its bits."""
    return (_RECIPROCAL - at_most(at_least(exponent, _LEAST_PEAK), _GREATEST_PEAK)).reinterpret(F32)


def _scale_and_factor(step: Value, unit: Value) -> tuple[Value, Value]:
    """What an integer of one stands for, and its reciprocal. Blocks under 2**-111 count as zeros."""
    scale = select(step < math.inf, step / unit, math.nan)
    return scale, select(scale > 0, constant(1, F32) / scale, 0)


def _rounded(x: Value, factor: Value) -> Value:
    """The integer is in the low 16 bits."""
    return fma(x, factor, ROUNDER).reinterpret(S32)


class ScaledRows(Converted):
    grain = SCALED_BLOCK_WORDS

    def words_for(self, length: Size) -> Size:
        return words_for(length)

    def _write(self, scope: Scope, row: Value, copy: Pointer) -> None:
        call_named(_scale_row(), self._floats(scope), scope.size(self.length), copy)


@Routine
def _scale_row(module: Any, name: str, target: Target) -> None:
    with function(module, name, 3) as (source, length, copy):

        def each_block(visit: Callable[[Value, Pointer, Value | None], None]) -> None:
            def at(start: Value, count: Value | None) -> None:
                x = (Pointer.at(source, F32) + start).load(BLOCK, count and first_lanes(count, BLOCK))
                visit(x, Pointer.at(copy, F32) + start // BLOCK * SCALED_BLOCK_WORDS, count)

            whole = length & -BLOCK
            with loop(whole, step=BLOCK) as start:
                at(start, None)
            with when(whole < length):
                at(whole, length - whole)

        def measure(x: Value, block: Pointer, _: Value | None) -> None:
            """The factor waits in the place of the first numbers."""
            step, unit = Variable(_norm(x, target.lanes) * (1 / ROW_NORM)), Variable(constant(1, F32))
            with when(~((step.value > 1 / SAFE_STEP) & (step.value < SAFE_STEP))):
                unit.value = _unit(across_lanes(Operation.MAXIMUM, [x.reinterpret(S32) & EXPONENT_BITS]))
                step.value = _norm(x * unit.value, target.lanes) * (1 / ROW_NORM)
            block[0], block[1] = _scale_and_factor(step.value, unit.value)

        def convert(x: Value, block: Pointer, count: Value | None) -> None:
            numbers = _rounded(x, block[1]).to(S16)
            Pointer((block + 1).raw, S16).store(numbers, count and first_lanes((count + 1) & -2, BLOCK))

        # In two passes, so that no block waits for the long chain that ends in its factor.
        each_block(measure)
        each_block(convert)


def _norm(x: Value, lanes: int) -> Value:
    first, *rest = (shuffle(x, x, range(start, start + lanes)) for start in range(0, x.lanes, lanes))
    squares = functools.reduce(lambda total, part: fma(part, part, total), rest, first * first)
    return intrinsic("sqrt", across_lanes(Operation.ADD, [squares]))


def scaled_columns(product: Contraction, plain: Load) -> Load:
    return converted_columns(plain, words_for(product.term_count), scale_panel(width_of(plain)))


@Routine
def scale_panel(module: Any, name: str, target: Target, panel_width: str) -> None:
    width = int(panel_width)
    with function(module, name, 5) as (panel, copy, plain, depth, _), loop(depth, step=BLOCK) as start:
        words = (depth + 1) // 2 + (depth + BLOCK - 1) // BLOCK
        block = Pointer.at(copy, S32) + (panel * words + start // BLOCK * SCALED_BLOCK_WORDS) * width
        count = at_most(depth - start, BLOCK)

        def row(k: Value) -> Value:
            return (Pointer.at(plain, F32) + (panel * depth + start + k) * width).load(width)

        peak, squares = (Variable(constant(0, dtype).spread(width)) for dtype in (S32, F32))
        with loop(count) as k:
            peak.value = at_least(peak.value, intrinsic("fabs", row(k)).reinterpret(S32))
        unit = _unit(peak.value & EXPONENT_BITS)
        with loop(count) as k:
            squares.value = fma(row(k) * unit, row(k) * unit, squares.value)
        step = intrinsic("sqrt", squares.value) * (1 / COLUMN_NORM)
        scale, factor = _scale_and_factor(at_least(step, peak.value.reinterpret(F32) * unit * (1 / LARGEST)), unit)
        block.store(scale.reinterpret(S32))
        with loop(count, step=2) as k:
            second = select(k + 1 < count, row(at_most(k + 1, count - 1)), 0)
            low, high = (_rounded(x, factor) for x in (row(k), second))
            (block + (k // 2 + 1) * width).store(low & 0xFFFF | high << 16)
