"""Choosing how the CPU multiplies each product: by its types, by what the graph allows, and by a cost model."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from graphkiln_kernels.cpu.dots import Dot
from graphkiln_kernels.cpu.products import Rows
from graphkiln_kernels.cpu.target import Target
from graphkiln_kernels.ir import scalars, sizes, tensors
from graphkiln_kernels.ir.guesses import typical
from graphkiln_kernels.ir.scalars import F32, Load, Scalar
from graphkiln_kernels.ir.sizes import Index
from graphkiln_kernels.ir.storage import BF16
from graphkiln_kernels.ir.tensors import Attention, Contraction

# How much longer packing takes in kernels of its own.
THROUGH_MEMORY = 5


def typical_steps(indices: Sequence[Index]) -> int:
    return typical(sizes.product(index.extent for index in indices))


def is_compressed(product: Contraction) -> bool:
    return any(load.dtype.itemsize < F32.itemsize for load in scalars.loads(product.right))


@dataclass(frozen=True)
class Costs:
    """In cycles. A plain tile takes half of one for each vector of products."""

    products: float
    row: float = 0  # To convert a row,
    run: float = 0  # for each run of it that is gathered,
    row_vector: float = 0  # and for each of its vectors.
    sum_vector: float = 0  # To restore a vector of sums.
    column_vector: float = 0  # To pack a vector of a variable right operand.

    def of(self, product: Contraction, lanes: int, packings: int) -> float:
        rows, depth, columns = map(typical_steps, (product.rows, product.depth, [product.column]))
        vectors = -(-columns // lanes)
        runs = sizes.estimate(left.tap_count) if (left := Rows.of(product)) else 1
        converting = self.row + self.run * runs + self.row_vector * depth / lanes
        each_row = converting + vectors * (self.sum_vector + depth * self.products)
        return rows * each_row + packings * depth * vectors * self.column_vector + 1


PLAIN = Costs(0.5, column_vector=2)
CROSSED = Costs(0.385, row=80, run=10, row_vector=11, sum_vector=9)
SCALED = Costs(0.27, row=40, run=10, row_vector=6, sum_vector=2, column_vector=7)
# Without an instruction that also adds, a third of the gain goes to the additions.
SCALED_IN_TWO_STEPS = dataclasses.replace(SCALED, products=0.35)


@dataclass(frozen=True)
class Chooser:
    target: Target
    is_strict: bool

    def for_product(self, product: Contraction, *, fixed: bool, in_cache: bool = False) -> tuple[Contraction, float]:
        """The product with its method, and how many times quicker than plain f32 that should be."""
        for dot in (Dot.BYTE, Dot.TURNED_BYTE, Dot.SIGNED_BYTE):
            if (dot.left, dot.right) == (product.left.dtype, product.right.dtype):
                return dataclasses.replace(product, method=dot), 1
        if self.target.bfloat_dot and (left := _as_bfloat(product.left)) and (right := _as_bfloat(product.right)):
            return dataclasses.replace(product, left=left, right=right, method=Dot.BFLOAT), 2
        candidates = {Dot.FLOAT: PLAIN}
        # Constants that are narrower than the method's numbers stay as they are.
        stored = min((load.dtype.itemsize for load in scalars.loads(product.right) if fixed), default=F32.itemsize)
        if not self.is_strict and self.target.word_dot and stored > 1:
            candidates[Dot.SCALED] = SCALED if self.target.word_accumulate else SCALED_IN_TWO_STEPS
        if self.target.spare_adders and fixed and stored >= F32.itemsize and _has_fixed_size(product):
            candidates[Dot.CROSSED] = CROSSED
        packings = 0 if fixed else 1 if in_cache else THROUGH_MEMORY
        cycles = {dot: costs.of(product, self.target.lanes, packings) for dot, costs in candidates.items()}
        best = min(cycles, key=cycles.__getitem__)
        return dataclasses.replace(product, method=best), cycles[Dot.FLOAT] / cycles[best]

    def for_attention(self, attention: Attention) -> Attention:
        weights, mixture = attention.weights, attention.mixture
        if self.target.bfloat_dot and (body := _as_bfloat(weights.body)) and _as_bfloat(mixture.right):
            assert isinstance(mixture.left, Load)
            weights = tensors.map_over(weights.indices, body)
            row = Load(dataclasses.replace(mixture.left.tensor, dtype=BF16), mixture.left.position)
            mixture = dataclasses.replace(mixture, left=scalars.cast(row, F32))
        scores, mixture = (
            self.for_product(part, fixed=False, in_cache=True)[0] for part in (attention.scores, mixture)
        )
        return dataclasses.replace(attention, scores=scores, weights=weights, mixture=mixture)


def _has_fixed_size(product: Contraction) -> bool:
    return all(isinstance(index.extent, int) for index in (*product.batch, *product.depth, product.column))


def _as_bfloat(value: Scalar) -> Scalar | None:
    return scalars.narrowed(value, BF16)
