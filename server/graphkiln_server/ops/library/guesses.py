"""Choices between two lowerings where one is so much the likelier that compiling need not wait for a call."""

from __future__ import annotations

from graphkiln_kernels.ir import sizes
from graphkiln_kernels.ir.sizes import Size

from .context import assume, concrete, current, decide


def presume(slack: Size) -> bool:
    """Whether `slack >= 0`, which is taken to hold until a call shows otherwise."""
    if current.get().facts.example is not None or sizes.is_nonnegative(slack) or sizes.is_nonnegative(-1 - slack):
        return decide(slack)
    assume(slack)
    return True


def positive_or_concrete(size: Size) -> Size:
    """A size that varies is presumed positive. A call where it is not gets a variant for its very value."""
    return size if presume(size - 1) else concrete(size)
