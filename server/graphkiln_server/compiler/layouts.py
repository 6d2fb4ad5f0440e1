"""Choosing the order of each stored tensor's axes in memory.

A product wants its left operand's depth innermost, and says so to whatever produces it. Other
maps follow their largest operand. Ports stay row-major, and a copy bridges any disagreement.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from graphkiln_kernels.cpu.products import Rows
from graphkiln_kernels.ir import scalars, sizes, tensors
from graphkiln_kernels.ir.program import Program
from graphkiln_kernels.ir.scalars import Load
from graphkiln_kernels.ir.sizes import Index
from graphkiln_kernels.ir.tensors import Attention, Computed, Contraction, Extension, Layout, Map, Tensor

from .simplify import copy_of

Order = tuple[int, ...]


def assign_layouts(program: Program) -> Program:
    outputs = set(program.outputs.values())
    wanted: dict[Tensor, Order] = {}
    for tensor in reversed(program.tensors):
        product = tensor.scores if isinstance(tensor, Attention) else tensor
        for load in scalars.loads(product.left) if isinstance(product, Contraction) else ():
            assert isinstance(product, Contraction)
            wanted[load.tensor] = _order_for(product, load)
    copies: dict[tuple[Tensor, Order], Tensor] = {}

    def rule(original: Tensor, tensor: Tensor) -> Tensor:
        if isinstance(tensor, Extension):
            return tensor
        if isinstance(tensor, Attention):
            tensor = dataclasses.replace(tensor, scores=_with_contiguous_rows(tensor.scores, copies))
        elif isinstance(tensor, Contraction):
            tensor = _with_contiguous_rows(tensor, copies)
        if isinstance(tensor, Map):
            # Only a map with no reduction can transpose as it goes.
            order = _order_of_operands(tensor)
            if not scalars.reduces(tensor.body):
                order = tensor.order if original in outputs else wanted.get(original, order)
            ordered = _ordered(tensor, order)
            return copy_of(ordered) if original in outputs and ordered is not tensor else ordered
        if isinstance(tensor, Computed) and original in wanted and original not in outputs:
            last = tensor.rank - 1
            return _ordered(tensor, (*(axis for axis in wanted[original] if axis != last), last))
        return tensor

    return program.rewritten(rule)


def _ordered(tensor: Tensor, order: Order) -> Tensor:
    significant = [axis for axis in order if tensor.shape[axis] != 1]
    return tensor if significant == sorted(significant) else dataclasses.replace(tensor, layout=Layout(order))


def _order_for(product: Contraction, load: Load) -> Order:
    """The axes of the left operand, in the order that the product's loops visit them."""
    depth = [index for index in product.depth if index.extent != 1][-1:]
    # A window's tap shares its axis with a row, and so sorts with it.
    loops = [*product.indices, *product.depth]

    def place(axis: int) -> tuple[bool, int]:
        used = sizes.indices_in(load.position[axis])
        return not used.isdisjoint(depth), min(map(loops.index, used), default=-1)

    return tuple(sorted(range(load.tensor.rank), key=place))


def _order_of_operands(tensor: Map) -> Order:
    loads = scalars.loads(tensor.body)
    if not loads:
        return tensor.order
    largest = max(loads, key=lambda load: (len(load.free.intersection(tensor.indices)), load.tensor.layout is not None))

    def place(index: Index) -> int:
        visits = (sizes.indices_in(largest.position[axis]) for axis in largest.tensor.order)
        return max((rank for rank, used in enumerate(visits) if index in used), default=-1)

    # Axes that the operand lacks stay where they are.
    known = [axis for axis, index in enumerate(tensor.indices) if place(index) >= 0]
    arranged = iter(sorted(known, key=lambda axis: place(tensor.indices[axis])))
    return tuple(next(arranged) if axis in known else axis for axis in range(tensor.rank))


def _with_contiguous_rows(product: Contraction, copies: dict[tuple[Tensor, Order], Tensor]) -> Contraction:
    if Rows.of(product):
        return product

    def reordered(load: Load) -> Load:
        key = (load.tensor, _order_for(product, load))
        return Load(copies.setdefault(key, _ordered(copy_of(load.tensor), key[1])), load.position)

    candidate = dataclasses.replace(product, left=scalars.rewrite_loads(product.left, reordered))
    if Rows.of(candidate):
        return candidate
    # No order of its axes will do, so the operand is written out as the product sees it.
    indices: Sequence[Index] = [*(index for index in product.indices if index in product.left.free), *product.depth]
    spelled_out = tensors.map_over(indices, product.left, origins=product.origins)
    return dataclasses.replace(product, left=Load(spelled_out, spelled_out.position))
