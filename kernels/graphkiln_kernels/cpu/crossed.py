"""Products of f32 with a third fewer multiplications, for CPUs whose adders would otherwise stand idle.

Of every three terms, two are crossed, as in Winograd's inner product:

    a1 b1 + a2 b2  =  (a1 + b2) (a2 + b1)  -  a1 a2  -  b1 b2

The last two sums belong to a row alone and a column alone, so they are found once and taken off
at the end. Adding `a` to `b` loses no more than a plain sum does only if they are of a size. So
powers of two first level the weights along the depth and along the columns, and then each row.
Weights that cannot be levelled, such as sparse ones, and rows that are not finite, are summed plainly.

The depth is cut into thirds, and a step takes one term from each.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from ..ir import access, scalars, sizes
from ..ir.scalars import BOOLEAN, F32, S32, Load, Operation, Scalar, apply, literal
from ..ir.sizes import Index, Size
from ..ir.tensors import Contraction, map_over
from .control import Variable, call_named, function, loop, when
from .dots import Dot
from .feeds import Converted
from .functions import across_lanes
from .products import Panel, in_panels
from .routines import Routine
from .scope import Scope
from .target import Target
from .tiles import CROSSED_STEP_WORDS as THIRDS
from .tiles import Tile
from .values import Pointer, Value, constant, first_lanes, fma, interleave, intrinsic, select

# A levelled weight that is further than this factor from one is negligible, and so few may be in a column.
NEGLIGIBLE = 2.0**10
NEGLIGIBLE_SHARE = 64
# A row's mean square must lie within this factor of one.
ROW_RANGE = 2.0**100
_EXPONENT = 255 << 23

_multiply, _divide = (functools.partial(apply, operation) for operation in (Operation.MULTIPLY, Operation.DIVIDE))


def as_crossed(product: Contraction, target: Target) -> Contraction:
    """The same product of constant weights. Below its packed steps, a column has its own sum and its scale."""
    product = dataclasses.replace(product, method=Dot.CROSSED)
    batch, column = product.batch, product.column
    k, values = access.join(product.depth)
    length = sizes.estimate(k.extent)

    def stored(indices: list[Index], body: Scalar) -> Scalar:
        return Load(tensor := map_over(indices, body, origins=product.origins), tensor.position)

    weight = stored([*batch, k, column], scalars.substitute(product.right, values))
    level = stored([*batch, k], _depth_level(weight, k, column))
    square = _multiply(*[_divide(weight, level)] * 2)
    mean_square = _divide(scalars.reduce(Operation.ADD, [k], square), literal(length, F32))
    scale = stored([*batch, column], _exponent_only(apply(Operation.SQRT, mean_square)))
    counts = stored([*batch, column], _count_negligible(_divide(_divide(weight, level), scale), k))
    most = scalars.reduce(Operation.MAXIMUM, [*batch, column], counts)
    levelled = stored([], apply(Operation.LESS_EQUAL, most, literal(length // NEGLIGIBLE_SHARE + 1, S32)))
    level, scale = (apply(Operation.SELECT, levelled, x, literal(1, F32)) for x in (level, scale))

    steps, zero = sizes.ceiling(length, THIRDS), literal(0, F32)

    def term(step: Size, third: Size) -> Scalar:
        value = scalars.substitute(_divide(_divide(weight, level), scale), {k: third * steps + step})
        return scalars.inside([length - 1 - third * steps - step], value, zero)

    word, step = Index(THIRDS * steps + 2), Index(steps)
    own_sum = scalars.reduce(Operation.ADD, [step], _multiply(term(step, 0), term(step, 1)))
    below = scalars.inside([THIRDS * steps - word], own_sum, scale)
    body = scalars.inside([THIRDS * steps - 1 - word], term(word // THIRDS, word % THIRDS), below)
    left = _multiply(product.left, scalars.substitute(level, {k: access.number(product.depth)}))
    right = Load(*in_panels(product, batch, [word], body, target))
    return dataclasses.replace(product, left=left, right=right, shortcut=levelled)


def _bits(value: Scalar) -> Scalar:
    return apply(Operation.REINTERPRET, value, literal(0, S32))


def _exponent_only(value: Scalar) -> Scalar:
    return apply(Operation.REINTERPRET, apply(Operation.AND, _bits(value), literal(_EXPONENT, S32)), literal(0, F32))


def _depth_level(weight: Scalar, k: Index, column: Index) -> Scalar:
    """About the geometric mean over the columns, which no one of them can sway.

    The first third has alternating signs, so that positive rows do not make their own sum large.
    """
    bits = scalars.cast(_bits(apply(Operation.ABSOLUTE, weight)), F32)
    mean = _divide(scalars.reduce(Operation.ADD, [column], bits), literal(sizes.estimate(column.extent), F32))
    level = _exponent_only(apply(Operation.REINTERPRET, scalars.cast(mean, S32), literal(0, F32)))
    level = apply(Operation.MAXIMUM, level, literal(1 / ROW_RANGE, F32))
    flipped = sizes.minimum(k % 2, sizes.maximum(sizes.ceiling(k.extent, THIRDS) - k, 0))
    return _multiply(level, scalars.cast(scalars.size_value(1 - 2 * flipped), F32))


def _count_negligible(weight: Scalar, k: Index) -> Scalar:
    size = apply(Operation.ABSOLUTE, weight)
    bounds = (literal(1 / NEGLIGIBLE, F32), size), (size, literal(NEGLIGIBLE, F32))
    counts = apply(Operation.AND, *(apply(Operation.LESS, *pair) for pair in bounds))
    return scalars.reduce(Operation.ADD, [k], scalars.cast(apply(Operation.NOT, counts), S32))


class CrossedRows(Converted):
    """After its steps, a row's copy has its own sum and its scale. That is negative if it must be summed plainly."""

    grain = THIRDS

    def _count_words(self) -> Size:
        return sizes.round_up(self.length, THIRDS)

    def _write(self, scope: Scope, row: Value, copy: Pointer) -> None:
        assert self.product.shortcut is not None
        levelled = scope.evaluate(self.product.shortcut).to(scalars.S64)
        call_named(_level_row(), self._floats(scope), scope.size(self.length), levelled, copy)

    def restore(self, scope: Scope, row: Value, panel: Panel, sums: Pointer) -> None:
        assert self.product.shortcut is not None
        right, words, lanes = panel.packed(scope, self.product), scope.size(self.words), panel.width
        own_sum, scale = (Pointer.at(self.table[row], F32)[words + place] for place in range(2))
        column_sums, column_scales = ((right + (words + place) * lanes).load(lanes) for place in range(2))
        with when(scale >= 0):
            sums.store((sums.load(lanes) - (column_sums + own_sum)) * scale * column_scales)
        with when((scale < 0) & scope.evaluate(self.product.shortcut)):
            tile = Tile(left=self.table + row, depth=words, right=right, sums=sums, sums_step=0, ahead=sums)
            tile.multiply(scope, Dot.FLOAT, self.tile_rows, 1, panel)
            sums.store(sums.load(lanes) * column_scales)


@Routine
def _level_row(module: Any, name: str, target: Target) -> None:
    lanes = target.lanes
    with function(module, name, 4) as (source, length, levelled, copy):
        steps = (length + THIRDS - 1) // THIRDS
        # Short of this, whole vectors fit in every third.
        whole = (length - (THIRDS - 1) * steps) & -lanes

        def each_vector(visit: Any) -> None:
            thirds = [Pointer.at(source, F32) + steps * third for third in range(THIRDS)]
            with loop(whole, step=lanes) as step:
                visit(step, [(third + step).load(lanes) for third in thirds], None)
            with loop(steps, start=whole, step=lanes) as step:
                counts = [steps - step] * (THIRDS - 1) + [length - (THIRDS - 1) * steps - step]
                masks = [first_lanes(count, lanes) for count in counts]
                visit(
                    step,
                    [(third + step).load(lanes, mask) for third, mask in zip(thirds, masks, strict=True)],
                    masks[0],
                )

        *squares, own_sum = (Variable(constant(0, F32).spread(lanes)) for _ in range(THIRDS + 1))
        bits = Variable(constant(0, S32).spread(lanes))

        def measure(step: Value, terms: list[Value], mask: Value | None) -> None:
            own_sum.value = fma(terms[0], terms[1], own_sum.value)
            for total, x in zip(squares, terms, strict=True):
                total.value, bits.value = fma(x, x, total.value), bits.value | x.reinterpret(S32)

        each_vector(measure)
        mean_square = across_lanes(Operation.ADD, [total.value for total in squares]) / length.to(F32)
        is_zero = (across_lanes(Operation.OR, [bits.value]) & _EXPONENT).equals(0)
        fits = (mean_square > 1 / ROW_RANGE) & (mean_square < ROW_RANGE) & levelled.to(BOOLEAN)
        scale = (intrinsic("sqrt", mean_square).reinterpret(S32) & _EXPONENT).reinterpret(F32)
        factor = select(fits, constant(1, F32) / scale, 1)

        def write(step: Value, terms: list[Value], mask: Value | None) -> None:
            (Pointer.at(copy, F32) + step * THIRDS).store(
                interleave([x * factor for x in terms]), mask and interleave([mask] * THIRDS)
            )

        each_vector(write)
        after = Pointer.at(copy, F32) + steps * THIRDS
        after[0] = across_lanes(Operation.ADD, [own_sum.value]) * factor * factor
        after[1] = select(fits, scale, select(is_zero & levelled.to(BOOLEAN), constant(0, F32), -1))
