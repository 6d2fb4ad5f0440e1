"""The template for sorting: a heap of the best candidates so far, kept in the result's own row."""

from __future__ import annotations

from dataclasses import dataclass

from ..ir import sizes
from ..ir.ordering import Sort
from ..ir.sizes import Size
from .control import Variable, loop, loop_while, when
from .kernel import Kernel
from .rows import RowUnits
from .scope import Scope
from .values import Operand, Pointer, Value, at_most, constant, lift, select

# A comparison and its branch, in elements of a map.
COMPARISON_COST = 8


def emit_sort(tensor: Sort, kernel: Kernel) -> Size:
    units = RowUnits(tensor.indices[:-1], tensor.candidate.extent * COMPARISON_COST)
    with units.each_row(kernel) as scope:
        heap, kept = Heap(tensor, scope, kernel.result), scope.size(tensor.shape[-1])
        with loop(kept) as done:
            heap.sink(kept - 1 - done, kept - 1 - done, kept)
        candidates = scope.size(tensor.candidate.extent)
        with loop(candidates, start=kept) as candidate, when(heap.precedes(candidate, heap[0])):
            heap.sink(candidate, 0, kept)
        with loop(kept, start=1) as done:
            end = kept - done
            displaced, heap[end] = heap[end], heap[0]
            heap.sink(displaced, 0, end)
    return units.count * sizes.minimum(tensor.shape[-1], 1)


@dataclass(frozen=True)
class Heap:
    """One row of candidates, in which each sorts after its two children."""

    tensor: Sort
    scope: Scope
    result: Pointer

    def _slot(self, place: Operand) -> Pointer:
        indices = self.tensor.indices
        return self.result + self.scope.bind(indices[-1], lift(place)).size(self.tensor.offset(indices))

    def __getitem__(self, place: Operand) -> Value:
        return self._slot(place).load()

    def __setitem__(self, place: Operand, candidate: Value) -> None:
        self._slot(place).store(candidate)

    def sink(self, candidate: Value, start: Operand, length: Value) -> None:
        """Put `candidate` in the hole at `start`, or as far below as it belongs."""
        hole, limit = Variable(lift(start)), Variable(length)
        with loop_while(lambda: 2 * hole.value + 1 < limit.value):
            left = 2 * hole.value + 1
            right = at_most(left + 1, length - 1)
            child = select(self.precedes(self[left], self[right]), right, left)
            rises = self.precedes(candidate, self[child])
            with when(rises):
                self[hole.value] = self[child]
                hole.value = child
            limit.value = select(rises, length, 0)
        self[hole.value] = candidate

    def precedes(self, first: Value, second: Value) -> Value:
        tensor = self.tensor
        answer, letter = Variable(first < second), Variable(constant(0))
        letters = self.scope.size(tensor.letter.extent)
        with loop_while(lambda: letter.value < letters):
            scope = self.scope.bind(tensor.letter, letter.value)
            own, other = (scope.bind(tensor.candidate, x).evaluate(tensor.key) for x in (first, second))
            less, greater = _is_less(own, other), _is_less(other, own)
            answer.value = select(less | greater, greater if tensor.descending else less, answer.value)
            letter.value = select(less | greater, letters, letter.value + 1)
        return answer.value


def _is_less(left: Value, right: Value) -> Value:
    """A total order, with NaN last."""
    return ~(left >= right) & left.equals(left)
