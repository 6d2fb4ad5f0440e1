"""Recognising weights that can be computed as the keys stream past, however the softmax was spelled."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ..ir import scalars
from ..ir.scalars import F32, Apply, Load, Operation, Reduce, Scalar
from ..ir.sizes import Index
from ..ir.tensors import Attention, Private
from .operations import HALVES

# A tile holds whole queries and whole results.
MOST_FEATURES = 256


@dataclass(frozen=True)
class Softmax:
    """A key's weight is `exp(score - shift)`, times its `gates`, times the `factors` that its row shares.

    The shift and the factors may use `peak`, the row's highest score, and `total`, the sum of its exponentials.
    """

    score: Scalar
    shift: Scalar
    gates: list[Scalar]
    factors: list[Scalar]
    peak: Reduce
    total: Reduce
    hides_nan: bool  # Whether a row of NaN becomes zeros, which is how PyTorch exports a query that sees no key.

    @staticmethod
    def of(attention: Attention) -> Softmax | None:
        features = [*(index.extent for index in attention.scores.depth), attention.shape[-1]]
        if len(features) != 2 or not all(isinstance(count, int) and 0 < count <= MOST_FEATURES for count in features):
            return None
        body, key = _unrounded(attention.weights.body), attention.weights.indices[-1]
        hides_nan = (unguarded := _without_nan_guard(body)) is not body
        body = unguarded
        match scalars.reduces(body):
            case [Reduce(Operation.MAXIMUM, [first]) as peak, Reduce(Operation.ADD, [second]) as total]:
                score, term = scalars.substitute(peak.body, {first: key}), scalars.substitute(total.body, {second: key})
            case _:
                return None
        match term:
            case Apply(Operation.EXP, _, (Apply(Operation.SUBTRACT, _, (found, shift)),)) if found is score:
                factors = list(_factors(body))
            case _:
                return None
        if term not in factors or key in shift.free or not first.extent == second.extent == key.extent:
            return None
        factors.remove(term)
        # Only in a plain softmax is a row either all NaN or free of it.
        if hides_nan and (shift is not peak or factors != [_reciprocal(total)]):
            return None
        gates, shared = ([x for x in factors if (key in x.free) == varies] for varies in (True, False))
        softmax = Softmax(score, shift, gates, shared, peak, total, hides_nan)
        return softmax if softmax._needs_one_pass(key) else None

    def _needs_one_pass(self, key: Index) -> bool:
        """Whether each score is needed only as its own key goes by."""
        known = dict.fromkeys((self.peak, self.total), scalars.literal(0, F32))
        afterwards = (scalars.replace(part, known) for part in (self.shift, *self.factors))
        is_streamed = {load.position for load in score_loads(self.score, *self.gates)} == {(key,)}
        return is_streamed and not score_loads(*afterwards) and not any(map(scalars.reduces, self.gates))


def score_loads(*roots: Scalar) -> list[Load]:
    return [load for load in scalars.loads(*roots) if isinstance(load.tensor, Private)]


def _unrounded(root: Scalar) -> Scalar:
    """Scores never reach memory, so they need not be rounded to the graph's type between its ops."""

    def rule(scalar: Scalar) -> Scalar | None:
        match scalar:
            case Apply(Operation.CAST, wide, (Apply(Operation.CAST, narrow, (exact,)),)):
                return _unrounded(exact) if narrow in HALVES and wide == exact.dtype == F32 else None
        return None

    return scalars.rewrite(root, rule)


def _without_nan_guard(weight: Scalar) -> Scalar:
    match weight:
        case Apply(Operation.SELECT, _, (is_nan, scalars.Literal() as fill, value)) if fill.value == 0:
            if is_nan is scalars.apply(Operation.NOT, scalars.apply(Operation.EQUAL, value, value)):
                return value
    return weight


def _reciprocal(scalar: Scalar) -> Scalar:
    return scalars.apply(Operation.DIVIDE, scalars.literal(1, F32), scalar)


def _factors(scalar: Scalar) -> Iterator[Scalar]:
    match scalar:
        case Apply(Operation.MULTIPLY, _, operands):
            for operand in operands:
                yield from _factors(operand)
        case Apply(Operation.DIVIDE, _, (dividend, divisor)) if not isinstance(dividend, scalars.Literal):
            yield from _factors(dividend)
            yield _reciprocal(divisor)
        case _:
            yield scalar
