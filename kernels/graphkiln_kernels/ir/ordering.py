"""The primitives whose elements cannot be computed one by one, because order matters."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from .scalars import Operation, Scalar, SizeValue
from .sizes import Index
from .tensors import Computed


@dataclass(frozen=True, eq=False, kw_only=True)
class Prefix(Computed):
    """Each element is `term`, combined with all the terms before it along `axis`."""

    operation: Operation
    axis: int
    term: Scalar

    @property
    def expressions(self) -> tuple[Scalar, ...]:
        return (self.term,)

    def rewritten(self, rule: Callable[[Scalar], Scalar]) -> Self:
        return dataclasses.replace(self, term=rule(self.term))


@dataclass(frozen=True, eq=False, kw_only=True)
class Sort(Computed):
    """Along the last axis, the values of `candidate` whose keys come first. That axis is no longer than its range.

    Keys are compared as words are, with one letter for each value of `letter`. NaN is the largest
    letter, and of equal keys the earlier candidate comes first.
    """

    candidate: Index
    letter: Index
    key: Scalar
    descending: bool

    @property
    def expressions(self) -> tuple[Scalar, ...]:
        return (self.key, *_loops(self.candidate, self.letter))

    def rewritten(self, rule: Callable[[Scalar], Scalar]) -> Self:
        return dataclasses.replace(self, key=rule(self.key))


@dataclass(frozen=True, eq=False, kw_only=True)
class Scatter(Computed):
    """`base`, then `update` for each value of `steps` in order, replacing an element or combined with it.

    An update lands at `target` along `axis`, and is dropped if that is out of range. Along any
    other axis it lands at its own step, whose range is no longer than that axis.
    """

    base: Scalar
    axis: int
    steps: tuple[Index, ...]
    target: Scalar
    update: Scalar
    operation: Operation | None

    @property
    def expressions(self) -> tuple[Scalar, ...]:
        return (self.base, self.target, self.update, *_loops(*self.steps))

    def rewritten(self, rule: Callable[[Scalar], Scalar]) -> Self:
        return dataclasses.replace(self, base=rule(self.base), target=rule(self.target), update=rule(self.update))


def _loops(*indices: Index) -> tuple[Scalar, ...]:
    """A result depends on how long its loops are, even where no expression uses their indices."""
    return tuple(map(SizeValue, indices))
