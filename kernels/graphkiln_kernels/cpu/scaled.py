"""Products of f32 in 16-bit integers, for graphs that allow less than f32's precision.

Rows and columns are cut into blocks along the depth, and each block is scaled by its 2-norm and
rounded. By Cauchy-Schwarz the 32-bit sum of two blocks cannot overflow. A block is stored as the
word with its scale, and then its numbers.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from ..ir import sizes
from ..ir.scalars import F32, S32, Load, Operation
from ..ir.sizes import Index, Size
from ..ir.tensors import Contraction, Map
from .control import Variable, call_named, function, loop, when
from .dots import S16
from .feeds import Converted
from .functions import ROUNDER, across_lanes
from .kernel import Kernel
from .products import in_panels
from .routines import Routine
from .scope import Scope
from .target import Target
from .tiles import SCALED_BLOCK_WORDS
from .values import Pointer, Value, at_least, at_most, constant, first_lanes, fma, intrinsic, select

BLOCK = 2 * (SCALED_BLOCK_WORDS - 1)
# Rounding adds under 6 to a norm, and the product of the two is then still under 2**31.
ROW_NORM, COLUMN_NORM = 32700, 65400
LARGEST = 32767
# A block is first divided by a power of two near its peak, so that no square overflows or vanishes.
_EXPONENT, _LEAST_PEAK, _GREATEST_PEAK, _RECIPROCAL = (field << 23 for field in (255, 1, 253, 254))


def words_for(length: Size) -> Size:
    return sizes.ceiling(length, 2) + sizes.ceiling(length, BLOCK)


def _unit(exponent: Value) -> Value:
    """The reciprocal of a power of two, from its bits."""
    return (_RECIPROCAL - at_most(at_least(exponent, _LEAST_PEAK), _GREATEST_PEAK)).reinterpret(F32)


def _scale_and_factor(step: Value, unit: Value) -> tuple[Value, Value]:
    """What an integer of one stands for, and what turns numbers that are in `unit`s into integers."""
    return select(step < math.inf, step / unit, math.nan), select(step > 0, constant(1, F32) / step, 0)


def _rounded(x: Value, factor: Value) -> Value:
    """The integer is in the low 16 bits."""
    return fma(x, factor, ROUNDER).reinterpret(S32)


class ScaledRows(Converted):
    grain = SCALED_BLOCK_WORDS

    def _count_words(self) -> Size:
        return words_for(self.length)

    def _write(self, scope: Scope, row: Value, copy: Pointer) -> None:
        call_named(_scale_row(), self._floats(scope), scope.size(self.length), copy)


@Routine
def _scale_row(module: Any, name: str, target: Target) -> None:
    with function(module, name, 3) as (source, length, copy):

        def convert(start: Value, count: Value | None) -> None:
            x = (Pointer.at(source, F32) + start).load(BLOCK, count and first_lanes(count, BLOCK))
            unit = _unit(across_lanes(Operation.MAXIMUM, [x.reinterpret(S32) & _EXPONENT]))
            x *= unit
            norm = intrinsic("sqrt", across_lanes(Operation.ADD, [x * x]))
            block = Pointer.at(copy, F32) + start // BLOCK * SCALED_BLOCK_WORDS
            block[0], factor = _scale_and_factor(norm * (1 / ROW_NORM), unit)
            numbers = _rounded(x, factor).to(S16)
            Pointer((block + 1).raw, S16).store(numbers, count and first_lanes((count + 1) & -2, BLOCK))

        whole = length & -BLOCK
        with loop(whole, step=BLOCK) as start:
            convert(start, None)
        with when(whole < length):
            convert(whole, length - whole)


@dataclass(frozen=True, eq=False, kw_only=True)
class ScaledPanels(Map):
    """A right operand's panels in blocks. `body` only names the panels of f32 that they are made from."""


def scaled_columns(product: Contraction, plain: Load, target: Target) -> Load:
    word = Index(words_for(sizes.product(index.extent for index in product.depth)))
    packed, position = in_panels(product, product.batch, [word], plain, target)
    return Load(packed.as_kind(ScaledPanels), position)


def emit_scaled_panels(tensor: ScaledPanels, kernel: Kernel) -> Size:
    [plain], scope = tensor.operands, kernel.scope
    assert tensor.layout is not None
    batch, width = tensor.layout.panel_depth, tensor.layout.panel_width
    scale_panel(scope, scope.buffers[plain], kernel.result, kernel.unit, sizes.product(plain.shape[batch:-1]), width)
    return sizes.product(tensor.shape[:batch]) * sizes.ceiling(tensor.shape[-1], width)


def scale_panel(scope: Scope, plain: Pointer, scaled: Pointer, number: Value, depth: Size, width: int) -> None:
    source, copy = plain + number * scope.size(depth * width), scaled + number * scope.size(words_for(depth) * width)
    call_named(_scale_panel(width), source, scope.size(depth), copy)


@Routine
def _scale_panel(module: Any, name: str, target: Target, columns: str) -> None:
    width = int(columns)
    with function(module, name, 3) as (source, depth, copy), loop(depth, step=BLOCK) as start:
        block, count = (
            Pointer.at(copy, S32) + start // BLOCK * SCALED_BLOCK_WORDS * width,
            at_most(depth - start, BLOCK),
        )

        def row(k: Value) -> Value:
            return (Pointer.at(source, F32) + (start + k) * width).load(width)

        peak, squares = (Variable(constant(0, dtype).spread(width)) for dtype in (S32, F32))
        with loop(count) as k:
            peak.value = at_least(peak.value, intrinsic("fabs", row(k)).reinterpret(S32))
        unit = _unit(peak.value & _EXPONENT)
        with loop(count) as k:
            squares.value = fma(row(k) * unit, row(k) * unit, squares.value)
        step = intrinsic("sqrt", squares.value) * (1 / COLUMN_NORM)
        scale, factor = _scale_and_factor(at_least(step, peak.value.reinterpret(F32) * unit * (1 / LARGEST)), unit)
        block.store(scale.reinterpret(S32))
        with loop(count, step=2) as k:
            second = select(k + 1 < count, row(at_most(k + 1, count - 1)), 0)
            low, high = (_rounded(x * unit, factor) for x in (row(k), second))
            (block + (k // 2 + 1) * width).store(low & 0xFFFF | high << 16)
