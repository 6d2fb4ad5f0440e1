"""Sizes and positions as Triton text, at one point of a kernel."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from ..ir import sizes
from ..ir.scalars import Scalar
from ..ir.sizes import Extreme, Index, Quotient, Size, Symbol
from .kernel import Kernel
from .writer import COLUMNS, ROWS, Value, Writer, formula


@dataclass(frozen=True)
class Lanes:
    """One axis of a tile."""

    count: int = 1
    mask: Value | None = None  # The lanes that count. At least one does.


def count_of(indices: Iterable[Index]) -> Size:
    return sizes.product(index.extent for index in indices)


@dataclass(frozen=True, eq=False)
class Positions:
    kernel: Kernel
    bound: Mapping[Index | Scalar, Value] = field(default_factory=dict)
    lanes: tuple[Lanes, Lanes] = (Lanes(), Lanes())
    spare_columns: int = 0  # While no index runs along the columns, a reduction may have so many.

    @property
    def writer(self) -> Writer:
        return self.kernel.writer

    @property
    def shape(self) -> tuple[int, int]:
        return self.lanes[ROWS].count, self.lanes[COLUMNS].count

    def place(self, *counts: Size) -> list[Value]:
        """Have one program for each position in a grid of this shape. Gives this program's position."""
        self.kernel.programs = sizes.product(counts)
        return self.unflatten(self.as_index(Value("tl.program_id(0)")), counts)

    def as_index(self, value: Value) -> Value:
        return self.writer.let("tl.cast({}, {})", value, self.kernel.index_type)

    def unflatten(self, number: Value, shape: Sequence[Size]) -> list[Value]:
        position: list[Value] = []
        for extent in reversed(shape[1:]):
            position.insert(0, self.writer.let("{} % {}", number, self._divisor(extent)))
            number = self.writer.let("{} // {}", number, self._divisor(extent))
        return [number, *position][: len(shape)]

    def bind(self, subject: Index | Scalar, value: Value) -> Self:
        return dataclasses.replace(self, bound={**self.bound, subject: value})

    def bind_all(self, indices: Sequence[Index], number: Value) -> Self:
        """Bind several indices from their row-major `number`."""
        position = self.unflatten(number, [index.extent for index in indices])
        return dataclasses.replace(self, bound={**self.bound, **dict(zip(indices, position, strict=True))})

    def ramp(self, axis: int, block: Value | None, count: int) -> Value:
        """The numbers in one block of `count`, along an axis."""
        steps = f"tl.arange(0, {count})[{':, None' if axis == ROWS else 'None, :'}]"
        ramp = self.as_index(Value(steps, frozenset([axis])))
        return self.writer.let("{} * {} + {}", self.as_index(block), count, ramp) if block else ramp

    def along(self, axis: int, indices: Sequence[Index], block: Value | None, count: int) -> Self:
        """Let one block of the row-major positions of `indices` run along an axis."""
        number, extent = self.ramp(axis, block, count), count_of(indices)
        is_whole = extent != 0 and sizes.remainder(extent, count) == 0
        own = Lanes(count, None if is_whole else self.writer.let("{} < {}", number, self.size(extent)))
        lanes = (own, self.lanes[COLUMNS]) if axis == ROWS else (self.lanes[ROWS], own)
        spare = self.spare_columns if axis == ROWS else 0
        return dataclasses.replace(self.bind_all(indices, number), lanes=lanes, spare_columns=spare)

    @contextlib.contextmanager
    def blocks(self, extent: Size, count: int, stop: Value | None = None) -> Iterator[Value | None]:
        """Loop over the blocks that cover `extent`, or as far as `stop`. A single block has no loop, and no number."""
        if isinstance(extent, int) and 0 < extent <= count:
            yield None
        else:
            blocks = (
                self.writer.let("tl.cdiv({}, {})", stop, count) if stop else self.size(sizes.ceiling(extent, count))
            )
            with self.writer.loop(blocks) as block:
                yield block

    @contextlib.contextmanager
    def loops(self, indices: Sequence[Index], *, unrolled: bool = False, stop: Value | None = None) -> Iterator[Self]:
        with contextlib.ExitStack() as nest:
            scope = self
            for index in indices:
                counter = nest.enter_context(self.writer.loop(stop or self.size(index.extent), unrolled=unrolled))
                scope = scope.bind(index, self.as_index(counter))
            yield scope

    def size(self, size: Size) -> Value:
        if isinstance(size, int):
            half = 1 << self.kernel.index_bits - 1
            return Value(str((size + half) % (2 * half) - half))  # Sums and products that wrap still come out right.
        if isinstance(size, Index):
            return self.bound[size]
        if isinstance(size, Symbol):
            return Value(self.kernel.parameter(size))
        if isinstance(size, Extreme):
            function = "tl.maximum" if size.larger else "tl.minimum"
            return self.writer.let("{}({}, {})", function, self.size(size.left), self.size(size.right))
        if isinstance(size, Quotient):
            left, right = self.size(size.left), self._divisor(size.right)
            if sizes.is_nonnegative(size.left):
                return self.writer.let("{} // {}", left, right)
            return self.writer.let("functions.floor_divide({}, {})", self.as_index(left), self.as_index(right))
        return self._polynomial(size)

    def _divisor(self, size: Size) -> Value:
        return self.size(size) if sizes.is_nonnegative(size - 1) else self.size(sizes.maximum(size, 1))

    def _polynomial(self, size: Size) -> Value:
        """The terms along each axis are summed apart, so that the whole tile takes only one addition."""
        sums: dict[frozenset[int], list[Value]] = {}
        for atoms, scale in reversed(sizes.terms(size).items()):
            factors = [*map(self.size, atoms), *[self.size(scale)] * (scale != 1 or not atoms)]
            term = joined("*", factors)
            sums.setdefault(term.axes, []).append(term)
        parts = [joined("+", sums[axes]) for axes in sorted(sums, key=sorted)]
        return self.writer.name(functools.reduce(functools.partial(formula, "{} + ({})"), parts))

    def is_nonnegative(self, bound: Size) -> Value:
        """Triton loads neighbours together only if it sees that they share a mask: what rises must be on the left."""
        falling = sizes.total(-c * sizes.product(atoms) for atoms, c in sizes.terms(bound).items() if c < 0)
        if COLUMNS in self.size(falling).axes:
            return self.writer.let("{} < {}", self.size(falling), self.size(bound + falling + 1))
        return self.writer.let("{} >= {}", self.size(bound + falling), self.size(falling))


def joined(operator: str, values: Sequence[Value]) -> Value:
    return formula(f" {operator} ".join(["{}"] * len(values)), *values)
