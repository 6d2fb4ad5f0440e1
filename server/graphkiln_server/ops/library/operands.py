"""Two small needs of ops with many operands."""

from __future__ import annotations

from graphkiln.errors import InvalidShape
from graphkiln_kernels.ir import scalars
from graphkiln_kernels.ir.scalars import DType
from graphkiln_kernels.ir.sizes import Size

from .arithmetic import cast
from .tensor import Tensor, compute


def check_rank(x: Tensor, role: str, *axes: str) -> None:
    if x.rank != len(axes):
        raise InvalidShape(f"{role} must be [{', '.join(axes)}], but is {x}")


def number(size: Size, dtype: DType) -> Tensor:
    """A size as a tensor with no axes."""
    return cast(compute([], lambda _: scalars.size_value(size)), dtype)
