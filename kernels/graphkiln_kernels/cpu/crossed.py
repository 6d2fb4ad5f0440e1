"""Products of f32 with a third fewer multiplications, for CPUs whose adders would otherwise stand idle.

Of every three terms, two are crossed, as in Winograd's inner product:

    a1 b1 + a2 b2  =  (a1 + b2) (a2 + b1)  -  a1 a2  -  b1 b2

The last two sums belong to a row alone and a column alone, so they are found once and taken off
at the end. Adding `a` to `b` loses no more than a plain sum does only if they are of a size. So
powers of two first level the weights along the depth and along the columns, and then each row.
Panels that cannot be levelled, such as sparse ones, are summed plainly. So are rows that are
not finite, and rows in which a few terms dwarf the rest.

The depth is cut into thirds, and a step takes one term from each.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from ..ir import access, scalars, sizes
from ..ir.scalars import BOOLEAN, F32, F64, S32, S64, Load, Operation
from ..ir.sizes import Size
from ..ir.tensors import Contraction
from . import halving
from .control import Variable, call_named, function, loop, when
from .delegation import Delegated
from .dots import Dot
from .feeds import Converted
from .functions import EXPONENT_BITS, across_lanes
from .products import Panel, converted_columns, width_of
from .routines import Routine
from .scope import Scope
from .target import Target
from .tiles import CROSSED_STEP_WORDS as THIRDS
from .tiles import Tile, tiles_for
from .values import (
    Operand,
    Pointer,
    Value,
    at_least,
    at_most,
    constant,
    first_lanes,
    fma,
    interleave,
    intrinsic,
    select,
)

# A levelled weight that is further than this factor from one is negligible. A column may have one in so many.
NEGLIGIBLE = 2.0**10
NEGLIGIBLE_SHARE = 64
# A row's mean square must lie within this factor of one.
ROW_RANGE = 2.0**100
# A lane is dwarfed if it has less than this share of a row's squares. A row may have one for so many other lanes.
DWARFED = 2.0**-16
LANES_FOR_ONE_DWARFED = 4
# Rows mostly lie one after another, so levelling one fetches as much again, from this far past its end.
WORDS_AHEAD = 1024
_SCRAMBLER = 0x2545F4914F6CDD1D


def as_crossed(product: Contraction, plain: Load) -> Contraction:
    """The same product, from panels of constant weights.

    Each matrix has a level for each step of the depth. After them is a one if they suit most of its panels, or else
    a zero, and then the same for each panel.
    """
    batch, width = [index.extent for index in product.batch], width_of(plain)
    depth, at = product.term_count, plain.position[: len(batch)]
    numbers = (depth, product.column.extent)
    shape = (*batch, depth + 1 + sizes.ceiling(product.column.extent, width))
    levels = Delegated.of(_level_depth(width), [plain.tensor], numbers, sizes.product(batch), shape)
    header = int(halving.is_worthwhile(depth, product.column.extent))
    return dataclasses.replace(
        product,
        right=converted_columns(
            plain, sizes.round_up(depth, THIRDS) + 2, _level_panel(width, header), levels, header=header
        ),
        shortcut=scalars.cast(Load(levels, (*at, depth)), BOOLEAN),
    )


def _power_of_two(x: Value) -> Value:
    return (x.reinterpret(S32) & EXPONENT_BITS).reinterpret(F32)


def _column_scales(weights: Callable[[Value], Value], depth: Value, width: int) -> Value:
    squares = Variable(constant(0, F32).spread(width))
    with loop(depth) as k:
        squares.value = fma(row := weights(k), row, squares.value)
    return _power_of_two(intrinsic("sqrt", squares.value / depth.to(F32)))


def _inverse(x: Value) -> Value:
    return constant(1, F32) / x


def _coin(k: Value) -> Value:
    """Heads or tails, in a sequence that no period or frequency of the data will match."""
    spread = k * _SCRAMBLER
    return (spread ^ spread >> 32) * _SCRAMBLER < 0


@Routine
def _level_depth(module: Any, name: str, target: Target, panel_width: str) -> None:
    width = int(panel_width)
    with function(module, name, 5) as (matrix, result, plain, depth, columns):
        panels = (columns + width - 1) // width
        levels = Pointer.at(result, F32) + matrix * (depth + 1 + panels)

        def row(panel: Value, k: Value) -> Value:
            start = Pointer.at(plain, F32) + ((matrix * panels + panel) * depth + k) * width
            return select(first_lanes(columns - panel * width, width), start.load(width), 0)

        # A level is about the geometric mean of the weights that are not zero, which no one of them can sway.
        with loop(depth) as k:
            logarithms, counts = (Variable(constant(0, F32).spread(width)) for _ in range(2))
            with loop(panels) as panel:
                size = intrinsic("fabs", row(panel, k))
                logarithms.value += size.reinterpret(S32).to(F32)
                counts.value += (size > 0).to(F32)
            logarithm, count = (across_lanes(Operation.ADD, [total.value]) for total in (logarithms, counts))
            level = at_least(_power_of_two((logarithm / at_least(count, 1)).to(S32)), 1 / ROW_RANGE)
            # The first third's signs are scrambled, so that the rows' and the columns' own sums stay small.
            levels[k] = select(_coin(k) & (k * THIRDS < depth), -level, level)

        suited = Variable(constant(0))
        with loop(panels) as panel:
            scales = _column_scales(lambda k: row(panel, k) * _inverse(levels[k]), depth, width)
            factors, negligible = _inverse(scales), Variable(constant(0, S32).spread(width))
            with loop(depth) as k:
                size = intrinsic("fabs", row(panel, k) * _inverse(levels[k]) * factors)
                negligible.value += (~((size > 1 / NEGLIGIBLE) & (size < NEGLIGIBLE))).to(S32)
            too_many = negligible.value > (depth // NEGLIGIBLE_SHARE + 1).to(S32)
            suits = ~(too_many & first_lanes(columns - panel * width, width)).any()
            levels[depth + 1 + panel] = suits.to(F32)
            # A plain panel is levelled with the rest. So one that would leave the range of f32 outvotes them all.
            suited.value += select((scales > ROW_RANGE).any(), -panels, suits.to(S64))
        levels[depth] = 1
        with when(suited.value * 2 <= panels), loop(depth + 1 + panels) as k:
            levels[k] = (k < depth).to(F32)


@Routine
def _level_panel(module: Any, name: str, target: Target, panel_width: str, header_rows: str) -> None:
    """After its steps, a column has its own sum and its scale."""
    width, header = int(panel_width), int(header_rows)
    with function(module, name, 6) as (panel, result, plain, all_levels, depth, columns):
        panels, steps = (columns + width - 1) // width, (depth + THIRDS - 1) // THIRDS
        levels = Pointer.at(all_levels, F32) + panel // panels * (depth + 1 + panels)
        copy = Pointer.at(result, F32) + (panel * (header + steps * THIRDS + 2) + header) * width

        def row(k: Value) -> Value:
            return (Pointer.at(plain, F32) + (panel * depth + k) * width).load(width) * _inverse(levels[k])

        suits = levels[depth + 1 + panel % panels] > 0
        scales = select(suits, _column_scales(row, depth, width), 1)
        # In f64, as its error would be the same in every row.
        own_sums, factors = Variable(constant(0, F64).spread(width)), _inverse(scales)
        with loop(steps) as step:
            places = [step + steps * third for third in range(THIRDS)]
            terms = [select(k < depth, row(select(k < depth, k, 0)) * factors, 0) for k in places]
            own_sums.value = fma(terms[0].to(F64), terms[1].to(F64), own_sums.value)
            for third, term in enumerate(terms):
                (copy + (step * THIRDS + third) * width).store(term)
        for place, vector in enumerate((own_sums.value.to(F32), scales)):
            (copy + (steps * THIRDS + place) * width).store(vector)
        if header:
            halving.halve(copy, steps * THIRDS, width, columns - panel % panels * width)


class CrossedRows(Converted):
    """After its steps, a row's copy has its own sum, its scale and its number.

    The scale is -1 if the row must be summed plainly. Such rows go to the end of the table, to share tiles.
    """

    grain = THIRDS

    def __post_init__(self) -> None:
        super().__post_init__()
        self._crossed_rows = self.kernel.scratch(S64, 1)

    def words_for(self, length: Size) -> Size:
        return sizes.round_up(length, THIRDS)

    def _levels(self, scope: Scope) -> Pointer:
        assert self.product.shortcut is not None
        [last] = scalars.loads(self.product.shortcut)
        return scope.buffers[last.tensor] + scope.size(access.offset(last) - self.length)

    def _crossed_for(self, scope: Scope, panel: Panel) -> Value:
        """How many of the table's rows are crossed with it."""
        suits = self._levels(scope)[scope.size(self.length + 1 + sizes.divide(panel.first, panel.width))] > 0
        return select(suits, self._crossed_rows[0], 0)

    def _write(self, scope: Scope, row: Value, copy: Pointer) -> None:
        call_named(_level_row(), self._floats(scope), self._levels(scope), scope.size(self.length), copy)
        copy[scope.size(self.words + 2)], before = row.to(S32), select(row > 0, self._crossed_rows[0], 0)
        is_crossed = Pointer(copy.raw, F32)[scope.size(self.words + 1)] >= 0
        with when(is_crossed):
            self.table[row], self.table[before] = self.table[before], copy.address
        self._crossed_rows[0] = before + is_crossed.to(S64)

    def row_at(self, scope: Scope, place: Value) -> Value:
        return Pointer.at(self.table[place], S32)[scope.size(self.words + 2)].to(S64)

    def multiply(self, scope: Scope, tile: Tile, rows: Operand, panel: Panel) -> None:
        first = (tile.left.address - self.table.address) // S64.itemsize
        crossed = at_least(at_most(self._crossed_for(scope, panel) - first, rows), 0)
        with when(crossed > 0):
            tile.multiply(tiles_for(scope, Dot.CROSSED, panel), crossed)
        with when(crossed < rows):
            rest = dataclasses.replace(tile, left=tile.left + crossed, sums=tile.sums + crossed * tile.sums_step)
            rest.multiply(tiles_for(scope, Dot.FLOAT, panel), rows - crossed)

    def restore(self, scope: Scope, place: Value, panel: Panel, sums: Pointer) -> None:
        right, words, lanes = panel.packed(scope, self.product), scope.size(self.words), panel.width
        own_sum, scale = (Pointer.at(self.table[place], F32)[words + word] for word in range(2))
        column_sums, column_scales = ((right + (words + word) * lanes).load(lanes) for word in range(2))
        surplus = select(place < self._crossed_for(scope, panel), column_sums + own_sum, 0)
        sums.store((sums.load(lanes) - surplus) * intrinsic("fabs", scale) * column_scales)


@Routine
def _level_row(module: Any, name: str, target: Target) -> None:
    lanes = target.lanes
    with function(module, name, 4) as (source, levels, length, copy):
        steps, levelled = (length + THIRDS - 1) // THIRDS, Pointer.at(levels, F32)[length] > 0
        # Short of this, whole vectors fit in every third.
        whole = (length - (THIRDS - 1) * steps) & -lanes

        def each_vector(visit: Callable[[Value, list[Value], Value | None], None]) -> None:
            def terms(step: Value, masks: Sequence[Value | None]) -> list[Value]:
                return [
                    (Pointer.at(source, F32) + k).load(lanes, mask) * (Pointer.at(levels, F32) + k).load(lanes, mask)
                    for k, mask in zip((step + steps * third for third in range(THIRDS)), masks, strict=True)
                ]

            with loop(whole, step=lanes) as step:
                visit(step, terms(step, [None] * THIRDS), None)
            with loop(steps, start=whole, step=lanes) as step:
                counts = [steps - step] * (THIRDS - 1) + [length - (THIRDS - 1) * steps - step]
                masks = [first_lanes(count, lanes) for count in counts]
                visit(step, terms(step, masks), masks[0])

        *squares, own_sum = (Variable(constant(0, F32).spread(lanes)) for _ in range(THIRDS + 1))
        bits = Variable(constant(0, S32).spread(lanes))

        def measure(step: Value, terms: list[Value], mask: Value | None) -> None:
            own_sum.value = fma(terms[0], terms[1], own_sum.value)
            for total, x in zip(squares, terms, strict=True):
                total.value, bits.value = fma(x, x, total.value), bits.value | x.reinterpret(S32)

        each_vector(measure)
        lane_squares = squares[0].value + squares[1].value + squares[2].value
        all_squares = across_lanes(Operation.ADD, [lane_squares])
        mean_square = all_squares / length.to(F32)
        is_zero = (across_lanes(Operation.OR, [bits.value]) & EXPONENT_BITS).equals(0)
        in_range = (mean_square > 1 / ROW_RANGE) & (mean_square < ROW_RANGE)
        fits = levelled & in_range & ~_is_lopsided(lane_squares, all_squares)
        scale = _power_of_two(intrinsic("sqrt", mean_square))
        factor = select(fits, _inverse(scale), 1)

        def write(step: Value, terms: list[Value], mask: Value | None) -> None:
            for third in range(THIRDS):
                (Pointer.at(source, F32) + (length + WORDS_AHEAD + step * THIRDS + third * lanes)).prefetch()
            (Pointer.at(copy, F32) + step * THIRDS).store(
                interleave([x * factor for x in terms]), mask and interleave([mask] * THIRDS)
            )

        each_vector(write)
        after = Pointer.at(copy, F32) + steps * THIRDS
        after[0] = across_lanes(Operation.ADD, [own_sum.value]) * factor * factor
        after[1] = select(fits, scale, select(is_zero & levelled, constant(0, F32), -1))


def _is_lopsided(lane_squares: Value, all_squares: Value) -> Value:
    """A huge term spoils every crossed sum of its row, even where its weight is zero. Lanes of zeros have no say."""
    votes = select(lane_squares < all_squares * DWARFED, constant(LANES_FOR_ONE_DWARFED, S32), -1)
    return across_lanes(Operation.ADD, [select(lane_squares > 0, votes, 0)]) > 0
