"""The work that a primitive stands for, as its definition states it. A template may find ways to do less."""

from __future__ import annotations

from collections.abc import Iterable

from . import scalars, sizes
from .recurrence import Slice
from .scalars import Apply, Load, Lookup, Operation, Reduce, Scalar
from .sizes import Index, Size
from .tensors import Attention, Contraction, Private, Tensor


def _count(indices: Iterable[Index]) -> Size:
    return sizes.product([index.extent for index in indices])


def _evaluations(tensor: Tensor) -> dict[Scalar, Size]:
    """How often each scalar is computed, if never twice for the same indices."""
    everything = list(scalars.walk(*tensor.expressions))
    looked_up = {scalar.index: scalar.position for scalar in everything if isinstance(scalar, Lookup)}

    def varies_with(scalar: Scalar) -> set[Index]:
        parts = (varies_with(looked_up[index]) if index in looked_up else {index} for index in scalar.free)
        return set().union(*parts)

    def count(scalar: Scalar) -> Size:
        return _count(varies_with(scalar) | set(scalar.indices if isinstance(scalar, Reduce) else ()))

    return {scalar: count(scalar) for scalar in everything if isinstance(scalar, Apply | Reduce | Load)}


def operations(tensor: Tensor) -> Size:
    """A multiply-add is two. Of a contraction only those count, so that its rate compares with the machine's peak."""
    if isinstance(tensor, Attention):
        return operations(tensor.scores) + operations(tensor.mixture)
    if isinstance(tensor, Contraction):
        return 2 * tensor.element_count * _count(tensor.depth)
    counts = _evaluations(tensor).items()
    return sum(n for x, n in counts if isinstance(x, Apply | Reduce) and x.operation is not Operation.CAST)


def traffic(tensor: Tensor) -> Size:
    """The bytes of the result, and of as much of each operand as is read."""
    if isinstance(tensor, Slice):
        return traffic(tensor.as_map()[0])
    read: dict[Tensor, Size] = {}
    for scalar, count in _evaluations(tensor).items():
        if isinstance(scalar, Load) and not isinstance(scalar.tensor, Private):
            read[scalar.tensor] = read.get(scalar.tensor, 0) + count * scalar.dtype.itemsize
    if isinstance(tensor, Contraction) and tensor.method:  # Its loads then only say where the packed operand is.
        read |= {load.tensor: load.tensor.byte_count for load in scalars.loads(tensor.right)}
    return tensor.byte_count + sum(sizes.minimum(operand.byte_count, count) for operand, count in read.items())
