"""Telling which tensors a loop computes in each round. Whatever stays the same, such as packing, comes before it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from graphkiln_kernels.ir import sizes
from graphkiln_kernels.ir.recurrence import Slice
from graphkiln_kernels.ir.sizes import Round
from graphkiln_kernels.ir.tensors import Computed, Tensor


def gather_loops(work: Sequence[Computed]) -> tuple[list[Computed], dict[Slice, list[Computed]]]:
    """`work` with each loop's body just before its result; and for each result, that body with the result last."""
    if not any(isinstance(tensor, Slice) for tensor in work):
        return list(work), {}
    counters: dict[Tensor, Round] = {}  # For the starts of histories, and the tensors that change with each round.
    bodies: defaultdict[Round, list[Computed]] = defaultdict(list)
    ordered: list[Computed] = []
    loops: dict[Slice, list[Computed]] = {}
    for tensor in work:
        if isinstance(tensor, Slice) and tensor.start:
            loops[tensor] = [*bodies[tensor.counter], tensor]
            ordered += loops[tensor]
        elif isinstance(tensor, Slice):
            counters[tensor] = tensor.counter
            ordered.append(tensor)
        elif counter := _counter_of(tensor, counters):
            counters[tensor] = counter
            bodies[counter].append(tensor)
        else:
            ordered.append(tensor)
    return ordered, loops


def _counter_of(tensor: Tensor, counters: dict[Tensor, Round]) -> Round | None:
    own = (x for size in tensor.sizes_used for x in sizes.variables_in(size) if isinstance(x, Round))
    return next(own, None) or next((counters[operand] for operand in tensor.operands if operand in counters), None)
