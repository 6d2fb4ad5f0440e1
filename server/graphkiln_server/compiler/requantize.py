"""Shortening the epilogues of integer products, which would otherwise take as long as the products.

An exact sum already differs in its last bits from the graph's float one, and so may round to the
neighbouring integer. Nothing here moves it further than that.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from graphkiln_kernels.ir import scalars
from graphkiln_kernels.ir.program import Program
from graphkiln_kernels.ir.scalars import F32, S32, Apply, Literal, Operation, Scalar, apply, literal
from graphkiln_kernels.ir.tensors import Contraction, Tensor


def shorten_requantization(program: Program) -> Program:
    def rule(_: Tensor, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Contraction) or tensor.left.dtype == F32:
            return tensor
        return dataclasses.replace(tensor, epilogue=_shorter(tensor.epilogue))

    return program.rewritten(rule)


def _shorter(root: Scalar) -> Scalar:
    def rule(scalar: Scalar) -> Scalar | None:
        match scalar:
            case Apply(Operation.ROUND, _, (Apply(Operation.DIVIDE, _, (value, Literal() as scale)),)):
                if 2.0**-100 < abs(scale.value) < 2.0**100:
                    reciprocal = literal(1 / float(scale.value), scale.dtype)
                    return apply(Operation.ROUND, apply(Operation.MULTIPLY, _shorter(value), reciprocal))
            case Apply(Operation.CAST, dtype, (Apply(Operation.SUBTRACT, _, (byte, Literal() as zero)),)) if (
                dtype == F32
            ):
                return _round_trip(byte, int(zero.value)) if byte.dtype == S32 else None
            case Apply(Operation.CAST, dtype, (byte,)) if dtype == F32 and byte.dtype == S32:
                return _round_trip(byte, 0)
        return None

    return scalars.rewrite(root, rule)


def _round_trip(widened: Scalar, zero: int) -> Scalar | None:
    """A float that becomes a byte and then a float again need only be rounded and clamped."""
    match widened:
        case Apply(Operation.CAST, _, (Apply(Operation.CAST, stored, (value,)),)) if stored.kind in "iu":
            if zero and isinstance(value, Apply) and value.operation is Operation.ADD:
                value, offset = value.operands
                if offset is not literal(zero, F32):
                    return None
            elif zero:
                return None
            if stored.itemsize == 1 and isinstance(value, Apply) and value.operation is Operation.ROUND:
                low, high = (literal(limit - zero, F32) for limit in (np.iinfo(stored).min, np.iinfo(stored).max))
                return apply(Operation.MINIMUM, apply(Operation.MAXIMUM, _shorter(value), low), high)
    return None
