"""Reductions whose length comes from data, as a sparse row's sum does. Their extent is only an upper limit."""

from __future__ import annotations

from . import scalars, sizes
from .scalars import Inside, Lookup, Reduce, Scalar
from .sizes import Index, Size


def ragged_indices(body: Scalar) -> frozenset[Index]:
    """Those along which such a length changes. Between them, their steps cover the reduction's extent about once."""
    conditions = (reduce.body for reduce in scalars.reduces(body) if isinstance(reduce.body, Inside))
    bounding = {index for condition in conditions for bound in condition.bounds for index in sizes.indices_in(bound)}
    lengths = (x.position for x in scalars.walk(body) if isinstance(x, Lookup) and x.index in bounding)
    return frozenset().union(*(length.free for length in lengths)) & body.free


def ends(reduce: Reduce, index: Index) -> list[Size]:
    """From each of these steps of `index` on, every term is nothing. They depend on none of the reduction's indices."""
    body = reduce.body
    if not isinstance(body, Inside) or body.otherwise is not scalars.identity(reduce.operation, reduce.dtype):
        return []
    limits = (bound + index + 1 for bound in body.bounds)
    return [end for end in limits if sizes.indices_in(end).isdisjoint(reduce.indices)]
