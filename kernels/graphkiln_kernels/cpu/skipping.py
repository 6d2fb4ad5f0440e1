"""Sparing attention the last keys of a row, where a causal or a padding mask hides them.

A mask may be spelled in any way, and may be data. So a key counts as hidden if its masked score
is the same for a huge score as for a hugely negative one. Nothing is skipped unless all of the
operands are moderate, so the result has the bits that it would have had, NaNs included.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ..ir import scalars, sizes, storage
from ..ir.scalars import BOOLEAN, F32, Apply, Load, Operation, Scalar, apply, literal
from ..ir.sizes import Index
from ..ir.tensors import Contraction, Map, Tensor
from .control import Variable, loop, loop_while, when
from .scope import Scope
from .values import Pointer, Value, at_most, constant, select

HUGE = 2.0**100
MODERATE = 2.0**32
# Each keeps or reverses the order of the scores, unless they are a divisor or a condition.
_MONOTONE = {
    Operation.ADD, Operation.SUBTRACT, Operation.MULTIPLY, Operation.DIVIDE, Operation.SELECT, Operation.CAST,
    Operation.TANH, Operation.MAXIMUM, Operation.MINIMUM,
}  # fmt: skip


def _masked_score(row_function: Map, scores: Tensor) -> Scalar | None:
    """The monotone function of one score, through which alone the row sees its scores."""
    [key], body = row_function.indices, row_function.body
    term = Load(scores, (key,))
    found: Scalar = term
    # A mask that is read under a condition may not exist for every key.
    for scalar in scalars.unconditional(body):
        if not isinstance(scalar, Apply) or scalar.operation not in _MONOTONE or scalars.reduces(scalar):
            continue
        places = [number for number, operand in enumerate(scalar.operands) if term in scalars.loads(operand)]
        forbidden = {Operation.DIVIDE: [1], Operation.SELECT: [0]}.get(scalar.operation)
        if len(places) == 1 and places != forbidden and scalar.operands[places[0]] is found:
            found = scalar if storage.is_float(scalar.dtype) else found
    reads = [load for load in scalars.loads(body) if load.tensor is scores]
    uses = {scalars.substitute(found, {key: load.position[0]}): literal(0, found.dtype) for load in reads}
    others = [load for load in scalars.loads(scalars.replace(body, uses)) if load.tensor is scores]
    # Without another operand that changes along the row, there is no mask.
    masks = key in scalars.replace(found, {term: literal(1, F32)}).free
    return found if masks and not others else None


def _is_moderate(value: Scalar, loops: list[Index]) -> Scalar:
    peak = scalars.reduce(Operation.MAXIMUM, loops, apply(Operation.ABSOLUTE, scalars.cast(value, F32)))
    return apply(Operation.LESS, peak, literal(MODERATE, F32))


@dataclass(frozen=True)
class Skipping:
    key: Index
    is_hidden: Scalar
    query_is_moderate: Scalar
    head_is_moderate: Scalar
    # For this unit: whether the head has been looked at, and what that found.
    looked: Variable
    moderate: Variable

    @staticmethod
    def of(row_function: Map, score_row: Tensor, scores: Contraction, mixture: Contraction) -> Skipping | None:
        """The row indices of `scores` must be those of `row_function`."""
        [key] = row_function.indices
        if key.position != key or (masked := _masked_score(row_function, score_row)) is None:
            return None
        ends = (scalars.replace(masked, {Load(score_row, (key,)): literal(end, F32)}) for end in (-HUGE, HUGE))
        heads = (_is_moderate(part.right, [part.column, *part.depth]) for part in (scores, mixture))
        query = _is_moderate(scores.left, list(scores.depth))
        flags = (Variable(constant(0, BOOLEAN)) for _ in range(2))
        return Skipping(key, apply(Operation.EQUAL, *ends), query, apply(Operation.AND, *heads), *flags)

    def live_keys(self, scope: Scope, rows: Value, at_row: Callable[[Value], Scope], width: int) -> Value:
        """How many keys some of the rows need, in whole panels."""
        count = scope.size(self.key.extent)
        panels = Variable((count + width - 1) // width)
        hidden, row = Variable(constant(1, BOOLEAN)), Variable(constant(0))
        with loop_while(lambda: hidden.value & (panels.value > 1)):
            first, row.value = (panels.value - 1) * width, constant(0)
            with loop_while(lambda: hidden.value & (row.value < rows)):
                inner = at_row(row.value).bind(length := sizes.Symbol("keys in a panel"), at_most(count - first, width))
                for vector in inner.vectors(self.key, length, first):
                    assert vector.lane is not None
                    seen = ~vector.evaluate(self.is_hidden)
                    hidden.value &= ~(seen & vector.lane.mask if vector.lane.mask else seen).any()
                row.value += 1
            panels.value -= hidden.value.to(scalars.S64)

        safe = Variable(panels.value * width < count)
        with when(safe.value):
            with when(~self.looked.value):
                self.looked.value, self.moderate.value = constant(1, BOOLEAN), scope.evaluate(self.head_is_moderate)
            with loop(rows) as number:
                safe.value &= at_row(number).evaluate(self.query_is_moderate)
        return select(safe.value & self.moderate.value, panels.value * width, count)

    def clear(self, scope: Scope, scores: Pointer, live: Value) -> None:
        """Any moderate score will do for a hidden key. The row has room for whole vectors."""
        with loop(scope.size(self.key.extent), start=live, step=scope.lanes) as key:
            (scores + key).store(constant(0, F32).spread(scope.lanes))

    def has_weight(self, scope: Scope, weights: Pointer, live: Value) -> Value:
        """A row that is hidden altogether may spread its weight over every key."""
        found, length = Variable(constant(0, BOOLEAN)), sizes.Symbol("hidden keys")
        for vector in scope.bind(length, scope.size(self.key.extent) - live).vectors(self.key, length, live):
            found.value |= (~vector.read(weights, self.key).to(F32).equals(0)).any()
        return found.value
