"""Giving each product its algorithm, and its right operand in the order that the tiles read."""

from __future__ import annotations

import dataclasses

from graphkiln_kernels.cpu.products import packed_right
from graphkiln_kernels.cpu.target import Target
from graphkiln_kernels.cpu.winograd import as_winograd
from graphkiln_kernels.ir import scalars
from graphkiln_kernels.ir.program import Program
from graphkiln_kernels.ir.tensors import Contraction, Tensor

from .fold import constant_tensors


def pack_operands(program: Program, target: Target) -> Program:
    constants = constant_tensors(program)

    def rule(original: Tensor, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Contraction):
            return tensor
        assert isinstance(original, Contraction)
        # Transforming weights pays only when it is done once.
        fixed = all(load.tensor in constants for load in scalars.loads(original.right))
        if fixed and (winograd := as_winograd(tensor, target)):
            return winograd
        packed = packed_right(tensor, tensor.batch, target)
        return dataclasses.replace(tensor, right=scalars.Load(packed, packed.position))

    return program.rewritten(rule)
