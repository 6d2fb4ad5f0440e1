"""Dealing independent rows out as units of work."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..ir import sizes
from ..ir.sizes import Index, Size
from .control import loop
from .kernel import Kernel
from .maps import UNIT_ELEMENTS
from .scope import Scope
from .values import at_most


@dataclass(frozen=True)
class RowUnits:
    """A row is one value of `indices`, and costs about as much as `work` elements of a map."""

    indices: Sequence[Index]
    work: Size

    @property
    def _rows(self) -> Size:
        return sizes.product(index.extent for index in self.indices)

    @property
    def _grain(self) -> Size:
        return sizes.maximum(sizes.divide(UNIT_ELEMENTS, sizes.maximum(self.work, 1)), 1)

    @property
    def count(self) -> Size:
        return sizes.ceiling(self._rows, self._grain)

    @contextlib.contextmanager
    def each_row(self, kernel: Kernel) -> Iterator[Scope]:
        """Loop over the rows of the kernel's unit."""
        scope = kernel.scope
        first = kernel.unit * scope.size(self._grain)
        with loop(at_most(first + scope.size(self._grain), scope.size(self._rows)), start=first) as number:
            yield scope.bind_all(self.indices, number)
