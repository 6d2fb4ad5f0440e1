"""Kinds that move data."""

from graphkiln.types import DataType, OpKind
from graphkiln_kernels.ir.scalars import S32

from ..library import reductions, views
from ..library.arithmetic import cast
from ..library.tensor import Tensor
from ..schema import Integers
from .common import op
from .rules import rule


@op(OpKind.Concat)
@rule("it takes at most 64 inputs", lambda input_count: input_count <= 64)
def concat(*src: Tensor, axis: int) -> Tensor:
    """The inputs joined along `axis`, in port order."""
    return views.concatenate(src, axis)


@op(OpKind.GenIndex, results=[DataType.s32])
def generate_index(src: Tensor, *, axis: int) -> Tensor:
    """Each element's own index along `axis`, as s32."""
    return views.broadcast_to(cast(reductions.places(src, axis), S32), src.shape)


@op(OpKind.Reorder)
def reorder(src: Tensor) -> Tensor:
    """The same values; only the layout may differ."""
    return src


@op(OpKind.StaticReshape)
def static_reshape(src: Tensor, *, shape: Integers, special_zero: bool) -> Tensor:
    """A row-major reshape. One -1 is solved for, and with `special_zero` a 0 copies a dimension of `src`."""
    return views.reshape(src, views.copy_zeros(shape, src) if special_zero else shape)


@op(OpKind.StaticTranspose)
def static_transpose(src: Tensor, *, order: Integers) -> Tensor:
    """Axis `i` of the result is axis `order[i]` of `src`. An empty order reverses the axes."""
    return views.transpose(src, order or range(src.rank)[::-1])
