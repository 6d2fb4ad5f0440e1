"""Tensors that a routine fills. Their kernels only pass the sizes on, so each new size is quick to compile."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from ..ir.scalars import Load, Scalar
from ..ir.sizes import Shape, Size
from ..ir.tensors import Computed, Layout, Tensor, new_indices
from .control import call_named
from .kernel import Kernel


@dataclass(frozen=True, eq=False, kw_only=True)
class Delegated(Computed):
    """Each unit of work is `routine(unit, result, *sources, *numbers)`."""

    routine: str
    sources: tuple[Scalar, ...]  # The first element of each tensor that it reads.
    numbers: Shape
    units: Size

    @staticmethod
    def of(
        routine: str, sources: Sequence[Tensor], numbers: Shape, units: Size, shape: Shape, layout: Layout | None = None
    ) -> Delegated:
        """It has the type and the origins of the first source."""
        return Delegated(
            dtype=sources[0].dtype,
            shape=shape,
            layout=layout,
            origins=sources[0].origins,
            indices=new_indices(shape),
            routine=routine,
            sources=tuple(Load(source, (0,) * source.rank) for source in sources),
            numbers=numbers,
            units=units,
        )

    @property
    def expressions(self) -> tuple[Scalar, ...]:
        return self.sources

    def rewritten(self, rule: Callable[[Scalar], Scalar]) -> Self:
        return dataclasses.replace(self, sources=tuple(map(rule, self.sources)))


def emit_delegated(tensor: Delegated, kernel: Kernel) -> Size:
    scope = kernel.scope
    sources = (scope.buffers[source.tensor] for source in tensor.sources if isinstance(source, Load))
    call_named(tensor.routine, kernel.unit, kernel.result, *sources, *map(scope.size, tensor.numbers))
    return tensor.units
