"""How an expression moves through memory as its indices step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from . import scalars, sizes
from .scalars import Inside, Literal, Load, Reduce, Scalar
from .sizes import Index, Size


def offset(load: Load) -> Size:
    return load.tensor.offset(load.position)


def stride(load: Load, index: Index) -> Size | None:
    return sizes.stride(offset(load), index)


def _addresses(body: Scalar) -> Iterator[Size]:
    for scalar in scalars.walk(body):
        yield from [offset(scalar)] if isinstance(scalar, Load) else scalar.own_sizes


def coalesce(indices: Sequence[Index], body: Scalar, *offsets: Size) -> tuple[list[Index], dict[Index, Size]]:
    """Fewer, longer loops: neighbours that always step through memory together become one.

    Returns the new indices, and each old one in terms of them.
    """
    addresses = [*_addresses(body), *offsets]

    def step_together(outer: Index, inner: Index) -> bool:
        steps = ((sizes.stride(address, outer), sizes.stride(address, inner)) for address in addresses)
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


def interior(reduce: Reduce) -> tuple[Reduce, list[Size]]:
    """The reduction without its checks of position, and the bounds under which they all pass."""
    bounds: list[Size] = []

    def unchecked(scalar: Scalar) -> Scalar | None:
        if not isinstance(scalar, Inside) or not isinstance(scalar.otherwise, Literal):
            return scalar if scalar.binds else None
        steps = [{index: sizes.stride(bound, index) for index in reduce.indices} for bound in scalar.bounds]
        if not all(isinstance(step, int) for each in steps for step in each.values()):
            return scalar
        for bound, each in zip(scalar.bounds, steps, strict=True):
            worst = {index: 0 if sizes.is_nonnegative(step or 0) else index.extent - 1 for index, step in each.items()}
            bounds.append(sizes.substitute(bound, worst))
        return scalar.value

    return Reduce(reduce.operation, reduce.indices, scalars.rewrite(reduce.body, unchecked)), bounds


def join(indices: Sequence[Index]) -> tuple[Index, dict[Index, Size]]:
    """One index that counts through several, and each of those in terms of it."""
    if len(indices) == 1:
        return indices[0], {}
    extents = tuple(index.extent for index in indices)
    joined = Index(sizes.product(extents))
    return joined, dict(zip(indices, sizes.unflatten(joined, extents), strict=True))
