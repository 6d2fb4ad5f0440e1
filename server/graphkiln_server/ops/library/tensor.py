"""The tensor that ops are written in, with NumPy's broadcasting and operators."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from graphkiln.errors import InvalidDataType, InvalidShape
from graphkiln.types import MAX_RANK, DataType
from graphkiln_kernels.ir import scalars, sizes, tensors
from graphkiln_kernels.ir.scalars import DType, Operation, Scalar
from graphkiln_kernels.ir.sizes import Shape, Size

from . import staging
from .context import broadcast_size, concrete, current, is_one, require

Operand: TypeAlias = "Tensor | float"

# Far above any real tensor, and low enough that no offset overflows.
MAX_ELEMENTS = 1 << 40


@dataclass(frozen=True, eq=False)
class Tensor:
    primitive: tensors.Tensor

    @property
    def dtype(self) -> DType:
        return self.primitive.dtype

    @property
    def shape(self) -> Shape:
        return self.primitive.shape

    @property
    def rank(self) -> int:
        return self.primitive.rank

    def __str__(self) -> str:
        return f"{DataType.of(self.dtype).name}{list(self.shape)}"

    def at(self, position: Sequence[Size]) -> Scalar:
        return self.primitive.at(tuple(position))

    def broadcast_at(self, position: Shape) -> Scalar:
        """The element that a position of a larger, right-aligned shape sees."""
        own = position[len(position) - self.rank :]
        return self.at([0 if is_one(extent) else place for place, extent in zip(own, self.shape, strict=True)])

    def axis(self, axis: int) -> int:
        if not -self.rank <= axis < self.rank:
            raise InvalidShape(f"axis {axis} is out of range for {self}")
        return axis % self.rank

    def axes(self, axes: Sequence[int]) -> list[int]:
        found = [self.axis(axis) for axis in axes]
        if len(set(found)) < len(found):
            raise InvalidShape(f"axes {list(axes)} name one axis of {self} twice")
        return found

    def as_sizes(self, role: str) -> list[Size]:
        """The elements of a small tensor of integers. Those that come from data become symbols."""
        if self.dtype.kind not in "iub":
            raise InvalidDataType(f"{role} must hold integers, but is {self}")
        return staging.integers_of(self.primitive, role)

    def as_integers(self, role: str) -> list[int]:
        """The same as numbers. The executable specialises on those that vary."""
        return list(map(concrete, self.as_sizes(role)))

    def as_floats(self, role: str) -> list[float]:
        if self.dtype.kind in "iub":
            return list(map(float, self.as_integers(role)))
        return staging.floats_of(self.primitive, role)

    def __add__(self, other: Operand) -> Tensor:
        return pointwise(Operation.ADD, self, other)

    def __sub__(self, other: Operand) -> Tensor:
        return pointwise(Operation.SUBTRACT, self, other)

    def __mul__(self, other: Operand) -> Tensor:
        return pointwise(Operation.MULTIPLY, self, other)

    def __truediv__(self, other: Operand) -> Tensor:
        return pointwise(Operation.DIVIDE, self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: Operand) -> Tensor:
        return pointwise(Operation.SUBTRACT, other, self)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return pointwise(Operation.DIVIDE, other, self)

    def __neg__(self) -> Tensor:
        return self * -1

    def __lt__(self, other: Operand) -> Tensor:
        return pointwise(Operation.LESS, self, other)

    def __le__(self, other: Operand) -> Tensor:
        return pointwise(Operation.LESS_EQUAL, self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return pointwise(Operation.LESS, other, self)

    def __ge__(self, other: Operand) -> Tensor:
        return pointwise(Operation.LESS_EQUAL, other, self)

    def equals(self, other: Operand) -> Tensor:
        return pointwise(Operation.EQUAL, self, other)

    def __and__(self, other: Tensor) -> Tensor:
        return pointwise(Operation.AND, self, other)

    def __or__(self, other: Tensor) -> Tensor:
        return pointwise(Operation.OR, self, other)

    def __invert__(self) -> Tensor:
        return pointwise(Operation.NOT, self)


def check_shape(shape: Sequence[Size]) -> None:
    if len(shape) > MAX_RANK:
        raise InvalidShape(f"a tensor of rank {len(shape)} is over the limit of {MAX_RANK}")
    for extent in shape:
        require(extent, "a dimension would be {}, which is negative", extent)
    # Empty axes count as one, as their neighbours still make strides.
    count = sizes.product(extent or 1 for extent in shape)
    require(MAX_ELEMENTS - count, f"a tensor of {{}} elements is over the limit of {MAX_ELEMENTS}", count)


def compute(shape: Sequence[Size], element: Callable[[Shape], Scalar]) -> Tensor:
    """The tensor whose element at each position is `element(position)`."""
    check_shape(shape)
    return Tensor(tensors.compute(shape, element, origins=(current.get().op_id,)))


def full(shape: Sequence[Size], value: float | np.generic, dtype: DType) -> Tensor:
    return compute(shape, lambda _: scalars.literal(value, dtype))


def broadcast_shapes(*shapes: Shape) -> Shape:
    result: list[Size] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            listed = "" if 1 in (extent, result[axis]) else " and ".join(str(list(shape)) for shape in shapes)
            result[axis] = broadcast_size(result[axis], extent, f"shapes {listed} do not broadcast: {{}} meets {{}}")
    return tuple(result)


def common_type(*operands: Operand) -> DType:
    given = [operand for operand in operands if isinstance(operand, Tensor)]
    if len({tensor.dtype for tensor in given}) > 1:
        raise InvalidDataType(f"the operands must share one type, but are {' and '.join(map(str, given))}")
    return given[0].dtype


def elementwise(function: Callable[..., Scalar], dtype: DType, *operands: Operand) -> Tensor:
    """`function` of the operands' elements, broadcast together. Plain numbers are taken as `dtype`."""

    def element(position: Shape) -> Scalar:
        return function(
            *(x.broadcast_at(position) if isinstance(x, Tensor) else scalars.literal(x, dtype) for x in operands)
        )

    return compute(broadcast_shapes(*(x.shape for x in operands if isinstance(x, Tensor))), element)


def pointwise(operation: Operation, *operands: Operand) -> Tensor:
    return elementwise(functools.partial(scalars.apply, operation), common_type(*operands), *operands)
