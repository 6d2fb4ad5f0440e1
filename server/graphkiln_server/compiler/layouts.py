"""Choosing the order of each stored tensor's axes in memory.

A product wants its left operand's depth innermost, and says so to whatever produces it. Other
maps follow their largest operand. A port has the order that it asks for, and a copy bridges any disagreement.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from graphkiln.strides import Order, moving_axes
from graphkiln_kernels.cpu.products import Rows
from graphkiln_kernels.ir import access, scalars, sizes, tensors
from graphkiln_kernels.ir.ordering import Scatter
from graphkiln_kernels.ir.program import Program
from graphkiln_kernels.ir.recurrence import Slice
from graphkiln_kernels.ir.scalars import Load
from graphkiln_kernels.ir.sizes import Index
from graphkiln_kernels.ir.tensors import Attention, Computed, Contraction, Extension, Input, Kind, Layout, Map, Tensor

from .fold import constant_tensors
from .simplify import copy_of


def assign_layouts(program: Program, ports: Mapping[int, Order | None]) -> Program:
    """`ports` has the order of each port that is not row-major, or None where any will do."""
    outputs = {tensor: order for port, tensor in program.outputs.items() if (order := ports.get(port, ())) is not None}
    wanted: dict[Tensor, Order] = {}
    for tensor in reversed(program.tensors):
        product = tensor.scores if isinstance(tensor, Attention) else tensor
        if isinstance(product, Contraction):
            wanted |= {load.tensor: _order_for(product, load) for load in scalars.loads(product.left)}
        elif isinstance(tensor, Map):
            # Attention writes rows in any order at no cost, so it suits whatever reads it.
            loops = [*tensor.indices, *(index for reduce in scalars.reduces(tensor.body) for index in reduce.indices)]
            heads = (load for load in scalars.loads(tensor.body) if isinstance(load.tensor, Attention))
            for load in heads:
                wanted.setdefault(load.tensor, _order_in(loops, load))
    copies: dict[tuple[Tensor, Order], Tensor] = {}
    fixed, constants = constant_tensors(program), set[Tensor]()
    inputs: dict[Tensor, Input] = {
        x: _ordered(x, wanted.get(x, ()) if (order := ports.get(x.port, ())) is None else order)
        for x in program.inputs
        if not x.layout
    }

    def rule(original: Tensor, tensor: Tensor) -> Tensor:
        if isinstance(tensor, Extension | Input | Slice):
            return inputs.get(original, tensor)
        if isinstance(tensor, Attention):
            tensor = dataclasses.replace(tensor, scores=_with_contiguous_rows(tensor.scores, copies))
        elif isinstance(tensor, Contraction):
            tensor = _with_contiguous_rows(tensor, copies)
        elif isinstance(tensor, Scatter):
            tensor = _with_contiguous_lookups(tensor, copies)
        if isinstance(tensor, Map):
            # Only a map with no reduction can transpose as it goes.
            order = _order_of_operands(tensor)
            if not scalars.reduces(tensor.body):
                order = outputs.get(original, wanted.get(original, order))
            ordered = _with_contiguous_constants(_ordered(tensor, order), constants, copies)
            return _as_output(ordered, outputs.get(original))
        if isinstance(tensor, Contraction | Attention) and (rows := outputs.get(original)):
            tensor = _with_rows_ordered(tensor, rows)
        elif isinstance(tensor, Computed) and original in wanted and original not in outputs:
            tensor = _with_rows_ordered(tensor, wanted[original])
        return _as_output(tensor, outputs.get(original))

    def rule_noting_constants(original: Tensor, tensor: Tensor) -> Tensor:
        result = rule(original, tensor)
        constants.update([result] * (original in fixed))
        return result

    ordered_inputs = tuple(inputs.get(x, x) for x in program.inputs)
    return dataclasses.replace(program.rewritten(rule_noting_constants), inputs=ordered_inputs)


def _as_output(tensor: Tensor, order: Order | None) -> Tensor:
    if order is None or moving_axes(tensor.shape, tensor.order) == moving_axes(tensor.shape, order):
        return tensor
    return _ordered(copy_of(tensor), order)


def _with_rows_ordered(tensor: Kind, order: Order) -> Kind:
    """Any primitive but a map keeps its last axis innermost."""
    last = tensor.rank - 1
    return _ordered(tensor, (*(axis for axis in order if axis != last), last))


def _ordered(tensor: Kind, order: Order) -> Kind:
    significant = moving_axes(tensor.shape, order)
    return tensor if significant == sorted(significant) else dataclasses.replace(tensor, layout=Layout(order))


def _order_for(product: Contraction, load: Load) -> Order:
    fastest = [index for index in product.depth if index.extent != 1][-1:]
    return _order_in([*product.indices, *product.depth], load, fastest)


def _order_in(loops: Sequence[Index], load: Load, fastest: Sequence[Index] = ()) -> Order:
    """The axes of a tensor, in the order that some loops visit them. A window's tap sorts with its row."""

    def place(axis: int) -> tuple[bool, int]:
        used = sizes.indices_in(load.position[axis])
        return not used.isdisjoint(fastest), min((loops.index(index) for index in used if index in loops), default=-1)

    return tuple(sorted(range(load.tensor.rank), key=place))


def _reordered(load: Load, order: Order, copies: dict[tuple[Tensor, Order], Tensor]) -> Load:
    return Load(copies.setdefault((load.tensor, order), _ordered(copy_of(load.tensor), order)), load.position)


def _with_contiguous_constants(tensor: Map, constants: set[Tensor], copies: dict[tuple[Tensor, Order], Tensor]) -> Map:
    """A depthwise convolution's weights, say, are turned once so that vectors can load them."""
    lane = [tensor.indices[axis] for axis in tensor.order if tensor.shape[axis] != 1][-1:]
    if not lane or constants.issuperset(tensor.operands):
        return tensor
    windows = {load for reduce in scalars.reduces(tensor.body) for load in scalars.loads(reduce)}
    along_vectors = any(access.stride(load, lane[0]) == 1 for load in windows)

    def turned(load: Load) -> Load | None:
        if load.tensor not in constants or lane[0] not in load.position or (load in windows and not along_vectors):
            return None
        return None if access.stride(load, lane[0]) == 1 else _reordered(load, _order_in([], load, lane), copies)

    return dataclasses.replace(tensor, body=scalars.rewrite_loads(tensor.body, turned))


def _with_contiguous_lookups(tensor: Scatter, copies: dict[tuple[Tensor, Order], Tensor]) -> Scatter:
    """The slices that data picks, as in a sparse product, may each be read many times. So they are turned once."""
    lane = tensor.steps[-1]

    def turned(load: Load) -> Load | None:
        if load.free <= set(tensor.steps) or lane not in load.position or access.stride(load, lane) == 1:
            return None
        return _reordered(load, _order_in([], load, [lane]), copies)

    return dataclasses.replace(tensor, update=scalars.rewrite_loads(tensor.update, turned))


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
    arranged = iter(
        sorted(known, key=lambda axis: (place(index := tensor.indices[axis]), access.stride(largest, index) == 1))
    )
    return tuple(next(arranged) if axis in known else axis for axis in range(tensor.rank))


def _with_contiguous_rows(product: Contraction, copies: dict[tuple[Tensor, Order], Tensor]) -> Contraction:
    if Rows.of(product):
        return product

    turned = scalars.rewrite_loads(product.left, lambda load: _reordered(load, _order_for(product, load), copies))
    candidate = dataclasses.replace(product, left=turned)
    if Rows.of(candidate):
        return candidate
    # No order of its axes will do, so the operand is written out as the product sees it.
    indices: Sequence[Index] = [*(index for index in product.indices if index in product.left.free), *product.depth]
    spelled_out = tensors.map_over(indices, product.left, origins=product.origins)
    return dataclasses.replace(product, left=Load(spelled_out, spelled_out.position))
