"""Merging products that differ only in their weights, as those of queries, keys and values do.

Their rows are then fetched and converted once, and the team meets once.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Sequence

from graphkiln_kernels.ir import scalars, sizes
from graphkiln_kernels.ir.program import Program
from graphkiln_kernels.ir.scalars import Load, Scalar
from graphkiln_kernels.ir.sizes import Index
from graphkiln_kernels.ir.tensors import Contraction, Tensor

from .fold import constant_tensors

# No panel of columns may span two siblings.
COLUMN_MULTIPLE = 64
# Each adds a branch to the epilogue.
MOST_SIBLINGS = 4


def merge_siblings(program: Program) -> Program:
    constants = constant_tensors(program)
    left_alone = constants.union(program.outputs.values())
    families: defaultdict[object, list[Contraction]] = defaultdict(list)
    for tensor in program.tensors:
        if isinstance(tensor, Contraction) and tensor not in left_alone and _can_merge(tensor, constants):
            families[_kinship(tensor)].append(tensor)
    # For each sibling: all of them, and where its own columns start.
    places = {
        sibling: (family, start)
        for family in families.values()
        for sibling, start in zip(family, _starts(family), strict=False)
        if 1 < len(family) <= MOST_SIBLINGS
    }
    homes: dict[Tensor, Tensor] = {}

    def redirect(load: Load) -> Scalar | None:
        if load.tensor in places:
            return Load(homes[load.tensor], (*load.position[:-1], load.position[-1] + places[load.tensor][1]))
        return Load(homes[load.tensor], load.position) if load.tensor in homes else None

    def rebuilt(tensor: Tensor) -> Tensor:
        if not any(operand in homes for operand in tensor.operands):
            return tensor
        return tensor.rewritten(lambda root: scalars.rewrite_loads(root, redirect))

    for tensor in program.tensors:
        if tensor in places and tensor not in homes:
            homes |= dict.fromkeys(family := places[tensor][0], rebuilt(_merged(family)))
        elif tensor not in places and (new := rebuilt(tensor)) is not tensor:
            homes[tensor] = new
    return dataclasses.replace(program, outputs={port: homes.get(x, x) for port, x in program.outputs.items()})


def _can_merge(product: Contraction, constants: set[Tensor]) -> bool:
    others = (load.tensor for load in scalars.loads(product.right, product.epilogue))
    is_whole = isinstance(product.column.extent, int) and product.column.extent % COLUMN_MULTIPLE == 0
    return is_whole and not product.batch and isinstance(product.right, Load) and constants.issuperset(others)


def _kinship(product: Contraction) -> object:
    names = {index: sizes.Symbol(f"loop {number}") for number, index in enumerate(product.bound_indices)}
    extents = tuple(index.extent for index in product.depth)
    return scalars.substitute(product.left, names), product.shape[:-1], extents, product.dtype, product.layout


def _starts(family: Sequence[Contraction]) -> list[int]:
    return [0, *itertools.accumulate(sizes.estimate(sibling.column.extent) for sibling in family)]


def _merged(family: Sequence[Contraction]) -> Contraction:
    first, starts = family[0], _starts(family)
    column = Index(starts[-1])

    def side_by_side(part: str) -> Scalar:
        result = None
        for sibling, start, end in reversed(list(zip(family, starts, starts[1:], strict=False))):
            values = {
                own: index.position for own, index in zip(sibling.bound_indices, first.bound_indices, strict=True)
            }
            value = scalars.substitute(getattr(sibling, part), values | {sibling.column: column - start})
            result = scalars.inside([end - 1 - column], value, result) if result else value
        assert result is not None
        return result

    return dataclasses.replace(
        first,
        shape=(*first.shape[:-1], column.extent),
        indices=(*first.indices[:-1], column),
        right=side_by_side("right"),
        epilogue=side_by_side("epilogue"),
        origins=tuple(sorted({origin for sibling in family for origin in sibling.origins})),
    )
