"""Most positions are clear of a tensor's edges. There, an expression needs no padding and no clamped address."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

from . import scalars, sizes
from .scalars import Inside, Literal, Load, Scalar
from .sizes import Extreme, Index, Size


def interior(body: Scalar, lane: Index | None, is_known: Callable[[Scalar], bool]) -> tuple[Scalar, list[Size]]:
    """A simpler `body`, and the bounds within which the two are equal. Each is linear in `lane`."""
    taps = frozenset(index for reduce in scalars.reduces(body) for index in reduce.indices)
    assumptions = _Assumptions(body.free, taps)

    @functools.cache
    def visit(scalar: Scalar) -> Scalar:
        if is_known(scalar):
            return scalar
        own_sizes = scalar.own_sizes
        if isinstance(scalar, Inside) and isinstance(scalar.otherwise, Literal):
            own_sizes = tuple(bound for bound in own_sizes if not assumptions.add(bound))
        elif isinstance(scalar, Load) and lane is not None:
            own_sizes = tuple(assumptions.unclamped(place, lane) for place in own_sizes)
        children = tuple(map(visit, scalar.children))
        unchanged = (children, own_sizes) == (scalar.children, scalar.own_sizes)
        return scalar if unchanged else scalar.rebuild(children, own_sizes)

    return visit(body), assumptions.bounds


@dataclass
class _Assumptions:
    free: frozenset[Index]
    taps: frozenset[Index]  # The indices of reductions, for all of whose values a bound must hold.
    bounds: list[Size] = field(default_factory=list)

    def add(self, bound: Size) -> bool:
        """Assume that `bound` is not negative, if it is the kind that marks an edge."""
        steps = {index: sizes.stride(bound, index) for index in sizes.indices_in(bound)}
        linear = all(isinstance(step, int) for step in steps.values())
        if not linear or self.free.isdisjoint(steps) or not steps.keys() <= self.free | self.taps:
            return False
        worst = {
            tap: 0 if sizes.is_nonnegative(steps[tap] or 0) else tap.extent - 1 for tap in steps.keys() - self.free
        }
        bound = sizes.substitute(bound, worst)
        if not any(sizes.is_nonnegative(bound - other) for other in self.bounds):
            self.bounds = [*(other for other in self.bounds if not sizes.is_nonnegative(other - bound)), bound]
        return True

    def unclamped(self, size: Size, lane: Index) -> Size:
        """`size`, taking from each minimum and maximum the side that moves forwards with `lane`."""

        def unclamp(atom: Size) -> Size:
            if not isinstance(atom, Extreme) or lane not in sizes.indices_in(atom):
                return atom
            sides = (self.unclamped(side, lane) for side in (atom.left, atom.right))
            edge, moving = sorted(sides, key=lambda side: sizes.is_nonnegative((sizes.stride(side, lane) or 0) - 1))
            return moving if self.add(moving - edge if atom.larger else edge - moving) else atom

        return sizes.total(scale * sizes.product(map(unclamp, atoms)) for atoms, scale in sizes.terms(size).items())
