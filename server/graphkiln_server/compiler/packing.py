"""Giving each product its method, and its right operand in the order that the tiles read."""

from __future__ import annotations

import dataclasses

from graphkiln_kernels.cpu import halving
from graphkiln_kernels.cpu.crossed import as_crossed
from graphkiln_kernels.cpu.dots import LARGEST_IN_PAIRS, Dot
from graphkiln_kernels.cpu.products import panel_width, plain_columns
from graphkiln_kernels.cpu.scaled import scaled_columns
from graphkiln_kernels.cpu.target import Target
from graphkiln_kernels.ir import access, scalars, sizes, tensors
from graphkiln_kernels.ir.program import Program
from graphkiln_kernels.ir.scalars import F32, S32, Load, Operation
from graphkiln_kernels.ir.sizes import Index
from graphkiln_kernels.ir.tensors import Attention, Contraction, Layout, Tensor

from .fold import constant_tensors, has_fixed_weights
from .methods import Chooser, is_compressed
from .patches import as_winograd, best_patching
from .rounds import round_counters
from .simplify import copy_of


def pack_operands(program: Program, chooser: Chooser) -> Program:
    constants, looped, target = constant_tensors(program), round_counters(program.tensors), chooser.target

    def rule(original: Tensor, tensor: Tensor) -> Tensor:
        if isinstance(tensor, Attention):
            return chooser.for_attention(tensor)
        if not isinstance(tensor, Contraction):
            return tensor
        fixed = has_fixed_weights(original, constants)
        if not fixed and original in looped:
            return _packed(chooser.for_product(tensor, fixed=False)[0], target)  # Once, before the loop.
        if not fixed and tensor.left.dtype == F32 and all(row.extent == 1 for row in tensor.rows):
            return tensor.as_map()  # Each weight is used once, so packing it would only cost time.
        product, speed = chooser.for_product(tensor, fixed=fixed)
        if (patching := best_patching(tensor, target, fixed=fixed)).filters and patching.speed > speed:
            return as_winograd(tensor, patching.filters, target)
        if not fixed:
            return product if _packs_as_it_goes(product) else _packed(product, target)
        if product.method is Dot.FLOAT and is_compressed(product):
            return _with_compressed_weights(product, target)
        if product.method is Dot.FLOAT and halving.is_worthwhile(depth := product.term_count, product.column.extent):
            return dataclasses.replace(
                product, right=halving.halved_columns(plain_columns(product, product.batch, target), depth)
            )
        return _packed(_with_shortcut(product) if product.method is Dot.BYTE and target.pair_dot else product, target)

    return program.rewritten(rule)


def _packed(product: Contraction, target: Target) -> Contraction:
    right = plain_columns(product, product.batch, target)
    if product.method is Dot.CROSSED:
        return as_crossed(product, right)
    return dataclasses.replace(product, right=scaled_columns(product, right) if product.method is Dot.SCALED else right)


def _packs_as_it_goes(product: Contraction) -> bool:
    """Whether a slice can be read in whole vectors. If so, no packed copy of it all need cross the memory bus."""
    depth = [index for index in product.depth if index.extent != 1]
    along_columns = all(access.stride(load, product.column) in (0, 1, 2) for load in scalars.loads(product.right))
    return product.method is not Dot.SCALED and (along_columns or len(depth) == 1)


def _with_shortcut(product: Contraction) -> Contraction:
    """Weights of seven bits allow a quicker instruction. Only their data can tell, so that is folded too."""
    magnitude = scalars.apply(Operation.ABSOLUTE, scalars.cast(product.right, S32))
    peak = scalars.reduce(Operation.MAXIMUM, [*product.batch, *product.depth, product.column], magnitude)
    small = scalars.apply(Operation.LESS_EQUAL, peak, scalars.literal(LARGEST_IN_PAIRS, S32))
    return dataclasses.replace(product, shortcut=Load(tensors.map_over([], small, origins=product.origins), ()))


def _with_compressed_weights(product: Contraction, target: Target) -> Contraction:
    """The kernel expands them a slice at a time. Each array that it reads is cut into panels as it is."""

    def in_panels(load: Load) -> Load | None:
        load = _with_axis_for(product.column, load)
        if product.column not in load.position:
            return None
        axis = load.position.index(product.column)
        depth = {index: place for place, index in enumerate(product.depth)}

        def place(other: int) -> int:
            return min((depth.get(index, -1) for index in sizes.indices_in(load.position[other])), default=-1)

        order = (*sorted((other for other in range(load.tensor.rank) if other != axis), key=place), axis)
        layout = Layout(order, panel_width(product, target))
        return Load(dataclasses.replace(copy_of(load.tensor), layout=layout), load.position)

    return dataclasses.replace(product, right=scalars.rewrite_loads(product.right, in_panels))


def _with_axis_for(column: Index, load: Load) -> Load:
    """Scales often come as one flat array, with a run of them for each column."""
    run = access.stride(load, column) if load.tensor.rank == 1 else None
    if run is None or run in (0, 1) or load.tensor.shape != (column.extent * run,):
        return load
    within = load.position[0] - column * run
    if not (sizes.is_nonnegative(within) and sizes.is_nonnegative(run - 1 - within)):
        return load
    table = tensors.compute([column.extent, run], lambda at: Load(load.tensor, (at[0] * run + at[1],)))
    return Load(table, (column, within))
