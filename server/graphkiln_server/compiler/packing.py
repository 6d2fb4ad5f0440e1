"""Giving each product its algorithm, and its right operand in the order that the tiles read."""

from __future__ import annotations

import dataclasses

from graphkiln_kernels.cpu.products import packed_right, panel_width
from graphkiln_kernels.cpu.target import Target
from graphkiln_kernels.cpu.winograd import as_winograd
from graphkiln_kernels.ir import scalars, sizes, tensors
from graphkiln_kernels.ir.program import Program
from graphkiln_kernels.ir.scalars import F32, S32, Load, Operation
from graphkiln_kernels.ir.tensors import Contraction, Layout, Tensor

from .fold import constant_tensors
from .simplify import copy_of


def pack_operands(program: Program, target: Target) -> Program:
    constants = constant_tensors(program)

    def rule(original: Tensor, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Contraction):
            return tensor
        assert isinstance(original, Contraction)
        fixed = all(load.tensor in constants for load in scalars.loads(original.right))
        if fixed and tensor.right.dtype == F32:
            if any(load.dtype.itemsize < F32.itemsize for load in scalars.loads(tensor.right)):
                return _with_compressed_weights(tensor, target)
            # Transforming weights pays only when it is done once.
            if winograd := as_winograd(tensor, target):
                return winograd
        elif fixed and target.pair_dot:
            tensor = _with_peak(tensor)
        packed, position = packed_right(tensor, tensor.batch, target)
        return dataclasses.replace(tensor, right=Load(packed, position))

    return program.rewritten(rule)


def _with_peak(product: Contraction) -> Contraction:
    """Weights of seven bits allow a quicker instruction. Only their data can tell, so that is folded too."""
    magnitude = scalars.apply(Operation.ABSOLUTE, scalars.cast(product.right, S32))
    loops = [*product.batch, *product.depth, product.column]
    peak = tensors.map_over([], scalars.reduce(Operation.MAXIMUM, loops, magnitude), origins=product.origins)
    return dataclasses.replace(product, right_peak=Load(peak, ()))


def _with_compressed_weights(product: Contraction, target: Target) -> Contraction:
    """The kernel expands them a slice at a time. Each array that it reads is cut into panels as it is."""

    def in_panels(load: Load) -> Load | None:
        if product.column not in load.position:
            return None
        axis = load.position.index(product.column)
        depth = {index: place for place, index in enumerate(product.depth)}

        def place(other: int) -> int:
            return min((depth.get(index, -1) for index in sizes.indices_in(load.position[other])), default=-1)

        order = (*sorted((other for other in range(load.tensor.rank) if other != axis), key=place), axis)
        layout = Layout(order, panel_width(product.column.extent, target))
        return Load(dataclasses.replace(copy_of(load.tensor), layout=layout), load.position)

    return dataclasses.replace(product, right=scalars.rewrite_loads(product.right, in_panels))
