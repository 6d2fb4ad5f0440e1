"""What a size that only a call can tell is taken to be, for choices that affect speed alone."""

from __future__ import annotations

import math

from . import sizes
from .sizes import Extreme, Index, Quotient, Size

TYPICAL_SIZE = 128
# What strides divide was larger to begin with, as a waveform or a picture is. So this much of it is left at least.
TYPICAL_QUOTIENT = 32


def typical(size: Size) -> int:
    return sum(scale * math.prod(map(_typical_atom, atoms)) for atoms, scale in sizes.terms(size).items())


def _typical_atom(atom: Size) -> int:
    if isinstance(atom, Extreme):
        return (max if atom.larger else min)(typical(atom.left), typical(atom.right))
    if isinstance(atom, Quotient):
        quotient = typical(atom.left) // max(typical(atom.right), 1)
        return max(quotient, TYPICAL_QUOTIENT) if _is_strided(atom) else quotient
    return 0 if isinstance(atom, Index) else TYPICAL_SIZE


def _is_strided(quotient: Quotient) -> bool:
    return isinstance(quotient.right, int) and not sizes.indices_in(quotient)
