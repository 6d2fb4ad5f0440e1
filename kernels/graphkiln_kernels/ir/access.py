"""How an expression moves through memory as its indices step."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from . import scalars, sizes
from .scalars import Apply, Inside, Load, Operation, Reduce, Scalar
from .sizes import Extreme, Index, Quotient, Shape, Size


def offset(load: Load) -> Size:
    return load.tensor.offset(load.position)


def stride(load: Load, index: Index) -> Size | None:
    return sizes.stride(offset(load), index)


def addresses(body: Scalar) -> Iterator[Size]:
    """The offset of each load, and every other size in the expression."""
    for scalar in scalars.walk(body):
        yield from [offset(scalar)] if isinstance(scalar, Load) else scalar.own_sizes


def coalesce(indices: Sequence[Index], body: Scalar, *offsets: Size) -> tuple[list[Index], dict[Index, Size]]:
    """Fewer, longer loops: neighbours that always step through memory together become one.

    Returns the new indices, and each old one in terms of them.
    """
    moving = [*addresses(body), *offsets]

    def step_together(outer: Index, inner: Index) -> bool:
        steps = ((sizes.stride(address, outer), sizes.stride(address, inner)) for address in moving)
        together = all(small is not None and large == small * inner.extent for large, small in steps)
        # A reduction that depends on only one of them must not be redone for the other.
        return together and all((outer in r.free) == (inner in r.free) for r in scalars.reduces(body))

    runs: list[list[Index]] = []
    for index in (index for index in indices if index.extent != 1):
        if runs and step_together(runs[-1][-1], index):
            runs[-1].append(index)
        else:
            runs.append([index])
    merged: list[Index] = []
    values: dict[Index, Size] = {index: 0 for index in indices if index.extent == 1}
    for run in runs:
        index, parts = join(run)
        merged.append(index)
        values |= parts
    return merged, values


def coalesced(reduce: Reduce) -> Reduce:
    indices, values = coalesce(reduce.indices, reduce.body)
    return Reduce(reduce.operation, tuple(indices), scalars.substitute(reduce.body, values))


def unrolled(reduce: Reduce) -> Scalar:
    """A reduction of known length, term by term."""
    total: Scalar = scalars.identity(reduce.operation, reduce.dtype)
    for steps in itertools.product(*(range(sizes.estimate(index.extent)) for index in reduce.indices)):
        match reduce.operation, scalars.substitute(reduce.body, dict(zip(reduce.indices, steps, strict=True))):
            case Operation.ADD, Apply(Operation.MULTIPLY, dtype, factors) if dtype.kind == "f":
                total = scalars.apply(Operation.MULTIPLY_ADD, *factors, total)
            case operation, term:
                total = scalars.apply(operation, total, term)
    return total


def quotients(body: Scalar) -> Iterator[Quotient]:
    def within(size: Size) -> Iterator[Quotient]:
        for atom in dict.fromkeys(atom for atoms in sizes.terms(size) for atom in atoms):
            if isinstance(atom, Quotient | Extreme):
                yield from (*within(atom.left), *within(atom.right))
            if isinstance(atom, Quotient):
                yield atom

    return (quotient for address in addresses(body) for quotient in within(address))


def period(body: Scalar, index: Index) -> int:
    """After how many steps of `index` its quotients by constants have all moved on by whole numbers."""
    pairs = ((sizes.stride(quotient.left, index), quotient.right) for quotient in quotients(body))
    return math.lcm(*(by // math.gcd(by, step) for step, by in pairs if isinstance(step, int) and isinstance(by, int)))


def segments(body: Scalar, index: Index) -> list[Shape]:
    """The start and length of each run of `index` over which a concatenation or a padding keeps to one source."""
    cuts: set[Size] = {0, index.extent}
    for choice in (scalar for scalar in scalars.walk(body) if isinstance(scalar, Inside)):
        for bound in (bound for bound in choice.bounds if sizes.indices_in(bound) == {index}):
            if (step := sizes.stride(bound, index)) in (1, -1):
                cuts.add(index - bound if step == 1 else bound + index + 1)
    ordered = sorted(cuts, key=lambda cut: (sizes.estimate(cut), str(cut)))
    runs: list[Shape] = [(start, end - start) for start, end in itertools.pairwise(ordered)]
    in_order = (ordered[0], ordered[-1]) == (0, index.extent) and all(sizes.is_nonnegative(run) for _, run in runs)
    return runs if in_order else [(0, index.extent)]


def is_multiple(size: Size, factor: int) -> bool:
    def has_factor(atom: Size) -> bool:
        return isinstance(atom, Extreme) and is_multiple(atom.left, factor) and is_multiple(atom.right, factor)

    return all(scale % factor == 0 or any(map(has_factor, atoms)) for atoms, scale in sizes.terms(size).items())


def number(indices: Sequence[Index]) -> Size:
    """How many steps some nested loops have taken."""
    return sizes.flatten(tuple(index.position for index in indices), tuple(index.extent for index in indices))


def join(indices: Sequence[Index]) -> tuple[Index, dict[Index, Size]]:
    """One index that counts through several, and each of those in terms of it."""
    if len(indices) == 1:
        return indices[0], {}
    extents = tuple(index.extent for index in indices)
    joined = Index(sizes.product(extents))
    return joined, dict(zip(indices, sizes.unflatten(joined, extents), strict=True))
