"""Running products of dequantised bytes as integer products, with exact 32-bit sums.

With `l` and `r` the stored bytes, and zero points and scales that stay the same along the depth,

    sum (l - zl) sl (r - zr) sr  =  (sum l r  -  zl sum (r - zr)  -  zr sum l) sl sr

The first sum is what the tiles compute, from signed `r` and the engine's kind of `l`. The rest is the epilogue.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from graphkiln_kernels.cpu.dots import WORD_BYTES
from graphkiln_kernels.ir import scalars, sizes, storage, tensors
from graphkiln_kernels.ir.program import Program
from graphkiln_kernels.ir.scalars import (
    F32,
    S8,
    S32,
    U8,
    Accumulated,
    Apply,
    DType,
    Inside,
    Literal,
    Load,
    Operation,
    Scalar,
)
from graphkiln_kernels.ir.sizes import Index, Shape
from graphkiln_kernels.ir.tensors import Computed, Contraction, Map, Tensor

# Past this, a sum that was a float might not fit in 32 bits.
DEEPEST_SUM = 1 << 15

_add, _subtract, _multiply = (
    functools.partial(scalars.apply, operation) for operation in (Operation.ADD, Operation.SUBTRACT, Operation.MULTIPLY)
)


@dataclass(frozen=True)
class Affine:
    """A tensor's elements as `(stored - zero) * scale`."""

    stored: Scalar  # A byte.
    zero: Scalar  # An s32.
    scale: Scalar

    def map(self, function: Callable[[Scalar], Scalar]) -> Affine:
        return Affine(function(self.stored), function(self.zero), function(self.scale))

    def at(self, tensor: Tensor, position: Shape) -> Affine:
        assert isinstance(tensor, Computed)
        return self.map(lambda part: scalars.substitute(part, dict(zip(tensor.indices, position, strict=True))))

    def stored_as(self, dtype: DType) -> Affine:
        """The same values, from bytes of the other signedness."""
        if self.stored.dtype == dtype:
            return self
        shift = scalars.literal(128 if dtype == U8 else -128, S32)
        return Affine(
            scalars.cast(_add(scalars.cast(self.stored, S32), shift), dtype), _add(self.zero, shift), self.scale
        )


def use_integer_products(program: Program, left_bytes: DType) -> Program:
    affine: dict[Tensor, Affine] = {}

    def rule(_: Tensor, tensor: Tensor) -> Tensor:
        if isinstance(tensor, Map) and (found := _match(tensor.body, affine)):
            affine[tensor] = found
        if not isinstance(tensor, Contraction):
            return tensor
        return _integer_product(tensor, affine, left_bytes) or (tensor if tensor.dtype == F32 else tensor.as_map())

    return program.rewritten(rule)


def _match(body: Scalar, affine: dict[Tensor, Affine]) -> Affine | None:
    one, zero = scalars.literal(1, F32), scalars.literal(0, S32)
    match body:
        case Load(source, position) if source in affine:
            return affine[source].at(source, position)
        case Inside(bounds, value, Literal() as fill) if not any(fill.bits):
            # Zeros around the values are zero points around the bytes.
            if (inner := _match(value, affine)) and not inner.zero.free and not inner.scale.free:
                stored = scalars.inside(bounds, inner.stored, scalars.cast(inner.zero, inner.stored.dtype))
                return dataclasses.replace(inner, stored=stored)
        case Apply(Operation.CAST, dtype, (Load() as stored,)) if dtype in (S32, F32) and stored.dtype in (U8, S8):
            return Affine(stored, zero, one)
        case Apply(Operation.SUBTRACT, _, (Apply(Operation.CAST, _, (Load() as stored,)), offset)) if body.dtype == S32:
            if stored.dtype in (U8, S8) and _fits(offset, stored.dtype):
                return Affine(stored, offset, one)
        case Apply(Operation.CAST, dtype, (value,)) if dtype == F32 and value.dtype == S32:
            return _match(value, affine)
        case Apply(Operation.CAST, dtype, (Load() as value,)) if storage.is_float(dtype) and dtype.itemsize > 1:
            # Bytes that were dequantised to 16 bits. The exact product skips that rounding, as oneDNN's does.
            return _match(value, affine)
        case Apply(Operation.MULTIPLY, dtype, (Apply(Operation.CAST) as value, scale)) if dtype == F32:
            if inner := _match(value, affine):
                return dataclasses.replace(inner, scale=scale)
    return None


def _fits(zero: Scalar, dtype: DType) -> bool:
    if isinstance(zero, Literal):
        return bool(np.iinfo(dtype).min <= zero.value <= np.iinfo(dtype).max)
    return isinstance(zero, Apply) and zero.operation is Operation.CAST and zero.operands[0].dtype == dtype


def _integer_product(product: Contraction, affine: dict[Tensor, Affine], left_bytes: DType) -> Tensor | None:
    source, right = product.left, _match(product.right, affine)
    if not isinstance(source, Load) or source.tensor not in affine or right is None:
        return None
    whole_left, right = affine[source.tensor].stored_as(left_bytes), right.stored_as(S8)
    left = whole_left.at(source.tensor, source.position)
    if any(part.free.intersection(product.depth) for part in (left.zero, left.scale, right.zero, right.scale)):
        return None
    length = sizes.product(index.extent for index in product.depth)
    if product.dtype == F32 and not sizes.is_nonnegative(DEEPEST_SUM - length):
        return None
    if (grouped := _in_whole_groups(product, source, whole_left.stored, right.stored)) is None:
        return None

    def sum_of(term: Scalar) -> Scalar:
        kept = [index for index in product.indices if index in term.free]
        sums = _fresh(kept, scalars.reduce(Operation.ADD, product.depth, term), product)
        return Load(sums, tuple(kept))

    total: Scalar = Load(grouped, product.position)
    nothing = scalars.literal(0, S32)
    # Each correction comes before the product, so that fusion meets the product first and makes this its epilogue.
    for zero, term in (
        (left.zero, _subtract(scalars.cast(right.stored, S32), right.zero)),
        (right.zero, scalars.cast(left.stored, S32)),
    ):
        if zero is not nothing:
            total = _add(_multiply(sum_of(term), _subtract(nothing, zero)), total)
    if product.dtype == F32:
        total = _multiply(scalars.cast(total, F32), _multiply(left.scale, right.scale))
    return _fresh(product.indices, total, product)


def _fresh(indices: Sequence[Index], body: Scalar, product: Contraction) -> Map:
    """A map over indices of its own, as fusion tells loops apart by them."""
    shape = [index.extent for index in indices]
    return tensors.compute(
        shape,
        lambda position: scalars.substitute(body, dict(zip(indices, position, strict=True))),
        origins=product.origins,
    )


def _in_whole_groups(product: Contraction, source: Load, stored: Scalar, right: Scalar) -> Contraction | None:
    """The product of the bytes, with zeros after the channels to fill the last group."""
    assert isinstance(source.tensor, Computed)
    *taps, channel = product.depth
    indices, position, padded = list(source.tensor.indices), list(source.position), channel
    if sizes.remainder(channel.extent, WORD_BYTES) != 0:
        axis = next((axis for axis, place in enumerate(position) if place == channel), None)
        if axis is None or source.tensor.shape[axis] != channel.extent or position.count(channel) > 1:
            return None
        padded, wider = (Index(sizes.round_up(channel.extent, WORD_BYTES)) for _ in range(2))
        stored = _padded(stored, indices[axis], wider)
        right, indices[axis], position[axis] = _padded(right, channel, padded), wider, padded
    left = Load(_fresh(indices, stored, product), tuple(position))
    return dataclasses.replace(
        product, dtype=S32, depth=(*taps, padded), left=left, right=right, epilogue=Accumulated(S32)
    )


def _padded(value: Scalar, index: Index, longer: Index) -> Scalar:
    within = scalars.substitute(value, {index: longer})
    return scalars.inside([index.extent - 1 - longer], within, scalars.literal(0, value.dtype))
