"""Telling which tensors a loop computes in each round. Whatever stays the same, such as packing, comes before it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from graphkiln_kernels.ir import sizes
from graphkiln_kernels.ir.recurrence import Slice
from graphkiln_kernels.ir.sizes import Round
from graphkiln_kernels.ir.tensors import Computed, Tensor


def round_counters(tensors: Sequence[Tensor]) -> dict[Tensor, Round]:
    """The loop of each tensor that changes from round to round. Operands must come before their readers."""
    counters: dict[Tensor, Round] = {}
    for tensor in tensors if any(isinstance(tensor, Slice) for tensor in tensors) else ():
        own = (x for size in tensor.sizes_used for x in sizes.variables_in(size) if isinstance(x, Round))
        counter = next(own, None) or next((counters[x] for x in tensor.operands if x in counters), None)
        if counter and not (isinstance(tensor, Slice) and tensor.start):
            counters[tensor] = counter
    return counters


def gather_loops(work: Sequence[Computed]) -> tuple[list[Computed], dict[Slice, list[Computed]]]:
    """`work` with each loop's body just before its result; and for each result, that body with the result last."""
    counters = round_counters(work)
    bodies: defaultdict[Round, list[Computed]] = defaultdict(list)
    ordered: list[Computed] = []
    loops: dict[Slice, list[Computed]] = {}
    for tensor in work:
        if isinstance(tensor, Slice) and tensor.start:
            loops[tensor] = [*bodies[tensor.counter], tensor]
            ordered += loops[tensor]
        elif tensor in counters and not isinstance(tensor, Slice):
            bodies[counters[tensor]].append(tensor)
        else:
            ordered.append(tensor)
    return ordered, loops
