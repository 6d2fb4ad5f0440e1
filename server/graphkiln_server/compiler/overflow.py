"""Keeping the kernels' 64-bit sizes equal to the runtime's unbounded ones.

Sums and products that wrap around still come out right. A division or a comparison does not, and
a kernel that disagreed with the runtime about a size could leave its buffers.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from graphkiln.errors import InvalidShape
from graphkiln_kernels.ir import sizes
from graphkiln_kernels.ir.program import Guard, Program
from graphkiln_kernels.ir.sizes import Extreme, Quotient, Size

LIMIT = 1 << 62
MESSAGE = "a size of {} is past the limit of 2**62"


def guard_overflow(program: Program) -> Program:
    used = {size for tensor in program.tensors for size in tensor.sizes_used}
    parts = sorted({part for size in used for part in _compared_parts(size)}, key=str)
    if too_large := [part for part in parts if isinstance(part, int) and abs(part) > LIMIT]:
        raise InvalidShape(MESSAGE.format(too_large[0]))
    risky = (part for part in parts if not isinstance(part, int | sizes.Symbol))
    guards = (Guard(LIMIT**2 - part * part, False, "the graph's shapes", MESSAGE, (part,)) for part in risky)
    return dataclasses.replace(program, guards=(*program.guards, *guards))


def _compared_parts(size: Size) -> Iterator[Size]:
    """The operands of divisions and extremes, with loop indices at their ends."""
    for atom in {atom for monomial in sizes.terms(size) for atom in monomial}:
        for operand in (atom.left, atom.right) if isinstance(atom, Quotient | Extreme) else ():
            yield from _compared_parts(operand)
            yield sizes.substitute(operand, {index: index.extent for index in sizes.indices_in(operand)})
