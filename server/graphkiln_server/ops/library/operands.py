"""Checking operands' shapes, and making small ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from graphkiln.errors import InvalidShape
from graphkiln_kernels.ir import scalars, tensors
from graphkiln_kernels.ir.scalars import DType
from graphkiln_kernels.ir.sizes import Size

from .arithmetic import cast
from .context import same_size
from .tensor import Tensor, compute


def check_rank(x: Tensor, role: str, *axes: str) -> None:
    if x.rank != len(axes):
        raise InvalidShape(f"{role} must be [{', '.join(axes)}], but is {x}")


def check_same_shape(x: Tensor, shape: Sequence[Size], role: str) -> None:
    message = f"{role} must have shape {list(shape)}, but is {x}"
    if x.rank != len(shape):
        raise InvalidShape(message)
    for extent, wanted in zip(x.shape, shape, strict=True):
        same_size(extent, wanted, message + ": {} is not {}")


def shaped(x: Tensor, role: str, *shape: Size) -> Tensor:
    """`x`, which must have this shape, and is then known to."""
    check_same_shape(x, shape, role)
    return compute(shape, x.at)


def constant(array: NDArray[Any]) -> Tensor:
    return Tensor(tensors.Constant.of(array))


def number(size: Size, dtype: DType) -> Tensor:
    """A size as a tensor with no axes."""
    return cast(compute([], lambda _: scalars.size_value(size)), dtype)
