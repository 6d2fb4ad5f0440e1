"""Shortening the epilogues of integer products, which would otherwise take as long as the products.

An exact sum already differs in its last bits from the graph's float one, and so may round to the
neighbouring integer. Nothing here moves it further than that.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from graphkiln_kernels.ir import scalars, tensors
from graphkiln_kernels.ir.program import Program
from graphkiln_kernels.ir.scalars import F32, S32, Apply, Literal, Load, Operation, Scalar, apply, literal
from graphkiln_kernels.ir.tensors import Contraction, Tensor

from .fold import constant_tensors

_ONE = literal(1, F32)
# A sum of terms, each with a factor that is constant down a column. The term one holds the rest.
Linear = dict[Scalar, Scalar]


def shorten_requantization(program: Program) -> Program:
    constants = constant_tensors(program)

    def rule(original: Tensor, tensor: Tensor) -> Tensor:
        if original in constants:
            constants.add(tensor)
        if not isinstance(tensor, Contraction) or tensor.left.dtype == F32:
            return tensor
        return dataclasses.replace(tensor, epilogue=_Epilogue(tensor, constants).shorter(tensor.epilogue))

    return program.rewritten(rule)


@dataclasses.dataclass(frozen=True)
class _Epilogue:
    product: Contraction
    constants: set[Tensor]

    def shorter(self, root: Scalar) -> Scalar:
        def rule(scalar: Scalar) -> Scalar | None:
            if isinstance(scalar, Apply) and scalar.operation is Operation.ROUND and scalar.dtype == F32:
                return apply(Operation.ROUND, self._sum(self._linear(scalar.operands[0])))
            return None

        return scalars.rewrite(root, rule)

    def _is_fixed(self, value: Scalar) -> bool:
        parts = list(scalars.walk(value))
        known = all(
            isinstance(x, Apply | Literal) or (isinstance(x, Load) and x.tensor in self.constants) for x in parts
        )
        return known and value.free <= {self.product.column}

    def _linear(self, value: Scalar) -> Linear:
        if self._is_fixed(value):
            return {_ONE: value}
        match value:
            case Apply(Operation.ADD, _, operands):
                first, second = map(self._linear, operands)
                return first | second | {x: apply(Operation.ADD, first[x], second[x]) for x in first if x in second}
            case Apply(Operation.MULTIPLY | Operation.DIVIDE as how, _, (inner, factor)) if self._is_fixed(factor):
                if how is Operation.MULTIPLY or (
                    isinstance(factor, Literal) and 2.0**-100 < abs(factor.value) < 2.0**100
                ):
                    return {term: apply(how, old, factor) for term, old in self._linear(inner).items()}
        return {self._round_trip(value) or self.shorter(value): _ONE}

    def _sum(self, linear: Linear) -> Scalar:
        factors = {term: self._stored(factor) for term, factor in linear.items()}
        total = factors.pop(_ONE, None)
        for term, factor in factors.items():
            total = (
                apply(Operation.MULTIPLY_ADD, term, factor, total) if total else apply(Operation.MULTIPLY, term, factor)
            )
        assert total is not None
        return total

    def _stored(self, factor: Scalar) -> Scalar:
        """As a constant of its own, which is then folded."""
        if isinstance(factor, Literal | Load):
            return factor
        column = self.product.column
        return Load(tensors.compute([column.extent], lambda at: scalars.substitute(factor, {column: at[0]})), (column,))

    def _round_trip(self, value: Scalar) -> Scalar | None:
        """A float that is quantised to a byte and dequantised again need only be rounded and clamped."""
        widened, zero = _without(Operation.SUBTRACT, _cast_from(value, F32))
        byte = _cast_from(widened, S32)
        if byte is None or byte.dtype.kind not in "iu" or byte.dtype.itemsize != 1:
            return None
        rounded, offset = _without(Operation.ADD, _cast_from(byte, byte.dtype))
        if offset != zero or not isinstance(rounded, Apply) or rounded.operation is not Operation.ROUND:
            return None
        low, high = (literal(limit - zero, F32) for limit in (np.iinfo(byte.dtype).min, np.iinfo(byte.dtype).max))
        return (
            apply(Operation.MINIMUM, apply(Operation.MAXIMUM, self.shorter(rounded), low), high)
            if rounded.dtype == F32
            else None
        )


def _cast_from(value: Scalar | None, dtype: scalars.DType) -> Scalar | None:
    is_cast = isinstance(value, Apply) and value.operation is Operation.CAST and value.dtype == dtype
    return value.children[0] if value and is_cast else None


def _without(operation: Operation, value: Scalar | None) -> tuple[Scalar | None, float]:
    """The value before a zero point was added or subtracted, and that zero point."""
    match value:
        case Apply(found, _, (inner, Literal() as zero)) if found is operation:
            return inner, float(zero.value)
    return value, 0
