"""Primitives that move elements, which keep their type unless scales or a descriptor say otherwise."""

from graphkiln.arguments import Arg
from graphkiln_kernels.ir import sizes
from graphkiln_kernels.ir.scalars import F32

from ..library import views
from ..library.arithmetic import cast
from ..library.context import same_size
from ..library.sparse import Sparse
from ..library.tensor import Tensor
from ..schema import Count
from .arguments import Arguments
from .definition import Results, primitive


@primitive
def reorder(src: Tensor | Sparse, *, arguments: Arguments) -> Results:
    """TO, which has the elements of FROM in any other layout, encoding or type."""
    return {Arg.TO: (None if arguments.is_quantized(Arg.FROM) else arguments.value(Arg.FROM)) or src}


@primitive
def concat(*, axis: int, arguments: Arguments) -> Results:
    """DST, the inputs `MULTIPLE_SRC + i` joined along `axis`."""
    parts = list(map(arguments.exact, arguments.multiple_sources()))
    is_mixed = len({part.dtype for part in parts}) > 1
    return {Arg.DST: views.concatenate([cast(part, F32) for part in parts] if is_mixed else parts, axis)}


@primitive
def split(src: Tensor, *, axis: int, arguments: Arguments) -> Results:
    """The outputs `MULTIPLE_DST + i`, cut along `axis`. They have the dims that are given, or else are equal."""
    indices = arguments.multiple_destinations()
    if all(arguments.declared_shape(index) is None for index in indices):
        lengths = [sizes.divide(src.shape[src.axis(axis)], len(indices))] * len(indices)
    else:
        lengths = [part.shape[part.axis(axis)] for part in map(arguments.like, indices)]
    return dict(zip(indices, views.split(arguments.exact(Arg.SRC), axis, lengths), strict=True))


def _shuffled(x: Tensor, axis: int, group_size: int, *, back: bool) -> Tensor:
    axis = x.axis(axis)
    same_size(sizes.remainder(x.shape[axis], group_size), 0, f"group_size {group_size} must divide axis {axis} of {x}")
    grid = [sizes.divide(x.shape[axis], group_size), group_size]
    spread = views.reshape(x, views.spliced(x.shape, axis, *(reversed(grid) if back else grid)))
    return views.reshape(views.move_axis(spread, axis + 1, axis), x.shape)


@primitive
def shuffle_forward(src: Tensor, *, group_size: Count, axis: int = 1, arguments: Arguments) -> Results:
    """DST, with `axis` seen as rows of `group_size` and transposed."""
    return {Arg.DST: _shuffled(arguments.exact(Arg.SRC), axis, group_size, back=False)}


@primitive
def shuffle_backward(diff_dst: Tensor, *, group_size: Count, axis: int = 1, arguments: Arguments) -> Results:
    """DIFF_SRC."""
    return {Arg.DIFF_SRC: _shuffled(arguments.exact(Arg.DIFF_DST), axis, group_size, back=True)}
