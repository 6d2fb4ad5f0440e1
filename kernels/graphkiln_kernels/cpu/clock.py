"""The counter that the team times its steps by, for Python to compare with a clock."""

from __future__ import annotations

from llvmlite import ir

from ..ir.scalars import S64
from .control import function
from .team import ticks
from .values import Pointer

ROUTINE_NAME = "read_ticks"


def emit_clock() -> str:
    """A routine that stores the count at an address."""
    module = ir.Module()
    with function(module, ROUTINE_NAME, 1) as (address,):
        Pointer.at(address, S64)[0] = ticks()
    return str(module)
