"""Sparse matrices. Their indices come from data, so each is checked where it is used."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from graphkiln.errors import InvalidShape
from graphkiln.types import DataType
from graphkiln_kernels.ir import scalars, tensors
from graphkiln_kernels.ir.ordering import Scatter
from graphkiln_kernels.ir.scalars import S32, S64, Operation, Scalar
from graphkiln_kernels.ir.sizes import Index, Shape, Size

from . import views
from .context import current, same_size
from .conversions import widen
from .indexing import checked, scatter
from .ordering import prefix, true_places
from .tensor import Tensor, check_shape, compute, full

Element: TypeAlias = Callable[[Size], Scalar]

_DISAGREE = "must agree on the contracted dimension, but have {} and {}"
_ROW, _COLUMN = (f"a {axis} index of a sparse matrix is out of range" for axis in ("row", "column"))
_STARTS = "the row starts of a sparse matrix must rise from 0 to its number of values"


@dataclass(frozen=True)
class Sparse:
    """COO has a row for each value, in any order. CSR has each row's start instead. Values at one place add up."""

    shape: tuple[Size, Size]
    values: Tensor
    columns: Tensor
    rows: Tensor
    is_compressed: bool

    @staticmethod
    def of(dense: Tensor) -> Sparse:
        if dense.rank != 2:
            raise InvalidShape(f"only a matrix can be sparse, and not {dense}")
        places, width = true_places(widen(dense)), views.from_sizes(dense.shape[1:])
        values = views.gather(views.reshape(dense, [dense.primitive.element_count]), places, 0)
        return Sparse((dense.shape[0], dense.shape[1]), values, places - places / width * width, places / width, False)

    def __str__(self) -> str:
        return f"sparse {DataType.of(self.values.dtype)}{list(self.shape)}"

    @property
    def count(self) -> Size:
        return self.values.shape[0]

    def _column(self, entry: Size, element: Element = scalars.size_value) -> Scalar:
        return checked(self.columns.at([entry]), self.shape[1], _COLUMN, element)

    def _row(self, rows: Tensor, entry: Size, element: Element = scalars.size_value) -> Scalar:
        return checked(rows.at([entry]), self.shape[0], _ROW, element)

    def _run(self, row: Size, element: Callable[[Size, Size], Scalar]) -> Scalar:
        """`element` of where a compressed row starts and how many values it has."""
        first, start, end, last = (scalars.cast(self.rows.at([n]), S64) for n in (0, row, row + 1, self.shape[0]))
        missed = scalars.apply(Operation.SUBTRACT, last, scalars.size_value(self.count))
        length = scalars.apply(Operation.SUBTRACT, end, start)

        def from_start(place: Size) -> Scalar:
            return checked(length, self.count + 1 - place, _STARTS, lambda count: element(place, count))

        in_row = checked(start, self.count + 1, _STARTS, from_start)
        return checked(scalars.apply(Operation.OR, first, missed), 1, _STARTS, lambda _: in_row)

    def _row_of_each(self) -> Tensor:
        """Of each value, unchecked. In CSR that is how many rows end before it."""
        if not self.is_compressed:
            return self.rows
        ends = compute(self.shape[:1], lambda at: self._run(at[0], lambda start, n: scalars.size_value(start + n)))
        return prefix(Operation.ADD, _tally(ends, self.count), 0)

    def as_coordinates(self) -> Sparse:
        """COO, whose indices are s64 and in range."""
        given = self._row_of_each()
        rows = compute([self.count], lambda at: self._row(given, at[0]))
        columns = compute([self.count], lambda at: self._column(at[0]))
        return dataclasses.replace(self, columns=columns, rows=rows, is_compressed=False)

    def compressed(self) -> Sparse:
        listed = self.as_coordinates()

        def sorted_row(position: Shape) -> Scalar:
            row, previous = (
                listed.rows.at(position),
                views.padded_at(listed.rows, [position[0] - 1], scalars.size_value(0)),
            )
            rise = scalars.apply(Operation.SUBTRACT, row, previous)
            return checked(rise, self.shape[0], "only a COO matrix that is sorted by row becomes CSR", lambda _: row)

        counts = _tally(compute([self.count], sorted_row), self.shape[0] + 1)
        return dataclasses.replace(listed, rows=prefix(Operation.ADD, counts, 0, exclusive=True), is_compressed=True)

    def dense(self) -> Tensor:
        listed, (height, width) = self.as_coordinates(), self.shape
        places = listed.rows * views.from_sizes([width]) + listed.columns
        flat = scatter(full([height * width], 0, self.values.dtype), places, self.values, 0, Operation.ADD)
        return views.reshape(flat, self.shape)

    def times(self, right: Tensor) -> Tensor:
        """The product with a dense matrix, at the cost of one of its rows for each value."""
        same_size(self.shape[1], right.shape[0], f"{self} and {right} {_DISAGREE}")
        if not self.is_compressed:
            return self._scattered(self.shape[0], right, lambda entry: self._row(self.rows, entry), self._column)

        def row_sum(column: Size, start: Size, length: Size) -> Scalar:
            step, zero = Index(self.count), scalars.literal(0, right.dtype)
            factor = self._column(start + step.position, lambda depth: right.at([depth, column]))
            term = scalars.apply(Operation.MULTIPLY, self.values.at([start + step.position]), factor)
            # A reduction stops at a bound such as this one, past which it would only add zeros.
            return scalars.reduce(Operation.ADD, [step], scalars.inside([length - 1 - step.position], term, zero))

        shape = (self.shape[0], right.shape[1])
        return compute(shape, lambda at: self._run(at[0], functools.partial(row_sum, at[1])))

    def after(self, left: Tensor) -> Tensor:
        """`left` times this, as the transpose of the product of their transposes."""
        same_size(left.shape[1], self.shape[0], f"{left} and {self} {_DISAGREE}")
        row = functools.partial(self._row, self._row_of_each())
        return views.transpose(self._scattered(self.shape[1], views.transpose(left, [1, 0]), self._column, row), [1, 0])

    def _scattered(
        self, height: Size, dense: Tensor, target: Element, source: Callable[[Size, Element], Scalar]
    ) -> Tensor:
        """Each value adds its multiple of the `source` row of `dense` to the `target` row of the result."""
        check_shape(shape := (height, dense.shape[1]))
        entry, column = tensors.positions(steps := tensors.new_indices([self.count, shape[1]]))
        factor = source(entry, lambda row: dense.at([row, column]))
        products = Scatter(
            dtype=dense.dtype,
            shape=shape,
            origins=(current.get().op_id,),
            indices=tensors.new_indices(shape),
            base=scalars.literal(0, dense.dtype),
            axis=0,
            steps=steps,
            target=target(entry),
            update=scalars.apply(Operation.MULTIPLY, self.values.at([entry]), factor),
            operation=Operation.ADD,
        )
        return Tensor(products)


def _tally(places: Tensor, length: Size) -> Tensor:
    """How often each place below `length` is named."""
    return scatter(full([length], 0, S32), places, full(places.shape, 1, S32), 0, Operation.ADD)
