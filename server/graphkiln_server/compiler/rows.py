"""The proof that a program treats the rows of a batch independently, so that calls may be joined.

The batch is the first axis of every input. Each tensor must have an axis along which every row has
its own part, or must not depend on the batch at all. An element of a row may then depend on neither
the row's number nor the batch's size, but for loading from that same row's part of another tensor.
"""

from __future__ import annotations

from typing import NamedTuple

from graphkiln_kernels.ir import scalars, sizes
from graphkiln_kernels.ir.ordering import Prefix, Sort
from graphkiln_kernels.ir.program import Program
from graphkiln_kernels.ir.scalars import Load
from graphkiln_kernels.ir.sizes import Index, Size, Symbol
from graphkiln_kernels.ir.tensors import Contraction, Map, Tensor

_BATCH = Symbol("the batch")
_ROW = Index(_BATCH)


class Parts(NamedTuple):
    """Row `r` has the positions from `r * length` along `axis`."""

    axis: int
    length: Size


def has_independent_rows(program: Program) -> bool:
    """False means "not proved"."""
    firsts = [tensor.shape[0] if tensor.shape else None for tensor in program.inputs]
    if program.watches or not firsts or not all(isinstance(first, Symbol) for first in firsts):
        return False
    proof = _Proof(dict.fromkeys(firsts, _BATCH))
    if not all(map(proof.add, dict.fromkeys([*program.inputs, *program.tensors]))):
        return False
    ports = (*program.inputs, *program.outputs.values())
    return all((parts := proof.parts.get(port)) and parts.axis == 0 for port in ports)


def _is_alike_in_all_rows(size: Size) -> bool:
    return sizes.variables_in(size).isdisjoint((_BATCH, _ROW))


class _Proof:
    def __init__(self, batch_names: dict[object, Size]) -> None:
        self._names = batch_names
        self.parts: dict[Tensor, Parts] = {}

    def add(self, tensor: Tensor) -> bool:
        """Its operands come first."""
        shape = [sizes.substitute(size, self._names) for size in tensor.shape]
        values = dict(self._names)
        if axes := [axis for axis, size in enumerate(shape) if not _is_alike_in_all_rows(size)]:
            parts = Parts(axes[0], sizes.substitute(shape[axes[0]], {_BATCH: 1}))
            if len(axes) > 1 or parts.length * _BATCH != shape[parts.axis]:
                return False
            self.parts[tensor] = parts
            if tensor.expressions:
                if (along := _index_along(tensor, parts.axis)) is None:
                    return False
                values[along] = _ROW * parts.length + Index(parts.length).position

        def is_alike(size: Size) -> bool:
            return _is_alike_in_all_rows(sizes.substitute(size, values))

        loops = {*(tensor.depth if isinstance(tensor, Contraction) else ())}
        for scalar in scalars.walk(*tensor.expressions):
            used = list(scalar.own_sizes)
            if isinstance(scalar, Load) and (source := self.parts.get(scalar.tensor)):
                # Loads stay in bounds in the first row and the last, so what is left stays inside the row's part.
                used[source.axis] -= _ROW * source.length
            if not all(map(is_alike, used)):
                return False
            loops.update(scalar.binds, scalar.free)
        return all(is_alike(index.extent) for index in loops if index not in values)


def _index_along(tensor: Tensor, axis: int) -> Index | None:
    """The loop that runs along an axis. None if the primitive itself may relate its elements along that one."""
    match tensor:
        case Map() | Contraction() if type(tensor) in (Map, Contraction):
            return tensor.indices[axis]
        case Prefix() if axis != tensor.axis:
            return tensor.indices[axis]
        case Sort() if axis != tensor.rank - 1:
            return tensor.indices[axis]
    return None
