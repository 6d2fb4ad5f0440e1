"""The frame that every template fills in.

A kernel computes one unit of a tensor's work on each call. Units are independent, and how many
there are may depend on the team's size, but no element's arithmetic does.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..ir import sizes
from ..ir.calls import Argument
from ..ir.scalars import S64, U8, DType, Fault
from ..ir.sizes import Size, Symbol
from . import features
from .control import function
from .scope import Scope
from .target import CACHE_LINE, Target
from .values import Pointer, Value

TEAM_SIZE = Symbol("team size")


@dataclass
class Kernel:
    target: Target
    scope: Scope
    result: Pointer
    unit: Value
    previous_unit: Value  # The last one that this thread ran in this step, or -1. Its scratch is intact.
    scratch_start: Pointer
    argument: Callable[[int], Value]  # One of those that follow the call's own.
    scratch_bytes: Size = 0
    given_sizes: list[Size] = field(default_factory=list)

    def given(self, size: Size) -> Size:
        """A name for a size that the runtime works out, once for all units. That is how a kernel learns `TEAM_SIZE`."""
        if isinstance(size, int):
            return size
        self.scope.known[name := Symbol(f"given {len(self.given_sizes)}")] = self.argument(len(self.given_sizes))
        self.given_sizes.append(size)
        return name

    def scratch(self, dtype: DType, count: Size) -> Pointer:
        """Room that belongs to this thread."""
        start = self.scratch_start + self.scope.size(self.scratch_bytes)
        self.scratch_bytes += sizes.round_up(count * dtype.itemsize, CACHE_LINE)
        return Pointer(start.raw, dtype)

    def starts_group(self, units_in_group: Size) -> Value:
        """Whether this thread has yet to prepare for the run of units that this one belongs to."""
        length = self.scope.size(units_in_group)
        return (self.previous_unit < 0) | ~(self.previous_unit // length).equals(self.unit // length)


@contextlib.contextmanager
def define_kernel(module: Any, name: str, target: Target, arguments: Sequence[Argument]) -> Iterator[Kernel]:
    """The first argument is the result. Each is found in the call's frame, through the step's list of slots."""
    with function(module, name, 6) as (frame, slots, unit, previous_unit, scratch, status), features.targeting(target):
        scope = Scope(target.lanes, target.lanes, {}, {}, Pointer.at(status, S64))

        def read(number: int) -> Value:
            return Pointer.at(frame, S64)[Pointer.at(slots, S64)[number]]

        for number, argument in enumerate(arguments):
            value = read(number)
            if isinstance(argument, Symbol):
                scope.known[argument] = value
            elif isinstance(argument, Fault):
                scope.fault_codes[argument] = value
            else:
                scope.buffers[argument] = Pointer.at(value, argument.dtype)
        result = next(iter(scope.buffers.values()))
        yield Kernel(
            target,
            scope,
            result,
            unit,
            previous_unit,
            Pointer.at(scratch, U8),
            lambda number: read(len(arguments) + number),
        )
