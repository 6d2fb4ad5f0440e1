"""Weights in half the bytes, where that loses nothing. Many f32 checkpoints were widened from bf16 or f16.

Only their data can tell, so it is found as each panel is packed. A header of one row says what form the words after
it have. They are widened again a slice at a time, so products have the same bits and fetch half as much.
"""

from __future__ import annotations

from typing import Any

from ..ir import sizes
from ..ir.scalars import F32, S32, S64, Load
from ..ir.sizes import Size
from ..ir.storage import BF16, F16
from .control import Variable, function, loop, loop_while, when
from .products import converted_columns, width_of
from .routines import Routine
from .target import Target
from .values import Pointer, Value, constant, first_lanes

FORMS = {1: BF16, 2: F16}
# Smaller matrices stay in the caches, and shallower ones are mostly a matter of writing the result.
FEWEST_WEIGHTS, FEWEST_WORDS = 1 << 16, 256
# With few rows, most of the time goes on widening, so that must keep memory busy too.
HALVES_AHEAD = 4096


def is_worthwhile(depth: Size, columns: Size) -> bool:
    return sizes.is_nonnegative(depth - FEWEST_WORDS) and sizes.is_nonnegative(depth * columns - FEWEST_WEIGHTS)


def has_header(packed: Load) -> bool:
    return packed.position[-2] == 1


def halved_columns(plain: Load, depth: Size) -> Load:
    return converted_columns(plain, depth, _copy_panel(width_of(plain)), header=1)


def form_of(words: Pointer, width: int) -> Value:
    """Zero for f32."""
    return Pointer(words.raw, S32)[-width].to(S64)


def halve(words: Pointer, depth: Value, width: int, columns: Value) -> None:
    """In place, if a form is exact for the panel's first `columns`."""
    header = Pointer(words.raw, S32) + -width
    header.store(constant(0, S32).spread(width))
    for form, dtype in FORMS.items():
        row, is_exact = Variable(constant(0)), Variable(header[0].equals(0))
        with loop_while(lambda: is_exact.value & (row.value < depth)):  # noqa: B023 - it is called at once
            x = (words + row.value * width).load(width)
            same = x.to(dtype).to(F32).reinterpret(S32).equals(x.reinterpret(S32))
            is_exact.value, row.value = ~(~same & first_lanes(columns, width)).any(), row.value + 1
        with when(is_exact.value):
            header[0] = form
            with loop(depth) as k:
                (Pointer(words.raw, dtype) + k * width).store((words + k * width).load(width))


@Routine
def _copy_panel(module: Any, name: str, target: Target, panel_width: str) -> None:
    width = int(panel_width)
    with function(module, name, 5) as (panel, result, plain, depth, columns):
        copy = Pointer.at(result, F32) + (panel * (depth + 1) + 1) * width
        with loop(depth) as k:
            (copy + k * width).store((Pointer.at(plain, F32) + (panel * depth + k) * width).load(width))
        halve(copy, depth, width, columns - panel % ((columns + width - 1) // width) * width)


@Routine
def widen(module: Any, name: str, target: Target) -> None:
    with function(module, name, 4) as (given, halves, count, words):
        for form, dtype in FORMS.items():
            with when(given.equals(form)), loop(count, step=target.lanes) as k:
                (Pointer.at(halves, dtype) + k + HALVES_AHEAD).prefetch()
                (Pointer.at(words, F32) + k).store((Pointer.at(halves, dtype) + k).load(target.lanes).to(F32))
